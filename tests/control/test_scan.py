"""`scan`, eagerly and exported, against plain Python on NumPy."""

import functools

import numpy as np
import pytest
from onnxscript import DOUBLE, FLOAT, INT32, INT64
from onnxscript import opset21 as op

from onnxscript_ext import Error, cond, graph, inline, scan, script, while_loop
from tests.control.support import SEQUENCE, Pair, X, assert_refused, scanning
from tests.support.arrays import floats
from tests.support.comparing import assert_close
from tests.support.models import operators, shapes_of
from tests.support.recurrences import loop
from tests.support.scripts import check_compiled, checked_model


def add(total, x):
    return total + x, total + x


def decay(h, x):
    h = 0.5 * h + x
    return h, h * 2


class Adder:
    def __call__(self, total, x):
        return add(total, x)

    def method(self, total, x):
        return add(total, x)


STEPS = {
    "function": add,
    "lambda": lambda total, x: (total + x, total + x),
    "inline": inline(add),
    "graph": graph(add),
    "script": script(add),
    "partial": functools.partial(lambda gain, total, x: add(total, gain * x), 1.0),
    "object": Adder(),
    "method": Adder().method,
    "no source": eval("lambda total, x: (total + x, total + x)"),
    "variadic": lambda *both: add(*both),
}


@pytest.mark.parametrize("kind", STEPS)
def test_scan_takes_any_callable(kind):
    check_compiled(scanning(STEPS[kind], 0.0), [X], (X.sum(0), X.cumsum(0)))


def test_scan_needs_no_script():
    assert_close(scan(add, 0.0, X), (X.sum(0), X.cumsum(0)))


def test_all_three_work_without_source():
    names = {**globals(), "cond": cond, "while_loop": while_loop}
    exec(
        "@script()\n"
        "def f(X: FLOAT['T']):\n"
        "    total, _ = scan(lambda s, x: (s + x, None), 0.0, X)\n"
        "    total = cond(total < 0, lambda t: -t, lambda t: t, total)\n"
        "    return while_loop(lambda t: t < 100, lambda t: t * 2, total)\n",
        names,
    )
    check_compiled(names["f"], [np.float32([-1, -2])], 192)


def test_scan_is_one_plain_scan():
    @script()
    def f(h0: FLOAT["B", 2], X: SEQUENCE):
        h, Y = scan(decay, h0, X)
        return h, Y

    model = checked_model(f)
    assert operators(model.graph, nested=False) == ["Scan"]
    assert shapes_of(model.graph.output) == {"h": "B,2", "Y": "T,B,2"}


def test_state_inputs_and_outputs_nest():
    def step(state, x):
        value, (gain,) = x["value"], x["gains"]
        low, high = op.Min(state["range"].low, value), op.Max(state["range"].high, value)
        new = {"sums": [state["sums"][0] + gain * value, None], "range": Pair(low, high)}
        return new, (Pair(None, high - low), {"value": value})

    @script()
    def f(X: SEQUENCE, gains: FLOAT["T"]):
        init = {"range": Pair(np.inf, -np.inf), "sums": [0.0, None]}
        state, ys = scan(step, init, {"value": X, "gains": [gains], "nothing": None})
        return state, ys

    gains = floats(5)
    spread = np.maximum.accumulate(X) - np.minimum.accumulate(X)
    state = {"range": (X.min(0), X.max(0)), "sums": [np.tensordot(gains, X, 1), None]}
    check_compiled(f, [X, gains], (state, ((None, spread), {"value": X})))
    for run in f, f.compile():
        state, ys = run(X, gains)
        assert (type(state["range"]), type(state["sums"]), type(ys[0])) == (Pair, list, Pair)
    names = "state_range_low state_range_high state_sums_0 ys_0_high ys_1_value"
    assert list(shapes_of(checked_model(f).graph.output)) == names.split()


