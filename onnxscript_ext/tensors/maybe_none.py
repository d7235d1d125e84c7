"""A value that is None on some paths through a model, and a tensor on the others."""

from __future__ import annotations

from typing import Any, NamedTuple

from onnxscript_ext.errors import Refusal
from onnxscript_ext.shapes.types import TensorType, without_contents
from onnxscript_ext.tensors.known import number_if_known
from onnxscript_ext.tensors.operands import INT64, cast, operand
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced
from onnxscript_ext.tensors.tracer import current_tracer


class Optional(NamedTuple):
    """Such a value as two tensors, which a branch or loop can pass on."""

    is_set: Any
    value: Any
    """Anything of the right type, where it is not set."""

    def joined(self) -> Any:
        """The value as a script handles it."""
        is_set = number_if_known(operand(self.is_set).of_kind(Kind.NUMBER))
        if not isinstance(is_set, Tensor):
            return self.value if is_set else None
        tensor, tracer = operand(self.value), current_tracer()
        if not isinstance(tensor.type, TensorType):
            raise Refusal("a tensor cannot choose between None and a sequence or optional")
        return MaybeNone(tracer.tensor_for(tracer.value_of(tensor), tensor.kind), is_set)


def split(value: Any) -> Optional:
    """A tensor, number or `MaybeNone` as its two parts."""
    return (
        Optional(value.is_set, value.held)
        if isinstance(value, MaybeNone)
        else Optional(True, value)
    )


class MaybeNone(Traced):
    """Acts as a tensor, but the model fails where it is used while it is None."""

    __slots__ = ("held", "is_set")
    may_be_none = True

    def __init__(self, held: Tensor, is_set: Tensor) -> None:
        assert isinstance(held, Traced)
        super().__init__(held.ir_value, without_contents(held.type), held.scope, held.kind)
        self.held, self.is_set = held, is_set.of_kind(Kind.TENSOR)

    def of_kind(self, kind: Kind) -> Tensor:
        return self if kind is self.kind else MaybeNone(self.held.of_kind(kind), self.is_set)

    def for_use(self) -> Tensor:
        """The tensor, through a Gather whose index is out of bounds if it is None."""
        row = apply("Unsqueeze", self.held.of_kind(Kind.TENSOR), [0])
        return apply("Gather", row, cast(apply("Not", self.is_set), INT64))

    def __eq__(self, other: object) -> Any:
        if other is None:
            return ~self.is_set
        is_set, value = split(other)
        return ((self.held == value) & self.is_set & is_set) | ~(self.is_set | is_set)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    __hash__ = Traced.__hash__
