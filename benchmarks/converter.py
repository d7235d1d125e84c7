"""The converter and eager mode beside onnxscript: ``python -m benchmarks.converter``.

Each figure is the least CPU time of several runs, taken in turn with the peer's.
"""

import argparse
import importlib.util
import itertools
import pathlib
import sys
import tempfile
import time
import tracemalloc
import warnings

import numpy as np
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import ModelWarning, script

PACKAGES = ("onnxscript_ext", "onnxscript")
HEADER = """
from {package} import script
from onnxscript import FLOAT, INT64, opset21 as op

@script(default_opset=op)
def fn(x: FLOAT["B", 8], y: FLOAT["B", 8], n: INT64) -> FLOAT["B", 8]:
"""
STATEMENTS = ("x = x + y", "y = op.Tanh(x)", "x = x * 0.5", "y = op.Mul(y, x)")

serial = itertools.count()


def straight(count):
    return [*itertools.islice(itertools.cycle(STATEMENTS), count), "return x + y"]


def nested(depth):
    """Each loop has a state of its own, and one state grows, so that each is traced again."""
    lines = ["x = op.Concat(x, y, axis=0)"]
    for k in range(depth):
        body = [*lines, f"s{k} = s{k} + y", f"z = z + s{k}"]
        lines = [f"s{k} = y", f"for i{k} in range(n):", *(f" {line}" for line in body)]
    return ["z = y", *lines, "return x"]


def nested_sums(depth, steps):
    """Each loop adds up what the one inside it gives, from a number that then becomes a tensor."""
    lines, term = [], "x"
    for k in range(depth):
        body = [*lines, f"t{k} = t{k} + {term}"]
        lines, term = [f"t{k} = 0", f"for i{k} in {steps}:", *(f" {x}" for x in body)], f"t{k}"
    return [*lines, "return x + " + term]


def compare_nesting(steps, folder):
    jobs = [export(prepare(PACKAGES[0], nested_sums(depth, steps), folder)) for depth in (3, 6)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)  # After no steps, a sum has another rank.
        few, many = least_times(jobs, 5)
    label = f"sums over {steps}, 3 and 6 deep"
    print(f"{label:<36}{few * 1e3:>10.1f}{many * 1e3:>12.1f}{many / few:>8.1f}", flush=True)


def many_loops(count):
    return ["for i in range(n):\n     x = op.Tanh(x + y)"] * count + ["return x"]


def many_states(count):
    names = [f"s{k}" for k in range(count)]
    steps = [f" {name} = {name} + y" for name in names]
    start = [f"{name} = x" for name in names]
    return [*start, "for i in range(n):", *steps, f"return op.Sum({', '.join(names)})"]


class Layer:
    def __init__(self, width):
        self.weight = np.full((width, width), 1 / width, np.float32)
        self.bias = np.zeros(width, np.float32)


class Network:
    """Each layer is a loop that reads `self`, which leads to every other layer."""

    def __init__(self, depth, width):
        self.layers = [Layer(width) for _ in range(depth)]

    @script
    def forward(self, X: FLOAT["T", "D"], h: FLOAT["D"]):
        for k, _ in enumerate(self.layers):
            for x in X:
                h = op.Tanh((h + x) @ self.layers[k].weight + self.layers[k].bias)
        return h

    def export(self):
        width = len(self.layers[0].bias)
        return self.forward.to_ir(X=FLOAT["T", width], h=FLOAT[width])


def compare_depths(width):
    few, many = least_times([Network(depth, width).export for depth in (24, 192)], 5)
    label = f"24 and 192 layers, {width} wide"
    print(f"{label:<36}{few * 1e3:>10.1f}{many * 1e3:>12.1f}{many / few:>8.1f}", flush=True)


def export_large_weights():
    network = Network(32, 4096)
    (seconds,) = least_times([network.export], 2)
    tracemalloc.start()
    network.export()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"export, 2 GiB of weights: {seconds:.2f} s and {peak / 2**20:.0f} MiB more memory")


def prepare(package, lines, folder):
    """A function that runs the module's compiled code, as importing it would."""
    path = pathlib.Path(folder, f"program{next(serial)}.py")
    path.write_text(HEADER.format(package=package) + "".join(f"    {line}\n" for line in lines))
    code = compile(path.read_text(), str(path), "exec")

    def decorate():
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
        exec(code, vars(module))
        return module.fn

    return decorate


def export(decorate):
    return lambda: decorate().to_model_proto()


def least_times(jobs, rounds):
    best = [float("inf")] * len(jobs)
    for _, (index, job) in itertools.product(range(rounds), enumerate(jobs)):
        start = time.process_time()
        job()
        best[index] = min(best[index], time.process_time() - start)
    return best


def compare(label, jobs, rounds):
    ours, *peer = least_times(jobs, rounds)
    beside = f"{peer[0] * 1e3:>12.1f}{peer[0] / ours:>8.1f}" if peer else ""
    print(f"{label:<36}{ours * 1e3:>10.1f}{beside}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--large", action="store_true", help="also ten times the usual sizes")
    large = parser.parse_args().large
    print(f"{'':<36}{'ours ms':>10}{'onnxscript':>12}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:

        def both(lines, packages=PACKAGES):
            return [export(prepare(package, lines, folder)) for package in packages]

        least_times(both(straight(4)), 1)  # Pays for the imports.
        compare("export, 1,000 statements", both(straight(1000)), 7)
        compare("export, 10,000 statements", both(straight(10_000)), 2)
        for depth in (3, 6, 9, 12):
            compare(f"export, loops nested {depth} deep", both(nested(depth)), 2)
        x = np.ones((2, 8), np.float32)
        scripts = [prepare(package, straight(200), folder)() for package in PACKAGES]
        compare("eager, 200 operators", [lambda f=f: f(x, x, np.array(1)) for f in scripts], 5)
        sizes = {"statements": (straight, 10_000), "loops": (many_loops, 100)}
        sizes["state variables"] = (many_states, 100)
        for (name, (program, usual)), scale in itertools.product(sizes.items(), (1, 10)):
            if large:
                jobs = both(program(usual * scale), PACKAGES[:1])
                compare(f"export, {usual * scale:,} {name}", jobs, 1)
        print(f"\n{'':<36}{'3, ms':>10}{'6, ms':>12}{'ratio':>8}")
        for steps in ("x", "range(n)", "range(3)"):
            compare_nesting(steps, folder)
    print(f"\n{'':<36}{'24, ms':>10}{'192, ms':>12}{'ratio':>8}")
    for width in (8, 32, 128):
        compare_depths(width)
    if large:
        export_large_weights()


if __name__ == "__main__":
    main()
