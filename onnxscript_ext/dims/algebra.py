"""Dimensions: integers, or formulas over symbols that stand for sizes of 0 or more."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping

from onnxscript_ext.dims.bounds import never_negative
from onnxscript_ext.dims.expr import (
    Atom,
    AtomKind,
    Dim,
    Expr,
    atom_of,
    choice,
    from_terms,
    split_linear,
    symbol,
    symbols_of,
    terms_of,
)

__all__ = [
    "MAX_FORMULA_LENGTH",
    "Dim",
    "Expr",
    "alternatives",
    "broadcast",
    "equal",
    "evaluate",
    "extreme",
    "is_broadcast_of",
    "is_manageable",
    "less_equal",
    "maximum",
    "minimum",
    "product",
    "substitute",
    "symbol",
    "symbols_of",
]

MAX_FORMULA_LENGTH = 400
"""A dimension whose text would be much longer than this counts as unknown."""


def is_manageable(dim: Dim) -> bool:
    """Whether a dimension is small enough to keep and to write to a file."""
    return -(2**63) <= dim < 2**63 if isinstance(dim, int) else dim.length <= MAX_FORMULA_LENGTH


@functools.lru_cache(maxsize=1 << 12)
def less_equal(a: Dim, b: Dim) -> bool | None:
    """Whether ``a <= b``; None if that depends on the symbols, or cannot be proved."""
    gap = b - a
    if isinstance(gap, int):
        return gap >= 0
    if never_negative(gap):
        return True
    return False if never_negative(-gap - 1) else None


@functools.lru_cache(maxsize=1 << 12)
def equal(a: Dim, b: Dim) -> bool | None:
    """Whether the sizes are the same; None if that depends on the symbols, or cannot be proved."""
    if a == b:
        return True
    gap = b - a
    if isinstance(gap, int):
        return False
    if dict(gap.terms).get((), 0) % math.gcd(*(c for monomial, c in gap.terms if monomial)):
        return False  # As 2*N is never 1.
    below, above = less_equal(0, gap), less_equal(gap, 0)
    if below is False or above is False:
        return False
    return True if below and above else None


def product(dims: Iterable[Dim]) -> Dim:
    """The number of elements in a shape."""
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def maximum(*dims: Dim) -> Dim:
    """The largest of the dimensions."""
    return extreme("Max", dims, less_equal)


def minimum(*dims: Dim) -> Dim:
    """The smallest of the dimensions."""
    return extreme("Min", dims, less_equal)


def extreme(kind: AtomKind, dims: Iterable[Dim], at_most: Callable[[Dim, Dim], bool | None]) -> Dim:
    """``Max`` or ``Min`` of the dimensions, less those that ``at_most`` shows cannot win."""

    def loses(a: Dim, b: Dim) -> bool | None:
        return at_most(a, b) if kind == "Max" else at_most(b, a)

    def contenders(candidates: Iterable[Dim]) -> list[Dim]:
        kept: list[Dim] = []
        for dim in dict.fromkeys(candidates):
            if not any(loses(dim, other) for other in kept):
                kept = [*(other for other in kept if not loses(other, dim)), dim]
        return kept

    kept = contenders(dims)
    if len(kept) > 1:
        kept = contenders(part for dim in kept for part in alternatives(kind, dim))
    return kept[0] if len(kept) == 1 else choice(kind, kept)


def alternatives(kind: AtomKind, dim: Dim) -> list[Dim]:
    """Dimensions of which ``dim`` is the extreme: ``Max(a, b) + c`` is ``Max(a + c, b + c)``."""
    for monomial, coefficient in terms_of(dim):
        inner = monomial[0].kind if len(monomial) == 1 else None
        if inner in ("Max", "Min") and (inner == kind) == (coefficient > 0):
            factor, rest = split_linear(dim, monomial[0])
            if isinstance(factor, int):
                return [factor * arg + rest for arg in monomial[0].args]
    return [dim]


def broadcast(*dims: Dim) -> Dim:
    """The size to which compatible sizes broadcast. It differs from ``Max`` for 0 and 1."""
    parts = dict.fromkeys(part for dim in dims for part in _parts(dim, "Broadcast"))
    parts.pop(1, None)
    for part in sorted(parts, key=lambda part: isinstance(part, Expr)):
        if len(parts) == 1 or equal(part, 1) is False:
            return part
    return choice("Broadcast", parts) if parts else 1


def is_broadcast_of(whole: Dim, part: Dim) -> bool:
    """Whether ``whole`` is a size to which ``part`` was already broadcast."""
    return set(_parts(part, "Broadcast", "Max")) <= set(_parts(whole, "Broadcast", "Max"))


def _parts(dim: Dim, *kinds: AtomKind) -> tuple[Dim, ...]:
    atom = atom_of(dim)
    return atom.args if atom is not None and atom.kind in kinds else (dim,)


_REBUILD: dict[str, Callable[..., Dim]] = {
    "Max": maximum,
    "Min": minimum,
    "Broadcast": broadcast,
    "floor": lambda dividend, divisor: dividend // divisor,
}


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Replace symbols, all at once. Raises ZeroDivisionError if a divisor becomes 0."""
    if isinstance(dim, int) or not any(name in values for name in dim.names):
        return dim

    def replaced(atom: Atom) -> Dim:
        if not any(name in values for name in atom.names):
            return from_terms([((atom,), 1)])
        if atom.args:
            return _REBUILD[atom.kind](*(substitute(arg, values) for arg in atom.args))
        return values[next(iter(atom.names))]

    return from_terms(
        term
        for monomial, coefficient in dim.terms
        for term in terms_of(coefficient * product(map(replaced, monomial)))
    )


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """A dimension at these sizes, for an estimate; 1 if they do not settle it."""
    try:
        number = substitute(dim, sizes)
    except ZeroDivisionError:
        return 1
    return max(number, 0) if isinstance(number, int) else 1
