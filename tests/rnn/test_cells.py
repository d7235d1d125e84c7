"""The cells against ONNX's own recurrent operators, and what they refuse."""

import numpy as np
import onnx
import onnxscript
import pytest
from onnxscript import DOUBLE, FLOAT, FLOAT16, INT32

from onnxscript_ext import Error, ShapeError, rnn, scan, script
from onnxscript_ext.runtime.sessions import Session
from tests.support.arrays import floats
from tests.support.comparing import assert_close, leaves
from tests.support.recurrences import loop, numpy_gru, numpy_lstm, weights_for
from tests.support.scripts import check_compiled, checked_model

INPUT, HIDDEN = 3, 4
X = floats(6, 2, INPUT)
PEEPHOLES = dict(zip(["peephole_i", "peephole_o", "peephole_f"], floats(3, HIDDEN), strict=True))

# The cell and its options; the operator and its attributes; where its gates are among ours.
TWINS = {
    "tanh": (rnn.RNNCell, {}, "RNN", {}, [0]),
    "relu": (rnn.RNNCell, {"nonlinearity": "relu"}, "RNN", {"activations": ["Relu"] * 2}, [0]),
    "function": (
        rnn.RNNCell,
        {"nonlinearity": onnxscript.opset21.Softsign},
        "RNN",
        {"activations": ["Softsign"] * 2},
        [0],
    ),
    "reset after": (rnn.GRUCell, {}, "GRU", {"linear_before_reset": 1}, [1, 0, 2]),
    "reset before": (rnn.GRUCell, {"reset_after": False}, "GRU", {}, [1, 0, 2]),
    "lstm": (rnn.LSTMCell, {}, "LSTM", {}, [0, 3, 1, 2]),
    "peepholes": (rnn.LSTMCell, PEEPHOLES, "LSTM", {}, [0, 3, 1, 2]),
}


def run_operator(name, inputs, outputs, **attributes):
    feeds = {f"input{k}": array for k, array in enumerate(inputs)}
    results = [f"output{k}" for k in range(outputs)]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(name, list(feeds), results, **attributes)],
        name,
        [
            onnx.helper.make_tensor_value_info(
                key, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
            )
            for key, x in feeds.items()
        ],
        [onnx.helper.make_empty_tensor_value_info(result) for result in results],
    )
    opsets = [onnx.helper.make_opsetid("", 21)]
    return Session(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)).run(feeds)


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("twin", TWINS)
def test_cells_agree_with_onnx_in_both_directions_with_lengths(twin, has_bias):
    make, options, operator, attributes, order = TWINS[twin]
    sides = [weights_for(len(order), INPUT, HIDDEN, seed) for seed in (1, 2)]
    layer = rnn.Bidirectional(*(make(*w[: 4 if has_bias else 2], **options) for w in sides))

    def in_onnx_order(weight):
        return weight.reshape(len(order), HIDDEN, -1)[order].reshape(weight.shape)

    W, R, Wb, Rb = (np.stack([*map(in_onnx_order, pair)]) for pair in zip(*sides, strict=True))
    lengths = np.int32([4, 6])
    starts = floats(2 if operator == "LSTM" else 1, 2, 2, HIDDEN)
    peepholes = [np.tile(np.hstack([*PEEPHOLES.values()]), (2, 1))] if twin == "peepholes" else []
    Y, *finals = run_operator(
        operator,
        [X, W, R, np.hstack([Wb, Rb]) * has_bias, lengths, *starts, *peepholes],
        1 + len(starts),
        direction="bidirectional",
        hidden_size=HIDDEN,
        **attributes,
    )

    def by_direction(parts):
        return tuple(zip(*parts, strict=True)) if operator == "LSTM" else tuple(parts[0])

    @script()
    def model(X: FLOAT["T", "B", INPUT], lengths: INT32["B"], state: layer.state_type()):
        return layer(X, state, lengths=lengths)

    want = by_direction(finals), np.concatenate([Y[:, 0], Y[:, 1]], axis=-1)
    check_compiled(model, [X, lengths, by_direction(starts)], want)


GRU = rnn.GRUCell(*weights_for(3, INPUT, HIDDEN))
LSTM = rnn.LSTMCell(*weights_for(4, INPUT, HIDDEN))


@script()
def recurrent(cell, X):
    return rnn.RNN(cell)(X)


def test_a_cell_is_a_plain_function_of_arrays():
    assert_close(GRU(GRU.initial_state(2), X[0]), numpy_gru(GRU)(np.zeros((2, HIDDEN)), X[0]))
    state, y = LSTM(LSTM.initial_state(2), X[0])
    assert_close(((state.h, state.c), y), numpy_lstm(LSTM)(np.zeros((2, 2, HIDDEN)), X[0]))


@pytest.mark.parametrize("batch", [(), (2, 5)])
def test_a_cell_takes_any_number_of_batch_axes(batch):
    @script()
    def model(h0: FLOAT[*batch, HIDDEN], X: FLOAT["T", *batch, INPUT]):
        return scan(GRU, h0, X)

    h0, X = floats(*batch, HIDDEN), floats(3, *batch, INPUT)
    check_compiled(model, [h0, X], loop(numpy_gru(GRU), h0, X))


