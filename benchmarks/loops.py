"""How much faster ``optimize`` makes the textbook loop models in onnxruntime.

    python -m benchmarks.loops                 # no hints, one thread
    python -m benchmarks.loops --tune          # typical=..., tune=True for each size
    python -m benchmarks.loops --threads 0     # onnxruntime's default number of threads
    python -m benchmarks.loops --peer onnxslim
    python -m benchmarks.loops --memory
    python -m benchmarks.loops --scaling       # the time of `optimize` itself

Each cell is the speed-up over the textbook model and, in brackets, over the model written by hand
with native operators. Each comes from many interleaved rounds. On a busy machine a cell can
still be off by 10% or more; ``--peer none`` shows the noise.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import random
import statistics
import time

import numpy as np
import onnxruntime

from onnxscript_ext import optimize
from tests.support.arrays import feeds
from tests.support.loop_models import MODELS, NATIVE_TWINS

SIZES = ((200, 1, 64), (100, 1, 256), (100, 16, 128), (50, 64, 256))
"""Steps, batch, and the size of both the input and the state."""

PEERS = {
    "onnxscript": lambda model: importlib.import_module("onnxscript.optimizer").optimize(model),
    "onnxslim": lambda model: importlib.import_module("onnxslim").slim(model),
    "onnxsim": lambda model: importlib.import_module("onnxsim").simplify(model)[0],
    "none": lambda model: model,
}
SECONDS_PER_CASE = 0.8
MIN_ROUNDS = 15


def load(serialized, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # The idle threads of one session would take the cores from the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(serialized, options, ["CPUExecutionProvider"])


def speed_ups(sessions, inputs, threads):
    """How many times as long as the first session each other takes."""
    clock = time.process_time if threads == 1 else time.perf_counter
    rounds, order, deadline = [], list(range(len(sessions))), clock() + SECONDS_PER_CASE
    while len(rounds) < MIN_ROUNDS or clock() < deadline:
        random.Random(len(rounds)).shuffle(order)  # A run suffers from the one before it.
        rounds.append(times := {})
        for index in order:
            start = clock()
            sessions[index].run(None, inputs)
            times[index] = clock() - start
    others = range(1, len(sessions))
    if threads != 1:  # Only the best run is likely to have had all the cores to itself.
        least = [min(times[index] for times in rounds) for index in range(len(sessions))]
        return [least[index] / least[0] for index in others]
    return [statistics.median(times[index] / times[0] for times in rounds) for index in others]


def measure(name, size, args):
    """The speed-up over the textbook model, then that over its native twin if it has one."""
    steps, batch, hidden = size
    textbook = MODELS[name](hidden, hidden)
    if args.peer:
        optimized = PEERS[args.peer](MODELS[name](hidden, hidden))  # Some work in place.
    elif args.tune:
        typical = {"T": steps, "B": batch}
        optimized = optimize(textbook, typical=typical, tune=True, threads=args.threads)
    else:
        optimized = optimize(textbook)
    twins = [NATIVE_TWINS[name](hidden, hidden)] if name in NATIVE_TWINS else []
    sessions = [load(m.SerializeToString(), args.threads) for m in (optimized, textbook, *twins)]
    inputs = feeds(textbook, {"T": steps, "B": batch})
    for got, want in zip(*(session.run(None, inputs) for session in sessions[:2]), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)
    return speed_ups(sessions, inputs, args.threads)


def print_speeds(args):
    def row(first, cells):
        print(f"| {first:<18} | " + " | ".join(f"{cell:<13}" for cell in cells) + " |", flush=True)

    row("T, B, H", [", ".join(map(str, size)) for size in SIZES])
    row("-" * 18, ["-" * 13] * len(SIZES))
    table = []
    for name in args.models:
        results = [measure(name, size, args) for size in SIZES]
        row(name, [f"{r[0]:.2f}" + "".join(f" ({x:.2f})" for x in r[1:]) for r in results])
        table.append([result[0] for result in results])
    means = map(statistics.geometric_mean, zip(*table, strict=True))
    row("geometric mean", [f"{mean:.2f}" for mean in means])
    cells = [cell for line in table for cell in line]
    mean = statistics.geometric_mean(cells)
    print(f"\nall cells: geometric mean {mean:.2f}, worst {min(cells):.2f}")


def extra_megabytes(serialized, inputs):
    """What a run adds to the process. onnxruntime keeps all it allocates, so this is the peak."""
    import psutil

    session = load(serialized, 1)
    before = psutil.Process().memory_info().rss
    outputs = session.run(None, inputs)
    extra = psutil.Process().memory_info().rss - before
    del outputs
    return extra / 1e6


def print_memory():
    textbook = MODELS["selective_scan"](256, 256)
    inputs = feeds(textbook, {"T": 500, "B": 16})
    models = {
        "textbook": textbook,
        "optimize": optimize(textbook),
        "optimize, tuned": optimize(textbook, typical={"T": 500, "B": 16}, tune=True),
    }
    print("selective_scan at 500, 16, 256: extra memory of a run")
    for label, model in models.items():
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            extra = fresh.apply(extra_megabytes, (model.SerializeToString(), inputs))
        print(f"{label:<16}{extra:6.0f} MB")


def chain(count):
    """GRU loops in a row, which share their weights. Each reads the results of the last."""
    model = MODELS["gru"](8, 8)
    graph = model.graph
    (scan,) = graph.node
    for index in range(1, count):
        last = graph.node[-1]
        last.output[:] = [f"{value.name}_{index}" for value in graph.output]
        graph.node.add().CopyFrom(scan)
        graph.node[-1].input[:] = last.output
        graph.node[-1].output[:] = [value.name for value in graph.output]
    return model


def print_scaling(counts):
    optimize(chain(1))  # The first call loads the operators' schemas.
    seconds = []
    for count in counts:
        model, start = chain(count), time.process_time()
        optimize(model)
        seconds.append(time.process_time() - start)
        print(f"{count:>6} loops {seconds[-1]:7.1f} s of CPU", flush=True)
    print(f"ratio {seconds[-1] / seconds[0]:.1f}")


def main():
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--peer", choices=PEERS)
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--scaling", action="store_true")
    args = parser.parse_args()
    needed = "psutil" if args.memory else args.peer
    if needed not in (None, "none") and importlib.util.find_spec(needed) is None:
        print(f"skipped: {needed} is not installed")
    elif args.memory:
        print_memory()
    elif args.scaling:
        print_scaling((100, 1000))
    else:
        print_speeds(args)


if __name__ == "__main__":
    main()
