"""Getting small models, and reading what is in a model."""

import functools
import warnings
from collections import Counter

import numpy as np
import onnx

_DOMAINS = ("local", "custom", "com.microsoft", "ai.onnx.ml")


def parse(text, opset=21, ir_version=10, **weights):
    """A model from ONNX's text, without the header. The graph needs no name.

    It may use the domains `local`, `custom`, `com.microsoft` and `ai.onnx.ml`.
    """
    imports = ", ".join([f'"" : {opset}', *(f'"{d}" : 1' for d in _DOMAINS if f"{d}." in text)])
    name = "g " if text.lstrip().startswith("(") else ""
    model = onnx.parser.parse_model(
        f"<ir_version: {ir_version}, opset_import: [{imports}]> {name}{text}"
    )
    for key, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), key))
    return model


@functools.cache
def node_tests():
    """ONNX's own test of each operator. They take seconds to build, so copy before changing."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def operators(holder, *, nested=True):
    """The operators of a graph, or of a model and its functions, in order and without Constant."""
    if isinstance(holder, onnx.ModelProto):
        parts = [holder.graph, *holder.functions]
        return [found for part in parts for found in operators(part, nested=nested)]
    found = []
    for node in holder.node:
        found += [node.op_type] * (node.op_type != "Constant")
        found += [op for a in node.attribute if nested and a.HasField("g") for op in operators(a.g)]
    return found


def operator_counts(model):
    return Counter(operators(model))


def shape(value):
    """The declared shape of a ValueInfoProto, as in ``["T", 4]``."""
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def shapes_of(values):
    """The declared shapes by name, as in ``{"Y": "T,B,4"}``."""
    return {value.name: ",".join(map(str, shape(value))) for value in values}
