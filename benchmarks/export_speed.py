"""Exporting a GRU, beside torch.onnx with dynamo: ``python -m benchmarks.export_speed``.

Both get the same ``torch.nn.GRU`` and leave time and batch symbolic. Each runs in a process of its
own, so that the first export pays for whatever is loaded or cached on first use. Times are CPU
time, without importing torch or either exporter.
"""

import argparse
import importlib.util
import logging
import multiprocessing
import time
import warnings

import numpy as np
import onnxruntime

HIDDEN = 128
REPEATS = 3


def ours(module, example):
    from onnxscript_ext import rnn

    return lambda: rnn.from_torch(module).to_model_proto()


def theirs(module, example):
    import onnxscript  # noqa: F401  torch.onnx would import it while it is being timed.
    import torch

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    shapes = [{0: torch.export.Dim("T"), 1: torch.export.Dim("B")}]
    options = {"dynamo": True, "dynamic_shapes": shapes, "input_names": ["input"], "verbose": False}
    return lambda: torch.onnx.export(module, (example,), **options).model_proto


def measure(prepare, layers):
    """Seconds for the first export, and the least for a later one."""
    import torch

    module = torch.nn.GRU(HIDDEN, HIDDEN, layers).eval()
    example = torch.randn(5, 3, HIDDEN)
    export, seconds = prepare(module, example), []
    for _ in range(1 + REPEATS):
        start = time.process_time()
        model = export()
        seconds.append(time.process_time() - start)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for got, want in zip(
        session.run(None, {"input": example.numpy()}), module(example), strict=True
    ):
        np.testing.assert_allclose(got, want.detach(), atol=1e-5)
    return seconds[0], min(seconds[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=1)
    layers = parser.parse_args().layers
    if importlib.util.find_spec("torch") is None:
        print("skipped: torch is not installed")
        return
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        times = [fresh.apply(measure, (prepare, layers)) for prepare in (ours, theirs)]
    print(f"{'':<14}{'ours':>10}{'torch.onnx':>12}{'ratio':>8}")
    for label, our, their in zip(("first export", "later export"), *times, strict=True):
        print(f"{label:<14}{our * 1e3:7.1f} ms{their * 1e3:9.0f} ms{their / our:8.0f}")


if __name__ == "__main__":
    main()
