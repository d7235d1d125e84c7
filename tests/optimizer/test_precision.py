"""Rewrites that are right for real numbers, but not in floating point."""

import numpy as np
import pytest

from onnxscript_ext import optimize
from onnxscript_ext.runtime.sessions import Session
from tests.optimizer.support import applied, check_every_way, checked
from tests.support.drafts import Draft, recurrence
from tests.support.models import operators

AVERAGES = {
    "step towards": lambda d, h, x, a: d.Add(h, d.Mul(a, d.Sub(x, h))),
    "step back": lambda d, h, x, a: d.Sub(h, d.Mul(d.Sub(h, x), a)),
    "leak": lambda d, h, x, a: d.Add(h, d.Sub(d.Mul(a, x), d.Mul(a, h))),
    "shrinking gap": lambda d, h, x, a: d.Add(x, d.Mul(d.Sub(1.0, a), d.Sub(h, x))),
}


def results(model, **feeds):
    return [Session(m, threads=1).run(feeds)[-1] for m in (model, optimize(model))]


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("average", AVERAGES.values(), ids=AVERAGES)
def test_a_slow_average_of_a_constant_stays_there(average, gated):
    def step(d, h, x):
        return [average(d, h, x, d.Sigmoid(d.Mul(x, -0.009)) if gated else d.constant(1e-4))] * 2

    X = np.full((10_000, 4), 1000, np.float32)
    _, actual = results(recurrence(step, [[4]], [[4]]), s0=X[0], x0=X)
    np.testing.assert_allclose(actual, X, rtol=0, atol=1e-3)


@pytest.mark.parametrize("average", AVERAGES.values(), ids=AVERAGES)
def test_a_fast_average_still_runs_in_blocks(average):
    model = recurrence(lambda d, h, x: [average(d, h, x, 0.1)] * 2, [[4]], [[4]])
    assert "blocks" in applied(checked(model, [{"T": 200}])[1])


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", ["step towards", "step back", "leak"])
def test_a_gated_average_runs_in_blocks_in_its_own_form(name, masked):
    def step(d, h, x):
        new = AVERAGES[name](d, h, x, d.Sigmoid(d.Mul(x, 3.0)))
        return [d.Where(d.Less(x, 1.0), new, h) if masked else new] * 2

    rules = check_every_way(recurrence(step, [[4]], [[4]]), [{"T": 203}])
    assert "blocks" in rules or name == "leak"  # Its slope has no bounds that can be proved.


def test_a_slow_average_follows_float64():
    model = recurrence(lambda d, h, x: [AVERAGES["step towards"](d, h, x, 1e-4)] * 2, [[4]], [[4]])
    X = np.full((10_000, 4), 1000, np.float32)
    exact = 1000 * (1 - (1 - 1e-4) ** np.arange(1, 10_001))
    assert "Range" in operators(optimize(model))
    np.testing.assert_allclose(results(model, s0=0 * X[0], x0=X)[1][:, 0], exact, rtol=1e-5)


def test_products_that_cancel_are_added_before_the_state():
    def step(d, h, x):
        rate = 1.3e-4 * np.eye(4)
        return [d.Add(h, d.Add(d.MatMul(x, rate), d.MatMul(h, -rate)))] * 2

    X = np.broadcast_to(np.float32([1023.95, 511.99, 1000, 3.9999]), (2000, 1, 4))
    expected, actual = results(recurrence(step, [[1, 4]], [[1, 4]]), s0=X[0], x0=X.copy())
    np.testing.assert_array_equal(actual, expected)


def half(step, inputs=((4,),)):
    return recurrence(step, [[4]], inputs, dtype=np.float16)


@pytest.mark.parametrize(
    "step",
    [
        lambda d, h, x: [d.Sqrt(d.Add(d.Mul(x, x), d.Abs(h)))],
        lambda d, h, x: [d.Sqrt(d.Add(d.Mul(d.Neg(x), d.Neg(x)), d.Abs(h)))],
        lambda d, h, x: [d.Max(h, d.Sub(x, h)), d.Sqrt(d.Abs(d.Neg(d.Mul(h, x))))],
        lambda d, h, x: [d.Div(big := d.Mul(d.Add(h, 1.0), x), h), d.Tanh(d.Div(d.Div(big, x), x))],
    ],
    ids=["hoist", "hoist a chain", "sink a chain", "sink"],
)
def test_no_float16_result_crosses_the_border_of_the_loop(step):
    X = np.full((50, 4), 300, np.float16)
    expected, actual = results(half(step), s0=X[0], x0=X)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=1e-2)


@pytest.mark.parametrize("also_outside", [False, True])
def test_an_invariant_float16_result_stays_in_the_body(also_outside):
    d = Draft(np.float16)
    w, X = d.input("w", [4]), d.input("x", ["T", 4])
    outside = [d.Sqrt(d.Mul(w, w))] * also_outside
    last = d.scan(lambda h, x: [d.Div(d.Mul(w, w), d.Add(h, x))], [w], [X])
    feeds = {"w": np.full(4, 300, np.float16), "x": np.full((5, 4), 300, np.float16)}
    expected, actual = results(d.model([*outside, *last]), **feeds)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=1e-2)


def test_a_whole_float16_body_may_leave_the_loop():
    model = recurrence(lambda d, x: [d.Sqrt(d.Mul(x, x))], [], [[4]], dtype=np.float16)
    assert "Scan" not in operators(optimize(model))
