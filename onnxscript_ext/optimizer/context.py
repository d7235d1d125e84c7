"""What every loop rewrite needs to know about the model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, symbols_of
from onnxscript_ext.graphs.purity import Purity
from onnxscript_ext.graphs.tensors import SMALL_BYTES, is_readable
from onnxscript_ext.graphs.walk import all_nodes, is_standard, reads
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.types import TensorType, constants
from onnxscript_ext.simplifier.report import Note, Report

FINISHED = "onnxscript_ext.optimized"
"""In the metadata of a guard or a fallback, which optimising again must leave alone."""

Shape = tuple[Dim, ...]
_T = TypeVar("_T")


class Declined(Exception):
    """A rewrite does not apply. The message says why, and ends up in the report."""


def require(fact: _T | None, reason: str) -> _T:
    """The fact, unless it is None or False."""
    if fact is None or fact is False:
        raise Declined(reason)
    return fact


class Context:
    """The types, constants and purity of one model's values, and the report on it."""

    def __init__(self, inferencer: Inferencer, purity: Purity, opset: int, report: Report) -> None:
        self.inferencer = inferencer
        self.is_pure = purity.is_pure
        self.opset = opset
        self.subject = ""
        """How the report names the loop at hand."""
        self._report = report
        self._foldable: dict[ir.Value, bool] = {}

    def applied(self, rule: str, detail: str = "") -> None:
        self._report.append(Note(rule, self.subject, True, detail))

    def declined(self, rule: str, reason: str | Exception) -> None:
        self._report.append(Note(rule, self.subject, False, str(reason)))

    def tensor(self, value: ir.Value) -> TensorType:
        """The value's type, or UNKNOWN if it is not a tensor."""
        return self.inferencer.tensor_of(value)

    def set_shape(self, value: ir.Value, like: ir.Value, shape: Sequence[Dim | None]) -> None:
        """Record that ``value`` has this shape, the dtype of ``like``, and unknown contents."""
        self.inferencer.types[value] = TensorType(self.tensor(like).dtype, tuple(shape))

    def known_shape(self, value: ir.Value) -> Shape | None:
        """The shape, if every dimension is known."""
        return self.tensor(value).known_shape

    def shape(self, value: ir.Value) -> Shape:
        """The shape, without which the rewrite is declined."""
        return require(self.known_shape(value), f"the shape of `{value.name}` is not known")

    def ints(self, value: ir.Value | None) -> list[int]:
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
            tensor = None if value.is_graph_input() else ir.convenience.get_const_tensor(value)
        if tensor is None or not tensor.dtype.is_floating_point() or not is_readable(tensor):
            return None
        if not 0 < tensor.nbytes <= 16 * SMALL_BYTES:
            return None
        numbers = tensor.numpy().ravel()
        return float(numbers[0]) if (numbers == numbers[0]).all() else None

    def is_foldable(self, value: ir.Value) -> bool:
        """Whether onnxruntime computes the value once, when it loads the model."""
        pending = [value]
        while pending:
            current = pending[-1]
            node = current.producer()
            if current in self._foldable:
                pending.pop()
            elif node is None:
                self._foldable[current] = current.is_initializer() and not current.is_graph_input()
            elif unseen := [read for read in reads(node) if read not in self._foldable]:
                pending += unseen
            else:
                constant = all(self._foldable[read] for read in reads(node))
                self._foldable[current] = constant and self.is_pure(node)
        return self._foldable[value]

    def symbols(self, values: Iterable[ir.Value]) -> set[str]:
        """The symbols in the shapes and the known contents of the values."""
        types = map(self.tensor, values)
        dims = (dim for type_ in types for dim in (*(type_.shape or ()), *(type_.data or ())))
        return {name for dim in dims for name in symbols_of(dim)}

    def is_steady(self, value: ir.Value, outer_symbols: set[str]) -> bool:
        """Whether a value of a body is a tensor with the same shape at every step."""
        shape = self.known_shape(value)
        return shape is not None and all(symbols_of(dim) <= outer_symbols for dim in shape)


def is_loop(node: ir.Node) -> bool:
    return is_standard(node, "Scan", "Loop")


def holds_loop(graph: ir.Graph) -> bool:
    return any(map(is_loop, all_nodes(graph)))


def operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that are present."""
    return [value for value in node.inputs if value is not None]


def made_by(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The value's producer, if it is one of these standard operators."""
    node = value.producer()
    return node if node is not None and is_standard(node, *op_types) else None


def original(value: ir.Value) -> ir.Value:
    """The value behind any Identity nodes."""
    while node := made_by(value, "Identity"):
        value = operands(node)[0]
    return value
