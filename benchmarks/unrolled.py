"""What `optimize` gains on PyTorch's unrolled loops: ``python -m benchmarks.unrolled``.

A cell of width 128 runs 64 steps at batch 1 on one thread. The original, onnxslim's result and ours
take turns; each figure is the best processor time of the original over that of the result.
"""

import io
import warnings
from functools import partial

import numpy as np
import onnx
import onnxslim
import torch

from benchmarks.runtimes import best_times
from onnxscript_ext import optimize
from tests.support.arrays import floats
from tests.support.sessions import runner

WIDTH, STEPS = 128, 64


class Unrolled(torch.nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell(WIDTH, WIDTH)

    def forward(self, X):
        state, rows = None, []
        for x in X.unbind():
            state = self.cell(x, state)
            rows.append(state[0] if isinstance(state, tuple) else state)
        return torch.stack(rows)


def main():
    X = floats(STEPS, 1, WIDTH)
    print("| Cell | Tool | Nodes | Run | Load |\n|---|---|--:|--:|--:|")
    for cell in torch.nn.LSTMCell, torch.nn.GRUCell:
        file = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(Unrolled(cell), (torch.from_numpy(X),), file, dynamo=False)
        read = partial(onnx.load_from_string, file.getvalue())
        models = {"none": read(), "onnxslim": onnxslim.slim(read()), "optimize": optimize(read())}
        runners = list(map(runner, models.values()))
        np.testing.assert_allclose(runners[-1](X)[0], runners[0](X)[0], atol=1e-4)
        runs = best_times(runners, X)
        loaders = [lambda _, model=model: runner(model) for model in models.values()]
        loads = best_times(loaders, X, rounds=1)
        for (tool, model), run, load in zip(models.items(), runs, loads, strict=True):
            figures = f"{len(model.graph.node)} | {runs[0] / run:.1f} | {loads[0] / load:.1f}"
            print(f"| {cell.__name__} | {tool} | {figures} |")


if __name__ == "__main__":
    main()
