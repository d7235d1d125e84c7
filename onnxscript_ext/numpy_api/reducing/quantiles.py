"""NumPy's medians, quantiles and percentiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.axes import known_rank, normal_axes
from onnxscript_ext.numpy_api.indexing.sorting import sorted_with_order
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array, as_floats, as_operand
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.axes import squeeze, unsqueeze
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import DOUBLE, INT64, cast, is_float
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.tensors.syntax.indexing import failing_if
from onnxscript_ext.tensors.tensor import PYTHON_KINDS, Kind, Tensor

_ROUNDINGS = {"lower": "Floor", "higher": "Ceil", "nearest": "Round"}
_METHODS = ("linear", "midpoint", *_ROUNDINGS)


class _Samples:
    """A tensor whose chosen axes are merged into the last, and sorted along it."""

    def __init__(self, x: Tensor, axis: Any, *, skips_nan: bool) -> None:
        self._axes = normal_axes(axis, known_rank(x))
        self._last = known_rank(x) - len(self._axes)
        rows = layout.merged(layout.moved_last(x, self._axes), [1] * self._last + [len(self._axes)])
        self._sorted, _ = sorted_with_order(rows, self._last)
        self._skips_nan = skips_nan and is_float(x.element)
        self.count: Any = size_of(rows, self._last)
        """How many samples count: a number, or a column with one for each row."""
        if self._skips_nan:
            self.count = self.count - kernel("ReduceSum", cast(apply("IsNaN", rows), INT64), [-1])

    def at(self, ranks: Any) -> Tensor:
        """The samples of these ranks, along the last axis. A NaN that counts spoils its row."""
        index, values = layout.with_rank(as_array(ranks, np.int64), 1), self._sorted
        if is_float(values.element):  # An empty row gives NaN, as in NumPy.
            values = kernel("Pad", values, [0] * (2 * self._last + 1) + [1], np.nan)
        if self._skips_nan:
            return apply("GatherElements", values, index, axis=-1)
        picked = layout.taken(values, index, -1)
        if not is_float(values.element):
            return picked
        largest = layout.taken(values, [self.count - 1], -1)
        result: Tensor = kernel("Where", apply("IsNaN", largest), largest, picked)
        return result

    def shaped(self, results: Tensor, shape: tuple[Any, ...], keepdims: bool) -> Tensor:
        """Results along the last axis, with that axis in front and in this shape."""
        if shape:
            results = move_axis(results, self._last, 0)
            results = layout.reshaped(results, [*shape, *results.shape[1:]])
        else:
            results = squeeze(results, [self._last])
        return unsqueeze(results, sorted(len(shape) + k for k in self._axes if keepdims))


def _median(a: Any, axis: Any, keepdims: bool, *, skips_nan: bool) -> Tensor:
    samples = _Samples(as_floats(a), axis, skips_nan=skips_nan)
    lower, upper = (samples.count - 1) // 2, samples.count // 2
    if isinstance(lower, int) and lower == upper:
        return samples.shaped(samples.at(lower), (), keepdims)
    low, high = samples.at(lower), samples.at(upper)
    return samples.shaped(kernel("Where", low == high, low, (low + high) / 2), (), keepdims)


def _quantile(
    a: Any, q: Any, axis: Any, method: str, keepdims: bool, *, whole: int, skips_nan: bool
) -> Tensor:
    if method not in _METHODS:
        raise Refusal(f"a quantile has no method {method!r} here", f"It has {', '.join(_METHODS)}.")
    levels = as_operand(q)
    known = engine().known(levels)
    if known is not None and not np.all((known >= 0) & (known <= whole)):
        raise TypeMismatch(f"`q` must lie between 0 and {whole}")
    x = as_array(a) if method in _ROUNDINGS else as_floats(a)
    samples = _Samples(x, axis, skips_nan=skips_nan)
    parts = layout.flattened(cast(levels, DOUBLE))
    if known is None:
        parts = failing_if(~np.all((parts >= 0) & (parts <= whole)), parts)
    place = (parts if whole == 1 else parts / whole) * as_array(samples.count - 1, np.float64)
    if method in _ROUNDINGS:
        return samples.shaped(samples.at(apply(_ROUNDINGS[method], place)), levels.shape, keepdims)

    below, above = apply("Floor", place), apply("Ceil", place)
    is_number = levels.kind in PYTHON_KINDS and levels.dims == ()
    dtype = x.dtype if is_number else np.result_type(x.dtype.dtype, levels.dtype.dtype)
    weight = as_array(place - below if method == "linear" else (above - below) / 2, dtype)
    low, high = samples.at(below), samples.at(above)
    low, high, gap = (as_array(value, dtype) for value in (low, high, high - low))
    between = kernel("Where", weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    result = samples.shaped(between, levels.shape, keepdims)
    is_widened = result.element != x.element and levels.kind is not Kind.TENSOR
    return result.of_kind(Kind.FRACTION) if is_widened else result


def _median_function(*, skips_nan: bool) -> Callable[..., Tensor]:
    def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        return _median(a, axis, keepdims, skips_nan=skips_nan)

    return median


def _quantile_function(whole: int, *, skips_nan: bool) -> Callable[..., Tensor]:
    def quantile(
        a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Tensor:
        return _quantile(a, q, axis, method, keepdims, whole=whole, skips_nan=skips_nan)

    return quantile


implements(np.median)(_median_function(skips_nan=False))
implements(np.nanmedian)(_median_function(skips_nan=True))
implements(np.quantile)(_quantile_function(1, skips_nan=False))
implements(np.nanquantile)(_quantile_function(1, skips_nan=True))
implements(np.percentile)(_quantile_function(100, skips_nan=False))
implements(np.nanpercentile)(_quantile_function(100, skips_nan=True))
