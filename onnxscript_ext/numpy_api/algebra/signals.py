"""Functions of sampled signals and curves: convolution, windows, interpolation and polynomials."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.arranging.padding import padded
from onnxscript_ext.numpy_api.indexing.searching import insertion_points, vector
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array, promote
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.numpy_api.steps import repeated
from onnxscript_ext.tensors.axes import squeeze, unsqueeze
from onnxscript_ext.tensors.operands import FLOAT
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, integer, larger, size_of, smaller
from onnxscript_ext.tensors.tensor import Kind, Tensor


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    x, y = (vector(layout.with_rank(t, 1), "a signal") for t in promote(a, v))
    start, count = _part_of_full(size_of(x, 0), size_of(y, 0), mode, 0)
    if _is_better_kernel(x, y):
        x, y = y, x
    return _slid(x, layout.flipped(y, [0]), start, count)


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    x, y = (vector(t, "a signal") for t in promote(a, v))
    n, m = size_of(x, 0), size_of(y, 0)
    start, count = _part_of_full(n, m, mode, smaller(larger(m - n, 0), 1))
    if _is_better_kernel(x, y):
        x, y = layout.flipped(y, [0]), layout.flipped(x, [0])
    return _slid(x, y, start, count)


def _is_better_kernel(x: Tensor, y: Tensor) -> bool:
    """Whether ``x`` has a fixed length, and ``y`` a longer or an unknown one."""
    (n,), (m,) = layout.dims_of(x), layout.dims_of(y)
    return isinstance(n, int) and (not isinstance(m, int) or n < m)


def _part_of_full(n: Number, m: Number, mode: str, lean: Number) -> tuple[Number, Number]:
    """Where a mode's result starts within the full one, and its length.

    ``lean`` is 1 if a middle that falls between two samples goes to the later one.
    """
    if 0 in (layout.inferred(n), layout.inferred(m)):
        raise TypeMismatch("a signal cannot be empty")
    if mode == "full":
        return 0, n + (m - 1)
    if mode == "same":
        return (smaller(n, m) - 1 + lean) // 2, larger(n, m)
    if mode == "valid":
        return smaller(n, m) - 1, larger(n, m) - smaller(n, m) + 1
    raise Refusal(f"`mode` must be 'full', 'same' or 'valid', but is {mode!r}")


def _slid(signal: Tensor, taps: Tensor, start: Number, count: Number) -> Tensor:
    """Part of the full correlation of two vectors."""
    width = size_of(taps, 0)
    margins = width - 1 - start, count + start - size_of(signal, 0)
    if signal.element == FLOAT:  # onnxruntime has Conv for no other dtype.
        is_fixed = all(isinstance(margin, int) for margin in margins)
        signal = signal if is_fixed else padded(signal, [margins])
        inputs = unsqueeze(signal, [0, 1]), unsqueeze(taps, [0, 1])
        return squeeze(apply("Conv", *inputs, pads=list(margins) if is_fixed else None), [0, 1])
    wide = padded(signal, [margins])

    def add_tap(k: Number, total: Tensor) -> tuple[Tensor]:
        window = layout.reshaped(layout.sliced(wide, 0, k, k + count), [count])
        return (total + window * layout.taken(taps, k),)

    zeros = layout.expanded(as_array(0, signal.dtype), [count])
    result: Tensor = repeated("taps", width, add_tap, zeros)[0]
    return result


def _window(shape: Callable[[Any], Any]) -> Callable[[Any], Tensor]:
    """A window, given its height at each position from -1 to 1."""

    def call(M: Any) -> Tensor:
        count = larger(integer(M, "`M`"), 0)
        doubled = as_array(2 * layout.positions(count) - (count - 1), np.float64)
        heights: Tensor = shape(doubled / larger(count - 1, 1))
        return heights.of_kind(Kind.ARRAY)

    return call


implements(np.bartlett)(_window(lambda at: 1 - abs(at)))
implements(np.hanning)(_window(lambda at: 0.5 + 0.5 * np.cos(np.pi * at)))
implements(np.hamming)(_window(lambda at: 0.54 + 0.46 * np.cos(np.pi * at)))
implements(np.blackman)(
    _window(lambda at: 0.42 + 0.5 * np.cos(np.pi * at) + 0.08 * np.cos(2 * np.pi * at))
)


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    at = as_array(x, np.float64)
    knots, heights = (vector(as_array(v, np.float64), "`xp` and `fp`") for v in (xp, fp))
    size = size_of(knots, 0)
    if layout.differ(size, size_of(heights, 0)) or layout.inferred(size) == 0:
        raise TypeMismatch(
            f"`xp` is {knots.type} and `fp` is {heights.type}: they need one length, above 0"
        )
    passed = insertion_points(knots, at, is_right=True)
    ends = kernel("Max", passed - 1, 0), kernel("Min", passed, size - 1)
    (x0, x1), (y0, y1) = ([layout.taken(v, end) for end in ends] for v in (knots, heights))
    is_outside = ends[0] == ends[1]
    slope = (y1 - y0) / kernel("Where", is_outside, 1, x1 - x0)
    line = slope * (at - x0) + y0
    is_lost = apply("IsNaN", line)  # Beside infinity.
    line = kernel("Where", is_lost, slope * (at - x1) + y1, line)
    is_flat = is_outside | (is_lost & ((at == x0) | (y0 == y1)))
    result = kernel("Where", is_flat, y0, line)
    if left is not None:
        result = kernel("Where", at < x0, as_array(left, np.float64), result)
    if right is not None:
        result = kernel("Where", at > x1, as_array(right, np.float64), result)
    with_nan: Tensor = kernel("Where", apply("IsNaN", at), at, result)
    return with_nan.of_kind(Kind.FRACTION)


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Tensor:
    coefficients, at = promote(p, x)
    start = np.zeros_like(at)

    def horner(k: Number, total: Tensor) -> tuple[Tensor]:
        return (total * at + layout.taken(coefficients, k),)

    result: Tensor = repeated("horner", size_of(coefficients, 0), horner, as_array(start))[0]
    return result


@implements(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    values = vector(x, "`x`")
    values = as_array(values, np.promote_types(values.dtype.dtype, int))
    powers = layout.positions(*layout.counts(size_of(values, 0) if N is None else N, "`N`"))
    powers = powers if increasing else layout.flipped(powers, [0])
    return np.power(unsqueeze(values, [1]), powers)
