"""Do the transforms take time and memory in proportion to the model?

python -m benchmarks.transforms_scaling
"""

import gc
import time
import tracemalloc
from functools import partial

import numpy as np
from onnxscript import FLOAT

from onnxscript_ext import from_onnx, grad, optimize, script, stream, vmap
from tests.support.drafts import Draft

USUAL = 30


def network(layers, length="T", *, summed=False):
    """Each layer is a causal convolution and a recurrence."""
    d = Draft()
    X, h = d.input("X", [length, 1, 4]), d.input("h", [1, 4])
    for _ in range(layers):
        X = d.Conv(d.Transpose(X, perm=[1, 2, 0]), d.weight(4, 4, 3), pads=[2, 0])
        step = partial(elman, d, d.weight(4, 4))
        _, X = d.scan(step, [h], [d.Transpose(X, perm=[2, 0, 1])])
    return d.model([d.ReduceSum(X, keepdims=0) if summed else X])


def elman(d, U, h, x):
    h = d.Tanh(d.Add(x, d.MatMul(h, U)))
    return h, h


def unrolled(steps):
    d = Draft()
    X, U, states = d.input("X", [steps, 1, 4]), d.weight(4, 4), [d.input("h", [1, 4])]
    for t in range(steps):
        states.append(elman(d, U, states[-1], d.Gather(X, t))[0])
    return d.model([d.Concat(*states[1:], axis=0)])


def in_numpy(layers):
    weights = list(np.ones((layers, 4, 4), np.float32))

    def layered(X: FLOAT["T", 4]):
        for W in weights:
            X = np.tanh((X - X.mean(-1, keepdims=True)) @ W)
            X[:, 0] = np.where(X[:, 1] > 0, X[:, 2], 0)
        return X

    return layered


CASES = {
    "NumPy": (in_numpy, lambda function: script(function).to_model_proto()),
    "from_onnx": (network, lambda model: from_onnx(model).to_model_proto()),
    "vmap": (network, lambda model: vmap(model).to_model_proto()),
    "grad": (partial(network, summed=True), lambda model: grad(model).to_model_proto()),
    "stream": (network, stream),
    "tract": (network, lambda model: from_onnx(model).to_model_proto(runtime="tract")),
    "static": (partial(network, length=4), partial(optimize, runtime="static")),
    "rolling": (lambda layers: unrolled(10 * layers), optimize),
}


def measure(transform, given):
    gc.collect()  # Or this run would pay for the garbage of the one before.
    start = time.process_time()
    transform(given)
    seconds = time.process_time() - start
    tracemalloc.start()
    transform(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:6.2f} s {peak / 1e6:6.1f} MB"


def main():
    for name, (make, transform) in CASES.items():
        transform(make(1))  # The first use imports modules.
        figures = [f"{size:5}: {measure(transform, make(size))}" for size in (USUAL, 10 * USUAL)]
        print(f"{name:10}", *figures, sep="   ", flush=True)


if __name__ == "__main__":
    main()