def test_state_or_output_may_be_none():
    check_compiled(scanning(lambda _, x: (None, x * 2), None), [X], (None, X * 2))
    check_compiled(scanning(lambda s, x: (s + x, None), 0.0), [X], (X.sum(0), None))


def test_step_may_return_its_inputs_twice_or_swapped():
    def step(state, x):
        return (x, state[0], state[0]), (x, x, state[1])

    older = np.concatenate([np.zeros((2, 3, 2)), X[:-2]])
    check_compiled(scanning(step, (0.0, 0.0, 0.0)), [X], ((X[-1], X[-2], X[-2]), (X, X, older)))


def test_step_may_return_an_outer_value_or_a_constant():
    @script()
    def f(X: SEQUENCE):
        first = X[0]
        return scan(lambda s, x: (first, (first, 1.5)), X[-1], X)

    check_compiled(f, [X], (X[0], (np.stack([X[0]] * 5), np.full(5, 1.5))))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("axis", [0, 1, 2, -1, -2])
def test_axis_and_reverse(axis, reverse):
    order = slice(None, None, -1 if reverse else 1)
    state, ys = loop(decay, 0, np.moveaxis(X, axis, 0)[order])
    f = scanning(decay, 0.0, axis=axis, reverse=reverse)
    check_compiled(f, [X], (state, np.moveaxis(ys[order], 0, axis)))
    assert shapes_of(checked_model(f).graph.output)["Y"] == "T,B,2"


def test_an_empty_batch_with_time_on_the_second_axis():
    empty = np.zeros((0, 4, 2), np.float32)
    check_compiled(scanning(decay, 0.0, FLOAT["B", "T", 2], axis=1), [empty], (empty[:, 0], empty))


@pytest.mark.parametrize(
    "init", [0.0, 1, np.float64(2), np.ones(2), np.ones((1, 2), np.float32), np.ones((1, 1))]
)
def test_a_small_initial_state_is_broadcast(init):
    check_compiled(scanning(decay, init), [X], loop(decay, init, X))


def test_a_small_initial_tensor_is_broadcast():
    @script()
    def f(h0: FLOAT[2], X: SEQUENCE):
        return scan(decay, h0, X)

    check_compiled(f, [floats(2), X], loop(decay, floats(2), X))


@pytest.mark.parametrize(("element", "dtype"), [(DOUBLE, np.float64), (INT32, np.int32)])
def test_a_number_as_state_takes_the_dtype_of_the_step(element, dtype):
    values = np.arange(4, dtype=dtype)
    f = scanning(add, 0, element["T"])
    check_compiled(f, [values], (6, values.cumsum()))
    assert f(values)[0].dtype == dtype


def test_a_counter_stays_a_scalar_beside_a_broadcast_state():
    def mean(state, x):
        total, count = state[0] + x, state[1] + 1
        return (total, count), total / count

    means = X.cumsum(0) / np.arange(1, 6)[:, None, None]
    check_compiled(scanning(mean, (0.0, 0)), [X], ((X.sum(0), 5), means))


def test_a_step_that_cannot_take_a_scalar_asks_for_the_shape():
    U = floats(2, 2)
    assert_refused(scanning(lambda h, x: (h @ U + x, None), 0.0), [X], "shape")


@pytest.mark.parametrize("sign", [1, -1])
def test_a_number_as_state_is_broadcast_though_only_some_steps_change_it(sign):
    def add_if_positive(total, x):
        return cond(x[0, 0] > 0, lambda: total + x, lambda: total), total

    given = sign * X
    totals = (given * (given[:, :1, :1] > 0)).cumsum(0)
    before = np.concatenate([0 * X[:1], totals[:-1]])
    check_compiled(scanning(add_if_positive, 0.0), [given], (totals[-1], before))


def test_scans_nest():
    def row_sums(total, row):
        total, running = scan(add, total, row)
        return total, running

    flat = X.reshape(-1, 2).cumsum(0)
    check_compiled(scanning(row_sums, 0.0), [X], (flat[-1], flat.reshape(X.shape)))


