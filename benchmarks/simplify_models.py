"""Simplify real models beside the three peers, and judge each result by how it runs and loads.

    python -m benchmarks.simplify_models FOLDER    # filled by benchmarks.fetch_models

Each figure is a speed-up over the original, in a default onnxruntime session on one thread. The
models take turns, and the least CPU time counts. The original is timed twice, to show the noise.
"""

import argparse
import copy
import importlib
import json
import logging
import math
import statistics
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from onnxscript_ext.runtime.sessions import Session

SIMPLIFIERS = {
    "onnxscript_ext": "simplify",
    "onnxslim": "slim",
    "onnxscript.optimizer": "optimize",
    "onnxsim": "simplify",
}
RUN_SECONDS, LOAD_SECONDS = 3.0, 2.0
SESSIONS, SMALL_BYTES = 8, 5_000_000


def feeds_for(model, feed):
    weights, arrays = {weight.name for weight in model.graph.initializer}, {}
    for value in (value for value in model.graph.input if value.name not in weights):
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [
            dim.dim_value
            if dim.dim_value > 0
            else feed["symbols"][dim.dim_param or f"{value.name}_{k}"]
            for k, dim in enumerate(tensor.shape.dim)
        ]
        noise = np.random.default_rng(0).uniform(-1, 1, shape) if dtype.kind == "f" else 1
        arrays[value.name] = np.full(shape, feed["values"].get(value.name, noise), dtype)
    return arrays


def least_times(jobs, seconds):
    """Do the jobs in turn for so long, and give the least time of each."""
    least, rounds = dict.fromkeys(jobs, math.inf), 0
    deadline = time.process_time() + seconds
    while rounds < 3 or time.process_time() < deadline:
        rounds += 1
        for name, job in jobs.items():
            start = time.process_time()
            job()
            least[name] = min(least[name], time.process_time() - start)
    return least


def speed_ups(*trials):
    """How many times as fast as the original each other model is, at its best in any trial."""
    least = {name: min(trial[name] for trial in trials) for name in trials[0]}
    base = least.pop("original")
    return {name: base / value for name, value in least.items()}


def simplified(name, original, feeds, expected):
    """The tool's result, which must give the expected outputs, and the CPU time that it took."""
    simplify = getattr(importlib.import_module(name), SIMPLIFIERS[name])
    model, start = copy.deepcopy(original), time.process_time()
    result = simplify(model)
    seconds = time.process_time() - start
    result = result[0] if isinstance(result, tuple) else result
    for got, want in zip(Session(result, threads=1).run(feeds), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)
    return result, seconds


def compare(path, feed, tools):
    """Print a row for each tool, and give the figures of those whose result is right."""
    original = onnx.load(path)
    feeds = feeds_for(original, feed)
    expected = Session(original, threads=1).run(feeds)
    models, costs = {"original": original, "noise": original}, {"noise": 0.0}
    print(path.stem)
    for name in tools:
        try:
            models[name], costs[name] = simplified(name, original, feeds, expected)
        except Exception as error:  # A peer's failure is a result too.
            print(f"  {name:22}FAILED: {' '.join(str(error).split())[:70]}")
    opening = {name: partial(Session, model, threads=1) for name, model in models.items()}
    loads = speed_ups(least_times(opening, LOAD_SECONDS))
    # Sessions of one small model differ by several per cent, so each gets a few.
    count = SESSIONS if path.stat().st_size < SMALL_BYTES else 1
    sessions = ({n: partial(o().run, feeds) for n, o in opening.items()} for _ in range(count))
    runs = speed_ups(*(least_times(jobs, RUN_SECONDS / count) for jobs in sessions))
    for name in runs:
        figures = f"run {runs[name]:.2f}x   load {loads[name]:.2f}x   took {costs[name]:.1f} s"
        print(f"  {name:22}{figures}", flush=True)
    return {name: (runs[name], loads[name], costs[name]) for name in runs}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tools", nargs="+", choices=SIMPLIFIERS, default=list(SIMPLIFIERS))
    arguments = parser.parse_args()
    if not (index := arguments.folder / "models.json").exists():
        parser.error("the folder holds no models.json; fill it with benchmarks.fetch_models")
    logging.disable(logging.CRITICAL)
    entries, rows = json.loads(index.read_text()).values(), defaultdict(list)
    for entry in entries:
        found = compare(arguments.folder / entry["file"], entry["feeds"][0], arguments.tools)
        for name, row in found.items():
            rows[name].append(row)
    print("geometric means")
    for name, found in rows.items():
        runs, loads, costs = zip(*found, strict=True)
        run, load = map(statistics.geometric_mean, (runs, loads))
        print(
            f"  {name:22}run {run:.2f}x   load {load:.2f}x   took {sum(costs):.1f} s   "
            f"slowest run {min(runs):.2f}x   {len(found)} of {len(entries)} right"
        )


if __name__ == "__main__":
    main()