@pytest.mark.parametrize(
    ("element", "dtype", "tolerance"),
    [(FLOAT16, np.float16, 1e-2), (FLOAT, np.float32, 1e-5), (DOUBLE, np.float64, 1e-12)],
)
def test_the_input_decides_the_dtype(element, dtype, tolerance):
    model, given = recurrent.specialize(LSTM, element["T", "B", INPUT]), X.astype(dtype)
    check_compiled(
        model,
        [given],
        loop(numpy_lstm(LSTM), np.zeros((2, 2, HIDDEN)), given.astype(float)),
        tolerance,
    )
    assert {part.dtype.type for part in leaves(model(given))} == {dtype}


@pytest.mark.parametrize("version", [13, 17, 18, 23])
def test_the_model_keeps_the_users_opset(version):
    model = recurrent.specialize(GRU, FLOAT["T", "B", INPUT])
    proto = checked_model(model, opset_version=version)
    assert [opset.version for opset in proto.opset_import] == [version]
    assert_close(Session(proto).run({"X": X}), loop(numpy_gru(GRU), np.zeros((2, HIDDEN)), X))


def test_weights_may_be_inputs_of_the_model():
    @script()
    def model(X: FLOAT["T", "B", "I"], W: FLOAT[12, "I"], U: FLOAT[12, 4], reset_after):
        return rnn.RNN(rnn.GRUCell(W, U, reset_after=reset_after))(X)

    W, U, *_ = weights_for(3, INPUT, HIDDEN)
    for after in True, False:
        want = rnn.RNN(rnn.GRUCell(W, U, reset_after=after))(X)
        check_compiled(model.specialize(reset_after=after), [X, W, U], want)


@pytest.mark.parametrize("reset_after", [True, False])
def test_weights_are_named_and_stored_once(reset_after):
    weights = weights_for(3, HIDDEN, HIDDEN)
    shared = rnn.GRUCell(*weights, reset_after=reset_after)

    @script()
    def model(X: FLOAT["T", "B", HIDDEN]):
        return rnn.Stacked(shared, shared, rnn.Bidirectional(shared, shared))(X)

    stored = checked_model(model).graph.initializer
    assert sum(np.prod(weight.dims) for weight in stored) == sum(w.size for w in weights)
    assert all(weight.name.startswith(("shared_weight_", "shared_bias_")) for weight in stored)


@pytest.mark.parametrize(
    ("make", "name", "shape", "wanted"),
    [
        (rnn.RNNCell, "weight_ih", (3, 4), "4, input_size"),
        (rnn.RNNCell, "weight_hh", (4, 5), "4, 4"),
        (rnn.RNNCell, "weight_hh", (5, 4), "4, 4"),
        (rnn.GRUCell, "weight_ih", (3, 12), "12, input_size"),
        (rnn.GRUCell, "weight_ih", (12,), "12, input_size"),
        (rnn.GRUCell, "weight_hh", (4, 12), "12, 4"),
        (rnn.GRUCell, "weight_hh", (16, 4), "12, 4"),
        (rnn.GRUCell, "weight_hh", (12, 3), "12, 4"),
        (rnn.GRUCell, "weight_hh", (1, 12, 4), r"3 \* hidden_size, hidden_size"),
        (rnn.GRUCell, "bias_ih", (4,), "12"),
        (rnn.GRUCell, "bias_hh", (1, 12), "12"),
        (rnn.LSTMCell, "weight_hh", (16, 2), "16, 4"),
        (rnn.LSTMCell, "weight_hr", (4, 2), "proj_size, 4"),
        (rnn.LSTMCell, "peephole_f", (12,), "4"),
    ],
)
def test_a_wrong_shape_is_refused_with_the_name_and_the_shape_wanted(make, name, shape, wanted):
    gates = {rnn.RNNCell: 1, rnn.GRUCell: 3, rnn.LSTMCell: 4}[make]
    weight_ih, weight_hh, *_ = weights_for(gates, INPUT, HIDDEN)
    with pytest.raises(ShapeError, match=rf"`{name}` must have .*shape \[{wanted}\], but has"):
        make(**{"weight_ih": weight_ih, "weight_hh": weight_hh, name: np.zeros(shape)})


def test_other_mistakes_are_refused():
    weight_ih, weight_hh, *_ = weights_for(1, INPUT, HIDDEN)
    with pytest.raises(Error, match="`weight_ih` must be an array"):
        rnn.GRUCell(INPUT, HIDDEN)
    with pytest.raises(Error, match="`nonlinearity`"):
        rnn.RNNCell(weight_ih, weight_hh, nonlinearity="gelu")
    with pytest.raises(Error, match=r"pair, \(h, c\)"):
        LSTM(np.zeros((2, HIDDEN), np.float32), X[0])


@pytest.mark.parametrize("cell", [GRU, LSTM])
def test_an_input_of_the_wrong_size_is_refused(cell):
    model = recurrent.specialize(cell, FLOAT["T", "B", 5])
    for attempt in model.to_model_proto, lambda: model(floats(2, 2, 5)):
        with pytest.raises(ShapeError, match=r"`weight_ih` takes 3 features, but .* has 5"):
            attempt()