@pytest.mark.parametrize("axis", [0, 1])
def test_allow_empty(axis):
    f = scanning(decay, 1.0, allow_empty=True, axis=axis)
    empty = np.take(X, [], axis)
    check_compiled(f, [empty], (np.ones(X.sum(axis).shape), empty))
    state, ys = loop(decay, 1.0, np.moveaxis(X, axis, 0))
    check_compiled(f, [X], (state, np.moveaxis(ys, 0, axis)))
    assert shapes_of(checked_model(f).graph.output)["Y"] == "T,B,2"


def test_zero_steps_fail_without_allow_empty():
    f = scanning(decay, 0.0)
    with pytest.raises(Error, match="allow_empty"):
        f(X[:0])
    with pytest.raises(Error):
        f.compile()(X[:0])


def each_sample_alone(step, init, X, lengths, reverse):
    state, Y = np.full(X.shape[1:], init), np.zeros(X.shape)
    order = slice(None, None, -1 if reverse else 1)
    for sample, length in enumerate(lengths):
        if length:
            state[sample], ys = loop(step, init, X[:length, sample][order])
            Y[:length, sample] = ys[order]
    return state, Y


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("element", "dtype"), [(INT64, np.int64), (INT32, np.int32)])
def test_lengths(axis, reverse, element, dtype):
    @script()
    def f(X: FLOAT[*("TB" if axis == 0 else "BT"), 2], lengths: element["B"]):
        return scan(decay, 1.0, X, axis=axis, reverse=reverse, lengths=lengths)

    lengths = np.array([3, 0, 5], dtype)
    padded = np.where(np.arange(5)[:, None, None] < lengths[:, None], X, np.nan)
    state, Y = each_sample_alone(decay, 1.0, X, lengths, reverse)
    check_compiled(f, [padded.swapaxes(0, axis), lengths], (state, Y.swapaxes(0, axis)))


def test_lengths_mask_parts_of_any_rank_and_dtype():
    def step(state, x):
        seen = state["seen"] | (x[:, 0] > 0)
        outer = state["outer"] + x[:, :, None] * x[:, None, :]
        return {"seen": seen, "outer": outer, "count": state["count"] + 1}, (seen, state["count"])

    @script()
    def f(X: SEQUENCE, lengths: INT64["B"]):
        return scan(step, {"seen": False, "outer": 0.0, "count": 0 * lengths}, X, lengths=lengths)

    lengths = np.array([2, 5, 1])
    active = np.arange(5)[:, None] < lengths
    kept = X * active[:, :, None]
    seen = np.logical_or.accumulate(kept[:, :, 0] > 0)
    state = {"seen": seen[-1], "outer": np.einsum("tbi,tbj->bij", kept, kept), "count": lengths}
    check_compiled(f, [X, lengths], (state, (seen & active, np.arange(5)[:, None] * active)))


@pytest.mark.parametrize("reverse", [False, True])
def test_lengths_out_of_range_are_clamped(reverse):
    f = scanning(decay, 1.0, lengths=[-1, 9, 3], reverse=reverse)
    check_compiled(f, [X], each_sample_alone(decay, 1.0, X, [0, 5, 3], reverse))


@pytest.mark.parametrize(("batch", "lengths"), [(1, [1, 2, 3]), (3, [2])])
def test_lengths_and_the_batch_are_not_broadcast(batch, lengths):
    f = scanning(add, 0.0, FLOAT["T", batch, 2], lengths=lengths)
    assert_refused(f, [X[:, :batch]], "`lengths`")


def test_lengths_give_each_sample_its_own_counter():
    @script()
    def f(X: SEQUENCE, lengths: INT64["B"]):
        return scan(lambda count, x: (count + 1, None), 0, X, lengths=lengths)

    check_compiled(f, [X, np.array([2, 5, 1])], (np.array([2, 5, 1]), None))


