"""Layers over any cell, and streaming."""

import numpy as np
import pytest
from onnxscript import DOUBLE, FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import Error, rnn, script
from tests.support.arrays import floats
from tests.support.comparing import assert_close
from tests.support.models import operators, shapes_of
from tests.support.recurrences import loop, numpy_gru, numpy_lstm, weights_for
from tests.support.scripts import check_compiled, checked_model

X = floats(6, 2, 3)
SEQUENCE = FLOAT["T", "B", 3]
GRU, LSTM = rnn.GRUCell(*weights_for(3, 3, 4)), rnn.LSTMCell(*weights_for(4, 4, 5))
NET = rnn.Stacked(GRU, LSTM)


@script()
def run(layer, X, state=None, lengths=None, batch_first=False, allow_empty=False):
    new, Y = layer(X, state, lengths=lengths, batch_first=batch_first, allow_empty=allow_empty)
    return new, Y


def numpy_net(X):
    lower, X = loop(numpy_gru(GRU), np.zeros((X.shape[1], 4)), X)
    upper, Y = loop(numpy_lstm(LSTM), np.zeros((2, X.shape[1], 5)), X)
    return (lower, upper), Y


def leaky(h, x):
    return 0.5 * h + x, h


def test_a_stack_keeps_time_and_batch_symbolic():
    model = run.specialize(NET, SEQUENCE)
    for given in X, floats(1, 5, 3):
        check_compiled(model, [given], numpy_net(given))
    shapes = {"new_0": "B,4", "new_1_h": "B,5", "new_1_c": "B,5", "Y": "T,B,5"}
    assert shapes_of(checked_model(model).graph.output) == shapes


def test_weights_are_named_after_their_place_in_the_stack():
    stored = checked_model(run.specialize(NET, SEQUENCE)).graph.initializer
    assert sorted(w.name for w in stored if "weight_ih" in w.name) == [
        "layer_layers_0_cell_weight_ih",
        "layer_layers_1_cell_weight_ih",
    ]


def test_batch_first_transposes_once_each_way():
    model = run.specialize(NET, FLOAT["B", "T", 3], batch_first=True)
    state, Y = numpy_net(X)
    check_compiled(model, [X.swapaxes(0, 1)], (state, Y.swapaxes(0, 1)))
    assert operators(checked_model(model).graph, nested=False).count("Transpose") == 2


def test_a_layer_needs_no_script():
    assert_close(NET(X), numpy_net(X))


def test_reversed():
    state, Y = loop(numpy_gru(GRU), np.zeros((2, 4)), X[::-1])
    check_compiled(run.specialize(rnn.RNN(GRU, reverse=True), SEQUENCE), [X], (state, Y[::-1]))


def test_a_plain_function_is_a_cell_if_it_is_given_a_state():
    check_compiled(
        run.specialize(rnn.RNN(leaky), SEQUENCE, 1.0), [X], loop(leaky, np.ones((2, 3)), X)
    )


def test_one_layer_of_a_stack_may_be_given_its_state():
    h = floats(2, 3)
    lower, Y = loop(leaky, h, X)
    upper, Y = loop(numpy_gru(GRU), np.zeros((2, 4)), Y)
    model = run.specialize(rnn.Stacked(leaky, GRU), SEQUENCE, (FLOAT["B", 3], None))
    check_compiled(model, [X, (h, None)], ((lower, upper), Y))


def test_integer_inputs_start_from_a_float_state():
    table = floats(7, 3)

    def embed(_, tokens):
        return None, op.Gather(table, tokens)

    def embedded_gru(h, tokens):
        return GRU(h, op.Gather(table, tokens))

    embed.initial_state = lambda batch: None
    embedded_gru.initial_state = GRU.initial_state
    tokens = np.array([[1, 6], [0, 2], [5, 5]])
    h, Y = loop(numpy_gru(GRU), np.zeros((2, 4)), table[tokens])
    check_compiled(run.specialize(rnn.RNN(embedded_gru), INT64["T", "B"]), [tokens], (h, Y))
    check_compiled(
        run.specialize(rnn.Stacked(embed, GRU), INT64["T", "B"]), [tokens], ((None, h), Y)
    )


def test_inputs_and_outputs_of_a_cell_may_nest():
    def gated(total, x):
        total = total + x["value"] * x["gain"][:, None]
        return total, {"total": total, "rest": (None, -total)}

    gated.initial_state = lambda batch: op.Expand(0.0, [batch, 3])
    types = {"value": FLOAT["B", "T", 3], "gain": FLOAT["B", "T"]}
    model = run.specialize(rnn.Bidirectional(gated, gated), types, batch_first=True)
    gain = floats(6, 2)
    terms = X * gain[:, :, None]
    Y = np.concatenate([terms.cumsum(1), terms[:, ::-1].cumsum(1)[:, ::-1]], axis=-1)
    want = (terms.sum(1), terms.sum(1)), {"total": Y, "rest": (None, -Y)}
    check_compiled(model, [{"value": X, "gain": gain}], want)


