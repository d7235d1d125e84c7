"""Loops that become LSTM, GRU, RNN or CumSum, and the guards around them."""

import numpy as np
import pytest
from onnx import TensorProto

from onnxscript_ext import optimize
from onnxscript_ext.runtime.sessions import Session
from tests.optimizer.cells import HIDDEN, INPUT, OPERATORS, Spelling, Writer, cell_model
from tests.optimizer.support import SIZES, applied, check_every_way, checked, reason
from tests.support.arrays import feeds
from tests.support.drafts import Draft, recurrence
from tests.support.models import operators
from tests.support.sessions import operators_run

SMALL = {"T": 6, "B": 1}
NATIVE = {"LSTM", "GRU", "RNN", "CumSum"}


@pytest.mark.parametrize("kind", OPERATORS)
@pytest.mark.parametrize("form", ["scan", "typed_reverse_loop"])
def test_the_operator_runs_instead_of_the_loop(kind, form):
    optimized, _ = checked(cell_model(kind, Spelling(form=form)))
    run = operators_run(optimized, SMALL)
    assert OPERATORS[kind] in run
    assert not run & {"Scan", "Loop", "Concat", "Transpose"}, "the weights are packed at load"
    assert not operators_run(optimized, {"T": 2, "B": 0}) & NATIVE


@pytest.mark.parametrize("opset", [11, 13, 17, 22])
def test_opsets(opset):
    optimized, _ = checked(cell_model("lstm", Spelling(form="typed_loop"), opset=opset))
    assert "LSTM" in operators_run(optimized, SMALL)


def test_fixed_sizes_need_no_guard():
    optimized, _ = checked(
        cell_model("gru"), [{"T": 9, "B": 1}], inputs={"x0": [9, 1, 3], "s0": [1, 4]}
    )
    assert "GRU" in operators(optimized)
    assert not {"If", "Scan"} & set(operators(optimized))


def test_a_batch_that_is_always_empty_keeps_its_loop():
    optimized, _ = checked(cell_model("gru", Spelling(batch=(0,))))
    assert "GRU" not in operators(optimized)


@pytest.mark.parametrize("dtype", [np.float64, np.float16])
def test_other_dtypes_keep_their_loop(dtype):
    report = []
    optimized = optimize(cell_model("lstm", dtype=dtype), report=report)
    assert not NATIVE & set(operators(optimized))
    assert "no LSTM for" in reason(report, "native")
    assert Session(optimized).run(feeds(optimized, SMALL))[0].dtype == dtype


def test_native_operators_can_be_turned_off():
    optimized, report = checked(cell_model("gru"), native=False)
    assert not NATIVE & set(operators(optimized))
    assert "hoist" in applied(report)
    assert "turned off" in reason(report, "native")


def test_an_input_that_is_broadcast_over_the_batch():
    def step(d, h, x):
        return Writer(d, Spelling()).gru(h, x)

    model = recurrence(step, [("B", HIDDEN)], [("C", INPUT)])
    optimized, _ = checked(model, [{"T": 3, "B": b, "C": c} for b, c in [(2, 2), (2, 1), (0, 1)]])
    assert "GRU" in operators_run(optimized, {"T": 3, "B": 2, "C": 2})
    assert "GRU" not in operators_run(optimized, {"T": 3, "B": 2, "C": 1})


def test_a_context_for_each_row():
    def step(d, h, x):
        given = d.Add(d.MatMul(x, d.weight(INPUT, HIDDEN)), d.input("context", ["B", HIDDEN]))
        return [d.Tanh(d.Add(given, d.MatMul(h, d.weight(HIDDEN, HIDDEN))))] * 2

    assert "native" in check_every_way(recurrence(step))


def test_weights_that_are_inputs():
    def step(d, h, x):
        w, u = d.input("w", [INPUT, HIDDEN]), d.input("u", [HIDDEN, HIDDEN])
        return [d.Tanh(d.Add(d.MatMul(x, w), d.MatMul(h, u)))] * 2

    assert "native" in check_every_way(recurrence(step))


def test_two_layers_in_one_body():
    def step(d, h, c, g, x):
        writer = Writer(d, Spelling())
        h, c, y = writer.lstm(h, c, x)
        g, y = writer.gru(g, d.Slice(y, [1], [4], [1]))
        return h, c, g, d.Softmax(y)

    optimized, _ = checked(recurrence(step, [("B", HIDDEN)] * 3))
    run = operators_run(optimized, SMALL)
    assert {"LSTM", "GRU"} <= run
    assert "Scan" not in run


def test_two_directions_in_one_body():
    d = Draft()
    writer, x, h = Writer(d, Spelling()), d.input("x", ["T", "B", 3]), d.input("h", ["B", 4])

    def step(forward, backward, early, late):
        (forward, y), (backward, z) = writer.gru(forward, early), writer.gru_after(backward, late)
        return forward, backward, y, z

    layout = {"scan_input_directions": [0, 1], "scan_output_directions": [0, 1]}
    optimized, _ = checked(d.model(d.scan(step, [h, h], [x, x], **layout)))
    assert "Scan" not in operators_run(optimized, SMALL)


