"""NumPy's spellings of operators become those operators, and near misses stay."""

import numpy as np
import pytest
from onnxscript import FLOAT

from onnxscript_ext import script, simplify
from tests.support.arrays import floats
from tests.support.models import operator_counts
from tests.support.recurrences import sigmoid
from tests.support.sessions import runner

GAIN, SHIFT = np.float32([[1, 2, 3, 4], [0.5, 0, -1, 2]])


def softmax(x, axis=-1, summed=-1, keepdims=True):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(summed, keepdims=keepdims)


def log_softmax(x):
    z = x - x.max(-1, keepdims=True)
    return z - np.log(np.exp(z).sum(-1, keepdims=True))


def normalized(x, square=lambda d: d * d, axis=-1):
    d = x - x.mean(axis, keepdims=True)
    return d / np.sqrt(square(d).mean(-1, keepdims=True) + 1e-5)


def by_variance(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3)


def logarithm_after_a_loop(x):
    rows = []
    for row in x:
        rows.append(sigmoid(row - 30))
    return np.log(np.stack(rows))


def operators_left(function):
    """Those of the simplified model, which must agree with NumPy on ordinary and odd values."""
    model = simplify(script(function).specialize(FLOAT[4, 4]).to_model_proto())
    odd = np.float32([[1, np.nan, 2, 3], [-np.inf, 0, 1, 2], [900, 901, 903, 904], [1, 1, 1, 1]])
    for x in np.float32(floats(4, 4)), odd:
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(runner(model)(x)[0], function(x), rtol=1e-4, atol=1e-5)
    return set(operator_counts(model))


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (sigmoid, "Sigmoid"),
        (lambda x: np.reciprocal(np.exp(x) + 1), "Neg Sigmoid"),
        (lambda x: x / (1 + np.exp(-x)), "Sigmoid Mul"),
        (softmax, "Softmax"),
        (lambda x: softmax(x, 0, 0, keepdims=False), "Softmax"),
        (log_softmax, "LogSoftmax"),
        (lambda x: GAIN * normalized(x) + SHIFT, "LayerNormalization"),
        (lambda x: normalized(x, lambda d: d**2) * GAIN, "LayerNormalization"),
        (lambda x: by_variance(x) * GAIN, "LayerNormalization"),
        (lambda x: np.argsort(x, kind="stable")[:, :2], "TopK"),
    ],
)
def test_a_formula_becomes_its_operator(function, left):
    assert operators_left(function) == set(left.split())


@pytest.mark.parametrize(
    ("function", "absent"),
    [
        (lambda x: 1 / (2 + np.exp(-x)), "Sigmoid"),
        (lambda x: 1e9 / (1 + np.exp(20 - x)), "Sigmoid"),
        (lambda x: np.log(sigmoid(x - 30) * 2), "Sigmoid"),
        (logarithm_after_a_loop, "Sigmoid"),
        (lambda x: softmax(x, keepdims=False), "Softmax"),
        (lambda x: normalized(x, axis=0), "LayerNormalization"),
        (lambda x: normalized(x, lambda d: abs(d)), "LayerNormalization"),
    ],
)
def test_a_near_miss_stays(function, absent):
    assert absent not in operators_left(function)


def test_a_choice_of_numbers_in_a_loop_needs_no_branch():
    def votes(x):
        total = x[0]
        for row in x:
            total = total + row * (2.0 if row[0] > 0 else -1.0)
        return total

    assert "If" not in operators_left(votes)


@pytest.mark.parametrize(
    ("activation", "native"),
    [(sigmoid, 1), (lambda x: np.maximum(x, 0), 1), (lambda x: np.maximum(x, 0.5), 0)],
)
def test_a_recurrence_in_numpy_becomes_the_native_operator(activation, native):
    W, U = np.float32(floats(2, 4, 4))

    def elman(X: FLOAT["T", 4]):
        h, Y = np.zeros(4, np.float32), np.empty_like(X)
        for t in range(len(X)):
            Y[t] = h = activation(W @ X[t] + U @ h)
        return Y

    model, X = script(elman).to_model_proto(optimize=True), np.float32(floats(5, 4))
    assert operator_counts(model)["RNN"] == native
    np.testing.assert_allclose(runner(model)(X)[0], elman(X), rtol=1e-4, atol=1e-5)
