"""Loops that become a Scan, and those that must not."""

import numpy as np
import pytest

from onnxscript_ext import optimize
from onnxscript_ext.runtime.sessions import RunError, Session
from tests.optimizer.support import SIZES, applied, checked, operators_if_equal, reason
from tests.support.arrays import feeds
from tests.support.drafts import Draft
from tests.support.models import operators
from tests.support.sessions import operators_run

ROW = ("B", 4)


@pytest.fixture
def d():
    draft = Draft()
    draft.input("x", ["T", *ROW])
    draft.input("h", ROW)
    return draft


def cell(d, h, row):
    return d.Sin(d.Add(d.MatMul(h, d.weight(4, 4)), row))


def over_rows(d, read, trips=None, declared=(ROW,), **options):
    def step(i, go, h):
        return go, *[cell(d, h, read(i))] * 2

    return d.model(d.loop(step, trips or d.length("x"), ["h"], declared=declared, **options))


READS = {
    "gather": lambda d, i: d.Gather("x", i),
    "from the end": lambda d, i: d.Gather("x", d.Sub(-1, i)),
    "vector index": lambda d, i: d.Squeeze(d.Gather("x", d.Unsqueeze(i, [0])), [0]),
    "slice": lambda d, i: d.Squeeze(d.Slice("x", d.Unsqueeze(i, [0]), d.Add(i, [1]), [0]), [0]),
    "clamped": lambda d, i: d.Gather("x", d.Min(d.Max(i, 0), d.Sub(d.length("x"), 1))),
    "sequence": lambda d, i: d.SequenceAt(d.SplitToSequence("x", keepdims=0), i),
}


@pytest.mark.parametrize("name", READS)
def test_ways_to_read_a_row(d, name):
    optimized, _ = checked(over_rows(d, lambda i: READS[name](d, i)))
    assert "Scan" in operators(optimized)
    assert not {"Loop", "Range", "SequenceAt"} & set(operators_if_equal(optimized))


def test_rows_in_another_order(d):
    optimized, _ = checked(over_rows(d, lambda i: d.Gather("x", d.Div(i, 2))))
    assert "Loop" not in operators_if_equal(optimized)


def test_a_trip_count_of_its_own(d):
    model = over_rows(d, lambda i: d.Gather("x", i), d.input("n", [], np.int64))
    optimized, _ = checked(model, [{"T": 4, "B": 2, "n": n} for n in (4, 2, 0, -3)])
    assert "Loop" not in operators_if_equal(optimized)
    with pytest.raises(RunError):
        Session(optimized).run(feeds(model, {"T": 4, "B": 2, "n": 5}))


def test_a_trip_count_of_several_elements_is_left_alone(d):
    report = []
    optimize(over_rows(d, lambda i: d.Gather("x", i), d.constant([2, 3])), report=report)
    assert "one element" in reason(report, "optimize-loop")


def test_a_condition_on_entry(d):
    model = over_rows(d, lambda i: d.Gather("x", i), condition=d.input("run", [], bool))
    optimized, _ = checked(model, [{"T": 4, "B": 2, "run": run} for run in (True, False)])
    assert "Loop" not in operators_if_equal(optimized)


def test_zero_steps_of_a_body_that_declares_no_sizes(d):
    def step(i, go, h):
        return go, *[d.Sin(d.Add(h, d.Gather("x", i)))] * 2

    model = d.model(d.loop(step, d.length("x"), ["h"], declared=[[None, None]]))
    _, report = checked(model, [{"T": 0, "B": 2}, {"T": 2, "B": 2}])
    assert "loop-to-scan" in applied(report)


def test_a_while_loop_that_counts(d):
    length = d.length("x")

    def step(_, go, index, h):
        following = d.Add(index, 1)
        return d.Less(following, length), following, cell(d, h, d.Gather("x", index))

    _, last = d.loop(step, "", [0, "h"], d.Less(0, length))
    optimized, _ = checked(d.model([last]))
    assert not {"Loop", "Range"} & set(operators_if_equal(optimized))


