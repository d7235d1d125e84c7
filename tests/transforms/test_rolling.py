"""Unrolled steps are rolled exactly, and a free length is right or refused."""

import io
import os
import warnings

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from onnxscript_ext import Error, ModelWarning, optimize
from onnxscript_ext.graphs.models import from_proto, to_proto
from onnxscript_ext.shapes.inferencer import infer_model
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.transforms.rolling.driver import roll_steps
from tests.support.arrays import feeds, floats
from tests.support.comparing import assert_close, assert_same_results
from tests.support.drafts import Draft
from tests.support.models import operator_counts, shapes_of
from tests.support.sessions import runner

WIDTH = 3
EXAMPLES = int(os.environ.get("LOOP_EXAMPLES", "60"))


def rolled(model):
    """The model after rolling alone, and the number of steps of each Scan."""
    copy = from_proto(model)
    found = roll_steps(Proofs(infer_model(copy, strict=True)), copy.graph)
    return to_proto(copy), [scan.steps for scan in found]


def elman(finish=None, *, length=10, steps=None):
    """An unrolled cell over X[length, 2, WIDTH]. ``finish`` makes the result from its states."""
    d = Draft()
    X, U = d.input("X", [length, 2, WIDTH]), d.weight(WIDTH, WIDTH)
    h, states = d.constant(np.zeros((2, WIDTH))), []
    for t in steps or range(length):
        h = d.Tanh(d.Add(d.Gather(X, t), d.MatMul(h, U)))
        states.append(h)
    return d.model([(finish or stacked)(d, states)])


def stacked(d, states):
    return d.Concat(*(d.Unsqueeze(h, [0]) for h in states), axis=0)


@st.composite
def unrolled_cells(draw):
    """A random cell, unrolled in a random way. At one step it may differ a little."""
    d, length, axis = Draft(), draw(st.integers(8, 11)), draw(st.integers(0, 1))
    shape = [draw(st.sampled_from([2, "B"])), WIDTH]
    X = d.input("X", [*shape[:axis], length, *shape[axis:]])
    starts = st.sampled_from(["zeros", "weight", "row"])
    index = [d.constant(t) for t in range(length)]
    first = {
        "zeros": lambda: d.constant(np.zeros((2, WIDTH))),
        "weight": lambda: d.weight(WIDTH),
        "row": lambda: d.Sin(d.Gather(X, index[0], axis=axis)),
    }
    state = [first[start]() for start in draw(st.lists(starts, min_size=1, max_size=3))]
    kinds = st.sampled_from(["Add", "Sub", "Mul", "Max", "Tanh", "MatMul", "LeakyRelu", "table"])
    pick = st.integers(0, 30)
    program = draw(st.lists(st.tuples(kinds, pick, pick), min_size=1, max_size=6))
    updates = [draw(pick) for _ in state]
    weights, other = [d.weight(WIDTH, WIDTH) for _ in program], d.weight(WIDTH, WIDTH)
    odd_step, odd_line = draw(st.integers(0, 2 * length)), draw(pick) % len(program)
    oddity = draw(st.sampled_from(["operand", "swap", "constant", "row"]))
    reading, output = draw(st.sampled_from(["Gather", "Slice", "Split"])), draw(pick)
    parts = d.Split(X, axis=axis, outputs=length, num_outputs=length)
    one, outputs = d.constant([axis]), {}
    for t in range(length)[:: draw(st.sampled_from([1, -1]))]:
        k = (t + 2) % length if (t, oddity) == (odd_step, "row") else t
        if reading == "Gather":
            x = d.Gather(X, index[k], axis=axis)
        else:
            x = d.Squeeze(parts[k] if reading == "Split" else d.Slice(X, [k], [k + 1], one), one)
        values = [*state, x, d.Tanh(d.Add(x, state[0]))]
        for line, (kind, i, j) in enumerate(program):
            odd = oddity if (t, line) == (odd_step, odd_line) else ""
            a, b = values[-1 - (i + (odd == "operand")) % len(values)], values[j % len(values)]
            if kind == "MatMul":
                values.append(d.MatMul(a, other if odd else weights[line]))
            elif kind == "LeakyRelu":
                values.append(d.LeakyRelu(a, alpha=0.2 if odd else 0.1))
            elif kind == "table":
                values.append(d.Add(a, d.weight(WIDTH)))
            else:
                operands = [a] if kind == "Tanh" else [b, a] if odd == "swap" else [a, b]
                values.append(d.Sin(getattr(d, kind)(*operands)))
        state = [values[-1 - k % len(values)] for k in updates]
        outputs[t] = d.Add(values[-1 - output % len(values)], x)
    results = [d.Identity(state[0]), d.Neg(outputs[draw(pick) % length])][: draw(st.integers(1, 2))]
    if draw(st.booleans()):
        order = sorted(outputs, reverse=draw(st.booleans()))
        new = d.constant([place := draw(st.integers(0, 2))])
        rows = [outputs[t] if place == 2 else d.Unsqueeze(outputs[t], new) for t in order]
        results.append(d.Concat(*rows, axis=-1 if place == 2 else place))
    return d.model(results)


