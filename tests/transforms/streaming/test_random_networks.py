"""Random networks stream exactly, and with no more delay than they need.

STREAM_EXAMPLES=1000 tries more of them.
"""

import os

import numpy as np
import onnx
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

from onnxscript_ext import stream
from tests.support.arrays import floats
from tests.transforms.streaming.layers import ALL, TIGHT, networks
from tests.transforms.streaming.support import assert_streams, described, whole_results

EXAMPLES = int(os.environ.get("STREAM_EXAMPLES", 30))
SETTINGS = settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


@settings(SETTINGS, max_examples=EXAMPLES)
@given(
    networks(ALL),
    st.lists(st.integers(1, 5), min_size=1, max_size=4),
    st.integers(0, 30),
    st.sampled_from([0, 0, 1, 3]),
)
def test_chunks_of_any_sizes_give_the_whole(model, counts, extra, fixed):
    note(onnx.printer.to_text(model.graph)[-1500:])
    result = stream(model)
    if fixed:
        result = stream(model, chunk=fixed * result.multiple)
    # Mirroring needs more frames than it adds.
    total = described(result)["shortest"] + 4 * result.multiple + extra
    assert_streams(model, result, {"x": floats(2, 2, total)}, total, counts, B=2)


@settings(SETTINGS, max_examples=EXAMPLES // 2)
@given(networks(TIGHT))
def test_the_first_frame_that_is_held_back_depends_on_the_future(model):
    note(onnx.printer.to_text(model.graph)[-1500:])
    result = stream(model)
    x, arrived = floats(1, 2, 100 * result.multiple), 50 * result.multiple
    x[..., arrived:] = np.nan
    unknown = np.isnan(whole_results(model, {"x": x})["y"]).any(axis=(0, 1))
    y = result.outputs["y"]
    assert unknown.argmax() == arrived * y.rate - y.delay
