"""A generic RNN that is trained by a model which holds its own update step.

The exported model takes the weights and a batch, and gives the loss and better weights. So any
ONNX runtime can train it, by feeding those back in.
"""

import numpy as np
from onnxscript import FLOAT

from onnxscript_ext import scan, script, value_and_grad

WIDTH = 8
SHAPES = {"W": (1, WIDTH), "U": (WIDTH, WIDTH), "b": (WIDTH,), "readout": (WIDTH, 1)}


def elman(weights, h, x):
    return np.tanh(x @ weights["W"] + h @ weights["U"] + weights["b"])


def squared_error(weights, cell, X, targets):
    def step(h, x):
        h = cell(weights, h, x)
        return h, h

    _, H = scan(step, np.zeros((X.shape[1], WIDTH), np.float32), X)
    return np.mean((H @ weights["readout"] - targets) ** 2)


@script()
def update(cell, weights, X: FLOAT["T", "B", 1], targets: FLOAT["T", "B", 1], rate: FLOAT):
    loss, gradients = value_and_grad(squared_error)(weights, cell, X, targets)
    trained = {name: weights[name] - rate * gradients[name] for name in weights}
    return loss, trained


update_elman = update.specialize(elman, {name: FLOAT[shape] for name, shape in SHAPES.items()})

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in SHAPES.items()}
    train = update_elman.compile()
    for count in range(301):
        X = rng.normal(0, 0.5, (12, 16, 1)).astype(np.float32)
        delayed = np.concatenate([np.zeros_like(X[:2]), X[:-2]])  # Recall the input two steps ago.
        loss, weights = train(weights, X, delayed, 0.3)
        if count % 100 == 0:
            print(f"update {count}: loss {loss:.4f}")
