"""What is known of the symbols in a place: from the user, an If's condition or a loop's count."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from onnxscript_ext.dims import algebra
from onnxscript_ext.dims.algebra import Dim, Expr, substitute, symbol, symbols_of
from onnxscript_ext.dims.bounds import never_negative
from onnxscript_ext.dims.expr import FormulaTooLarge, from_terms, split_linear, terms_of

_MAX_FACTS_TRIED = 3
_MAX_FACTS_CHAINED = 2
_MAX_CHOICES_SPLIT = 4  # The commas in a formula. Each may double the time of a proof.


class Relation(NamedTuple):
    """A statement about a formula: ``gap >= 0``, ``gap == 0`` or ``gap != 0``."""

    gap: Dim
    sign: Literal[">=", "==", "!="] = ">="

    def negated(self) -> Relation:
        if self.sign == ">=":
            return Relation(-self.gap - 1)
        return Relation(self.gap, "!=" if self.sign == "==" else "==")


def relate(a: Dim, sign: str, b: Dim) -> Relation:
    """The relation that Python writes as ``a <sign> b``."""
    if sign in ("==", "!="):
        return Relation(a - b, "==" if sign == "==" else "!=")
    gap = a - b if sign[0] == ">" else b - a
    return Relation(gap if sign.endswith("=") else gap - 1)


@dataclass(frozen=True, eq=False)
class Facts:
    """Compares dimensions, given some relations that hold. An answer is True, False or None."""

    values: Mapping[str, Dim] = field(default_factory=dict)
    least: Mapping[str, int] = field(default_factory=dict)
    nonnegative: tuple[Dim, ...] = ()
    nonzero: tuple[Dim, ...] = ()

    def assuming(self, *relations: Relation) -> Facts:
        """New facts, in which these relations hold too."""
        return functools.reduce(Facts._with, relations, self)

    def _with(self, relation: Relation) -> Facts:
        gap = self.simplify(relation.gap)
        if isinstance(gap, int) or self.holds(relation):
            return self
        if relation.sign == "==":
            return self._assuming_zero(gap)
        if relation.sign == "!=":
            for side in (gap, -gap):
                if self.less_equal(0, side):
                    return self.assuming(Relation(side - 1))
            return replace(self, nonzero=(*self.nonzero, gap, -gap))
        if self.less_equal(gap, 0):
            return self._assuming_zero(gap)
        return self._assuming_nonnegative(gap // math.gcd(*(c for m, c in gap.terms if m)))

    def _assuming_nonnegative(self, gap: Dim) -> Facts:
        monomial, scale = terms_of(gap)[0]
        offset = gap - from_terms([(monomial, scale)])
        if isinstance(offset, int) and scale > 0 and all(a.kind == "symbol" for a in monomial):
            if len(monomial) == 1:
                least = dict.fromkeys(symbols_of(gap), -offset)
                return replace(self, least={**self.least, **least})
            # No factor of a positive product is 0.
            least = {name: max(1, self.least.get(name, 0)) for name in sorted(symbols_of(gap))}
            return replace(
                self, least={**self.least, **least}, nonnegative=(*self.nonnegative, gap)
            )
        return replace(self, nonnegative=(*self.nonnegative, gap))

    def _assuming_zero(self, gap: Expr) -> Facts:
        for monomial, _ in reversed(gap.terms):
            if len(monomial) != 1 or monomial[0].kind != "symbol":
                continue
            (name,) = monomial[0].names
            scale, rest = split_linear(gap, monomial[0])
            if not isinstance(scale, int) or rest % scale != 0:
                continue
            # The value may mention the symbol itself, as `H % 32 == 0` gives 32*(H//32).
            value = {name: -rest // scale}
            try:
                if substitute(value[name], value) != value[name]:
                    continue
                known = {key: substitute(dim, value) for key, dim in self.values.items()}
            except ZeroDivisionError:
                continue
            kept = (*self.nonnegative, symbol(name) - self.least.get(name, 0))
            solved = Facts({**known, **value}, self.least, (), self.nonzero)
            return solved.assuming(*map(Relation, kept))
        return replace(self, nonnegative=(*self.nonnegative, gap, -gap))

    def simplify(self, dim: Dim) -> Dim:
        """The dimension without the symbols whose values are known."""
        try:
            return substitute(dim, self.values) if self.values else dim
        except ZeroDivisionError:
            return dim

    def shorten(self, dim: Dim) -> Dim:
        """Shorten a formula for a reader: given ``H % 32 == 0``, ``16*(H//32)`` is ``H//2``."""
        for name, value in self.values.items():
            if isinstance(value, int) or name not in symbols_of(dim):
                continue
            monomial, multiple = value.terms[0]
            if multiple < 2 or value != multiple * (symbol(name) // multiple):
                continue
            factor, rest = split_linear(dim, monomial[0])
            common = math.gcd(multiple, *(coefficient for _, coefficient in terms_of(factor)))
            dim = rest + factor // common * (symbol(name) // (multiple // common))
        return dim

    def holds(self, relation: Relation) -> bool | None:
        if relation.sign == ">=":
            return self.less_equal(0, relation.gap)
        zero = self.equal(relation.gap, 0)
        return zero if zero is None or relation.sign == "==" else not zero

    def less_equal(self, a: Dim, b: Dim) -> bool | None:
        gap = self.simplify(b - a)
        answer = algebra.less_equal(0, gap)
        if answer is not None or not (self.least or self.nonnegative):
            return answer
        if _follows(self, gap):
            return True
        return False if _follows(self, -gap - 1) else None

    def equal(self, a: Dim, b: Dim) -> bool | None:
        if a == b:
            return True
        gap = self.simplify(b - a)
        answer = False if gap in self.nonzero else algebra.equal(gap, 0)
        if answer is not None or not (self.least or self.nonnegative):
            return answer
        below, above = self.less_equal(0, gap), self.less_equal(gap, 0)
        if below is False or above is False:
            return False
        return True if below and above else None

    def maximum(self, *sizes: Dim) -> Dim:
        return algebra.extreme("Max", sizes, self.less_equal)

    def minimum(self, *sizes: Dim) -> Dim:
        return algebra.extreme("Min", sizes, self.less_equal)

    def either(self, condition: Relation, then: Dim, otherwise: Dim) -> Dim | None:
        """One formula for ``then if condition else otherwise``, if there is a simple one."""
        decided = self.holds(condition)
        if decided is not None:
            return then if decided else otherwise
        yes, no = self.assuming(condition), self.assuming(condition.negated())
        return self.merge(yes, then, no, otherwise)

    def merge(self, yes: Facts, then: Dim, no: Facts, otherwise: Dim) -> Dim | None:
        """One formula that is ``then`` under ``yes`` and ``otherwise`` under ``no``."""
        if no.equal(then, otherwise):
            return then
        if yes.equal(then, otherwise):
            return otherwise
        if yes.less_equal(otherwise, then) and no.less_equal(then, otherwise):
            return self.maximum(then, otherwise)
        if yes.less_equal(then, otherwise) and no.less_equal(otherwise, then):
            return self.minimum(then, otherwise)
        return None

    def remainders(self, gap: Dim, depth: int) -> Iterator[Dim]:
        """What is left of ``gap`` after taking away a multiple of each of the closest facts."""
        names = symbols_of(gap)
        related = [fact for fact in reversed(self.nonnegative) if symbols_of(fact) & names]
        within = [fact for fact in related if symbols_of(fact) <= names][:_MAX_FACTS_TRIED]
        # A fact that brings in a new symbol needs another fact to take it out again.
        beyond = [fact for fact in related if not symbols_of(fact) <= names][: 2 * (depth - 1)]
        coefficients = dict(terms_of(gap))
        for fact in (*within, *beyond):
            for monomial, coefficient in terms_of(fact):
                if monomial and coefficient * coefficients.get(monomial, 0) > 0:
                    yield abs(coefficient) * gap - abs(coefficients[monomial]) * fact
                    break
            else:
                yield gap - fact


@functools.lru_cache(maxsize=4096)
def _follows(facts: Facts, gap: Dim, depth: int = _MAX_FACTS_CHAINED) -> bool:
    """Whether ``gap >= 0``: it is so if it exceeds a multiple of something known to be."""
    if _falls_without_bound(facts, gap):
        return False
    # A symbol that is at least k is k more than a symbol that is at least 0.
    shifts = {
        name: symbol(name) + facts.least[name] for name in symbols_of(gap) & facts.least.keys()
    }
    try:
        if never_negative(substitute(gap, shifts)):
            return True
    except (ZeroDivisionError, FormulaTooLarge):
        return False
    if depth == 0:
        return False
    if any(_follows(facts, rest, depth - 1) for rest in facts.remainders(gap, depth)):
        return True
    # Each part of a minimum may follow from another fact.
    may_split = depth == _MAX_FACTS_CHAINED and str(gap).count(",") <= _MAX_CHOICES_SPLIT
    parts = algebra.alternatives("Min", gap) if may_split and facts.nonnegative else ()
    return len(parts) > 1 and all(_follows(facts, part) for part in parts)


def _falls_without_bound(facts: Facts, gap: Dim) -> bool:
    """Whether ``gap`` falls as some symbol grows, and no fact keeps that symbol from growing."""
    return any(
        slope < 0
        and all(_slopes(f).get(name, -1) > 0 for f in facts.nonnegative if name in symbols_of(f))
        for name, slope in _slopes(gap).items()
    )


def _slopes(dim: Dim) -> dict[str, int]:
    """The coefficient of each symbol that occurs only as a term of its own."""
    slopes: dict[str, int] = {}
    elsewhere: set[str] = set()
    for monomial, coefficient in terms_of(dim):
        if len(monomial) == 1 and monomial[0].kind == "symbol":
            slopes.update(dict.fromkeys(monomial[0].names, coefficient))
        else:
            elsewhere.update(*(atom.names for atom in monomial))
    return {name: slope for name, slope in slopes.items() if name not in elsewhere}
