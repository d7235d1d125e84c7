"""``np.pad``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxscript_ext.dims.algebra import less_equal
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.axes import known_rank, normal_axis
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import is_float
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, larger, size_of, smaller
from onnxscript_ext.tensors.syntax.indexing import failing_if
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import as_copy

_Widths = Sequence[tuple[Number, Number]]
"""For each axis, how much to add before it and after it."""


def _reflected(index: Tensor, size: Number) -> Any:
    index = index % larger(2 * size - 2, 1)
    return kernel("Min", index, 2 * size - 2 - index)


def _mirrored(index: Tensor, size: Number) -> Any:
    index = index % larger(2 * size, 1)
    return kernel("Min", index, 2 * size - 1 - index)


_SOURCES: dict[str, Callable[[Tensor, Number], Tensor]] = {
    "reflect": _reflected,
    "symmetric": _mirrored,
    "wrap": lambda index, size: index % larger(size, 1),
}
"""For a position that may lie outside an axis, the position from which it is copied."""

_STATISTICS: dict[str, Callable[..., Any]] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_MODES = ("constant", "empty", "edge", *_SOURCES, *_STATISTICS)


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    x = as_array(array)
    if mode not in _MODES:
        raise Refusal(f"np.pad of a tensor has no mode {mode!r}", f"It has {', '.join(_MODES)}.")
    if constant_values is not None and mode != "constant":
        raise Refusal(f"np.pad takes no `constant_values` in the mode {mode!r}")
    pairs = _pairs(pad_width, known_rank(x), "pad_width")
    widths = [(a, b) for a, b in (layout.counts(pair, "the width of a pad") for pair in pairs)]
    if unproved := [n for pair in widths for n in pair if not layout.is_at_least(n, 0)]:
        x = failing_if(functools.reduce(smaller, unproved) < 0, x)  # Pad would crop.
    if constant_values is not None:
        x = _with_constants(x, widths, _pairs(constant_values, len(widths), "constant_values"))
    elif mode in ("constant", "empty"):
        x = padded(x, widths)
    elif mode == "edge" or (mode == "reflect" and _reflects_once(x, widths)):
        x = padded(x, widths, mode=mode)
    else:
        for axis, pair in enumerate(widths):
            x = x if _is_idle(pair) else _extended(x, axis, *pair, mode)
    return as_copy(x, array)


def padded(x: Tensor, widths: _Widths, value: Any = None, mode: str | None = None) -> Tensor:
    """The tensor with a border, as one Pad. It holds zeros unless a value or a mode is given."""
    if all(map(_is_idle, widths)):
        return x
    before, after = zip(*widths, strict=True)
    result: Tensor = kernel("Pad", x, [*before, *after], value, mode=mode)
    return result


def _is_idle(pair: tuple[Number, Number]) -> bool:
    return all(isinstance(width, int) and not width for width in pair)


def _pairs(value: Any, rank: int, name: str) -> list[tuple[Any, Any]]:
    """An argument that is broadcast to two items for each axis."""
    if isinstance(value, dict):
        by_axis = {normal_axis(axis, rank): item for axis, item in value.items()}
        return [_pairs(by_axis.get(axis, 0), 1, name)[0] for axis in range(rank)]

    def is_several(item: Any) -> bool:
        return isinstance(item, list | tuple) or bool(getattr(item, "ndim", 0))

    def spread(items: list[Any], count: int) -> list[Any]:
        if len(items) not in (1, count):
            raise TypeMismatch(f"`{name}` must give one item, a pair, or a pair for each axis")
        return items if len(items) == count else items * count

    given = list(value) if is_several(value) else [value]
    rows = [list(row) for row in given] if all(map(is_several, given)) else [given]
    return [(a, b) for a, b in (spread(row, 2) for row in spread(rows, rank))]


def _with_constants(x: Tensor, widths: _Widths, values: list[tuple[Any, Any]]) -> Tensor:
    def fill(value: Any) -> Tensor | None:
        known = engine().known(as_array(value))
        if known is None:
            return as_array(value, x.dtype)
        return None if known == 0 else as_array(known.astype(x.dtype)[()])

    if all(value is values[0][0] for pair in values for value in pair):
        return padded(x, widths, fill(values[0][0])) if values else x
    for axis, ((before, after), pair) in enumerate(zip(widths, values, strict=True)):
        for side, value in zip([(before, 0), (0, after)], pair, strict=True):
            x = padded(x, [side if k == axis else (0, 0) for k in range(len(widths))], fill(value))
    return x


def _reflects_once(x: Tensor, widths: _Widths) -> bool:
    """Whether each border is shorter than its axis, as onnxruntime's Pad needs."""
    return all(
        _is_idle(pair)
        or all(size is not None and n is not None and less_equal(n + 1, size) for n in sides)
        for size, pair in zip(layout.dims_of(x), widths, strict=True)
        for sides in [[layout.inferred(width) for width in pair]]
    )


def _extended(x: Tensor, axis: int, before: Number, after: Number, mode: str) -> Tensor:
    size = size_of(x, axis)
    if mode in _SOURCES:
        index = layout.positions(before + size + after) - before
        return layout.taken(x, _SOURCES[mode](index, size), axis)
    value = _STATISTICS[mode](x, axis=axis, keepdims=True)
    if is_float(value.element) and not is_float(x.element):
        value = apply("Round", as_array(value))
    value, ones = as_array(value, x.dtype), [1] * (known_rank(x) - axis - 1)
    first, last = (apply("Expand", value, [width, *ones]) for width in (before, after))
    return layout.joined([first, x, last], axis)
