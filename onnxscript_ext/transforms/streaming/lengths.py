"""The lengths of a model's values, as formulas of the length of the sequence."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from onnxscript_ext.dims.algebra import Dim, substitute, symbol, symbols_of
from onnxscript_ext.dims.expr import Atom, from_terms, terms_of
from onnxscript_ext.errors import Declined, Refusal, require

_FAR = 2**30  # A length at which every Min and Max of a formula has made its choice.
_LONGEST_WAIT = 2**17  # Twice the longest filter whose padding is seen to settle.
_LARGEST_MULTIPLE = 2**20  # Each length is tried at every remainder of the multiple.


def length_at(
    dim: Dim,
    total: Any,
    larger: Callable[[Any, Any], Any] = np.maximum,
    smaller: Callable[[Any, Any], Any] = np.minimum,
) -> Any:
    """A formula of one symbol at ``total``, which is a number, an array or a tensor."""
    combine = {"floor": operator.floordiv, "Max": larger, "Broadcast": larger, "Min": smaller}

    def value(atom: Atom) -> Any:
        parts = [length_at(part, total, larger, smaller) for part in atom.args]
        return functools.reduce(combine[atom.kind], parts) if parts else total

    return sum(math.prod(map(value, atoms), start=scale) for atoms, scale in terms_of(dim))


def growth(dim: Dim) -> tuple[Fraction, int]:
    """How fast a formula of one symbol grows in the end, and after how many steps it repeats."""
    rate, period = Fraction(0), 1
    for atoms, scale in terms_of(dim):
        require(len(atoms) <= 1, f"its size, {dim}, grows faster than the sequence")
        for atom in atoms:
            own_rate, own_period = _growth_of_atom(atom)
            rate, period = rate + scale * own_rate, math.lcm(period, own_period)
    return rate, period


def _growth_of_atom(atom: Atom) -> tuple[Fraction, int]:
    if not atom.args:
        return Fraction(1), 1
    rates, periods = zip(*map(growth, atom.args), strict=True)
    if atom.kind != "floor":
        return (min if atom.kind == "Min" else max)(rates), math.lcm(*periods)
    divisor = atom.args[1]
    if not isinstance(divisor, int):
        raise Declined(f"its size is divided by {divisor}")
    return rates[0] / divisor, periods[0] * (rates[0] * periods[0] / divisor).denominator


def settled_from(dim: Dim) -> int:
    """The length from which a formula such as ``Min(T, 5)`` is constant, or 1 if it never is."""
    if len(symbols_of(dim)) != 1:
        return 1
    values, last = length_at(dim, np.arange(1, _LONGEST_WAIT)), length_at(dim, _FAR)
    unsettled = np.flatnonzero(values != last)
    return 1 if not len(unsettled) or unsettled[-1] > len(values) // 2 else int(unsettled[-1]) + 2


def quotient(whole: Dim, part: Dim) -> Dim | None:
    """``whole / part``, if nothing is left over."""
    if whole == part:
        return 1
    if len(terms_of(part)) != 1:
        return None
    ((factors, divisor),) = terms_of(part)
    terms = []
    for atoms, scale in terms_of(whole):
        rest = list(atoms)
        for factor in factors:
            if factor not in rest:
                return None
            rest.remove(factor)
        terms.append((tuple(rest), scale // divisor))
    result = from_terms(terms)
    return result if result * part == whole else None


@dataclass(frozen=True)
class Timing:
    """What holds of all the lengths in one model."""

    symbol: str
    multiple: int = 1
    """Every length grows by a whole number of frames when the sequence grows by this many."""
    shortest: int = 1
    """The shortest sequence for which no value is empty, and all grow evenly."""

    @classmethod
    def of(cls, symbol: str, dims: Iterable[Dim | None]) -> Timing:
        """The timing of a model whose values have these sizes."""
        bare, multiple, shortest = cls(symbol), 1, 1
        for length in {bare.alone(dim) for dim in dims if dim is not None and bare.is_timed(dim)}:
            try:
                rate, period = growth(length)
            except Declined:
                continue  # The node that makes such a value is refused in its turn.
            if rate > 0:
                multiple = math.lcm(multiple, period)
                if multiple > _LARGEST_MULTIPLE:
                    raise Refusal(
                        f"the model's strides need chunks of a multiple of {multiple:,} frames, "
                        f"and `stream` takes at most {_LARGEST_MULTIPLE:,}"
                    )
                shortest = max(shortest, _first_not_empty(length), _even_from(length, period))
        return cls(symbol, multiple, shortest)

    def is_timed(self, dim: Dim | None) -> bool:
        """Whether the size depends on the length of the sequence."""
        return self.symbol in symbols_of(dim)

    def axes(self, shape: Iterable[Dim | None]) -> list[int]:
        """The time axes of a shape."""
        return [axis for axis, dim in enumerate(shape) if self.is_timed(dim)]

    def alone(self, dim: Dim) -> Dim:
        """The size when every other symbol is 1."""
        ones: Mapping[str, Dim] = dict.fromkeys(symbols_of(dim) - {self.symbol}, 1)
        return substitute(dim, ones)

    def rate(self, length: Dim) -> Fraction:
        """The frames that a value of this length has for each frame of the sequence."""
        others = sorted(symbols_of(length) - {self.symbol})
        require(not others, f"its length, {length}, depends on {' and '.join(others)} too")
        rate, totals, far = growth(length)[0], self._totals, _FAR // self.multiple * self.multiple
        gained = length_at(length, totals + far) - length_at(length, totals)
        is_even = rate > 0 and bool(np.all(gained == int(far * rate)))
        require(is_even, f"its length, {length}, does not grow evenly with the sequence")
        return rate

    def least_delay(self, length: Dim) -> int:
        """The delay under which a frame could come out that the whole value turns out to lack."""
        arrived = self._totals // self.multiple * int(self.multiple * self.rate(length))
        return max(0, int(np.max(arrived - length_at(length, self._totals))))

    def extremes(self, dim: Dim) -> tuple[int, int] | None:
        """The least and the greatest value of a size, unless it grows with the sequence."""
        if symbols_of(dim) - {self.symbol} or growth(dim)[0]:
            return None
        values = length_at(dim, np.concatenate([self._totals, self._totals + _FAR]))
        return int(np.min(values)), int(np.max(values))

    def constant(self, dim: Dim | None) -> int | None:
        """The value of a size that is the same for every length of the sequence."""
        found = None if dim is None else self.extremes(dim)
        return found[0] if found and found[0] == found[1] else None

    @property
    def _totals(self) -> np.ndarray:
        return np.arange(self.shortest, self.shortest + 2 * self.multiple, dtype=np.int64)


def _even_from(length: Dim, period: int) -> int:
    """The length from which a formula such as ``Max(T - 7, 1)`` grows evenly, or 1 if never."""
    (name,) = symbols_of(length)
    return settled_from(substitute(length, {name: symbol(name) + period}) - length)


def _first_not_empty(length: Dim) -> int:
    low, high = 1, _FAR
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if length_at(length, middle) > 0 else (middle + 1, high)
    return low
