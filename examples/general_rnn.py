"""One RNN on ONNX's own Scan, given two different cells with NumPy weights."""

import numpy as np
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import graph, script

rng = np.random.default_rng(0)
W, U, b = rng.normal(size=(3, 4)), rng.normal(size=(4, 4)) / 2, rng.normal(size=4)
W_gate = rng.normal(size=(3, 4))


@graph()
def elman_cell(h, x):
    h = op.Tanh(x @ W + h @ U + b)
    return h, h


@graph()
def gated_cell(h, x):
    z = op.Sigmoid(x @ W_gate)
    h = (1 - z) * h + z * (x @ W)
    return h, h


@script()
def general_rnn(cell, h0: FLOAT["B", 4], X: FLOAT["T", "B", 3]):
    h, Y = op.Scan(h0, X, body=cell, num_scan_inputs=1)
    return h, Y


elman = general_rnn.specialize(cell=elman_cell)
gated = general_rnn.specialize(cell=gated_cell)

if __name__ == "__main__":
    h0, X = np.zeros((1, 4), np.float32), rng.normal(size=(5, 1, 3)).astype(np.float32)
    print("elman:", elman.compile()(h0, X)[0])
    print("gated:", gated.compile()(h0, X)[0])
