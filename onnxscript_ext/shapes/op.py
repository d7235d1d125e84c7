"""A node as an operator's rule sees it, and the table of rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar, overload

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from onnxscript_ext.dims import algebra
from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.dims.facts import Facts
from onnxscript_ext.shapes.findings import CannotRun, Failure, Requirement
from onnxscript_ext.shapes.types import (
    INTEGER_RANGES,
    MAX_CONTENTS,
    Dims,
    TensorType,
    Type,
    as_tensor,
    constants,
    informative,
    is_small,
)

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Inferencer

Rule: TypeAlias = Callable[["Op"], Type | Sequence[Type]]
Shape: TypeAlias = tuple[Dim, ...]
Elements: TypeAlias = npt.NDArray[np.object_]
_Rule = TypeVar("_Rule", bound=Rule)
_Attr = ir.AttributeType

RULES: dict[tuple[str, str], tuple[int, Rule]] = {}
"""By domain and operator: the first version that a rule serves, and the rule."""


def rule(op_types: str, *, since: int = 1, domain: str = "") -> Callable[[_Rule], _Rule]:
    """Register a rule for the operators, whose names are separated by spaces."""

    def register(function: _Rule) -> _Rule:
        RULES.update({(domain, op_type): (since, function) for op_type in op_types.split()})
        return function

    return register


class Undetermined(Exception):
    """Something that a rule needs is unknown. The outputs then get only their element types."""


class Op:
    """A node with the types of its inputs.

    A method that is asked for something unknown (a rank, contents, an attribute) ends the rule
    quietly, so a rule is written for the case that all is known.
    """

    __slots__ = ("dtypes", "inferencer", "inputs", "node", "version")

    def __init__(
        self,
        inferencer: Inferencer,
        node: ir.Node,
        version: int,
        inputs: list[Type | None],
        dtypes: tuple[ir.DataType | None, ...],
    ) -> None:
        self.inferencer = inferencer
        self.node = node
        self.version = version
        self.inputs = inputs
        self.dtypes = dtypes  # Of the outputs, as far as the schema tells.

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
            raise Undetermined
        if (ranks and len(shape) not in ranks) or len(shape) < at_least:
            wanted = " or ".join(map(str, ranks)) or f"{at_least} or more"
            self.fail(f"input {index} must have rank {wanted}")
        return self.named(shape)

    def shape_or_unknown(self, index: int, rank: int) -> Shape:
        """The dimensions of an input that must have this rank, even if its rank is not known."""
        known = self.input(index).shape is not None
        return self.shape(index, rank) if known else self.named([None] * rank)

    def named(self, sizes: Iterable[Dim | None]) -> Shape:
        """The sizes, with a new symbol for each that is unknown."""
        return tuple([self.inferencer.fresh() if size is None else size for size in sizes])

    def contents(self, index: int) -> Dims:
        """The flat contents of a small input, with None for each unknown element."""
        tensor = self.input(index)
        if tensor.data is not None:
            return tensor.data
        shape = constants(tensor.shape)
        if shape is None or math.prod(shape) > MAX_CONTENTS:
            raise Undetermined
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
            raise Undetermined
        return numbers

    # Attributes

    def attribute(self, name: str, kind: ir.AttributeType) -> Any:
        """An attribute's value, or None if it is left out."""
        attribute = self.node.attributes.get(name)
        if attribute is not None and attribute.is_ref():
            attribute = self.inferencer.resolve(attribute)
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
        """An INT attribute. With no default it is required; so for the next two."""
        return int(self._attribute_or(name, _Attr.INT, default))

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

    # Checks

    @property
    def facts(self) -> Facts:
        """Compares sizes under all that is assumed at this node."""
        return self.inferencer.facts

    def fail(self, problem: str, *, is_certain: bool = False) -> NoReturn:
        """Report that the node cannot run."""
        inputs = ", ".join(str(type_) for type_ in self.inputs if type_ is not None)
        reason = f"{self.node.op_type}({inputs}): {problem}"
        raise CannotRun(Failure(self.node, self.inferencer.path, reason, is_certain))

    def require(self, problem: str, *pairs: tuple[Dim, Dim]) -> None:
        """The node only runs if the sizes of some pair are equal: fail, or note the constraint."""
        answers = [self.facts.equal(a, b) for a, b in pairs]
        if True in answers:
            return
        possible = tuple(p for p, answer in zip(pairs, answers, strict=True) if answer is None)
        if not possible:
            self.fail(problem)
        self.inferencer.findings.append(Requirement(self.node, self.inferencer.path, possible))

    def same(self, a: Dim, b: Dim, what: str = "the sizes") -> Dim:
        """The better known of two sizes that must be equal."""
        if a == b:
            return a
        self.require(f"{what} {a} and {b} differ", (a, b))
        return min(a, b, key=self.inferencer.vagueness)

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

    def broadcast(self, first: Shape, *others: Shape) -> Shape:
        """The shape to which NumPy would broadcast these."""
        for other in others:
            if other != first:
                extra = len(first) - len(other)
                a, b = (1,) * -extra + first, (1,) * extra + other
                first = tuple(map(self._broadcast_sizes, a, b))
        return first

    def _broadcast_sizes(self, a: Dim, b: Dim) -> Dim:
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        facts = self.facts
        if facts.equal(a, b):
            return min(a, b, key=self.inferencer.vagueness)
        size = algebra.broadcast(a, b)
        if not algebra.is_broadcast_of(a, b) and not algebra.is_broadcast_of(b, a):
            self.require(f"the sizes {a} and {b} do not broadcast", (a, b), (a, 1), (b, 1))
        for one, other in sorted([(a, b), (b, a)], key=lambda p: self.inferencer.vagueness(p[0])):
            if facts.equal(one, 1) is False or facts.equal(other, 1):
                return one
        if self.inferencer.strict and not (facts.less_equal(1, a) and facts.less_equal(1, b)):
            return size
        return facts.maximum(a, b)

    # Outputs

    def tensor(
        self,
        shape: Iterable[Dim | None] | None,
        data: Dims | None = None,
        *,
        dtype: ir.DataType | None = None,
        output: int = 0,
    ) -> TensorType:
        """An output's type. Its element type is the schema's unless one is given."""
        if dtype is None and output < len(self.dtypes):
            dtype = self.dtypes[output]
        if data is not None:
            data = informative(data) if len(data) <= MAX_CONTENTS else None
        return TensorType(dtype, None if shape is None else tuple(shape), data)

    def tensors(self, *shapes: Iterable[Dim | None] | None) -> list[Type]:
        """The types of several outputs. Those that the node leaves out are ignored."""
        return [self.tensor(shape, output=index) for index, shape in enumerate(shapes)]


@overload
def flat(elements: None) -> None: ...
@overload
def flat(elements: Elements) -> Dims: ...
def flat(elements: Elements | None) -> Dims | None:
    """An array of elements as ``TensorType.data``."""
    return None if elements is None else tuple(np.asarray(elements, dtype=object).ravel().tolist())


def replaced(shape: Dims, axis: int, *sizes: Dim | None) -> Dims:
    """The shape with any number of sizes in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
