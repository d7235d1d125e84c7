"""Simplify real models, beside the peers that are installed.

    python -m benchmarks.simplify_models FOLDER    # filled by benchmarks.fetch_models

Nodes are counted at every depth, without Constants. The share left is a geometric mean.
"""

import argparse
import contextlib
import copy
import importlib
import logging
import statistics
import time
import warnings
from pathlib import Path

import onnx

from onnxscript_ext import Error, verify
from onnxscript_ext.graphs.models import proto_graphs

SIMPLIFIERS = {
    "onnxscript_ext": "simplify",
    "onnxslim": "slim",
    "onnxscript.optimizer": "optimize",
    "onnxsim": "simplify",
}


def node_count(model):
    return sum(node.op_type != "Constant" for graph in proto_graphs(model) for node in graph.node)


def verdict(original, result):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            difference = verify(original, result)
        except Error as error:
            return str(error)[:80]
    return str(caught[0].message) if caught else f"differs by {difference:.0e}"


def score(name, simplify, paths):
    shares, total = [], 0.0
    for path in paths:
        original = onnx.load(path)
        model, start = copy.deepcopy(original), time.process_time()
        result = simplify(model)
        total += (seconds := time.process_time() - start)
        result = result[0] if isinstance(result, tuple) else result
        before, after = node_count(original), node_count(result)
        shares.append(after / before)
        growth = result.ByteSize() / original.ByteSize() - 1
        figures = f"{before:5} -> {after:4} nodes {growth:+6.1%} bytes {seconds:5.1f} s"
        print(f"  {path.stem:10}{figures}  {verdict(original, result)}", flush=True)
    print(f"{name}: {statistics.geometric_mean(shares):.1%} of nodes left, {total:.1f} s CPU")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    if not (paths := sorted(parser.parse_args().folder.glob("*.onnx"))):
        parser.error("the folder holds no .onnx file")
    logging.disable(logging.CRITICAL)
    for name, function in SIMPLIFIERS.items():
        with contextlib.suppress(ModuleNotFoundError):
            score(name, getattr(importlib.import_module(name), function), paths)


if __name__ == "__main__":
    main()
