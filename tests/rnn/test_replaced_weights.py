"""Cells whose weights are replaced or changed after they were made, copied or unpickled."""

import copy
import pathlib
import pickle

import numpy as np
import pytest
from onnxscript import FLOAT

from onnxscript_ext import Error, rnn, script
from tests.support.comparing import assert_close

NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
CELLS = {
    "elman": (1, rnn.RNNCell),
    "gru": (3, rnn.GRUCell),
    "gru that resets before": (3, lambda *weights: rnn.GRUCell(*weights, reset_after=False)),
    "lstm": (4, rnn.LSTMCell),
}
X = np.random.default_rng(9).normal(size=(3, 1, 2)).astype(np.float32)

every_cell = pytest.mark.parametrize(("gates", "make"), CELLS.values(), ids=CELLS)


def weights(gates, seed, size=2):
    rng, rows = np.random.default_rng(seed), gates * size
    return [rng.normal(size=s).astype(np.float32) for s in ((rows, 2), (rows, size), rows, rows)]


def assert_computes(layer, expected, inputs=X):
    assert_close(layer(inputs)[1], expected)
    assert_close(script(lambda xs: layer(xs)[1]).compile(xs=FLOAT["T", 1, 2])(inputs), expected)


def outputs(cell):
    return rnn.RNN(cell)(X)[1]


@every_cell
@pytest.mark.parametrize("size", [2, 5])
def test_every_weight_is_replaced(gates, make, size):
    cell, new = make(*weights(gates, 0)), weights(gates, 1, size)
    for name, weight in zip(NAMES, new, strict=True):
        setattr(cell, name, weight)
    assert_computes(rnn.RNN(cell), outputs(make(*new)))


@every_cell
def test_a_deep_copy_is_trained_in_place(gates, make):
    first = weights(gates, 0)
    cell = copy.deepcopy(make(*first))
    cell.weight_hh[:] = first[1] = first[1] / 2
    assert_computes(rnn.RNN(cell), outputs(make(*first)))


def test_options_are_replaced():
    gru, elman = rnn.GRUCell(*weights(3, 0)), rnn.RNNCell(*weights(1, 0))
    gru.reset_after, gru.bias_hh, elman.nonlinearity = False, None, "relu"
    assert_computes(rnn.RNN(gru), outputs(rnn.GRUCell(*weights(3, 0)[:3], reset_after=False)))
    assert_computes(rnn.RNN(elman), outputs(rnn.RNNCell(*weights(1, 0), nonlinearity="relu")))


def test_a_weight_is_replaced_by_a_parameter_of_torch():
    torch = pytest.importorskip("torch")
    old, new = weights(4, 0), weights(4, 1)
    cell = rnn.LSTMCell(*old)
    cell.weight_ih = torch.nn.Parameter(torch.from_numpy(new[0]))
    assert_computes(rnn.RNN(cell), outputs(rnn.LSTMCell(new[0], *old[1:])))


def test_a_weight_is_replaced_by_something_else():
    with pytest.raises(Error, match="`bias_ih` must be an array"):
        rnn.GRUCell(*weights(3, 0)).bias_ih = "bias.npy"


def test_layers_that_the_first_release_pickled():
    """The file holds a stack of every cell, an input and its output, made by release 0.1.0."""
    file = pathlib.Path(__file__).with_name("released_layers.pickle")
    stacked, inputs, expected = pickle.loads(file.read_bytes())
    assert_computes(stacked, expected, inputs)
    gru = stacked.layers[0].cell
    gru.weight_hh[:] = 0.5
    fresh = rnn.GRUCell(*(getattr(gru, name) for name in NAMES), reset_after=False)
    assert_computes(rnn.RNN(gru), outputs(fresh))
