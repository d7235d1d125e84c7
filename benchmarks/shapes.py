"""Shape inference against real runs, beside the peers: ``python -m benchmarks.shapes SUITE``.

control     the models with control flow in tests/shapes/cases
nodes       ONNX's operator tests, with constant sizes and then with symbolic ones
models DIR  real files, from benchmarks.fetch_models

A dimension of a top-level value is exact if it is a formula of the inputs' symbols that gives the
true size in every run. It is wrong if it gives another size, if its rank is wrong, or if it is an
invented symbol with two sizes in one run. A model is solved if none is wrong, and every dimension
of its outputs that does not depend on data is exact.
"""

import argparse
import contextlib
import copy
import importlib.util
import json
import logging
import pathlib
import tempfile
import time
import warnings
from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext.shapes import infer_shapes
from tests.shapes.judge import (
    ENTRIES,
    Problem,
    dims_in,
    erase_annotations,
    executed,
    judge,
    problem_of,
)
from tests.support.models import node_tests


def with_onnx(model):
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def with_onnxruntime(model):
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    # When it cannot finish, it saves what it has in the current directory and raises.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            return SymbolicShapeInference.infer_shapes(model, auto_merge=True) or model
        except Exception:
            return onnx.load(next(pathlib.Path().glob("*.onnx")), load_external_data=False)


def with_onnx_shape_inference(model):
    from onnx_shape_inference import infer_symbolic_shapes

    return ir.to_proto(infer_symbolic_shapes(ir.from_proto(model)))


# Each with the module that it needs.
TOOLS = {
    "onnxscript_ext": ("onnx", infer_shapes),
    "onnx": ("onnx", with_onnx),
    "onnxruntime": ("sympy", with_onnxruntime),
    "onnx-shape-inference": ("onnx_shape_inference", with_onnx_shape_inference),
}


def model_problems(folder, keep_annotations):
    for entry in json.loads((folder / "models.json").read_text()).values():
        model = onnx.load(folder / entry["file"])
        for value in model.graph.input:
            for axis, dim in enumerate(dims_in(value) or ()):
                if dim is None or (isinstance(dim, int) and dim < 0):
                    value.type.tensor_type.shape.dim[axis].dim_param = f"{value.name}_{axis}"
        if not keep_annotations:
            erase_annotations(model.graph)
        yield executed(model, entry)


def as_array(data):
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.ndarray | np.generic) else None


def node_problems(tests, symbolic):
    """Small integer inputs become constants. With ``symbolic``, each size over 1 is a symbol."""
    for test in tests:
        model = copy.deepcopy(test.model)
        graph, symbols = model.graph, {}
        erase_annotations(graph)
        inputs, outputs = (map(as_array, data) for data in test.data_sets[0])
        for value, array in zip(list(graph.input), inputs, strict=False):
            if array is None or not value.type.HasField("tensor_type"):
                continue
            if array.dtype.kind in "iu" and array.size <= 64:
                graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
                graph.input.remove(value)
                model.ir_version = max(model.ir_version, 4)
                continue
            for dim, size in zip(value.type.tensor_type.shape.dim, array.shape, strict=False):
                if symbolic and size > 1:
                    dim.dim_param = f"size{size}"
                if dim.dim_param:
                    symbols[dim.dim_param] = size
        shapes = {
            value.name: array.shape
            for value, array in zip(graph.output, outputs, strict=False)
            if array is not None and value.type.HasField("tensor_type")
        }
        if shapes:
            yield Problem(model, [(symbols, shapes)], {})


def compare(title, problems):
    problems = list(problems)
    print(f"{title}: {len(problems)} models")
    for name, (module, infer) in TOOLS.items():
        if importlib.util.find_spec(module) is None:
            print(f"  {name:21} skipped: {module} is not installed")
            continue
        with contextlib.suppress(Exception):  # Pay for imports before the clock starts.
            infer(onnx.ModelProto())
        models, dims, seconds = Counter(), Counter(), 0.0
        for problem in problems:
            model, inferred = copy.deepcopy(problem.model), None
            start = time.process_time()
            with contextlib.suppress(Exception):
                inferred = infer(model)
            seconds += time.process_time() - start
            verdict, counts = judge(problem, inferred or onnx.ModelProto())
            models["crashed" if inferred is None else verdict] += 1
            dims += counts
        print(
            f"  {name:21} {models['solved']:4} solved, {models['wrong']:3} wrong,"
            f" {models['crashed']:3} crashed; dimensions {dims['exact'] / dims.total():6.1%} exact,"
            f" {dims['wrong']:3} wrong; {seconds:5.2f} s CPU",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=["control", "nodes", "models"])
    parser.add_argument("folder", nargs="?", type=pathlib.Path, metavar="DIR")
    parser.add_argument("--keep-annotations", action="store_true", help="of the real files")
    args = parser.parse_args()
    if (args.suite == "models") != (args.folder is not None):
        parser.error("the models suite, and no other, takes a folder")
    logging.disable()
    warnings.simplefilter("ignore")
    if args.suite == "control":
        compare("control flow", map(problem_of, ENTRIES))
    elif args.suite == "models":
        compare("real files", model_problems(args.folder, args.keep_annotations))
    else:
        tests = [t for t in node_tests() if t.model is not None and t.data_sets]
        compare("operators", node_problems(tests, symbolic=False))
        compare("operators, symbolic", node_problems(tests, symbolic=True))


if __name__ == "__main__":
    main()
