"""Multiplying out what a body does to a state, so that its spelling no longer matters.

With ``S`` as the state, ``a * S + outer(k, v - k @ S)`` becomes three terms::

    a * S[i, j]      k[i] * v[j]      -1 * k[i] * k[n] * S[n, j], summed over n
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.producers import made_by
from onnxscript_ext.optimizer.recognize.labels import (
    CONTRACTIONS,
    REARRANGEMENTS,
    Labels,
    operand_labels,
    present,
)
from onnxscript_ext.shapes.proofs import Proofs

LINEAR = REARRANGEMENTS | CONTRACTIONS | {"Add", "Div", "Mul", "Neg", "Sub", "Sum", "Where"}
"""The operators that can be multiplied out."""

_MAX_TERMS = 24
_MAX_VISITS = 200


class Use(enum.Enum):
    """How a value enters a product. A condition enters as 1 or 0."""

    TIMES, OVER, IF, UNLESS = range(4)


class Factor(NamedTuple):
    value: ir.Value
    labels: Labels
    use: Use = Use.TIMES

    def renamed(self, names: Mapping[Hashable, Hashable]) -> Factor:
        return self._replace(labels=tuple(names.get(label, label) for label in self.labels))


@dataclass(frozen=True)
class Term:
    """A number times some factors, summed over some labels."""

    factors: tuple[Factor, ...] = ()
    number: float = 1.0
    summed: frozenset[Hashable] = frozenset()

    def __mul__(self, other: Term) -> Term:
        factors = self.factors + other.factors
        return Term(factors, self.number * other.number, self.summed | other.summed)

    def renamed(self, names: Mapping[Hashable, Hashable]) -> Term:
        """The term with other labels. It is no longer summed over those that are renamed."""
        factors = tuple(factor.renamed(names) for factor in self.factors)
        return Term(factors, self.number, self.summed.difference(names))


Terms = tuple[Term, ...]
"""A sum."""


class Expansion:
    """Multiplies out values, down to the atoms and to vectors that do not depend on them.

    A value counts as a vector if at most one of its labels is not in ``batch``. Without ``batch``,
    every value that does not depend on the atoms is left as it is.
    """

    def __init__(
        self,
        proofs: Proofs,
        atoms: Container[ir.Value],
        dependent: Container[ir.Value],
        batch: Labels | None = None,
    ) -> None:
        self._proofs, self._atoms, self._dependent, self._batch = proofs, atoms, dependent, batch
        self._visits = 0

    def terms(self, value: ir.Value, labels: Labels) -> Terms:
        """The value as a sum. Raises ``Declined``."""
        self._visits += 1
        require(self._visits <= _MAX_VISITS, "it takes too many operators")
        whole = (Term((Factor(value, labels),)),)
        if value in self._atoms:
            return whole
        if value not in self._dependent:
            if (number := self._proofs.uniform(value)) == 0:
                return ()
            if number is not None and not present(labels):
                return (Term(number=number),)
            if self._is_vector(labels) or is_identity(self._proofs, value):
                return (Term((self._factor(value, labels),)),)
        node = require(made_by(value), f"`{value.name}` is no product of two vectors")
        require(node.op_type in LINEAR, f"`{value.name}` goes through {node.op_type}")
        found = self._of_node(node, labels)
        require(len(found) <= _MAX_TERMS, "it has too many terms")
        return found

    def _is_vector(self, labels: Labels) -> bool:
        return self._batch is None or len(set(present(labels)).difference(self._batch)) <= 1

    def _factor(self, value: ir.Value, labels: Labels, use: Use = Use.TIMES) -> Factor:
        """A factor, behind any changes of its layout, so that equal factors compare equal."""
        require(value not in self._dependent, "it is not linear in the state")
        while node := made_by(value, *REARRANGEMENTS - {"Expand"}):
            try:
                ((value, labels),) = operand_labels(self._proofs, node, labels)
            except Declined:
                break
        return Factor(value, labels, use)

    def _of_node(self, node: ir.Node, labels: Labels) -> Terms:
        parts, kind = operand_labels(self._proofs, node, labels), node.op_type

        def scaled(index: int, by: Term) -> Terms:
            return tuple(term * by for term in self.terms(*parts[index]))

        def one_factor(index: int, use: Use) -> Term:
            return Term((self._factor(*parts[index], use),))

        if kind in ("Add", "Sum"):
            return tuple(term for part in parts for term in self.terms(*part))
        if kind == "Neg":
            return scaled(0, Term(number=-1))
        if kind == "Sub":
            return self.terms(*parts[0]) + scaled(1, Term(number=-1))
        if kind == "Div":
            return scaled(0, one_factor(1, Use.OVER))
        if kind == "Where":
            return scaled(1, one_factor(0, Use.IF)) + scaled(2, one_factor(0, Use.UNLESS))
        if kind == "Gemm":
            alpha, beta = (
                Term(number=node.attributes.get_float(n, 1.0)) for n in ("alpha", "beta")
            )
            product = tuple(term * alpha for term in self._product(parts[:2], labels))
            return product + (scaled(2, beta) if parts[2:] else ())
        return self._product(parts, labels)

    def _product(self, parts: list[tuple[ir.Value, Labels]], result: Labels) -> Terms:
        summed = frozenset(label for _, labels in parts for label in present(labels)) - {*result}
        found: Terms = (Term(summed=summed),)
        for part in parts:
            found = tuple(a * b for a, b in itertools.product(found, self.terms(*part)))
        return found


def is_identity(proofs: Proofs, value: ir.Value) -> bool:
    """Whether the value is a constant identity matrix, perhaps with further axes of size 1."""
    sizes = [size for size in proofs.shape_of(value) or () if size != 1]
    tensor = proofs.tensor_of(value)
    if tensor is None or len(sizes) != 2 or sizes[0] != sizes[1]:
        return False
    matrix = tensor.numpy().squeeze()
    return np.array_equal(matrix, np.eye(len(matrix)))


def without_identities(proofs: Proofs, term: Term) -> Term:
    """The same term, with each product by an identity matrix carried out."""
    for index, factor in enumerate(term.factors):
        pair = present(factor.labels)
        is_summed = len(pair) == 2 and not term.summed.isdisjoint(pair)
        if is_summed and factor.use is Use.TIMES and is_identity(proofs, factor.value):
            gone, kept = pair if pair[0] in term.summed else pair[::-1]
            rest = replace(term, factors=term.factors[:index] + term.factors[index + 1 :])
            return without_identities(proofs, rest.renamed({gone: kept}))
    return term
