"""What `stream` returns: its runner, its errors, long streams and other runtimes."""

import numpy as np
import onnx
import pytest

from examples.live_denoiser import denoise
from onnxscript_ext import Error, optimize, stream
from tests.support.arrays import floats
from tests.support.comparing import assert_close
from tests.support.models import parse, shape
from tests.support.sessions import default_session
from tests.targets.support import RUNNERS
from tests.transforms.streaming.support import assert_streams, frames, whole_results

CONV_GRU = parse(
    """(float[B,2,T] x) => (float[B,2,?] y) {
        a = Conv <pads = [2, 2], dilations = [2]> (x, w)  b = Relu(a)  c = Add(b, x)
        d = Conv <pads = [1, 1], strides = [2]> (c, w)  t = Transpose <perm = [2, 0, 1]> (d)
        g = GRU <hidden_size = 2, linear_before_reset = 1> (t, gates, gates, bias)
        s = Squeeze(g, one)  y = Transpose <perm = [1, 2, 0]> (s) }""",
    17,
    8,
    w=floats(2, 2, 3) / 2,
    gates=floats(1, 6, 2),
    bias=floats(1, 12),
    one=np.array([1]),
)


@pytest.fixture(scope="module")
def result():
    return stream(CONV_GRU)


def test_a_script_streams():
    model = denoise.to_model_proto()
    assert_streams(model, stream(denoise), {"sound": floats(2, 1, 48)}, 48, B=2)


def test_a_million_frames_neither_drift_nor_pile_up(result):
    x, run, parts, sizes = floats(1, 2, 1_000_000), result.start(), [], set()
    for piece in np.split(x, 200, -1):
        parts.append(run.push(x=piece)["y"])
        sizes.add(sum(array.nbytes for array in (*run._state.values(), *run._waiting.values())))
    assert len(sizes) == 1
    got = np.concatenate([*parts, run.flush()["y"]], -1)
    assert_close(got, whole_results(CONV_GRU, {"x": x})["y"])


@pytest.mark.parametrize("runtime", ["openvino", "tract"])
def test_a_fixed_chunk_has_constant_shapes_and_runs_elsewhere(runtime):
    fixed, x = stream(CONV_GRU, chunk=8, inputs={"x": [1, 2, "T"]}), floats(1, 2, 37)
    graph = fixed.model.graph
    values = [*graph.input, *graph.value_info, *graph.output]
    assert {name for node in graph.node for name in node.output if name} <= {v.name for v in values}
    assert all(isinstance(size, int) and size for value in values for size in shape(value))

    model = onnx.ModelProto.FromString(fixed.model.SerializeToString())
    model.graph.initializer.remove(next(w for w in model.graph.initializer if w.name == "length"))
    step, state, parts = RUNNERS[runtime](model), list(fixed.initial_state().values()), []
    for start in range(0, 48, 8):
        length = np.array(37 if start + 8 > 37 else -1)
        y, *state = step(frames(x, 2, start, start + 8), length, *state)
        parts.append(np.array(y))
    got = np.concatenate(parts, -1)[..., fixed.outputs["y"].delay :]
    assert_close(got[..., :19], whole_results(CONV_GRU, {"x": x})["y"])


def test_the_model_can_be_optimised(result):
    optimised = stream(CONV_GRU)
    optimised.model = optimize(result.model)
    assert_streams(CONV_GRU, optimised, {"x": floats(1, 2, 21)}, 21, B=1)


def test_the_model_itself_refuses_a_wrong_chunk(result):
    with pytest.raises(Exception, match="a_chunk_must_be_a_multiple_of_2_frames"):
        default_session(result.model).run(None, {"x": floats(1, 2, 5), **result.initial_state(B=1)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chunk": 3}, "multiple of 2"),
        ({"chunk": 0}, "positive number"),
        ({"axis": "time"}, "no input has an axis called 'time'"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(Error, match=message):
        stream(CONV_GRU, **options)


def test_the_state_needs_its_sizes(result):
    with pytest.raises(Error, match=r"initial_state\(B=1\)"):
        result.initial_state()
    with pytest.raises(Error, match="no input has the symbol 'batch'"):
        result.initial_state(batch=1)


def test_a_wrong_piece_is_refused_and_loses_nothing(result):
    x, run = floats(1, 2, 9), result.start()
    first = run.push(x=x[..., :3])["y"]
    with pytest.raises(Error, match=r"\[B,2,T\], with B = 1, but has \[3,2,4\]"):
        run.push(x=floats(3, 2, 4))
    with pytest.raises(Error, match="no input 'z'"):
        run.push(x=x, z=x)
    got = np.concatenate([first, run.push(x=x[..., 3:])["y"], run.flush()["y"]], -1)
    assert_close(got, whole_results(CONV_GRU, {"x": x})["y"])
    with pytest.raises(Error, match="has ended"):
        run.push(x=x)


def test_sequences_that_are_empty_or_too_short():
    model = parse("(float[1,2,T] x) => (float[1,2,?] y) { y = Conv(x, w) }", w=floats(2, 2, 3))
    valid = stream(model)
    assert valid.start().flush()["y"].shape == (1, 2, 0)
    run = valid.start()
    run.push(x=floats(1, 2, 2))
    with pytest.raises(Error, match="has 2 frames, but this model needs 3"):
        run.flush()