def test_lengths_may_be_a_list_and_go_with_allow_empty():
    f = scanning(decay, 1.0, FLOAT["T", 3, 2], lengths=[2, 0, 4], allow_empty=True)
    check_compiled(f, [X], each_sample_alone(decay, 1.0, X, [2, 0, 4], reverse=False))
    check_compiled(f, [X[:0]], (np.ones((3, 2)), X[:0]))


def test_lengths_refuse_a_state_whose_first_axis_is_not_the_batch():
    def step(total, x):
        return total + op.ReduceSum(x, [0], keepdims=0), None

    f = scanning(step, np.zeros(2), FLOAT["T", 3, 2], lengths=[1, 2, 3])
    assert_refused(f, [X], "lengths")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda v: op.Cast(v, to=DOUBLE.dtype), r"FLOAT\[3,2\].*DOUBLE\[3,2\]"),
        (lambda v: op.Concat(v, v, axis=1), r"FLOAT\[3,2\].*FLOAT\[3,4\]"),
        (lambda v: v[0], r"FLOAT\[3,2\].*FLOAT\[2\]"),
        (lambda v: (v, v), r"FLOAT\[3,2\].*tuple of 2"),
        (lambda v: None, r"FLOAT\[3,2\].*None"),
    ],
)
def test_a_mismatch_names_the_part_and_both_types(change, message):
    def step(state, x):
        keys, values = state["cache"]
        return {"cache": [keys, change(values)]}, None

    @script()
    def f(X: FLOAT["T", 3, 2]):
        return scan(step, {"cache": [X[0], X[0]]}, X)

    assert_refused(f, [X], r'state\["cache"\]\[1\].*' + message)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (lambda s, x: s + x, {}, r"must return \(state, y\)"),
        (lambda s, x: (s, x, x), {}, r"must return \(state, y\)"),
        (lambda x: (x, x), {}, "a state and a slice"),
        (3, {}, "must be a graph or function"),
        (add, {"axis": 3}, "axis 3"),
        (add, {"axis": "time"}, "`axis`"),
        (add, {"lengths": [1.5, 2, 3]}, "`lengths`"),
        (add, {"lengths": 2}, "`lengths`"),
        (add, {"lengths": [1, 2]}, "`lengths`"),
    ],
)
def test_scan_refuses(step, options, message):
    assert_refused(scanning(step, 0.0, FLOAT[5, 3, 2], **options), [X], message)


def test_inputs_of_different_lengths_are_refused():
    @script()
    def f(X: FLOAT[5, 3, 2]):
        return scan(lambda s, x: (s, x[0]), None, (X, X[1:]))

    assert_refused(f, [X], "differ in length")


def test_nested_inputs_have_readable_names():
    @script()
    def f(state, X: SEQUENCE):
        return scan(lambda s, x: ({"range": Pair(x, s["range"].low)}, None), state, X)[0]

    typed = f.specialize(state={"range": Pair(FLOAT["B", 2], FLOAT["B", 2])})
    names = ["state_range_low", "state_range_high", "X"]
    assert list(shapes_of(checked_model(typed).graph.input)) == names
    check_compiled(typed, [{"range": Pair(X[0], X[1])}, X], {"range": (X[-1], X[-2])})


def test_lengths_with_scalars_that_are_broadcast_one_after_another():
    @script
    def f(X: FLOAT["T", 2, 3], lengths: INT64[2]):
        def step(state, x):
            before, last, count = state
            return (last, before + last + x, count + 1), None

        return scan(step, (0.0, 0.0, 0), X, lengths=lengths)

    rows = np.ones((2, 3), np.float32)
    state = rows * np.float32([[2], [0]]), rows * np.float32([[4], [1]]), np.array([3, 1])
    check_compiled(f, [np.ones((3, 2, 3), np.float32), np.array([3, 1])], (state, None))
