"""Keys that are equal for nodes and graphs that differ in their names alone.

Pure nodes with equal keys compute the same. Declared types are no part of a key, except for the
sizes that decide what a Loop returns.

A value from outside stands for itself, unless ``aliases`` has something else for it. So to ask
whether two loops do the same to different operands, give the operands of each the same aliases::

    def key(loop):
        return node_key(loop, {value: k for k, value in enumerate(reads(loop))})
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping

import onnx_ir as ir

from onnxscript_ext.graphs.loops import layout_of
from onnxscript_ext.graphs.tensors import SMALL_BYTES, is_readable
from onnxscript_ext.graphs.walk import bodies, defined_values, is_standard

Aliases = Mapping[ir.Value, Hashable]

_COMMUTATIVE = ("Add", "And", "Equal", "Mul", "Or", "Xor")
_Kind = ir.AttributeType


def node_key(node: ir.Node, aliases: Aliases | None = None) -> Hashable:
    """The key of a node: its operator, what it reads and its attributes, bodies included."""
    return _Keys(aliases).node(node)


def graph_key(graph: ir.Graph) -> Hashable:
    """The key of a graph. Equal keys mean the same nodes in the same order."""
    return _Keys(None).graph(graph)


def attribute_key(attribute: ir.Attr) -> Hashable:
    """The key of an attribute's value."""
    return _Keys(None).attribute(attribute)


class _Keys:
    """Builds one key, in which each value of a body is known by the order of its definition."""

    def __init__(self, aliases: Aliases | None) -> None:
        self._aliases = aliases or {}
        self._numbers: dict[ir.Value, int] = {}

    def value(self, value: ir.Value | None) -> Hashable:
        if value is None:
            return None
        if value in self._numbers:
            return self._numbers[value]
        return (self._aliases.get(value, value),)  # Wrapped, so that no alias equals a number.

    def node(self, node: ir.Node) -> Hashable:
        inputs = tuple(map(self.value, node.inputs))
        commutes = is_standard(node, *_COMMUTATIVE) and not node.attributes
        return (
            node.op_identifier(),
            frozenset(inputs) if commutes else inputs,
            tuple(value.name != "" for value in node.outputs),
            tuple((name, self.attribute(a)) for name, a in sorted(node.attributes.items())),
            _declared_sizes(node) if is_standard(node, "Loop") else None,
        )

    def graph(self, graph: ir.Graph) -> Hashable:
        for value in defined_values(graph):
            self._numbers.setdefault(value, len(self._numbers))
        return (
            len(graph.inputs),
            tuple((self.value(v), _tensor_key(v.const_value)) for v in graph.initializers.values()),
            tuple(map(self.node, graph)),
            tuple(map(self.value, graph.outputs)),
        )

    def attribute(self, attribute: ir.Attr) -> Hashable:
        value = attribute.value
        if attribute.is_ref():
            return "reference", attribute.ref_attr_name
        match attribute.type:
            case _Kind.GRAPH:
                return self.graph(value)
            case _Kind.GRAPHS:
                return tuple(map(self.graph, value))
            case _Kind.TENSOR:
                return _tensor_key(value)
            case _Kind.TENSORS:
                return tuple(map(_tensor_key, value))
            case _Kind.INT | _Kind.FLOAT | _Kind.STRING:
                return repr(value)  # Unlike ==, this tells 0.0 from -0.0.
            case _Kind.INTS | _Kind.FLOATS | _Kind.STRINGS:
                return repr(tuple(value))
            case _Kind.TYPE_PROTO | _Kind.TYPE_PROTOS:
                return bytes(ir.serde.serialize_attribute(attribute).SerializeToString())
        return id(value)


def _declared_sizes(loop: ir.Node) -> Hashable:
    """The declared ranks and fixed sizes that affect what a loop computes.

    Declarations give the counter its rank, and the stacks their shapes when no step is taken.
    """
    rows = layout_of(loop).rows
    shapes = (v.shape for body in bodies(loop) for v in (*body.inputs, *body.outputs[rows]))
    return tuple(
        None if shape is None else tuple(size if isinstance(size, int) else None for size in shape)
        for shape in shapes
    )


def _tensor_key(tensor: ir.TensorProtocol | None) -> Hashable:
    """The key of a tensor: its type and a digest of its contents.

    A weight that would have to be loaded or computed first equals only itself.
    """
    if tensor is None:
        return None
    if tensor.dtype == ir.DataType.STRING:
        texts = ir.serde.serialize_tensor(tensor).string_data
        return tensor.dtype, tensor.shape.numpy(), tuple(texts)
    is_at_hand = not isinstance(tensor, ir.ExternalTensor | ir.LazyTensor)
    if is_at_hand or (tensor.nbytes <= SMALL_BYTES and is_readable(tensor)):
        return tensor.dtype, tensor.shape.numpy(), hashlib.blake2b(tensor.tobytes()).digest()
    return id(tensor)
