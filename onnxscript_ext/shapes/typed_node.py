"""Reading a node: its inputs' types and its attributes. Every table of rules starts from this."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.shapes.types import (
    INTEGER_RANGES,
    MAX_CONTENTS,
    Dims,
    TensorType,
    Type,
    as_tensor,
    constants,
    is_small,
)

Shape: TypeAlias = tuple[Dim, ...]
Elements: TypeAlias = npt.NDArray[np.object_]
_Attr = ir.AttributeType


class Undetermined(Exception):
    """Something that a rule needs is unknown. Whoever called the rule does without it."""


class TypedNode:
    """A node with the types of its inputs, of which one that is left out has None.

    A method that is asked for something unknown (a rank, contents, an attribute) raises
    ``Undetermined``, so a rule is written for the case that all is known. A subclass that can do
    better overrides ``fail``, ``named`` or ``resolve``.
    """

    __slots__ = ("inputs", "node")

    def __init__(self, node: ir.Node, inputs: list[Type | None]) -> None:
        self.node = node
        self.inputs = inputs

    def fail(self, problem: str) -> NoReturn:
        """End the rule, because the node cannot run."""
        raise Undetermined(problem)

    def named(self, sizes: Iterable[Dim | None]) -> Shape:
        """The sizes, each of which must be a number or a formula."""
        sizes = tuple(sizes)
        known = tuple(size for size in sizes if size is not None)
        if len(known) < len(sizes):
            raise Undetermined("a size is not known")
        return known

    def resolve(self, reference: ir.Attr) -> ir.Attr | None:
        """The attribute that a node in a function takes from the call, if the call gives it."""
        raise Undetermined(f"attribute `{reference.name}` depends on the call")

    # Inputs

    def has(self, index: int) -> bool:
        """Whether an optional input is given."""
        return index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int) -> TensorType:
        """All that is known of a tensor input."""
        found = self.inputs[index] if index < len(self.inputs) else None
        if found is None:
            self.fail(f"input {index} is missing")
        return as_tensor(found)

    def shape(self, index: int, *ranks: int, at_least: int = 0) -> Shape:
        """An input's dimensions, checked to be as many as one of ``ranks``, if any are given."""
        shape = self.input(index).shape
        if shape is None:
            raise Undetermined(f"the rank of input {index} is not known")
        if (ranks and len(shape) not in ranks) or len(shape) < at_least:
            wanted = " or ".join(map(str, ranks)) or f"{at_least} or more"
            self.fail(f"input {index} must have rank {wanted}")
        return self.named(shape)

    def shape_or_unknown(self, index: int, rank: int) -> Shape:
        """The dimensions of an input that must have this rank, even if its rank is not known."""
        known = self.input(index).shape is not None
        return self.shape(index, rank) if known else self.named([None] * rank)

    def contents(self, index: int) -> Dims:
        """The flat contents of a small input, with None for each unknown element."""
        tensor = self.input(index)
        if tensor.data is not None:
            return tensor.data
        shape = constants(tensor.shape)
        if shape is None or math.prod(shape) > MAX_CONTENTS:
            raise Undetermined(f"the contents of input {index} are not known")
        return (None,) * math.prod(shape)

    def scalar(self, index: int) -> Dim | None:
        """The one element of an input, if it is known."""
        return self.input(index).scalar

    def elements(self, index: int) -> Elements | None:
        """The contents of a small integer input, as an array that NumPy can rearrange."""
        tensor = self.input(index)
        shape = constants(tensor.shape)
        if shape is None or not is_small(shape) or tensor.dtype not in INTEGER_RANGES:
            return None
        return np.array(self.contents(index), dtype=object).reshape(shape)

    def numbers(self, index: int) -> tuple[int, ...]:
        """The contents of an input that must be constant."""
        numbers = constants(self.contents(index))
        if numbers is None:
            raise Undetermined(f"the contents of input {index} are not known")
        return numbers

    # Attributes

    def attribute(self, name: str, kind: ir.AttributeType) -> Any:
        """An attribute's value, or None if it is left out."""
        attribute = self.node.attributes.get(name)
        if attribute is not None and attribute.is_ref():
            attribute = self.resolve(attribute)
        if attribute is None:
            return None
        if attribute.type != kind:
            self.fail(f"attribute `{name}` must be {kind.name}, not {attribute.type.name}")
        return attribute.value

    def _attribute_or(self, name: str, kind: ir.AttributeType, default: object) -> Any:
        value = self.attribute(name, kind)
        if value is None and default is None:
            self.fail(f"attribute `{name}` is missing")
        return default if value is None else value

    def integer(self, name: str, default: int | None = None) -> int:
        """An INT attribute. With no default it is required; so for the next three."""
        return int(self._attribute_or(name, _Attr.INT, default))

    def real(self, name: str, default: float | None = None) -> float:
        """A FLOAT attribute."""
        return float(self._attribute_or(name, _Attr.FLOAT, default))

    def integers(self, name: str, default: Sequence[int] | None = None) -> tuple[int, ...]:
        """An INTS attribute."""
        return tuple(self._attribute_or(name, _Attr.INTS, default))

    def string(self, name: str, default: str | None = None) -> str:
        """A STRING attribute."""
        return str(self._attribute_or(name, _Attr.STRING, default))

    def element_type(self, number: int) -> ir.DataType:
        """The element type that an attribute gives by its number."""
        try:
            return ir.DataType(number or -1)
        except ValueError:
            self.fail(f"{number} is no element type")

    def listed(self, name: str, index: int) -> tuple[int, ...] | None:
        """Constants that old opsets give as an attribute, and new ones as an optional input."""
        if self.has(index):
            return self.numbers(index)
        values = self.attribute(name, _Attr.INTS)
        return None if values is None else tuple(values)

    # Axes

    def axis(self, axis: int, rank: int) -> int:
        """An axis counted from the front."""
        if not -rank <= axis < rank:
            self.fail(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def axes(self, axes: Iterable[int], rank: int) -> list[int]:
        """Distinct axes counted from the front."""
        found = [self.axis(axis, rank) for axis in axes]
        if len(set(found)) != len(found):
            self.fail(f"the axes {found} are not distinct")
        return found
