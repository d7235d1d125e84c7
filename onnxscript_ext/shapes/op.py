"""A node as an operator's rule sees it, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeAlias, TypeVar, overload

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims import algebra
from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.dims.facts import Facts
from onnxscript_ext.shapes.findings import CannotRun, Failure, Requirement
from onnxscript_ext.shapes.typed_node import Elements, Shape, TypedNode
from onnxscript_ext.shapes.types import (
    MAX_CONTENTS,
    Dims,
    TensorType,
    Type,
    informative,
)

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Inferencer

Rule: TypeAlias = Callable[["Op"], Type | Sequence[Type]]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[tuple[str, str], tuple[int, Rule]] = {}
"""By domain and operator: the first version that a rule serves, and the rule."""


def rule(
    op_types: str | Iterable[str], *, since: int = 1, domain: str = ""
) -> Callable[[_Rule], _Rule]:
    """Register a rule for a family of operators, or for names that are separated by spaces.

    It replaces an earlier rule for any of them.
    """
    listed = op_types.split() if isinstance(op_types, str) else op_types

    def register(function: _Rule) -> _Rule:
        RULES.update({(domain, op_type): (since, function) for op_type in listed})
        return function

    return register


class Op(TypedNode):
    """A node as a shape rule sees it, with the means to check sizes and to make the outputs' types.

    A rule that asks for something unknown ends quietly, and the outputs get only their dtypes.
    """

    __slots__ = ("dtypes", "inferencer", "version")

    def __init__(
        self,
        inferencer: Inferencer,
        node: ir.Node,
        version: int,
        inputs: list[Type | None],
        dtypes: tuple[ir.DataType | None, ...],
    ) -> None:
        super().__init__(node, inputs)
        self.inferencer = inferencer
        self.version = version
        self.dtypes = dtypes  # Of the outputs, as far as the schema tells.

    def named(self, sizes: Iterable[Dim | None]) -> Shape:
        """The sizes, with a new symbol for each that is unknown."""
        return tuple([self.inferencer.fresh() if size is None else size for size in sizes])

    def resolve(self, reference: ir.Attr) -> ir.Attr | None:
        return self.inferencer.resolve(reference)

    # Checks

    @property
    def facts(self) -> Facts:
        """What is assumed at this node, with the methods that compare sizes under it."""
        return self.inferencer.facts

    def fail(self, problem: str, *, is_certain: bool = False) -> NoReturn:
        """Report that the node cannot run."""
        inputs = ", ".join(str(type_) for type_ in self.inputs if type_ is not None)
        reason = f"{self.node.op_type}({inputs}): {problem}"
        raise CannotRun(Failure(self.node, self.inferencer.path, reason, is_certain))

    def require(self, problem: str, *pairs: tuple[Dim, Dim]) -> None:
        """Require the sizes of at least one pair to be equal: fail, or note a constraint."""
        answers = [self.facts.equal(a, b) for a, b in pairs]
        if True in answers:
            return
        possible = tuple(p for p, answer in zip(pairs, answers, strict=True) if answer is None)
        if not possible:
            self.fail(problem)
        self.inferencer.findings.append(Requirement(self.node, self.inferencer.path, possible))

    def same(self, a: Dim, b: Dim, what: str = "the sizes") -> Dim:
        """Require two sizes to be equal, and give the better known of them."""
        if a == b:
            return a
        self.require(f"{what} {a} and {b} differ", (a, b))
        return min(a, b, key=self.inferencer.vagueness)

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