def by_where(d, running, new, old):
    return d.Where(d.Unsqueeze(running, [1]), new, old or 0.0)


def by_negation(d, running, new, old):
    return d.Where(d.Not(d.Unsqueeze(running, [1])), old or 0.0, new)


def by_arithmetic(d, running, new, old):
    m = d.Unsqueeze(d.Cast(running, to=TensorProto.FLOAT), [1])
    return d.Add(d.Mul(d.Sub(1.0, m), old), d.Mul(new, m)) if old else d.Mul(m, new)


def masked(kind, reverse, padding="zero", mask="lengths", select=by_where):
    d = Draft()
    x = d.input("x", ["T", "B", INPUT])
    initial = [d.input(name, ["B", HIDDEN]) for name in ("hc" if kind == "lstm" else "h")]
    if mask == "lengths":
        times = d.Unsqueeze(d.Range(0, d.length(x), 1), [1])
        mask = d.Less(times, d.input("lengths", ["B"], np.int64))
    else:
        mask = d.input("mask", ["T", "B"], bool)

    def step(*values):
        *states, row, running = values
        *new, y = getattr(Writer(d, Spelling()), kind)(*states, row)
        new = [select(d, running, *pair) for pair in zip(new, states, strict=True)]
        return *new, {"zero": select(d, running, y, None), "state": new[0], "raw": y}[padding]

    layout = {"scan_input_directions": [1, 1], "scan_output_directions": [1]} if reverse else {}
    return d.model(d.scan(step, initial, [x, mask], **layout))


LENGTHS = [{"T": 4, "B": 3, "lengths": n} for n in ([4, 2, 1], [0, 9, 3], [0, -1, 0], [2, 1, 2])]


@pytest.mark.parametrize("kind", ["lstm", "gru_after", "elman"])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("padding", ["zero", "state"])
def test_lengths(kind, reverse, padding):
    model = masked(kind, reverse, padding)
    optimized, _ = checked(model, [*LENGTHS, *SIZES])
    for lengths in ([3], [9], [0]):
        run = operators_run(optimized, {**SMALL, "lengths": lengths})
        assert OPERATORS[kind] in run
        assert "Scan" not in run


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_the_output_of_a_skipped_step_is_kept(kind):
    check_every_way(masked(kind, False, "raw"), LENGTHS)


@pytest.mark.parametrize("select", [by_negation, by_arithmetic])
def test_other_spellings_of_a_mask(select):
    optimized, _ = checked(masked("lstm", False, select=select), LENGTHS)
    assert "LSTM" in operators_run(optimized, {**SMALL, "lengths": [2]})


def test_a_mask_with_gaps_takes_the_loop():
    prefix, gaps = ({"T": 3, "B": 1, "mask": [[1], [m], [1 - m]]} for m in (1, 0))
    optimized, _ = checked(masked("gru", False, mask="any"), [prefix, gaps, *SIZES])
    assert "GRU" in operators_run(optimized, prefix)
    assert "GRU" not in operators_run(optimized, gaps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("form", ["scan", "reverse", "typed_loop"])
def test_running_sums(dtype, form):
    def step(d, h, x):
        return d.Sub(h, d.Abs(x)), h

    optimized, _ = checked(recurrence(step, [("B", 4)], [(4,)], form, dtype=dtype))
    run = operators_run(optimized, SMALL)
    assert "CumSum" in run
    assert not run & {"Scan", "Loop"}


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_sums_that_cumsum_cannot_do(dtype):
    model = recurrence(lambda d, h, x: [d.Add(h, x)] * 2, [(4,)], [(4,)], dtype=dtype)
    optimized, report = checked(model)
    assert "CumSum" not in operators(optimized)
    assert "CumSum lacks" in reason(report, "native")


def test_compensated_summation_stays_exact():
    def step(d, total, lost, x):
        term = d.Sub(x, lost)
        new = d.Add(total, term)
        return new, d.Sub(d.Sub(new, total), term)

    model = recurrence(step, [(), ()], [()])
    inputs = feeds(model, {"T": 1000, "s0": 2.0**24, "s1": 0, "x0": np.ones(1000)})
    assert Session(optimize(model)).run(inputs)[0] == 2**24 + 1000


def test_a_counter_in_the_state():
    def step(d, count, x):
        return d.Add(count, 1), d.Mul(x, d.Cast(count, to=TensorProto.FLOAT))

    d = Draft()
    optimized, _ = checked(d.model(d.scan(lambda *v: step(d, *v), [5], [d.input("x", ["T", 3])])))
    assert "Scan" not in operators(optimized)
