"""`cond`, eagerly and exported, against plain Python on NumPy."""

import numpy as np
import pytest
from onnxscript import BOOL, FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import ConversionError, cond, script
from tests.control.support import Pair, X
from tests.support.arrays import floats
from tests.support.comparing import assert_close
from tests.support.models import operators
from tests.support.scripts import check_compiled, checked_model


@pytest.mark.parametrize("flag", [False, True])
def test_cond_passes_and_returns_nestings(flag):
    def swap(pair, gain):
        return {"pair": Pair(pair.high, pair.low), "gain": gain, "nothing": None}

    def scale(pair, gain):
        return {"nothing": None, "gain": 0, "pair": Pair(pair.low * gain, pair.high * gain)}

    @script()
    def f(flag: BOOL, x: FLOAT["N"]):
        return cond(flag, swap, scale, Pair(x, -x), x[0])

    x = floats(3)
    check_compiled(f, [np.array(flag), x], (swap if flag else scale)(Pair(x, -x), x[0]))
    assert operators(checked_model(f).graph, nested=False).count("If") == 1


def test_cond_runs_only_the_chosen_branch():
    @script()
    def first_or_zero(x: FLOAT["N"]):
        return cond(len(x) > 0, lambda: x[0], lambda: 0.0)

    check_compiled(first_or_zero, [np.float32([4, 5])], 4)
    check_compiled(first_or_zero, [np.float32([])], 0)


def test_cond_on_a_python_value_leaves_no_if():
    @script()
    def f(x: FLOAT["N"], negate=True):
        return cond(negate, op.Neg, op.Relu, x)

    assert operators(checked_model(f).graph, nested=False) == ["Neg"]
    assert_close(cond(False, op.Neg, op.Relu, X), np.maximum(X, 0))


@pytest.mark.parametrize(
    ("otherwise", "message"),
    [
        (lambda x: {"y": x > 0}, r'\["y"\].*FLOAT.*BOOL'),
        (lambda x: {"z": x}, "keys"),
        (lambda: 0, "argument|takes"),
    ],
)
def test_cond_refuses_branches_that_differ(otherwise, message):
    @script()
    def f(flag: BOOL, x: FLOAT[2]):
        return cond(flag, lambda x: {"y": x}, otherwise, x)

    with pytest.raises(ConversionError, match=message):
        f.to_model_proto()
