"""Proofs that a dimension is not negative, on which every comparison rests."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from onnxscript_ext.dims.expr import Atom, Dim, Expr, divide_exactly, split_linear, terms_of

_MAX_STEPS = 48  # Splitting into cases is exponential, so a proof gives up early.
_Interval = tuple[float, float]  # Integers, but for the infinities.
_HUGE = 2**200


@functools.lru_cache(maxsize=1 << 14)
def never_negative(dim: Dim) -> bool:
    """Whether ``dim >= 0`` is proved for all values of its symbols."""
    return _prove(dim, iter(range(_MAX_STEPS)))


def _prove(dim: Dim, steps: Iterator[int]) -> bool:
    low, high = _interval(dim)
    if low >= 0 or high < 0 or next(steps, None) is None:
        return low >= 0
    cases = []
    for atom in dict.fromkeys(a for monomial, _ in terms_of(dim) for a in monomial if a.args):
        factor, rest = split_linear(dim, atom)
        least, most = _interval(factor)
        if least >= 0 or most <= 0:
            cases.append((atom, factor, rest, least >= 0))
    # A choice equals one of its arguments, so trying all of them loses nothing: do that first.
    for atom, factor, rest, rising in cases:
        if atom.kind in ("Broadcast", "Min" if rising else "Max"):
            return all(_prove(factor * arg + rest, steps) for arg in atom.args)
    for atom, factor, rest, rising in cases:
        if atom.kind != "floor":
            weaker = [factor * arg + rest for arg in atom.args]
        else:
            weaker = _without_floor(atom, factor, rest, rising)
        if any(_prove(bound, steps) for bound in weaker):
            return True
    return False


def _without_floor(atom: Atom, factor: Dim, rest: Dim, rising: bool) -> list[Dim]:
    """Formulas free of ``atom``, each of which is negative if ``factor*atom + rest`` is."""
    dividend, divisor = atom.args
    if isinstance(divisor, int):
        # x - d + 1 <= d*(x//d) <= x, and an integer e is not negative if d*e + d - 1 is not.
        scaled = dividend - divisor + 1 if rising else dividend
        return [factor * scaled + divisor * rest + divisor - 1]
    if _interval(divisor)[0] < 0:
        return []
    weaker = []
    if _interval(dividend)[0] >= 0:
        weaker.append(rest if rising else factor * dividend + rest)
    if (multiple := divide_exactly(factor, divisor)) is not None:  # As in a remainder.
        weaker.append(multiple * (dividend - divisor + 1 if rising else dividend) + rest)
    return weaker


def _interval(dim: Dim) -> _Interval:
    low: float = 0
    high: float = 0
    for monomial, coefficient in terms_of(dim):
        term = _widened(coefficient, coefficient)
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in term for b in _atom_interval(atom)]
            term = _widened(min(corners), max(corners))
        low, high = low + term[0], high + term[1]
    return low, high


def _widened(low: float, high: float) -> _Interval:
    """An interval around this one whose ends can be added to infinity without overflow."""
    return (
        -math.inf if low < -_HUGE else min(low, _HUGE),
        math.inf if high > _HUGE else max(high, -_HUGE),
    )


def _atom_interval(atom: Atom) -> _Interval:
    if not atom.args:
        return (0 if atom.kind == "symbol" else -math.inf), math.inf
    return _compound_interval(atom.kind, atom.args)


@functools.lru_cache(maxsize=1 << 12)
def _compound_interval(kind: str, args: tuple[int | Expr, ...]) -> _Interval:
    lows, highs = zip(*map(_interval, args), strict=True)
    if kind == "Max":
        return max(lows), max(highs)
    if kind == "Min":
        return min(lows), min(highs)
    if kind == "Broadcast":
        return min(lows), max(highs)
    if isinstance(args[1], int):
        low, high = (end if math.isinf(end) else end // args[1] for end in (lows[0], highs[0]))
        return low, high
    return (0, highs[0]) if min(lows) >= 0 else (-math.inf, math.inf)
