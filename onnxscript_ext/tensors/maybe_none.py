"""A value that is None on some paths through a model, and a tensor or tuple on the others."""

from __future__ import annotations

from typing import Any, NamedTuple

from onnxscript_ext import trees
from onnxscript_ext.errors import Refusal
from onnxscript_ext.shapes.types import TensorType, without_contents
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.known import number_if_known
from onnxscript_ext.tensors.operands import INT64, NUMERIC, cast, operand
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced


class Optional(NamedTuple):
    """Such a value as plain tensors, which a branch or loop can pass on."""

    is_set: Any
    value: Any
    """Anything of the right type, where it is not set."""

    def joined(self) -> Any:
        """The value as a script handles it."""
        is_set = number_if_known(operand(self.is_set).of_kind(Kind.NUMBER))
        if not isinstance(is_set, Tensor):
            return self.value if is_set else None
        leaves = trees.leaves(self.value)
        parts = (MaybeNone(_traced(leaf), is_set, len(path)) for path, leaf in leaves)
        return trees.refilled(self.value, parts)


def _traced(value: Any) -> Traced:
    tensor, tracer = operand(value), current_tracer()
    if not isinstance(tensor.type, TensorType):
        raise Refusal("a tensor cannot choose between None and a sequence or optional")
    return tracer.tensor_for(tracer.value_of(tensor), tensor.kind)


def can_be_optional(value: Any) -> bool:
    """Whether a tensor can choose between this value and None."""
    if isinstance(value, tuple):
        return bool(value) and all(map(can_be_optional, value))
    return isinstance(value, NUMERIC)


def may_be_none(value: Any) -> bool:
    """Whether only the run shows if this tensor or tuple is None."""
    depth = 0
    while isinstance(value, tuple) and value:
        value, depth = value[0], depth + 1
    return isinstance(value, MaybeNone) and value.depth == depth


def is_optional(a: Any, b: Any) -> bool:
    """Whether a choice between these two values gives one that `may_be_none`."""
    values = [side for side in (a, b) if side is not None]
    is_open = len(values) == 1 or any(map(may_be_none, values))
    return is_open and all(map(can_be_optional, values))


def split(value: Any) -> Optional:
    """A value that is not None, or that `may_be_none`, as its two parts."""
    if not may_be_none(value):
        return Optional(True, value)
    first = trees.flat(value)[0]

    def held(leaf: Any) -> Any:
        is_part = isinstance(leaf, MaybeNone) and leaf.is_set.ir_value is first.is_set.ir_value
        return leaf.held if is_part else leaf

    return Optional(first.is_set, trees.map_leaves(held, value))


class MaybeNone(Traced):
    """Acts as a tensor, but the model fails where it is used while it is not set.

    What may be None is the tuple that lies ``depth`` levels above it, or at 0 the tensor itself.
    """

    __slots__ = ("depth", "held", "is_set")
    may_be_none = True

    def __init__(self, held: Any, is_set: Tensor, depth: int) -> None:
        super().__init__(held.ir_value, without_contents(held.type), held.scope, held.kind)
        self.held, self.depth = held, depth
        self.is_set: Any = is_set.of_kind(Kind.TENSOR)

    def of_kind(self, kind: Kind) -> Tensor:
        if kind is self.kind:
            return self
        return MaybeNone(self.held.of_kind(kind), self.is_set, self.depth)

    def for_use(self) -> Tensor:
        """The tensor, through a Gather whose index is out of bounds if it is not set."""
        row = apply("Unsqueeze", self.held.of_kind(Kind.TENSOR), [0])
        return apply("Gather", row, cast(~self.is_set, INT64))

    def __eq__(self, other: object) -> Any:
        if self.depth:
            return self.for_use().of_kind(self.kind) == other
        if other is None:
            return ~self.is_set
        is_set, value = split(other)
        return ((self.held == value) & self.is_set & is_set) | ~(self.is_set | is_set)

    def __ne__(self, other: object) -> Any:
        if self.depth:
            return self.for_use().of_kind(self.kind) != other
        return ~(self == other)

    __hash__ = Traced.__hash__
