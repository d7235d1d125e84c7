"""Sums of products of columns, weights and activations: the normal form of a cell."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.errors import require

_MAX_TERMS = 64


@dataclass(frozen=True)
class Columns:
    """Columns of a value that is taken as it is: a state, an input of the step, or a bias."""

    value: ir.Value
    start: int
    stop: int


@dataclass(frozen=True)
class WeightBlock:
    """The part of a weight that maps a range of input columns to a range of output columns."""

    weight: ir.Value
    outputs_first: bool
    inputs: range
    outputs: range


@dataclass(frozen=True)
class Product:
    """The matrix product ``source @ block``."""

    source: Monomial
    block: WeightBlock


@dataclass(frozen=True)
class Activation:
    """Sigmoid, Tanh or Relu of a polynomial."""

    op_type: str
    argument: Polynomial


Factor = Columns | Product | Activation
Monomial = frozenset[Factor]


class Polynomial:
    """A sum of products of distinct atoms, each with a coefficient. Terms keep their order."""

    def __init__(self, terms: Iterable[tuple[Monomial, float]]) -> None:
        summed: dict[Monomial, float] = {}
        for monomial, coefficient in terms:
            summed[monomial] = summed.get(monomial, 0.0) + coefficient
        self.terms = {monomial: factor for monomial, factor in summed.items() if factor != 0}
        require(len(self.terms) <= _MAX_TERMS, "its formula is too long")
        self._hash = hash(frozenset(self.terms.items()))

    @classmethod
    def of(cls, *atoms: Factor, times: float = 1.0) -> Polynomial:
        """The polynomial of one term: ``times`` the product of the atoms."""
        return cls([(frozenset(atoms), times)])

    def __iter__(self) -> Iterator[tuple[Monomial, float]]:
        return iter(self.terms.items())

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial([*self, *other])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other.scaled(-1)

    def __mul__(self, other: Polynomial) -> Polynomial:
        require(all(a.isdisjoint(b) for a, _ in self for b, _ in other), "it squares a value")
        return Polynomial((a | b, x * y) for a, x in self for b, y in other)

    def scaled(self, factor: float) -> Polynomial:
        return Polynomial((monomial, coefficient * factor) for monomial, coefficient in self)

    def activations(self, op_type: str) -> list[Activation]:
        """The atoms that apply this function. Their order means nothing."""
        atoms = {atom for monomial, _ in self for atom in monomial}
        return [a for a in atoms if isinstance(a, Activation) and a.op_type == op_type]
