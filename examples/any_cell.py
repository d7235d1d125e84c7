"""One model for a GRU, an LSTM and a cell of your own, though their states all differ."""

import numpy as np
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import rnn, script

rng = np.random.default_rng(0)
INPUT, HIDDEN = 3, 4


def random_weights(gates):
    return rng.normal(size=(gates * HIDDEN, INPUT)), rng.normal(size=(gates * HIDDEN, HIDDEN)) / 2


class WeightedAverageCell:
    """An average of all the inputs so far, each weighted by a score of its own."""

    def __init__(self, to_score, to_value):
        self.to_score, self.to_value = to_score, to_value

    def initial_state(self, batch):
        zeros = np.zeros((batch, HIDDEN), np.float32)
        return {"total": zeros, "weight": zeros}

    def __call__(self, state, x):
        score = op.Softplus(x @ self.to_score)
        total = state["total"] + score * (x @ self.to_value)
        weight = state["weight"] + score
        return {"total": total, "weight": weight}, total / weight


gru_cell = rnn.GRUCell(*random_weights(3))
lstm_cell = rnn.LSTMCell(*random_weights(4))
custom_cell = WeightedAverageCell(*rng.normal(size=(2, INPUT, HIDDEN)))


@script()
def recurrent(cell, X: FLOAT["T", "B", INPUT]):
    state, Y = rnn.RNN(cell)(X)
    return state, Y


gru = recurrent.specialize(cell=gru_cell)
lstm = recurrent.specialize(cell=lstm_cell)
custom = recurrent.specialize(cell=custom_cell)

if __name__ == "__main__":
    X = rng.normal(size=(5, 1, INPUT)).astype(np.float32)
    for model in gru, lstm, custom:
        _, Y = model.compile()(X)
        print([output.name for output in model.to_ir().graph.outputs], "last y:", Y[-1])
