"""What is proved of a matrix with a row for each query and a column for each key.

A mask is causal if it hides every key that lies ahead of its query, at any length. That is proved
by following each value of the mask as a function of the distance from key to query.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

HIDDEN = -1e4
"""A score at or under this gets no weight from a Softmax. Exporters use -1e4 to -inf."""

_LONGEST_REACH = 2**20
_EXACT_FOR_POSITIONS = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE)
_COMPARISONS = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}


@dataclass(frozen=True)
class Pattern:
    """The element for query ``i`` and key ``j`` is ``at(i - j) + drift * j``. NaN is unknown.

    Beyond a distance of ``reach`` either way, ``at`` is constant. That of a ramp is a line with a
    whole slope there, which crosses 0 within ``reach``.
    """

    at: Callable[[np.ndarray], np.ndarray]
    reach: int = 0
    is_ramp: bool = False
    drift: int = 0

    @classmethod
    def constant(cls, number: float) -> Pattern:
        return cls(lambda distance: np.full(distance.shape, number, np.float64))

    @classmethod
    def ramp(cls, start: int, step: int, *, of_keys: bool) -> Pattern:
        """The positions of the queries or of the keys, as ``start + step * position``."""
        slope = 0.0 if of_keys else float(step)
        return cls(lambda distance: start + slope * distance, abs(start), True, step)

    @classmethod
    def window(cls, back: int, ahead: int) -> Pattern:
        """0 for keys that lie at most so far from their query, and else -inf.

        A negative bound is no bound, and one that is too long to follow counts as none.
        """
        bounds = [n if 0 <= n < _LONGEST_REACH else np.inf for n in (back, ahead)]

        def at(distance: np.ndarray) -> np.ndarray:
            return np.where((distance <= bounds[0]) & (-distance <= bounds[1]), 0.0, -np.inf)

        return cls(at, int(max((n for n in bounds if n < np.inf), default=0)))

    @classmethod
    def of_table(cls, table: np.ndarray) -> Pattern:
        """The pattern of a stored square matrix, if it has the same number along each diagonal."""
        square = table.reshape(-1, *table.shape[-2:]).astype(np.float64)
        is_banded = np.array_equal(square[:, 1:, 1:], square[:, :-1, :-1])
        if not is_banded or (square != square[0]).any():
            return UNKNOWN
        line, ahead = np.concatenate([square[0, 0, :0:-1], square[0, :, 0]]), square.shape[2] - 1
        return cls(lambda distance: line.take(distance + ahead, mode="clip"), max(square.shape[1:]))

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Each distance that can differ from its neighbours, and the value there."""
        distances = np.arange(-self.reach - 1, self.reach + 2)
        return distances, self.at(distances)

    def flat(self) -> Pattern:
        """The pattern, unless it is a ramp, of which most operators keep nothing."""
        return UNKNOWN if self.is_ramp else self

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> Pattern:
        return _pointwise(change, [self.flat()])


UNKNOWN = Pattern.constant(np.nan)


@dataclass(frozen=True)
class Band:
    """How far from its query a key may lie and still count. None is any distance."""

    back: int | None
    ahead: int | None

    @classmethod
    def of(cls, weights: Pattern) -> Band:
        """The distances at which the weights are not proved to be 0."""
        distances, values = weights.flat().sample()
        counted = np.append(distances[values != 0], 0)
        back = None if values[-1] != 0 else int(counted.max())
        return cls(back, None if values[0] != 0 else int(-counted.min()))


def after_softmax(scores: Pattern) -> Pattern:
    return scores.mapped(lambda values: np.where(values <= HIDDEN, 0.0, np.nan))


def combined(op_type: str, operands: Sequence[Pattern], element: ir.DataType | None) -> Pattern:
    """The pattern of an elementwise operator's result, which has the dtype ``element``."""
    if any(operand.is_ramp for operand in operands):
        ramp = _of_ramps(op_type, operands) if element in _RESULTS_OF_RAMPS else None
        if op_type in ("Cast", "Identity") and element in _EXACT_FOR_POSITIONS:
            return operands[0]
        if ramp is not None:
            return ramp
    operands = [operand.flat() for operand in operands]
    if op_type == "Cast" and element is not None:
        return operands[0].mapped(_unless_unknown(lambda x: x.astype(element.numpy())))
    is_whole = element is not None and element.is_integer()
    if op_type not in _FLAT or (op_type == "Div" and is_whole):
        return UNKNOWN
    return _pointwise(_FLAT[op_type], operands)


def _of_ramps(op_type: str, operands: Sequence[Pattern]) -> Pattern | None:
    sizes = [0.0 if p.is_ramp else float(np.abs(p.sample()[1]).max()) for p in operands]
    reach = sum(sizes) + sum(operand.reach for operand in operands) + 1
    if not reach < _LONGEST_REACH:  # Or it is NaN.
        return None
    first, last = operands[0].drift, operands[-1].drift
    drifts = {"Add": first + last, "Sub": first - last, "Neg": -first}
    if op_type in drifts or (op_type == "Abs" and first == 0):
        at = _pointwise(_FLAT[op_type], operands).at
        return Pattern(at, int(reach), True, drifts.get(op_type, 0))
    if op_type in _COMPARISONS and first == last:
        return Pattern(_pointwise(_FLAT[op_type], operands).at, int(reach))
    return None


def _pointwise(function: Callable[..., Any], operands: Sequence[Pattern]) -> Pattern:
    def at(distance: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(function(*(p.at(distance) for p in operands)), np.float64)

    return Pattern(at, max(operand.reach for operand in operands))


def _unless_unknown(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: np.ndarray) -> np.ndarray:
        is_unknown = functools.reduce(np.logical_or, map(np.isnan, values))
        return np.where(is_unknown, np.nan, function(*values))

    return apply


def _add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A hidden score stays hidden when an unknown one is added to it."""
    lower = np.fmin(a, b)
    return np.asarray(np.where(np.isnan(a + b) & (lower <= HIDDEN), lower, a + b))


def _multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    is_zero = (a == 0) & ~np.isinf(b) | (b == 0) & ~np.isinf(a)
    return np.asarray(np.where(is_zero, 0, a * b))


_RESULTS_OF_RAMPS = (*_EXACT_FOR_POSITIONS, ir.DataType.BOOL)
_FLAT: dict[str, Callable[..., Any]] = {
    **{name: _unless_unknown(compare) for name, compare in _COMPARISONS.items()},
    "Abs": np.abs,
    "Add": _add,
    "And": _multiply,
    "Div": np.divide,
    "Exp": np.exp,
    "Identity": np.positive,
    "IsNaN": _unless_unknown(np.zeros_like),
    "Log": np.log,
    "Mul": _multiply,
    "Neg": np.negative,
    "Not": lambda a: 1 - a,
    "Or": lambda a, b: 1 - _multiply(1 - a, 1 - b),
    "Sub": lambda a, b: _add(a, -b),
    "Where": lambda test, a, b: np.where(np.isnan(test) & (a != b), np.nan, np.where(test, a, b)),
}
