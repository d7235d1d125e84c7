"""Measures how far rounding can move a program's results, by running it again with noise.

A float that is a small multiple of a power of two is exact in any order of evaluation. It gets no
noise, so a result that is made from such numbers alone must be equal. Any other float is disturbed
wherever it is used or made. No operator needs an error formula, and a program that magnifies
rounding shows it.
"""

import numpy as np

_LARGEST, _FINEST, _MOST_ELEMENTS = 2**13, 2**7, 400
_NOISE = {np.dtype("float32"): 2**-18, np.dtype("float64"): 2**-42}
_SAFETY = 8
"""The tolerance, in units of the largest change that the noise has caused."""
_WIDEST = 0.01
"""A tolerance beyond this part of ``1 + abs(result)`` would hide faults."""


class Undefined(Exception):
    """On these inputs the program has no result, or none that can be compared."""


def is_float(value):
    return isinstance(value, float) or (hasattr(value, "dtype") and value.dtype.kind == "f")


def _is_rounded(value):
    """For each element, whether it is too fine to be exact."""
    return np.isfinite(value) & (value * _FINEST != np.rint(value * _FINEST))


def checked(value):
    """The value, if it is small enough to compare."""
    array = np.asarray(value)
    if array.dtype.kind == "f":
        if np.isnan(array).any():
            raise Undefined("not a number")
        array = array[np.isfinite(array)]
    if np.size(value) > _MOST_ELEMENTS or (array.size and abs(array).max() > _LARGEST):
        raise Undefined("too large")
    return value


class Rounding:
    """The arithmetic of one run: plain, or with the noise of a seed in one of two directions."""

    def __init__(self, seed=None, direction=1):
        self._random = None if seed is None else np.random.default_rng(seed)
        self._direction = direction
        self.is_exact = True
        self.margins = []
        """For each decision on floats, how far they were from giving another answer."""

    def computed(self, function, *operands, error=None):
        """The result of a function that is continuous.

        ``error`` is for a function that rounds even where all numbers look exact. It maps the
        result to the size of which the error is a small part.
        """
        is_rounded = any(_is_rounded(x).any() for x in operands if is_float(x))
        result = checked(function(*map(self.used, operands)))
        if not is_float(result):
            return result
        where = error is not None or is_rounded or _is_rounded(result)
        return self._disturbed(result, where, (error or abs)(result))

    def used(self, value):
        """The value as one of its uses sees it, so that its errors do not cancel by luck."""
        if not is_float(value):
            return value
        return self._disturbed(value, _is_rounded(value), abs(value))

    def decided(self, margin):
        """Note that the run would take another turn if an element of ``margin`` crossed 0."""
        self.margins.append(np.where(np.isfinite(margin), abs(margin), 1))

    def _disturbed(self, value, where, size):
        is_exact = not np.count_nonzero(where)
        self.is_exact &= is_exact
        if self._random is None:
            return value
        # Drawn even if unused, so that the two directions of a seed stay in step.
        draw = self._random.uniform(-0.5, 0.5, np.shape(value))
        if is_exact:
            return value
        dtype = np.result_type(value)
        noise = (draw + np.copysign(0.5, draw)) * self._direction * _NOISE[dtype] * size
        moved = (value + np.where(where & np.isfinite(value), noise, 0)).astype(dtype)[()]
        return moved if hasattr(value, "dtype") else float(moved)


def with_tolerances(run):
    """The results of ``run(rounding)``, and how far each of their elements may be off."""
    plain = Rounding()
    results = run(plain)
    if any(result is None for result in results):  # As a shrunk program may give.
        raise Undefined("nothing is returned")
    if plain.is_exact:
        return results, [0] * len(results)
    # Both directions, because Relu or Max would hide the noise of one.
    noisy = [Rounding(seed, direction) for seed in range(3) for direction in (1, -1)]
    others = [run(rounding) for rounding in noisy]
    doubts = _spreads(plain.margins, [rounding.margins for rounding in noisy])
    if any(np.any(_SAFETY * doubt > gap) for doubt, gap in zip(doubts, plain.margins, strict=True)):
        raise Undefined("a decision depends on rounding")
    spreads = _spreads(results, others)
    return results, [_tolerance(*pair) for pair in zip(results, spreads, strict=True)]


def distance(first, second):
    """For each element, how far apart the two are. Equal infinities are 0 apart."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    with np.errstate(invalid="ignore"):
        return np.where(first == second, 0, abs(first - second))


def _spreads(values, other_runs):
    shapes = list(map(np.shape, values))
    if any(list(map(np.shape, others)) != shapes for others in other_runs):
        raise Undefined("a decision depends on rounding")
    columns = zip(values, *other_runs, strict=True)
    return [distance(value, others).max(axis=0) for value, *others in columns]


def _tolerance(result, spread):
    if not is_float(result):
        if spread.any():
            raise Undefined("a decision depends on rounding")
        return 0
    dtype = getattr(result, "dtype", np.dtype("float32"))  # A model returns a number as FLOAT.
    size = np.where(np.isfinite(result), abs(result), 0)
    tolerance = _SAFETY * spread + _NOISE[dtype] * size * (_is_rounded(result) | (spread > 0))
    if np.any(tolerance > _WIDEST * (1 + size)):
        raise Undefined("rounding is magnified")
    return tolerance