@settings(max_examples=EXAMPLES, deadline=None, suppress_health_check=list(HealthCheck))
@given(unrolled_cells(), st.integers(0, 3))
def test_random_cells_keep_their_results(model, way):
    inputs = feeds(model, {"B": 2})
    if way:
        result, steps = rolled(model)
        assert_same_results(model, result, inputs, tolerance=1e-6)
    else:
        notes = []
        assert_same_results(model, optimize(model, report=notes), inputs, tolerance=1e-4)
        steps = [note for note in notes if note.rule == "roll-steps"]
    event(f"{len(steps)} loops")


@pytest.mark.parametrize("steps", [range(10), range(9, -1, -1)])
@pytest.mark.parametrize("finish", [stacked, lambda d, states: states[-1]])
def test_a_free_length_gives_what_another_export_would(steps, finish):
    result = optimize(elman(finish, steps=steps), free_length="T")
    assert shapes_of(result.graph.input) == shapes_of([Draft().info("X", ["T", 2, WIDTH])])
    for length in (1, 4, 23):
        other = elman(finish, length=length, steps=range(length)[:: steps.step])
        assert_same_results(other, result, feeds(other, {}), tolerance=1e-5)


@pytest.mark.parametrize(
    ("finish", "node"),
    [
        (lambda d, hs: d.Reshape(stacked(d, hs), [10, -1]), "Reshape"),
        (lambda d, hs: d.Reshape(stacked(d, hs), [20, WIDTH]), "Reshape"),
        (lambda d, hs: d.Add(stacked(d, hs), d.weight(10, 1, 1)), "Add"),
        (lambda d, hs: d.Div(d.ReduceSum(stacked(d, hs), [0]), 10.0), "Div"),
        (lambda d, hs: d.Slice(stacked(d, hs), [5], [99], [0]), "Slice"),
        (lambda d, hs: d.Add(hs[5], hs[-1]), "Gather"),
        (lambda d, hs: d.MatMul(d.Transpose(stacked(d, hs)), d.weight(10, 4)), "MatMul"),
    ],
)
def test_a_length_that_is_built_in_is_refused(finish, node):
    model = elman(finish)
    assert_same_results(model, optimize(model), feeds(model, {}), tolerance=1e-5)
    with pytest.raises(Error, match=f"{node} node .* has the old length 10 built in"):
        optimize(model, free_length="T")


def scaled(number, length, *, in_steps=False):
    d = Draft()
    X, h = d.input("X", [length, WIDTH]), d.input("h", [WIDTH])
    for t in range(length):
        h = d.Tanh(d.Add(d.Gather(X, t), d.Mul(h, number) if in_steps else h))
    return d.model([h if in_steps else d.Mul(h, number)])


@pytest.mark.parametrize("in_steps", [False, True])
@pytest.mark.parametrize("number", [12**-0.5, -(12**0.5), 1 / 11, 11 / 12, np.pi / 6, np.log(12)])
def test_a_number_that_was_computed_from_the_length_is_refused(number, in_steps):
    with pytest.raises(Error, match=r"Mul node .* old length 12 built in, as its number"):
        optimize(scaled(float(number), 12, in_steps=in_steps), free_length="T")


@pytest.mark.parametrize(("number", "length"), [(0.25, 16), (0.9, 10), (1 / 36, 12), (5 / 12, 12)])
def test_a_number_that_may_be_chance_gets_a_warning(number, length):
    with pytest.warns(ModelWarning, match=f"computed from the old length {length}.* Mul node"):
        optimize(scaled(number, length), free_length="T")


@pytest.mark.parametrize("number", [0.5, 1e-5, 0.044715, 2**-0.5, 3**-0.5])
def test_other_numbers_pass_in_silence(number):
    with warnings.catch_warnings(action="error"):
        result = optimize(scaled(number, 12, in_steps=True), free_length="T")
    other = scaled(number, 5, in_steps=True)
    assert_same_results(other, result, feeds(other, {}), tolerance=1e-5)


def test_other_refusals_of_a_free_length():
    with pytest.raises(Error, match="no unrolled steps"):
        optimize(elman(length=3), free_length="T")
    with pytest.raises(Error, match=r"Slice node .* built in"):
        optimize(elman(steps=range(8)), free_length="T")
    with pytest.raises(Error, match="must be a name"):
        optimize(elman(), free_length=10)
    with pytest.raises(Error, match="needs fixed sizes"):
        optimize(elman(), free_length="T", runtime="static")


def test_a_symbolic_length_is_rolled_as_written_and_freed_once_it_is_fixed():
    model = elman(length="T", steps=range(10))
    result = optimize(model)
    assert operator_counts(result)["Tanh"] < 2
    assert_same_results(model, result, feeds(model, {"T": 12}), tolerance=1e-5)
    with pytest.raises(Error, match="fix it to the number of unrolled steps"):
        optimize(model, free_length="T")
    result = optimize(model, inputs={"X": [10, 2, WIDTH]}, free_length="T")
    assert_same_results(elman(length=12), result, feeds(model, {"T": 12}), tolerance=1e-5)


