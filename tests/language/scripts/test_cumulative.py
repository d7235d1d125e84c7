"""One general script, and a family of bodies for it."""

import functools

import numpy as np
import onnx.parser
import pytest
from onnxscript import FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import graph, inline, script
from tests.support.arrays import i64, rand
from tests.support.comparing import assert_same
from tests.support.models import operators, shape
from tests.support.scripts import check, examples
from tests.support.sessions import runner


@graph()
def Body(sum_in, next):
    sum_out = sum_in + next
    scan_out = op.Identity(sum_out)
    return sum_out, scan_out


@script()
def cumulative_sum(body_graph, X: INT64["N"]):
    zero = op.Constant(value_int=0)
    _, result = op.Scan(zero, X, body=body_graph, num_scan_inputs=1)
    return result


@script()
def running(body, start, X, **layout):
    _, result = op.Scan(start, X, body=body, num_scan_inputs=1, **layout)
    return result


def test_the_model_is_what_was_written():
    assert_same(cumulative_sum(Body, np.arange(5)), i64([0, 1, 3, 6, 10]))
    model = cumulative_sum.to_model_proto(body_graph=Body)
    assert model == cumulative_sum.specialize(Body).to_model_proto()
    assert operators(model) == ["Scan", "Add", "Identity"]
    assert [(value.name, shape(value)) for value in model.graph.output] == [("result", ["N"])]
    body = model.graph.node[-1].attribute[0].g
    assert [value.name for value in (*body.input, *body.output)] == [
        "sum_in", "next", "sum_out", "scan_out",
    ]  # fmt: skip
    assert_same(runner(model)(i64([1, 2, 3])), i64([1, 3, 6]))


def twice(combine):
    return lambda state, x: (combine(state, x),) * 2


def moving_average(x):
    return np.array(
        [sum(0.25 * 0.75**k * v for k, v in enumerate(x[t::-1])) for t in range(len(x))]
    )


@pytest.mark.parametrize(
    ("combine", "start", "reference"),
    [
        (lambda a, x: a + x, 0, lambda x: x.cumsum(0)),
        (op.Mul, 1, lambda x: x.cumprod(0)),
        (op.Max, -np.inf, np.maximum.accumulate),
        (lambda a, x: 0.75 * a + 0.25 * x, 0.0, moving_average),
    ],
    ids=["sum", "product", "maximum", "moving average"],
)
def test_bodies_from_a_factory(combine, start, reference):
    fn = running.specialize(twice(combine), start, FLOAT["N", 3])
    model = check(fn, examples(reference, (rand(5, 3),), (rand(1, 3),)))
    assert shape(model.graph.output[0]) == ["N", 3]


def test_reversed():
    directions = {"scan_input_directions": [1], "scan_output_directions": [1]}
    fn = running.specialize(Body, 0, FLOAT["N"], **directions)
    check(fn, examples(lambda x: x[::-1].cumsum()[::-1], (rand(4),)))


def test_another_axis():
    fn = running.specialize(Body, 0, FLOAT["B", "N"], scan_input_axes=[1], scan_output_axes=[-1])
    model = check(fn, examples(lambda x: x.cumsum(1), (rand(2, 4),)))
    assert shape(model.graph.output[0]) == ["B", "N"]


def test_two_inputs_and_two_states():
    @graph
    def WeightedMean(total, weight, x, w):
        total, weight = total + w * x, weight + w
        return total, weight, total / weight

    @script
    def fn(body, X: FLOAT["N"], W: FLOAT["N"]):
        *_, means = op.Scan(0, 0, X, W, body=body, num_scan_inputs=2)
        return means

    inputs = (rand(4), rand(4, seed=1) + 2)
    check(fn.specialize(WeightedMean), examples(lambda x, w: (w * x).cumsum() / w.cumsum(), inputs))


def test_nested():
    @graph
    def Table(above, row):
        sums = above + running(Body, 0, row)
        return sums, sums

    fn = running.specialize(Table, 0, FLOAT["H", "W"])
    model = check(fn, examples(lambda x: x.cumsum(0).cumsum(1), (rand(3, 4),)))
    assert shape(model.graph.output[0]) == ["H", "W"]


def test_by_loop_with_an_early_exit():
    @inline
    def until(limit, X, i, going, total):
        total = total + X[i]
        return total < limit, total, total

    @script
    def fn(X: INT64["N"], limit: INT64):
        _, sums = op.Loop(len(X), True, 0, body=functools.partial(until, limit, X))
        return sums

    pairs = [
        ((i64([1, 2, 3, 4]), i64(limit)), i64(sums))
        for limit, sums in [(3, [1, 3]), (99, [1, 3, 6, 10])]
    ]
    check(fn, [*pairs, ((i64([]), i64(1)), i64([]))])


def test_a_graph_proto_with_a_weight():
    body = onnx.parser.parse_graph(
        "g (float a, float x) => (float b, float y) <float gain = {2}>"
        "{ scaled = Mul(x, gain) b = Add(a, scaled) y = Identity(b) }"
    )
    fn = running.specialize(body, 0, FLOAT["N"])
    model = check(fn, examples(lambda x: 2 * x.cumsum(), (rand(4),)))
    assert [weight.name for weight in model.graph.initializer] == ["gain"]
    assert body.initializer[0].name == "gain"
