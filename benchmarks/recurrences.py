"""Modern recurrences beside JAX's `scan`: ``python -m benchmarks.recurrences [NAME ...]``.

Each cell is written once. We export it and run it in onnxruntime, before and after `optimize`, and
JAX compiles the same function. Times are CPU milliseconds on one thread, the median of several.
"""

import argparse
import functools
import os
import statistics
import time
import timeit

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"

import jax
import numpy as np
from onnxscript import FLOAT
from scipy import signal

from benchmarks.loops import load
from onnxscript_ext import optimize, scan, script
from tests.support import matrix_cells as cells

ROUNDS, RUNS = 7, 5
RATES = -np.random.default_rng(0).uniform(1, 16, (1536, 16)).astype(np.float32)


def mamba(xp, h, q, k, v, b):
    dt = 0.05 * b
    h = xp.exp(dt[..., None] * RATES) * h + cells.outer(dt * v, k)
    return h, (h @ q[..., None])[..., 0]


def attention(step, batch=1):
    return step, cells.shapes(step, (batch, 8), 64, 64), 512 // batch


CELLS = {
    "mamba2": attention(cells.mamba2),
    "gated_attention": attention(cells.gated_attention),
    "mlstm": attention(cells.mlstm),
    "delta_rule": attention(cells.delta_rule),
    "mamba2, batch 8": attention(cells.mamba2, 8),
    "delta_rule, batch 8": attention(cells.delta_rule, 8),
    "mamba": (mamba, ([(1, 1536, 16)], [(1, 16), (1, 16), (1, 1536), (1, 1536)]), 256),
}


def cell_case(step, shapes, steps):
    """The model, its inputs, and a function that runs the peer."""
    inputs, count = cells.inputs_of(step, *shapes, steps), len(shapes[0])
    state, xs = jax.device_put((cells.packed(inputs[:count]), inputs[count:]))
    compiled = jax.jit(functools.partial(jax.lax.scan, lambda s, row: step(jax.numpy, s, *row)))
    peers = {"JAX": lambda: jax.block_until_ready(compiled(state, xs))[1]}
    return cells.model_of(step, *shapes), inputs, peers


def filter_case(step, first, samples):
    """The same for a filter, which starts from constants and reads one signal."""

    @script()
    def filtered(X: FLOAT[("T", *samples.shape[1:])]):
        return scan(functools.partial(step, np), first, X)[1]

    compiled = jax.jit(functools.partial(jax.lax.scan, functools.partial(step, jax.numpy), first))
    on_device = jax.device_put(samples)
    peers = {"JAX": lambda: jax.block_until_ready(compiled(on_device))[1]}
    return filtered.to_model_proto(), [samples], peers


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def biquads_case():
    """A second of sound through a low-pass filter of four sections."""
    sections = signal.butter(8, 2000, fs=48_000, output="sos").astype(np.float32)

    def step(xp, delays, x):
        updated = []
        for (b0, b1, b2, _, a1, a2), (p, r) in zip(sections.tolist(), delays, strict=True):
            y = b0 * x + p
            updated.append((b1 * x - a1 * y + r, b2 * x - a2 * y))
            x = y
        return updated, x

    sound, rest = noise(48_000), [(np.float32(0), np.float32(0))] * len(sections)
    model, inputs, peers = filter_case(step, rest, sound)
    return model, inputs, peers | {"sosfilt": lambda: signal.sosfilt(sections, sound)}


def s4d_case():
    """A state-space layer of 128 channels with 32 complex modes each, over 1,024 steps."""
    dt = np.geomspace(1e-3, 1e-1, 128, dtype=np.float32)[:, None]
    poles = np.exp(dt * (-0.5 + 1j * np.pi * np.arange(32))).astype(np.complex64)
    cos, sin, (c, d) = poles.real.copy(), poles.imag.copy(), dt * noise(2, 128, 32)

    def step(xp, state, x):
        re, im = state
        re, im = cos * re - sin * im + x[:, None], cos * im + sin * re
        return (re, im), xp.sum(c * re - d * im, axis=-1)

    return filter_case(step, (np.zeros_like(cos), np.zeros_like(cos)), noise(1024, 128))


def kalman_case():
    """A position, a velocity and an acceleration, from 2,000 readings of the position."""
    same = np.eye(3, dtype=np.float32)
    motion = same + np.eye(3, k=1, dtype=np.float32) / 10

    def step(xp, state, x):
        mean, spread = motion @ state[0], motion @ state[1] @ motion.T + same / 100
        gain = spread[:, 0] / (spread[0, 0] + 0.25)
        mean = mean + gain * (x - mean[0])
        return (mean, spread - xp.outer(gain, spread[0])), mean

    return filter_case(step, (np.zeros(3, np.float32), 10 * same), noise(2000))


CASES = {"biquads": biquads_case, "s4d": s4d_case, "kalman": kalman_case}
CASES |= {name: functools.partial(cell_case, *cell) for name, cell in CELLS.items()}


def median_times(runs):
    """The time of each function in milliseconds, taking them in turn.

    The clock sees JAX's thread late, so a sample spans several runs, and the least is no guide.
    """
    samples = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            took = timeit.timeit(run, timer=time.process_time, number=RUNS)
            samples[name].append(1e3 * took / RUNS)
    return {name: statistics.median(times) for name, times in samples.items()}


def measure(model, inputs, peers):
    feeds = {value.name: x for value, x in zip(model.graph.input, inputs, strict=True)}
    plain, fast = (load(m.SerializeToString(), 1) for m in (model, optimize(model)))
    runs = {"plain": lambda: plain.run(None, feeds)[-1], "ours": lambda: fast.run(None, feeds)[-1]}
    expected = runs["plain"]()
    for run in (runs | peers).values():
        np.testing.assert_allclose(run(), expected, atol=1e-3 * np.abs(expected).max())
    return median_times(runs | peers)


def main():
    if hasattr(os, "sched_setaffinity"):  # On several cores, JAX's threads add to its CPU time.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(CASES), metavar="NAME")
    print("| Cell | Plain | Optimised | Speed-up | Speed beside the peer |\n|---|---|---|---|---|")
    for name in parser.parse_args().names:
        times = measure(*CASES[name]())
        plain, ours = times.pop("plain"), times.pop("ours")
        peers = ", ".join(f"{took / ours:.2f} ({peer})" for peer, took in times.items())
        print(f"| {name} | {plain:.1f} | {ours:.3g} | {plain / ours:.1f} | {peers} |", flush=True)


if __name__ == "__main__":
    main()