@pytest.mark.parametrize(("runtime", "rolls"), [("static", False), ("portable", True)])
def test_only_runtimes_with_loops_get_them(runtime, rolls):
    notes, model = [], elman()
    result = optimize(model, runtime=runtime, report=notes, free_length="T" if rolls else None)
    assert any(note.rule == "roll-steps" for note in notes) == rolls
    assert rolls or not operator_counts(result)["Scan"]
    assert_same_results(model, result, feeds(model, {}), tolerance=1e-5)


def test_a_step_that_differs_splits_the_loop():
    model = elman(length=20, steps=[*range(9), 0, *range(10, 20)])
    result, steps = rolled(model)
    assert steps and max(steps) <= 10
    assert_same_results(model, result, feeds(model, {}))


def test_constants_that_differ_by_step_become_a_table():
    d = Draft()
    X, h = d.input("X", [9, WIDTH]), d.weight(WIDTH)
    for t in range(9):
        h = d.Add(d.Mul(h, 0.9**t), d.Gather(X, t))
        h = d.Sin(d.Add(h, d.weight(WIDTH)))
    model = d.model([h])
    result, steps = rolled(model)
    assert steps and operator_counts(result)["Sin"] <= 2
    assert_same_results(model, result, feeds(model, {}))


@pytest.mark.parametrize("positions", [range(10), [*range(9), 3], range(9, -1, -1)])
def test_rows_that_are_assigned(positions):
    def assign(d, states):
        Y = d.weight(10, 2, WIDTH)
        for t, h in zip(positions, states, strict=True):
            Y = d.ScatterND(Y, [[t]], d.Unsqueeze(h, [0]))
        return Y

    model = elman(assign)
    result = optimize(model)
    assert bool(operator_counts(result)["ScatterND"]) == (len(set(positions)) < 10)
    assert_same_results(model, result, feeds(model, {}), tolerance=1e-5)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_stacked_bidirectional_export_agrees_with_pytorch_at_other_lengths(dynamo):
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.low, self.high = (torch.nn.LSTMCell(WIDTH, WIDTH) for _ in range(2))
            self.back = torch.nn.GRUCell(WIDTH, WIDTH)

        def forward(self, X):
            h, Y, forwards = X.new_zeros(2, WIDTH), torch.zeros_like(X), []
            low = high = (h, h)
            for x in X.unbind(1):
                low = self.low(x, low)
                high = self.high(low[0], high)
                forwards.append(high[0])
            for t in reversed(range(X.shape[1])):
                h = self.back(X[:, t], h)
                Y[:, t] = h * forwards[t]
            return Y

    net, file = Net().eval(), io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = (torch.zeros(2, 8, WIDTH),)
        program = torch.onnx.export(
            net, example, None if dynamo else file, input_names=["X"], dynamo=dynamo, verbose=False
        )
    model = program.model_proto if dynamo else onnx.load_from_string(file.getvalue())
    result = optimize(model, free_length="T")
    assert operator_counts(result)["LSTM"] >= 2 and operator_counts(result)["GRU"] >= 1
    for length in (1, 8, 13):
        X = floats(2, length, WIDTH)
        assert_close(runner(result)(X), [net(torch.from_numpy(X)).detach().numpy()])


def test_equal_layers_are_solved_once_and_keep_their_own_weights():
    d = Draft()
    X, h = d.input("X", ["T", 2, WIDTH]), d.input("h", [2, WIDTH])
    for activation in (d.Tanh, d.Tanh, d.Sin, d.Tanh):
        W, U = d.weight(WIDTH, WIDTH), d.weight(WIDTH, WIDTH)

        def step(h, x, W=W, U=U, activation=activation):
            return [activation(d.Add(d.MatMul(x, W), d.MatMul(h, U)))] * 2

        _, X = d.scan(step, [h], [X])
    model, notes = d.model([X]), []
    result = optimize(model, report=notes)
    assert [note.rule for note in notes].count("equal-loop") == 2
    assert operator_counts(result)["RNN"] == 3
    assert_same_results(model, result, feeds(model, {"T": 5}), tolerance=1e-5)


def test_columns_of_a_last_state_are_not_taken_for_steps():
    d = Draft()
    X, S, v = d.input("X", [10, 2]), d.input("S", [2, 2]), d.input("v", [2])
    for t in range(10):
        x = d.Gather(X, t)
        S, v = d.Tanh(d.Add(S, x)), d.Sin(d.Add(v, x))
    model = d.model([d.Concat(v, d.Gather(S, 0, axis=1), d.Gather(S, 1, axis=1), axis=0)])
    new, steps = rolled(model)
    assert steps == [10]
    given = feeds(model, {}).values()
    assert_close(runner(new)(*given), runner(model)(*given), 1e-6)
