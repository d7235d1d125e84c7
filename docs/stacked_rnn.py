"""The model in the README's drawing: one scan, used for two layers."""

# ruff: noqa: F821

import numpy as np
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import scan, script

rng = np.random.default_rng(0)
W1, U1 = rng.normal(size=(80, 128)), rng.normal(size=(128, 128))
W2, U2 = rng.normal(size=(128, 64)), rng.normal(size=(64, 64))


def elman(W, U):
    def cell(h, x):
        h = op.Tanh(x @ W + h @ U)
        return h, h

    return cell


@script()
def stacked_rnn(X: FLOAT["T", "B", 80], first1: FLOAT["B", 128], first2: FLOAT["B", 64]):
    last1, hidden = scan(elman(W1, U1), first1, X)
    last2, Y = scan(elman(W2, U2), first2, hidden)
    return last1, last2, Y