def test_an_empty_batch():
    model = run.specialize(NET, FLOAT["B", "T", 3], batch_first=True)
    state = np.zeros((0, 4)), (np.zeros((0, 5)), np.zeros((0, 5)))
    check_compiled(model, [floats(0, 6, 3)], (state, np.zeros((0, 6, 5))))


@pytest.mark.parametrize("cuts", [[3], [1, 2, 3, 4, 5], [0, 2, 2, 6]])
def test_chunks_chained_equal_the_whole(cuts):
    chunk = run.specialize(NET, SEQUENCE, NET.state_type(), allow_empty=True)
    for advance in chunk, chunk.compile():
        state, pieces = NET.initial_state(2), []
        for part in np.split(X, cuts):
            state, Y = advance(part, state)
            pieces.append(Y)
        assert_close((state, np.concatenate(pieces)), numpy_net(X))


def test_steps_chained_equal_the_whole():
    @script()
    def one_step(state: NET.state_type(), x: FLOAT["B", 3]):
        return NET.step(state, x)

    assert "Scan" not in operators(checked_model(one_step).graph, nested=False)
    for step in NET.step, one_step, one_step.compile():
        assert_close(loop(step, NET.initial_state(2), X), numpy_net(X))


def test_the_state_type_follows_initial_state():
    def cell(state, x):
        return state, x

    cell.initial_state = lambda batch: {"count": 0, "past": op.Expand(0.0, [2, batch, 1])}
    layer = rnn.Stacked(cell, GRU)
    inputs = checked_model(
        run.specialize(layer, FLOAT["T", "N", 3], layer.state_type("N"))
    ).graph.input
    assert shapes_of(inputs[1:]) == {"state_0_count": "", "state_0_past": "2,N,1", "state_1": "N,4"}
    assert [value.type.tensor_type.elem_type for value in inputs[1:3]] == [INT64.dtype, FLOAT.dtype]


@pytest.mark.parametrize("dtype", [DOUBLE, np.float64])
def test_a_stream_in_double(dtype):
    chunk = run.specialize(NET, DOUBLE["T", "B", 3], NET.state_type(dtype=dtype))
    given = X.astype(float)
    check_compiled(chunk, [given, NET.initial_state(2, dtype)], numpy_net(given), 1e-12)


class RunningSum:
    def initial_state(self, batch):
        return op.Expand(0.0, [batch, 3])

    def __call__(self, total, x):
        return op.Add(total, x), total


def test_a_users_cell_streams_with_plain_arrays():
    layer = rnn.RNN(RunningSum())
    start = layer.initial_state(2)
    assert {type(part) for part in (start, *layer.step(start, X[0]))} == {np.ndarray}


def test_an_initial_state_may_be_made_by_numpy():
    cell = RunningSum()
    cell.initial_state = lambda batch: np.zeros((batch, 3))
    total, _ = run.specialize(rnn.RNN(cell), SEQUENCE).compile()(X)
    np.testing.assert_allclose(total, X.sum(0), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: rnn.RNN(leaky)(X), r"`leaky` has no `initial_state\(batch\)`"),
        (lambda: rnn.RNN(rnn.GRUCell), "a cell must be a function"),
        (lambda: rnn.Bidirectional(rnn.RNN(GRU), GRU), "a cell must be a function"),
        (lambda: rnn.Stacked([GRU, LSTM]), r"Stacked\(\*layers\)"),
        (lambda: rnn.Stacked(), r"Stacked\(\*layers\)"),
        (lambda: NET(X, GRU.initial_state(2)), "tuple of 2, with one part for each layer"),
        (lambda: rnn.Bidirectional(GRU, GRU)(X, (None,)), "one part for each direction"),
        (lambda: rnn.RNN(GRU)(X, LSTM.initial_state(2)), "state of this cell must be one tensor"),
        (lambda: rnn.RNN(GRU)(X, floats(2, 5)), "`weight_hh` takes 4 features"),
        (lambda: rnn.RNN(GRU)(X[0, 0]), "an axis for time and one for the batch"),
        (lambda: rnn.RNN(GRU)(X[:, 0]), "2 axes, and its input only 1"),
        (lambda: rnn.RNN(GRU)(X, floats(1, 2, 4)), "3 axes, and its input only 2"),
        (lambda: rnn.RNN(GRU, reverse=True).step(None, X[0]), "needs the whole sequence"),
        (lambda: rnn.Stacked(rnn.Bidirectional(GRU, GRU)).step(None, X[0]), "whole sequence"),
        (lambda: rnn.Bidirectional(leaky, leaky)(X[:, :, 0], (0.0, 0.0)), "axis of features"),
    ],
)
def test_mistakes_are_refused(attempt, message):
    with pytest.raises(Error, match=message):
        attempt()
