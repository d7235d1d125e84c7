"""What `optimize` gains in each runtime: ``python -m benchmarks.runtimes``.

A layer of width 64 runs 200 steps at batch 1 on one thread. The plain and the optimised model are
both exported for the runtime, and take turns; each figure is the best processor time.
"""

import time

import numpy as np
from onnxscript import FLOAT

from onnxscript_ext import rnn, script
from tests.support.arrays import floats
from tests.support.recurrences import weights_for
from tests.support.sessions import runner
from tests.targets.support import on_openvino, on_tract

WIDTH, STEPS, ROUNDS, CALLS = 64, 200, 15, 5
LOADERS = {"onnxruntime": runner, "portable": runner, "openvino": on_openvino, "tract": on_tract}


@script()
def run_layer(layer, X: FLOAT["T", "B", WIDTH]):
    return layer(X)


def best_times(runs, X, rounds=ROUNDS):
    times = np.zeros((rounds, len(runs)))
    for turn, index in np.ndindex(times.shape):
        start = time.process_time()
        for _ in range(CALLS):
            runs[index](X)
        times[turn, index] = (time.process_time() - start) / CALLS
    return times.min(axis=0)


def main():
    X = floats(STEPS, 1, WIDTH)
    print("| Cell | Runtime | Plain, ms | Optimised, ms | Speed-up |\n|---|---|---|---|---|")
    for cell, gates in (rnn.LSTMCell, 4), (rnn.GRUCell, 3):
        layer = rnn.RNN(cell(*(weight / 4 for weight in weights_for(gates, WIDTH, WIDTH))))
        for runtime, load in LOADERS.items():
            runs = [
                load(run_layer.to_model_proto(layer=layer, runtime=runtime, optimize=optimized))
                for optimized in (False, True)
            ]
            np.testing.assert_allclose(runs[1](X)[-1], runs[0](X)[-1], atol=1e-4)
            plain, fast = 1e3 * best_times(runs, X)
            print(
                f"| {cell.__name__} | {runtime} | {plain:.2f} | {fast:.2f} | {plain / fast:.1f} |"
            )


if __name__ == "__main__":
    main()
