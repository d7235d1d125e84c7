"""Simplify a model of 2.4 GB whose weights are all behind a Transpose.

    python -m benchmarks.simplify_large [--peers] [--layers N]

Needs 5 GB in the temporary folder, and the peers 12 GB of memory. Memory is read from /proc, so
only Linux shows it. Private memory leaves out the pages of mapped files, which the system can drop.
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext import save, verify

WIDTH = 4096
SAVE = "onnx.save(m, out, save_as_external_data=True, location='out.onnx.data')"
PROGRAMS = {
    "onnxscript_ext": "import onnxscript_ext as e; e.save(e.simplify(e.load(path)), out)",
    "onnxscript": "import onnx_ir as ir, onnxscript.optimizer as o; m = ir.load(path);"
    "o.optimize(m); ir.save(m, out, external_data='out.onnx.data')",
    "onnxslim": "import onnxslim; onnxslim.slim(path, out)",
    "onnxsim": f"import onnx, onnxsim; m = onnxsim.simplify(path)[0]; {SAVE}",
}


def write_model(path, layers):
    def weight(seed):
        def make():
            numbers = np.random.default_rng(seed).random((WIDTH, WIDTH), np.float32)
            return ir.Tensor((numbers - 0.5) * np.float32((12 / WIDTH) ** 0.5))

        tensor = ir.LazyTensor(make, ir.DataType.FLOAT, ir.Shape([WIDTH, WIDTH]))
        return ir.Value(name=f"weight_{seed}", const_value=tensor)

    weights, nodes = [weight(seed) for seed in range(layers)], []
    x = y = ir.val("x", ir.DataType.FLOAT, ["B", WIDTH])
    for value in weights:
        nodes.append(ir.node("Transpose", [value]))
        nodes.append(ir.node("MatMul", [y, nodes[-1].outputs[0]]))
        (y,) = nodes[-1].outputs
    y.type, y.shape = x.type, x.shape
    graph = ir.Graph([x], [y], nodes=nodes, initializers=weights, opset_imports={"": 21}, name="g")
    save(ir.Model(graph, ir_version=10), path, external_data=True)


def measure(program, path, out):
    """Seconds, and the peaks of private and of resident memory in GB. None if the program fails."""
    code = f"import sys; path, out = sys.argv[1:]; {program}"
    start, peaks = time.perf_counter(), {"RssAnon": 0.0, "VmHWM": 0.0}
    child = subprocess.Popen([sys.executable, "-c", code, path, out], stdout=subprocess.DEVNULL)
    status = Path(f"/proc/{child.pid}/status")
    while child.poll() is None:
        for line in status.read_text().splitlines() if status.exists() else ():
            key, _, value = line.partition(":")
            if key in peaks:
                peaks[key] = max(peaks[key], int(value.split()[0]) * 1024 / 1e9)
        time.sleep(0.005)
    return None if child.returncode else (time.perf_counter() - start, *peaks.values())


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--layers", type=int, default=36)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as source:
        write_model(path := Path(source, "big.onnx"), args.layers)
        print(f"original: {args.layers} Transposes, {size_of(path.parent):,} bytes")
        for name in list(PROGRAMS)[: None if args.peers else 1]:
            if importlib.util.find_spec(name) is None:
                continue
            with tempfile.TemporaryDirectory() as target:
                if (
                    figures := measure(PROGRAMS[name], path, out := Path(target, "out.onnx"))
                ) is None:
                    print(f"{name}: failed")
                    continue
                nodes = onnx.load(out, load_external_data=False).graph.node
                print(
                    f"{name}: {sum(node.op_type == 'Transpose' for node in nodes)} Transposes,",
                    f"{size_of(out.parent):,} bytes,",
                    "{:.1f} s, {:.2f} GB private, {:.2f} GB resident".format(*figures),
                    flush=True,
                )
                if name == "onnxscript_ext":
                    print(f"  largest difference: {verify(path, out):.1e}", flush=True)


if __name__ == "__main__":
    main()
