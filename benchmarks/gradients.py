"""The cost of a gradient through a loop: ``python -m benchmarks.gradients``.

The loss and all the weights' gradients of a recurrent cell, beside the forward Scan and beside the
same loop in PyTorch and JAX. All run on one thread, and the best processor time of each is taken.
"""

import functools
import os
import time

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import numpy as np
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import scan, script, value_and_grad

SIZES = [(200, 1, 64), (100, 16, 128)]
ROUNDS = 15


def gru(w, state, x, sigmoid, tanh):
    (h,) = state
    z = sigmoid(x @ w["Wz"] + h @ w["Uz"] + w["bz"])
    r = sigmoid(x @ w["Wr"] + h @ w["Ur"] + w["br"])
    n = tanh(x @ w["Wn"] + (r * h) @ w["Un"] + w["bn"])
    h = (1 - z) * n + z * h
    return (h,), h


def lstm(w, state, x, sigmoid, tanh):
    h, c = state
    i, f, g, o = (x @ w["W" + k] + h @ w["U" + k] + w["b" + k] for k in "ifgo")
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    h = sigmoid(o) * tanh(c)
    return (h, c), h


CELLS = {gru: ("zrn", 1), lstm: ("ifgo", 2)}


def arguments(cell, steps, batch, width):
    rng, (gates, states) = np.random.default_rng(0), CELLS[cell]

    def normal(*shape):
        return rng.normal(0, width**-0.5, shape).astype(np.float32)

    shapes = {"W": (width, width), "U": (width, width), "b": (width,)}
    weights = {kind + gate: normal(*shape) for gate in gates for kind, shape in shapes.items()}
    return weights, (normal(batch, width),) * states, normal(steps, batch, width) * width**0.5


def ours(cell, weights, state, X):
    """The forward model and that of the gradients, with the weights as inputs of both."""

    @script()
    def loss(w, state, X):
        _, Y = scan(lambda state, x: cell(w, state, x, op.Sigmoid, op.Tanh), state, X)
        return (Y * Y).sum()

    width = X.shape[-1]
    types = {name: FLOAT[array.shape] for name, array in weights.items()}
    typed = loss.specialize(types, (FLOAT["B", width],) * len(state), FLOAT["T", "B", width])
    models = (function.compile(threads=1) for function in (typed, value_and_grad(typed)))
    return [functools.partial(model, weights, state, X) for model in models]


def in_pytorch(cell, weights, state, X):
    import torch

    torch.set_num_threads(1)
    w = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
    start, X = tuple(map(torch.tensor, state)), torch.tensor(X)

    def run():
        state, rows = start, []
        for x in X:
            state, y = cell(w, state, x, torch.sigmoid, torch.tanh)
            rows.append(y)
        loss = (torch.stack(rows) ** 2).sum()
        return loss.detach(), dict(zip(w, torch.autograd.grad(loss, list(w.values())), strict=True))

    return run


def in_jax(cell, *given):
    import jax

    def loss(w, state, X):
        step = functools.partial(cell, w, sigmoid=jax.nn.sigmoid, tanh=jax.numpy.tanh)
        return (jax.lax.scan(step, state, X)[1] ** 2).sum()

    compiled, given = jax.jit(jax.value_and_grad(loss)), jax.device_put(given)
    return lambda: jax.block_until_ready(compiled(*given))


def best_times(runs):
    """The least milliseconds of each, taken in turns."""
    best = [np.inf] * len(runs)
    for _ in range(ROUNDS):
        for index, run in enumerate(runs):
            start = time.process_time()
            run()
            best[index] = min(best[index], 1000 * (time.process_time() - start))
    return best


def compare_cells():
    print("| Cell | Steps, batch, width | Forward, ms | Gradient / forward | PyTorch / gradient "
          "| JAX / gradient |\n|---|---|---|---|---|---|")  # fmt: skip
    for cell in CELLS:
        for sizes in SIZES:
            given = arguments(cell, *sizes)
            runs = [*ours(cell, *given), in_pytorch(cell, *given), in_jax(cell, *given)]
            (_, found), *peers = (run() for run in runs[1:])
            for _, wanted in peers:
                for name, gradient in found.items():
                    scale = np.abs(gradient).max()
                    np.testing.assert_allclose(gradient, wanted[name], atol=1e-4 * scale)
            forward, gradient, pytorch, jax = best_times(runs)
            ratios = (f"{r:.2f}" for r in (gradient / forward, pytorch / gradient, jax / gradient))
            row = cell.__name__.upper(), str(sizes)[1:-1], f"{forward:.2f}", *ratios
            print("|", " | ".join(row), "|")


@script()
def by_rows(X: FLOAT["T", 64], h: FLOAT[64]):
    for x in X:
        h = op.Tanh(h + x)
    return h.sum()


@script()
def by_index(X: FLOAT["T", 64], h: FLOAT[64]):
    i = 0
    while i < X.shape[0] and h.sum() < 1000:
        h = op.Tanh(h + X[i])
        i += 1
    return h.sum()


def compare_lengths(lengths=(500, 2000, 8000)):
    print("\n| Microseconds a step |", " | ".join(f"{n} steps" for n in lengths), "|")
    print("|---" * (1 + len(lengths)) + "|")
    for label, loss in (("`for x in X`", by_rows), ("`X[i]` in a `while`", by_index)):
        model = value_and_grad(loss).compile(threads=1)
        inputs = [np.full((n, 64), 1e-4, np.float32) for n in lengths]
        times = best_times([functools.partial(model, X, X[0]) for X in inputs])
        cells = (f"{1000 * ms / n:.1f}" for ms, n in zip(times, lengths, strict=True))
        print(f"| {label} |", " | ".join(cells), "|")


if __name__ == "__main__":
    compare_cells()
    compare_lengths()
