"""Time and memory of shape inference as models grow: ``python -m benchmarks.shapes_scaling``."""

import gc
import time
import tracemalloc

import onnx
import onnx_ir as ir

from onnxscript_ext.dims.parse import parse_dim
from onnxscript_ext.shapes.inferencer import infer_model


def model_of(lines):
    text = f"""<ir_version: 10, opset_import: ["" : 21]>
        g (float[B,1,N] s0, float[T] clock) => (float[] y) <float[1,1,3] w = {{1, 2, 3}}> {{
            t = Size (clock)
            {" ".join(lines)}
        }}"""
    model = ir.from_proto(onnx.parser.parse_model(text))
    return lambda: infer_model(model).annotate(model.graph)


def loop(k, result, start, state, updated, nodes):
    return f"""{result} = Loop <body = b (int64 i{k}, bool c{k}, {state}) => (d{k}, {updated}) {{
        d{k} = Identity (c{k}) {nodes} }}> (t, "", {start})"""


def nodes(count):
    steps = ["Relu (X)", "Add (X, X)", "Conv <pads = [1, 1]> (X, w)", "Mul (X, s0)"]
    lines = [f"s{k + 1} = {steps[k % 4].replace('X', f's{k}')}" for k in range(count)]
    return model_of([*lines, f"y = Relu (s{count})"])


def grow(old, new):
    return f"{new} = Concat <axis = 2> ({old}, s0)"


def loops(count):
    lines = [
        loop(k, f"s{k + 1}", f"s{k}", f"r{k}", f"u{k}", grow(f"r{k}", f"u{k}"))
        for k in range(count)
    ]
    return model_of([*lines, f"y = Relu (s{count})"])


def states(count):
    result, state, updated = (", ".join(f"{name}{k}" for k in range(count)) for name in "oru")
    body = " ".join(grow(f"r{k}", f"u{k}") for k in range(count))
    return model_of(
        [loop(0, result, ", ".join(["s0"] * count), state, updated, body), "y = Relu (o0)"]
    )


def depth(count):
    body = grow(f"s{count}", f"u{count}")
    for k in reversed(range(count)):
        body = loop(k, f"u{k}", f"s{k}", f"s{k + 1}", f"u{k + 1}", body)
    return model_of([body, "y = Relu (u0)"])


def parentheses(count):
    text = "floor(" * count + "N" + " + 1)" * count
    return lambda: parse_dim(text)


def measure(run):
    gc.collect()  # Or this run would pay for the garbage of the one before.
    start = time.process_time()
    run()
    seconds = time.process_time() - start
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:6.2f} s {peak / 1e6:6.1f} MB"


def main():
    for make, sizes in [
        (nodes, (10_000, 100_000)),
        (loops, (100, 1000)),
        (states, (100, 1000)),
        (depth, (6, 12)),
        (parentheses, (10_000, 100_000)),
    ]:
        figures = [f"{size:7}: {measure(make(size))}" for size in sizes]
        print(f"{make.__name__:12}", *figures, sep="   ", flush=True)


if __name__ == "__main__":
    main()
