"""NumPy's version of the recurrent cells and of `scan`."""

import numpy as np

from tests.support.arrays import floats


def weights_for(gates, input_size, hidden, seed=0):
    """``weight_ih``, ``weight_hh``, ``bias_ih`` and ``bias_hh``."""
    shapes = [(gates * hidden, input_size), (gates * hidden, hidden), *[(gates * hidden,)] * 2]
    return [floats(*shape, seed=4 * seed + k) / 2 for k, shape in enumerate(shapes)]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def loop(step, state, xs):
    ys = []
    for x in xs:
        state, y = step(state, x)
        ys.append(y)
    return state, np.stack(ys)


def rnn_states(x, w, u):
    """Every hidden state of a tanh RNN that starts from zero."""
    states = np.zeros((len(x) + 1, len(u)), np.float32)
    for t in range(len(x)):
        states[t + 1] = np.tanh(x[t] @ w + states[t] @ u)
    return states[1:]


def numpy_gru(cell):
    def step(h, x):
        x_r, x_z, x_n = np.split(_affine(x, cell.weight_ih, cell.bias_ih), 3, axis=-1)
        h_r, h_z, h_n = np.split(_affine(h, cell.weight_hh, cell.bias_hh), 3, axis=-1)
        z = sigmoid(x_z + h_z)
        h = (1 - z) * np.tanh(x_n + sigmoid(x_r + h_r) * h_n) + z * h
        return h, h

    return step


def numpy_lstm(cell):
    def step(state, x):
        h, c = state
        gates = _affine(x, cell.weight_ih, cell.bias_ih) + _affine(h, cell.weight_hh, cell.bias_hh)
        i, f, g, o = np.split(gates, 4, axis=-1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        return (h, c), h

    return step


def _affine(x, weight, bias):
    return x @ weight.T + (0 if bias is None else bias)
