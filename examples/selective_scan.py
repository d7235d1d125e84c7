"""Mamba's selective scan: a linear state whose decay and gains depend on the input."""

import numpy as np
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import scan, script

rng = np.random.default_rng(0)
CHANNELS, STATES = 4, 8
A = -rng.uniform(0.5, 2, size=(CHANNELS, STATES))
D = rng.normal(size=CHANNELS)
W_delta = rng.normal(size=(CHANNELS, CHANNELS))
W_b, W_c = rng.normal(size=(2, CHANNELS, STATES)) / 2


@script()
def selective_scan(X: FLOAT["T", "B", CHANNELS]):
    def step(h, inputs):
        x, delta, b, c = inputs
        h = np.exp(delta[:, :, None] * A) * h + (delta * x)[:, :, None] * b[:, None, :]
        return h, np.einsum("bdn,bn->bd", h, c)

    # The state starts as 0.0, and is broadcast to [B, CHANNELS, STATES].
    h, readout = scan(step, 0.0, (X, op.Softplus(X @ W_delta), X @ W_b, X @ W_c))
    Y = readout + D * X
    return h, Y


if __name__ == "__main__":
    _, Y = selective_scan.compile()(rng.normal(size=(5, 1, CHANNELS)).astype(np.float32))
    print(Y[:, 0].round(3))
