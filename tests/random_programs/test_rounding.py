"""The oracle's tolerance admits rounding, and nothing much larger."""

import numpy as np
import pytest

from tests.random_programs.generator import HEADER
from tests.random_programs.oracle import Oracle
from tests.random_programs.rounding import Undefined


def answer(*lines, dtype="FLOAT"):
    """The input, the result and the tolerance of a function of `x`."""
    body = "".join(f"    {line}\n" for line in lines)
    text = f"@script\ndef main(x: {dtype}[9]):\n{body}BOUND, SIZES = {{}}, [{{}}]"
    oracle = Oracle(HEADER.format(opset=21) + text)
    (result,), (tolerance,) = oracle.run({}, oracle.inputs({}))
    return oracle.inputs({})["x"], result, tolerance


def test_exact_numbers_have_no_tolerance_even_beside_rounded_ones():
    _, _, tolerance = answer("return op.Concat(x * 0.5 + x @ x, op.Exp(x), axis=0)")
    assert not tolerance[:9].any()
    assert tolerance[9:].all()


@pytest.mark.parametrize(("dtype", "widest"), [("FLOAT", 3e-4), ("DOUBLE", 1e-10)])
def test_the_tolerance_holds_the_true_value_and_is_narrow(dtype, widest):
    x, result, tolerance = answer("return op.Tanh(x / 3.0 + 0.1)", dtype=dtype)
    assert np.all(abs(result - np.tanh(np.longdouble(x) / 3 + 0.1)) <= tolerance)
    assert tolerance.max() < widest


def test_what_cancels_keeps_the_error_of_its_terms():
    _, result, tolerance = answer("y = op.Exp(x)", "return op.Relu(y - y)")
    assert not result.any()
    assert tolerance.all()


@pytest.mark.parametrize(
    "result",
    [
        "x if x[0] / 3.0 * 3.0 >= x[0] else -x",
        "op.Floor(x / 3.0 * 3.0)",
        "(x / 3.0 * 3.0).astype(np.int64)",
        "np.mod(x / 3.0 * 3.0, 0.5)",
        "int(op.ReduceSum(op.Softmax(x, axis=0), keepdims=0))",
    ],
)
def test_a_decision_that_rounding_could_turn_is_not_compared(result):
    with pytest.raises(Undefined, match="decision"):
        answer("x = abs(x) + 1", f"return {result}")


def test_a_clear_decision_on_rounded_numbers_is_compared():
    x, result, tolerance = answer("return op.Sigmoid(x) > 0.55")
    assert (result.tolist(), tolerance) == ((x > 0).tolist(), 0)


def test_a_chaotic_program_is_not_compared():
    with pytest.raises(Undefined, match="magnified"):
        answer("x = op.Sigmoid(x)", "for _ in range(14): x = 3.9 * x * (1 - x)", "return x")
