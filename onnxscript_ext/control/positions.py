"""Integers in a loop's body as sums of multiples of its indices and of values from outside."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxscript_ext.builder.scopes import Scope
from onnxscript_ext.graphs.walk import all_graphs, bodies, defined_values, is_standard
from onnxscript_ext.shapes.types import constants
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operands import INT64
from onnxscript_ext.tensors.sizes import Number, as_number, compute_size
from onnxscript_ext.tensors.tensor import Traced


class Counted(NamedTuple):
    """The values that a loop's index takes: ``length`` of them, from ``first`` on."""

    first: Number
    step: int
    length: Number


class LoopIndices(dict[ir.Value, Counted]):
    """The indices of the loops that have been traced."""


@dataclass(frozen=True)
class Position:
    """A constant plus a multiple of each of some values."""

    terms: frozenset[tuple[Any, int]] = frozenset()
    """Each is a value of the model or a formula of sizes, with its factor."""
    constant: int = 0

    def plus(self, other: Position, factor: int = 1) -> Position:
        """This position plus a multiple of the other."""
        terms = dict(self.terms)
        for value, count in other.terms:
            terms[value] = terms.get(value, 0) + factor * count
        kept = frozenset(term for term in terms.items() if term[1])
        return Position(kept, self.constant + factor * other.constant)


class Positions:
    """Reads the positions of one body, and computes them outside it."""

    def __init__(self, tracer: Tracer, scope: Scope) -> None:
        self._tracer = tracer
        self._indices = tracer.state(LoopIndices)
        nested = (g for node in scope.nodes for body in bodies(node) for g in all_graphs(body))
        self._inside = {
            *scope.inputs,
            *(value for node in scope.nodes for value in node.outputs),
            *(value for graph in nested for value in defined_values(graph)),
        }
        self._own = {*scope.inputs, *(v for node in scope.nodes for v in node.outputs)}

    def of_number(self, number: Number) -> Position | None:
        """None if the number is not such a sum."""
        if isinstance(number, Traced):
            return self.of_value(number.ir_value)
        return Position(constant=int(number))

    def of_value(self, value: ir.Value | None) -> Position | None:
        """None if the value is not an integer that is such a sum."""
        if value is None or (known := self._tracer.builder.inferencer.tensor_of(value)).shape != ():
            return None
        if numbers := constants(known.data):
            return Position(constant=numbers[0])
        if known.dtype != INT64:
            return None
        if value not in self._inside or (value in self._indices and value in self._own):
            return Position(frozenset([(value, 1)]))
        node = value.producer()
        if node is None or not is_standard(node, "Add", "Sub", "Mul", "Neg", "Identity"):
            size = known.data[0] if known.data else None
            is_outer = compute_size(self._tracer, size) is not None
            return Position(frozenset([(size, 1)])) if is_outer else None
        parts = [part for source in node.inputs if (part := self.of_value(source))]
        if len(parts) < len(node.inputs):
            return None
        if node.op_type == "Mul":
            factor, other = sorted(parts, key=lambda part: len(part.terms))
            return None if factor.terms else Position().plus(other, factor.constant)
        first = parts[0] if len(parts) == 2 else Position()
        return first.plus(parts[-1], -1 if node.op_type in ("Sub", "Neg") else 1)

    def stride(self, position: Position) -> int:
        """By how much the position moves at each step."""
        return sum(
            n * self._indices[value].step for value, n in position.terms if self._moves(value)
        )

    def at_first_step(self, position: Position) -> Number:
        """The position as a number outside the loop."""
        return self._sum(position, lambda v, _: self._indices[v].first if self._moves(v) else None)

    def is_at_least(self, position: Position, bound: int) -> bool:
        """Whether the position is provably never less, in any step of any loop around it."""
        return (self._least(position) >= bound) is True

    def is_within(self, position: Position, size: Number) -> bool:
        """Whether the position is provably that of a row, on an axis of this size."""
        if not position.terms:
            return (size >= max(position.constant + 1, -position.constant)) is True
        greatest = -self._least(Position().plus(position, -1))
        return self.is_at_least(position, 0) and (greatest < size) is True

    def _least(self, position: Position) -> Number:
        def extreme(value: Any, factor: int) -> Number | None:
            if value not in self._indices:
                return None
            first, step, length = self._indices[value]
            return first if step * factor > 0 else first + step * (length - 1)

        return self._sum(position, extreme)

    def _moves(self, value: Any) -> bool:
        return value in self._own

    def _sum(self, position: Position, special: Any) -> Number:
        total: Number = position.constant
        for value, factor in sorted(position.terms, key=self._order):
            number = special(value, factor)
            if number is None and isinstance(value, ir.Value):
                number = as_number(self._tracer.tensor_for(value))
            elif number is None:
                number = compute_size(self._tracer, value)
            term = number if factor == 1 else number * factor
            total = term if isinstance(total, int) and total == 0 else term + total
        return total

    def _order(self, term: tuple[Any, int]) -> str:
        """A key by which the same program always gives the same model."""
        value = term[0]
        if isinstance(value, ir.Value):
            return f"{value.name} {self._tracer.builder.inferencer.tensor_of(value).data}"
        return str(value)
