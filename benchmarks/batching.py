"""`vmap` beside a scan over the samples, and frozen models batched again beside their originals.

    python -m benchmarks.batching [FOLDER]

FOLDER holds the models of `fetch_models`. Without it, only the first part runs.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnxscript import FLOAT

from benchmarks.wrap_models import best_times
from onnxscript_ext import load, scan, script, simplify, vmap
from onnxscript_ext.language.transformed.batch_axis import with_batch_axis
from onnxscript_ext.runtime.sessions import Session

SAMPLES = 256
RNG = np.random.default_rng(0)
MOTION = np.eye(4, dtype=np.float32) + 0.1 * np.eye(4, k=2, dtype=np.float32)
SENSOR = np.eye(2, 4, dtype=np.float32)
DRIFT, NOISE = 0.01 * np.eye(4, dtype=np.float32), 0.25 * np.eye(2, dtype=np.float32)


@script()
def kalman(Z: FLOAT["T", 2]):
    x, P, track = np.zeros(4, np.float32), np.eye(4, dtype=np.float32), []
    for z in Z:
        x, P = MOTION @ x, MOTION @ P @ MOTION.T + DRIFT
        gain = P @ SENSOR.T @ np.linalg.inv(SENSOR @ P @ SENSOR.T + NOISE)
        x, P = x + gain @ (z - SENSOR @ x), P - gain @ SENSOR @ P
        track.append(x)
    return np.stack(track)


@script()
def newton(a: FLOAT):
    x = a
    while abs(x * x * x - a) > 1e-5 * a:
        x = x - (x * x * x - a) / (3 * x * x)
    return x


@script()
def one_by_one(function, samples):
    return scan(lambda _, sample: (None, function(sample)), None, samples)[1]


def report(name, ours, theirs, feeds, rounds):
    """The ratio of the two models' times, once their results are seen to agree."""
    sessions = [Session(model, threads=1) for model in (ours, theirs)]
    runs = [partial(s.run, dict(zip(s.input_names, feeds, strict=True))) for s in sessions]
    for got, expected in zip(runs[0](), runs[1](), strict=True):
        np.testing.assert_allclose(got, expected, 1e-3, 1e-3)
    twice = [run for run in runs for _ in range(2)]  # The second run finds the caches warm.
    first, second = best_times(*twice, rounds=rounds)[1::2]
    print(f"{name}: {first * 1e3:.2f} ms against {second * 1e3:.2f} ms, ", end="")
    return first / second


def against_a_scan():
    cases = {
        kalman: (FLOAT["N", "T", 2], RNG.standard_normal((SAMPLES, 100, 2), np.float32)),
        newton: (FLOAT["N"], RNG.uniform(1, 100, SAMPLES).astype(np.float32)),
    }
    for function, (kind, samples) in cases.items():
        theirs = one_by_one.to_model_proto(function=function, samples=kind)
        ratio = report(function.name, vmap(function).to_model_proto(), theirs, [samples], 5)
        print(f"{1 / ratio:.0f} times as fast as a scan over {SAMPLES} samples")


def against_the_originals(folder):
    tokens = RNG.integers(1000, 2000, (8, 64))
    cases = {
        "minilm": [tokens, np.ones_like(tokens), np.zeros_like(tokens)],
        "ocr_rec": [RNG.standard_normal((8, 3, 48, 160), np.float32)],
    }
    for name, feeds in cases.items():
        original = load(folder / f"{name}.onnx")
        shapes = {
            v.name: [1, *(getattr(d, "value", d) for d in v.shape[1:])]
            for v in original.graph.inputs
        }
        batched = with_batch_axis(simplify(original, inputs=shapes))
        ratio = report(name, ir.to_proto(batched.model), ir.to_proto(original), feeds, 3)
        print(f"{ratio:.2f} of the original's time at batch 8; {len(batched.fallbacks)} fallbacks")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    models = parser.parse_args().folder
    against_a_scan()
    if models:
        against_the_originals(models)
