"""Attention as it is written in NumPy, with no axis for a batch or for heads."""

import numpy as np
import pytest
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import script, stream
from tests.support.arrays import floats
from tests.transforms.streaming.support import assert_streams


@pytest.mark.parametrize("is_seen", [lambda d: d >= 0, lambda d: abs(d) <= 2])
def test_attention_between_the_rows_of_a_matrix(is_seen):
    @script
    def attend(x: FLOAT["T", 4]):
        distances = np.arange(len(x))[:, None] - np.arange(len(x))
        return op.Softmax(np.where(is_seen(distances), x @ x.T, -np.inf)) @ x + x

    model = attend.to_model_proto()
    assert_streams(model, stream(model, axis="T"), {"x": floats(11, 4)}, 11)
