"""`optimize` counts on equal sizes of one name only behind a guard."""

import numpy as np
import pytest
from onnxscript import FLOAT

from onnxscript_ext import optimize, script
from onnxscript_ext.runtime.sessions import Session
from tests.optimizer.support import SIZES, applied, checked
from tests.support.drafts import Draft, recurrence
from tests.support.models import operators, parse
from tests.support.sessions import operators_run


def elman(d, h, x):
    new = d.Tanh(d.Add(d.MatMul(x, d.weight(3, 4)), d.MatMul(h, d.weight(4, 4))))
    return [new, new]


def agree(model, **shapes):
    rng = np.random.default_rng(0)
    feeds = {name: rng.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}
    expected, actual = (Session(m, threads=1).run(feeds) for m in (model, optimize(model)))
    for want, got in zip(expected, actual, strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("form", ["scan", "loop", "loop reverse"])
def test_one_row_may_feed_a_batch_of_states(form):
    agree(recurrence(elman, form=form), s0=(2, 4), x0=(5, 1, 3))


def test_one_state_may_start_a_batch():
    agree(recurrence(elman, form="loop"), s0=(1, 4), x0=(5, 2, 3))


def test_a_loop_may_read_only_the_first_rows_of_a_longer_input():
    model = recurrence(
        lambda d, h, a, b: [d.Add(h, d.Mul(a, b))], [[4]], [[4], [4]], "loop reverse"
    )
    agree(model, s0=(4,), x0=(3, 4), x1=(7, 4))


def test_an_inner_loop_may_be_shorter():
    d = Draft()
    a, b = d.input("a", ["T", 2]), d.input("b", ["T", 2])

    def outer(i, go, h):
        return [go, *d.loop(lambda k, on, s: [on, d.Add(s, d.Gather(b, k))], d.length(a), [h])]

    agree(d.model(d.loop(outer, 2, [d.weight(2)])), a=(2, 2), b=(5, 2))


def test_equal_sizes_reach_the_native_operator_through_one_guard():
    fast, _ = checked(recurrence(elman))
    assert "RNN" in operators_run(fast, {"T": 5, "B": 1})
    (guard,) = (node for node in fast.graph.node if node.op_type == "If")
    then = next(a.g for a in guard.attribute if a.name == "then_branch")
    assert "If" not in [node.op_type for node in then.node]


def test_a_scan_proves_that_its_inputs_are_as_long():
    model = recurrence(lambda d, a, b: [d.Mul(a, b)], [], [[4], [4]])
    assert operators(checked(model)[0]) == ["Mul"]


def test_the_annotations_of_a_script_need_no_guard():
    @script
    def fn(X: FLOAT["T", "B"], h: FLOAT["B"]):
        for x in X:
            h = h * h + x
        return h

    guards = [
        operators(model).count("Scan")
        for model in (fn.to_model_proto(optimize=True), optimize(fn.to_model_proto()))
    ]
    assert guards[0] == 1 <= guards[1]


def test_a_short_sequence_passes_only_the_test_of_its_length():
    model = recurrence(
        lambda d, h, x: [d.Add(d.Mul(h, d.weight(4)), x)] * 2, [["B", 4]], [["B", 4]]
    )
    fast, report = checked(model, (*SIZES, {"T": 63, "B": 2}, {"T": 64, "B": 2}))
    assert "blocks" in applied(report)
    assert [node.op_type for node in fast.graph.node] == ["Shape", "Gather", "Less", "If"]
    assert "Range" in operators_run(fast, {"T": 64, "B": 1})
    assert not {"Range", "Equal"} & {*operators_run(fast, {"T": 63, "B": 1})}
    for steps in (3, 70):
        agree(model, s0=(2, 4), x0=(steps, 1, 4))


@pytest.mark.parametrize(("rows", "backwards"), [("y", 0), ("y", 1), ("y, z", 0)])
def test_a_short_linear_recurrence_carries_its_product(rows, backwards):
    count = len(rows.split(","))
    stacks = ", ".join(f"float[T,B,2] {name}" for name in "YZ"[:count])
    model = parse(
        f"""(float[B,2] H, float[T,B,2] X) => (float[B,2] L, {stacks})
            <float[2] a = {{0.9, -0.5}}> {{
        L, {rows.upper()} = Scan (H, X) <num_scan_inputs = 1,
            scan_output_directions = {[backwards] * count},
            body = step (float[B,2] h, float[B,2] x) => (n, {rows}) {{
                m = Mul (a, h) n = Add (m, x) y = Identity (n) z = Identity (n) }}> }}"""
    )
    assert ("Identity" in operators_run(optimize(model), {"T": 1, "B": 1})) == (count > 1)
    agree(model, H=(3, 2), X=(5, 1, 2))


@pytest.mark.parametrize("odd", range(3))
def test_any_of_many_axes_may_differ(odd):
    model = recurrence(
        lambda d, h, *xs: elman(d, h, d.Mul(d.Add(*xs[:2]), xs[2])), [["B", 4]], [["B", 3]] * 3
    )
    agree(model, s0=(2, 4), **{f"x{k}": (5, 1 if k == odd else 2, 3) for k in range(3)})
