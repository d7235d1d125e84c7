"""Keys that are equal for nodes that compute the same thing, if they are pure."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import onnx_ir as ir

from onnxscript_ext.graphs.tensors import SMALL_BYTES, is_readable
from onnxscript_ext.graphs.walk import defined_values, is_standard

_COMMUTATIVE = ("Add", "And", "Equal", "Mul", "Or", "Xor")


def signature(node: ir.Node, aliases: Mapping[ir.Value, Hashable]) -> Hashable:
    """A value stands for itself, unless ``aliases`` has something else for it."""
    inputs = tuple(
        aliases.get(value, value) if value is not None else None for value in node.inputs
    )
    commutes = is_standard(node, *_COMMUTATIVE) and not node.attributes
    return (
        node.op_identifier(),
        frozenset(inputs) if commutes else inputs,
        tuple(bool(value.name) for value in node.outputs),
        tuple((n, of_attribute(a, aliases)) for n, a in sorted(node.attributes.items())),
    )


def of_attribute(attribute: ir.Attr, aliases: Mapping[ir.Value, Hashable]) -> Hashable:
    """The same for an attribute, which may be a body."""
    value = attribute.value
    if attribute.is_ref():
        return "reference", attribute.ref_attr_name
    match attribute.type:
        case ir.AttributeType.GRAPH if not value.initializers:
            return _of_graph(value, aliases)
        case ir.AttributeType.TENSOR if _is_comparable(value):
            return value.dtype, tuple(value.shape), value.tobytes()
        case ir.AttributeType.INT | ir.AttributeType.FLOAT | ir.AttributeType.STRING:
            return repr(value)  # Unlike ==, this tells 0.0 from -0.0.
        case ir.AttributeType.INTS | ir.AttributeType.FLOATS | ir.AttributeType.STRINGS:
            return repr(tuple(value))
    return id(attribute)


def _is_comparable(tensor: ir.TensorProtocol) -> bool:
    is_text = tensor.dtype == ir.DataType.STRING
    return not is_text and tensor.nbytes <= SMALL_BYTES and is_readable(tensor)


def _of_graph(graph: ir.Graph, aliases: Mapping[ir.Value, Hashable]) -> Hashable:
    numbers = {value: n for n, value in enumerate(defined_values(graph), len(aliases))}
    local = {**aliases, **numbers}
    return (
        len(graph.inputs),
        tuple(signature(node, local) for node in graph),
        tuple(local.get(value, value) for value in graph.outputs),
    )
