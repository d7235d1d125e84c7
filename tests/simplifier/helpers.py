"""Writing small models as text, and checking a simplified one against the original."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

from onnxscript_ext import simplify
from onnxscript_ext.graphs.models import proto_graphs


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def parse(text, opset=21, ir_version=10, **weights):
    head = f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1]> g '
    model = onnx.parser.parse_model(head + text)
    for name, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), name))
    return model


def operators(model):
    """How often each operator occurs, at any depth and in functions."""
    holders = [*proto_graphs(model), *model.functions]
    return Counter(n.op_type for holder in holders for n in holder.node if n.op_type != "Constant")


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run(model, feeds):
    return open_session(model).run(None, {name: np.asarray(v) for name, v in feeds.items()})


def assert_same(actual, expected):
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for got, want in zip(actual, expected, strict=True):
            assert_same(got, want)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def simplified(model, *feeds, left=None, **options):
    """The simplified model, once all that `simplify` promises is checked.

    ``left`` lists every operator that may remain.
    """
    before = model.SerializeToString()
    result = simplify(model, **options)
    assert model.SerializeToString() == before
    onnx.checker.check_model(result, full_check=True)
    for feed in feeds:
        assert_same(run(result, feed), run(model, feed))
    if "inputs" not in options:
        assert result.graph.input == model.graph.input
        assert result.graph.output == model.graph.output
    assert result.ByteSize() <= len(before) + 300
    assert simplify(result, **options) == result
    if left is not None:
        assert operators(result) == Counter(left.split())
    return result