@pytest.mark.parametrize("join", [None, (0, 1), (1, 1), (-1, 1), (0, 0), (-1, 0)])
def test_results_collected_in_a_sequence(d, join):
    def step(i, go, h, results):
        h = cell(d, h, d.Gather("x", i))
        return go, h, d.SequenceInsert(results, h)

    last, results = d.loop(step, d.length("x"), ["h", d.SequenceEmpty()])
    if join:
        results = d.ConcatFromSequence(results, axis=join[0], new_axis=join[1])
    optimized, _ = checked(d.model([last, results]))
    assert not {"Loop", "SequenceInsert", "ConcatFromSequence"} & set(operators_if_equal(optimized))


def test_a_sequence_of_bytes_stays(d):
    def step(i, go, results):
        return go, d.SequenceInsert(results, d.Cast(d.Abs(d.Gather("x", i)), to=2))

    _, report = checked(d.model(d.loop(step, d.length("x"), [d.SequenceEmpty(dtype=2)])))
    assert "SplitToSequence" in reason(report, "loop-to-scan")


def test_a_sequence_that_the_body_reads_stays(d):
    def step(i, go, results):
        results = d.SequenceInsert(results, d.Gather("x", i))
        return go, results, d.SequenceAt(results, 0)

    model = d.model(d.loop(step, d.length("x"), [d.SequenceEmpty()], declared=[ROW]))
    assert "loop-to-scan" not in applied(checked(model)[1])


def test_a_growing_state_stays(d):
    def step(i, go, h):
        return go, d.Concat(h, d.Gather("x", i), axis=0)

    _, report = checked(d.model(d.loop(step, d.length("x"), ["h"])))
    assert "steady shape" in reason(report, "loop-to-scan")


def test_a_loop_that_may_stop_early_stays(d):
    def step(i, go, h):
        h = cell(d, h, d.Gather("x", i))
        return d.Less(d.ReduceSum(h, keepdims=0), 0.0), h

    optimized, report = checked(d.model(d.loop(step, d.length("x"), ["h"], True)))
    assert "number of steps" in reason(report, "loop-to-scan")
    assert "Gemm" in operators(optimized)


def test_invariant_work_leaves_a_loop_but_not_when_it_never_runs(d):
    def step(i, go, h):
        return go, cell(d, h, d.Exp(d.Gather("x", 0)))  # The Gather fails if T is 0.

    optimized, report = checked(d.model(d.loop(step, d.length("x"), ["h"])), SIZES)
    assert "hoist-invariant" in applied(report)
    order = operators(optimized)
    assert order.index("Exp") < order.index("Loop")


def test_batches_that_are_named_apart(d):
    other = d.input("z", ["T", "C", 4])
    model = over_rows(d, lambda i: d.Gather(other, i), declared=[[None, 4]])
    pairs = [(2, 2), (1, 3), (3, 1), (0, 0)]
    optimized, _ = checked(model, [{"T": t, "B": b, "C": c} for b, c in pairs for t in (0, 3)])
    assert "Loop" not in operators_run(optimized, {"T": 3, "B": 2, "C": 2})


def test_a_loop_over_the_results_of_another(d):
    rows = "x"
    for _ in range(2):

        def step(i, go, h, rows=rows):
            return go, *[cell(d, h, d.Gather(rows, i))] * 2

        _, rows = d.loop(step, d.length(rows), ["h"], declared=[ROW])
    optimized, _ = checked(d.model([rows]))
    assert "Loop" not in operators_run(optimized, {"T": 3, "B": 2})


def test_guards_never_nest_deeper_than_protobuf_reads(d):
    def nest(depth, h):
        def step(i, go, h):
            h = d.Add(h, d.Gather("x", i))
            return go, nest(depth - 1, h) if depth else h

        return d.loop(step, d.length("x"), [h])[0]

    _, report = checked(d.model([nest(17, "h")]), [{"T": 1, "B": 2}])
    assert "deeper" in reason(report, "optimize-loop")


def test_nested_loops(d):
    def outer(i, go, total):
        row = d.Gather("x", i)

        def inner(j, go, partial):
            return go, d.Add(partial, d.Tanh(d.Gather(row, j)))

        return go, d.Add(total, *d.loop(inner, d.length(row), [np.zeros(4)]))

    optimized, _ = checked(d.model(d.loop(outer, d.length("x"), [np.ones(4)])))
    assert "Loop" not in operators(optimized)
