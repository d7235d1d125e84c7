"""The questions that a pass or a transform asks about a typed graph."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, symbols_of
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.constants import KnownAtLoad, fixed_constant_of
from onnxscript_ext.graphs.disguises import is_sparse
from onnxscript_ext.graphs.producers import input_of
from onnxscript_ext.graphs.purity import Purity
from onnxscript_ext.graphs.tensors import SMALL_BYTES, is_readable
from onnxscript_ext.graphs.walk import is_standard, reads
from onnxscript_ext.operators.schemas import find_schema, is_studied, opset_version
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.types import Dims, TensorType, constants

Shape = tuple[Dim, ...]
"""A shape whose every size is a number or a formula."""


class Proofs:
    """Answers what is proved about the values and nodes that a strict inferencer has seen.

    A question gives None or False where nothing is proved. One whose name starts with ``required``
    raises ``Declined`` instead.
    """

    def __init__(self, inferencer: Inferencer) -> None:
        self.inferencer = inferencer
        self.opsets = inferencer.opsets
        self.opset = opset_version(self.opsets) or 0
        self.purity = Purity(self.opsets, inferencer.functions)
        self._foldable = KnownAtLoad(lambda node: reads(node) if self.is_pure(node) else None)

    # Types and shapes

    def type_of(self, value: ir.Value | None) -> TensorType:
        """What is proved of a tensor. Nothing, for any other value."""
        return self.inferencer.tensor_of(value)

    def shape_of(self, value: ir.Value | None) -> Dims | None:
        """The shape, if the rank is known. A size that is not known is None."""
        return self.type_of(value).shape

    def same_shape(self, a: ir.Value | None, b: ir.Value | None) -> bool:
        """Whether the two surely have one shape."""
        first, second = self.shape_of(a), self.shape_of(b)
        if first is None or second is None or len(first) != len(second):
            return False
        return all(map(self.inferencer.equal, first, second))

    def known_shape(self, value: ir.Value) -> Shape | None:
        """The shape, if every dimension is known."""
        return self.type_of(value).known_shape

    def required_shape(self, value: ir.Value) -> Shape:
        """The shape, without which the rewrite is declined."""
        return require(self.known_shape(value), f"the shape of `{value.name}` is not known")

    def symbols(self, values: Iterable[ir.Value]) -> set[str]:
        """The symbols in the shapes and the known contents of the values."""
        types = map(self.type_of, values)
        dims = (dim for type_ in types for dim in (*(type_.shape or ()), *(type_.data or ())))
        return {name for dim in dims for name in symbols_of(dim)}

    def is_steady(self, value: ir.Value, outer_symbols: set[str]) -> bool:
        """Whether a value of a body is a tensor with the same shape at every step."""
        shape = self.known_shape(value)
        return shape is not None and all(symbols_of(dim) <= outer_symbols for dim in shape)

    def set_shape(self, value: ir.Value, like: ir.Value, shape: Sequence[Dim | None]) -> None:
        """Record that ``value`` has this shape, the dtype of ``like``, and unknown contents."""
        self.inferencer.types[value] = TensorType(self.type_of(like).dtype, tuple(shape))

    # Constants

    def tensor_of(self, value: ir.Value | None) -> ir.TensorProtocol | None:
        """The tensor of a constant. An initializer that callers can override is not one.

        Nor is a sparse tensor, since whatever was made of it would be dense.
        """
        if value is None or not value.is_initializer() or value.is_graph_input():
            return None
        tensor = value.const_value
        usable = tensor is not None and is_readable(tensor) and tensor.dtype != ir.DataType.STRING
        return tensor if tensor is not None and usable and not is_sparse(tensor) else None

    def array_of(self, value: ir.Value | None) -> np.ndarray | None:
        """The contents of a small constant. Never reads a weight."""
        tensor = self.tensor_of(value)
        return None if tensor is None or tensor.nbytes > SMALL_BYTES else tensor.numpy()

    def ints_of(
        self, node: ir.Node, name: str, index: int, default: Sequence[int] | None = None
    ) -> list[int] | None:
        """An operand that is an attribute in older opsets and an input in newer ones."""
        attribute, value = node.attributes.get(name), input_of(node, index)
        if attribute is not None:
            return list(attribute.value) if attribute.type == ir.AttributeType.INTS else None
        if value is None:
            return None if default is None else list(default)
        array = self.array_of(value)
        return None if array is None or array.dtype.kind != "i" else array.ravel().tolist()

    def required_ints(self, value: ir.Value | None) -> list[int]:
        """The contents of a small constant, without which the rewrite is declined."""
        numbers = constants(self.inferencer.tensor_of(value).data)
        return list(require(numbers, "an axis or a bound is not constant"))

    def uniform(self, value: ir.Value) -> float | None:
        """The one number that fills a constant, or an Expand or ConstantOfShape."""
        node = value.producer()
        tensor: ir.TensorProtocol | None
        if node is not None and is_standard(node, "Expand", "Identity") and node.inputs[0]:
            return self.uniform(node.inputs[0])
        if node is not None and is_standard(node, "ConstantOfShape"):
            tensor = node.attributes.get_tensor("value", ir.tensor(np.zeros(1)))
        else:
            tensor = fixed_constant_of(value)
        if tensor is None or not tensor.dtype.is_floating_point() or not is_readable(tensor):
            return None
        if not 0 < tensor.nbytes <= 16 * SMALL_BYTES:
            return None
        numbers = tensor.numpy().ravel()
        return float(numbers[0]) if (numbers == numbers[0]).all() else None

    def is_foldable(self, value: ir.Value) -> bool:
        """Whether onnxruntime computes the value once, when it loads the model."""
        return value in self._foldable

    # Nodes

    def producer_of(self, value: ir.Value | None, *op_types: str) -> ir.Node | None:
        """The node that makes the value, if it is one of these standard operators."""
        node = None if value is None else value.producer()
        return node if node is not None and self.is_plain(node, *op_types) else None

    def feeder_of(self, node: ir.Node, index: int, *op_types: str) -> ir.Node | None:
        """The producer of an input, if it works for this node alone and can be merged into it."""
        value = node.inputs[index]
        feeder = self.producer_of(value, *op_types)
        if value is None or feeder is None or feeder.graph is not node.graph:
            return None
        return feeder if len(value.uses()) == 1 and not value.is_graph_output() else None

    def is_plain(self, node: ir.Node, *op_types: str) -> bool:
        """Whether ONNX defines the node at this opset, and all its attributes are known."""
        return (
            is_standard(node, *op_types)
            and _is_studied_at(node.domain, node.op_type, opset_version(self.opsets, node.domain))
            and node.op_identifier() not in self.inferencer.functions
            and not any(attribute.is_ref() for attribute in node.attributes.data.values())
        )

    def is_pure(self, node: ir.Node) -> bool:
        """Whether the node's results depend on nothing but what it reads."""
        return self.purity.is_pure(node)


@functools.lru_cache(maxsize=4096)
def _is_studied_at(domain: str, op_type: str, version: int | None) -> bool:
    schema = None if version is None else find_schema(domain, op_type, version)
    return schema is not None and is_studied(schema)
