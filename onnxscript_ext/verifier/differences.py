"""Whether two values agree, and how they differ if not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_HALF_TOLERANCE = 0.01


class Difference(Exception):
    """Two values do not agree. The message says how."""


@dataclass(frozen=True)
class Tolerance:
    """How far a value may lie from the wanted one."""

    rtol: float
    atol: float
    share: float = 0.0
    """Of the largest wanted element, by which any element may be off."""
    reach: float = 2.0
    """How many times as far off as the alternatives an element may be."""
    through_float16: bool = False
    """Whether wider floats may have been computed in float16, and be only that precise."""

    def gap(self, want: Any, got: Any, alternatives: Sequence[Any] = ()) -> float:
        """The largest difference between floats. Raises Difference if the values do not agree.

        ``alternatives`` are other results that are as right as ``want``, having rounded otherwise.
        """
        if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
            want, got = (np.array([values[key] for key in want]) for values in (want, got))
        if isinstance(want, list) and isinstance(got, list):
            if len(want) != len(got):
                raise Difference(f"its length is {len(got)}, not {len(want)}")
            lists = [a for a in alternatives if isinstance(a, list) and len(a) == len(want)]
            items = zip(want, got, *lists, strict=True)
            return max((self.gap(a, b, others) for a, b, *others in items), default=0.0)
        if isinstance(want, list) != isinstance(got, list):
            raise Difference(f"it is {'' if isinstance(got, list) else 'not '}a sequence")
        want, got = np.asarray(want), np.asarray(got)
        if (want.dtype, want.shape) != (got.dtype, got.shape):
            raise Difference(
                f"it is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
            )
        close = self._close(want, got)
        wrong = ~close
        if wrong.any() and want.dtype.kind in "fiub" and (alternatives or self.share):
            wrong &= ~self._excused(want, got, alternatives)
        if wrong.any():
            at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            raise Difference(
                f"{wrong.sum()} of {wrong.size} elements; "
                f"at {list(at)} it is {got[at]!s}, not {want[at]!s}"
            )
        if want.dtype.kind != "f":
            return 0.0
        counted = close & np.isfinite(want)
        return float(np.abs(got[counted].astype(np.float64) - want[counted]).max(initial=0.0))

    def allows(self, want: Any, got: Any, alternatives: Sequence[Any] = ()) -> bool:
        """Whether the values agree."""
        try:
            self.gap(want, got, alternatives)
        except Difference:
            return False
        return True

    def _close(self, want: np.ndarray, got: np.ndarray) -> np.ndarray:
        if want.dtype.kind != "f":
            return np.asarray(got == want)
        rtol, atol = self.rtol, self.atol
        if want.dtype.itemsize == 2:
            rtol, atol = max(rtol, _HALF_TOLERANCE), max(atol, _HALF_TOLERANCE)
        elif self.through_float16:  # Scaled, or any two small outputs would agree.
            scale = min(1.0, _largest(want))
            rtol, atol = max(rtol, _HALF_TOLERANCE), max(atol, _HALF_TOLERANCE * scale)
        with np.errstate(all="ignore"):
            return np.asarray(np.isclose(got, want, rtol, atol, equal_nan=True))

    def _excused(
        self, want: np.ndarray, got: np.ndarray, alternatives: Sequence[Any]
    ) -> np.ndarray:
        exact = want.astype(np.float64)
        slack = np.full(want.shape, self.share * _largest(exact))
        excused = np.zeros(want.shape, bool)
        with np.errstate(all="ignore"):
            for other in alternatives:
                if isinstance(other, np.ndarray) and other.shape == want.shape:
                    excused |= self._close(other.astype(want.dtype), got)
                    spread = np.nan_to_num(np.abs(other - exact), nan=0, posinf=0)
                    slack = np.maximum(slack, self.reach * spread)
            return np.asarray(excused | ((slack > 0) & (np.abs(got - exact) <= slack + self.atol)))


def _largest(values: np.ndarray) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))
