"""Our counts beside onnx-tool's, on real models.

python -m benchmarks.profile_counts FOLDER, after python -m benchmarks.fetch_models FOLDER.
"""

import argparse
import contextlib
import importlib.util
import io
import time
from collections import Counter
from pathlib import Path

import numpy as np

from onnxscript_ext import load, profile

TOKENS = np.ones((2, 64), np.int64)
FEEDS = {
    "minilm": dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], TOKENS),
    "ocr_det": {"x": np.zeros((1, 3, 192, 768), np.float32)},
    "ocr_rec": {"x": np.zeros((1, 3, 48, 218), np.float32)},
}


def ours(file, feeds):
    found = profile(load(file), {name: array.shape for name, array in feeds.items()})
    macs = {name: cost.macs for name, cost in found.operators.items() if cost.macs}
    return {**macs, "parameters": found.parameters}


def peer(file, feeds):
    import onnx_tool

    with contextlib.redirect_stdout(io.StringIO()):
        graph = onnx_tool.Model(str(file)).graph
        graph.shape_infer(feeds)
        graph.profile()
    counts = Counter(parameters=graph.params)
    for node in graph.nodemap.values():
        counts[node.op_type] += int(node.macs[0])
    return counts


def timed(count, file, feeds):
    start = time.process_time()
    counts = count(file, feeds)
    return {**counts, "CPU ms": round(1000 * (time.process_time() - start))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    has_peer = importlib.util.find_spec("onnx_tool") is not None
    print(f"{'model':<9}{'':<14}{'ours':>15}{'onnx-tool':>15}")
    for name, feeds in FEEDS.items():
        file = folder / f"{name}.onnx"
        theirs = timed(peer, file, feeds) if has_peer else {}
        for row, count in timed(ours, file, feeds).items():
            other = f"{theirs[row]:,}" if theirs else "not installed"
            print(f"{name:<9}{row:<14}{count:>15,}{other:>15}")


if __name__ == "__main__":
    main()
