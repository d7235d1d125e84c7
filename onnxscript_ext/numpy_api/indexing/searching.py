"""NumPy's functions that find positions in a tensor, and count what falls at each."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.arranging.creation import full
from onnxscript_ext.numpy_api.axes import known_rank
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import (
    as_array,
    as_floats,
    as_operand,
    promote,
    widening_half,
)
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.numpy_api.steps import repeated
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import BOOL, DOUBLE, INT64, cast, is_float
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, integer, larger, size_of
from onnxscript_ext.tensors.syntax.indexing import failing_if
from onnxscript_ext.tensors.tensor import Kind, Tensor

MOST_COMPARED = 32
"""In a longer table, bisection is cheaper than a comparison with every entry."""


def vector(value: Any, role: str) -> Tensor:
    """An argument that must have one axis."""
    x = as_array(value)
    if known_rank(x) != 1:
        raise TypeMismatch(f"{role} must be a vector, but is {x.type}")
    return x


def _coordinates(x: Tensor) -> Tensor:
    """The positions of the elements that are not zero, with one row for each axis."""
    return apply("NonZero", cast(x, BOOL))


@implements(np.nonzero, method="nonzero")
def _nonzero(a: Any) -> tuple[Tensor, ...]:
    x = as_array(a)
    if not known_rank(x):
        raise TypeMismatch("np.nonzero takes no scalar", "Write np.nonzero(np.atleast_1d(x)).")
    found = _coordinates(x)
    return tuple(layout.taken(found, axis) for axis in range(known_rank(x)))


@implements(np.flatnonzero)
def _flatnonzero(a: Any) -> Tensor:
    return _nonzero(layout.flattened(as_array(a)))[0]


@implements(np.argwhere)
def _argwhere(a: Any) -> Tensor:
    x = as_array(a)
    found = apply("Transpose", _coordinates(layout.with_rank(x, 1)))
    return found if known_rank(x) else layout.sliced(found, 1, 0, 0)


def insertion_points(table: Tensor, values: Tensor, *, is_right: bool) -> Tensor:
    """For each value, how many entries of a sorted vector of the same dtype come before it."""
    if table.element == BOOL:
        table, values = cast(table, INT64), cast(values, INT64)

    def precedes(entry: Tensor, value: Tensor) -> Tensor:
        before = entry <= value if is_right else entry < value
        if is_float(value.element):  # NaN sorts last.
            is_nan = apply("IsNaN", value)
            before |= is_nan if is_right else is_nan & (entry == entry)
        return cast(before, INT64)

    size = size_of(table, 0)
    if isinstance(size, int) and 0 < size <= MOST_COMPARED:
        rank = known_rank(values)
        total: Tensor = kernel(
            "ReduceSum", precedes(table, unsqueeze(values, [rank])), [rank], keepdims=0
        )
        return total

    def halve(_: Number, first: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
        # The answer is one of the `answers` positions from `first`. With one left, nothing moves.
        half = apply("Div", answers, 2)
        return first + half * precedes(
            layout.taken(table, first + (half - 1)), values
        ), answers - half

    start = as_array(np.zeros_like(values, np.int64))
    found: Tensor = repeated("bisection", _bit_length(size), halve, start, as_array(size + 1))[0]
    return found


def _bit_length(size: Number) -> Number:
    if isinstance(size, int):
        return size.bit_length()
    powers = as_array(2 ** np.arange(48))
    return integer(kernel("ReduceSum", cast(powers <= size, INT64), keepdims=0), "a count")


@implements(np.searchsorted, method="searchsorted")
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    if side not in ("left", "right"):
        raise Refusal(f"`side` must be 'left' or 'right', but is {side!r}")
    table, values = promote(a, v)
    table = vector(table, "what is searched")
    if sorter is not None:
        table = layout.taken(table, layout.as_indices(sorter, "`sorter`"))
    return insertion_points(table, values, is_right=side == "right")


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges, values = promote(bins, x)
    edges = vector(edges, "`bins`")
    known, size = engine().known(as_operand(bins)), size_of(edges, 0)

    def rising() -> Any:
        return insertion_points(edges, values, is_right=not right)

    def falling() -> Any:
        return size - insertion_points(layout.flipped(edges, [0]), values, is_right=not right)

    if known is not None:
        return falling() if np.any(known[:1] > known[-1:]) else rising()
    falls = np.any(np.greater(layout.sliced(edges, 0, 0, 1), layout.sliced(edges, 0, -1)))
    return kernel("Where", falls, falling(), rising())


def counted(index: Tensor, length: Number, weights: Tensor | None = None) -> Tensor:
    """How often each position below ``length`` occurs in a vector, or its total weight."""
    weights = as_array(np.ones_like(index) if weights is None else weights)
    totals = as_array(full(length, 0, weights.dtype))
    return apply("ScatterElements", totals, index, weights, reduction="add")


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Tensor:
    index = vector(layout.as_indices(x, "what np.bincount counts"), "what np.bincount counts")
    largest = integer(kernel("ReduceMax", kernel("Pad", index, [0, 1], -1), keepdims=0), "a size")
    length = larger(largest + 1, *layout.counts(minlength, "`minlength`"))
    # ScatterElements would count a negative number from the end. Past the end, it fails.
    index = kernel("Where", index < 0, length, index)
    if weights is None:
        return counted(index, length)
    return counted(index, length, as_array(weights, np.float64)).of_kind(Kind.FRACTION)


@implements(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Tensor, Tensor]:
    if isinstance(bins, str):
        raise Refusal(f"np.histogram of a tensor has no rule {bins!r}", "Give the number of bins.")
    x = layout.flattened(as_array(a))
    edges = as_operand(bins) if known_rank(as_operand(bins)) else _even_edges(x, bins, range)
    table, values = promote(as_array(edges), x)
    size = size_of(table, 0)
    slots = insertion_points(table, values, is_right=True)
    slots = kernel("Where", values == layout.taken(table, -1), size - 1, slots)
    each = layout.flattened(as_array(np.ones_like(slots) if weights is None else weights))
    add_up = widening_half(functools.partial(counted, slots, size + 1))
    totals = layout.sliced(add_up(each), 0, 1, -1)
    if not density:
        return totals, edges
    widths = as_array(np.diff(as_array(edges)), np.float64)
    shares = cast(totals, DOUBLE)
    return (shares / widths / np.sum(shares)).of_kind(Kind.FRACTION), edges


def _even_edges(x: Tensor, bins: Any, limits: Any) -> Tensor:
    values = as_floats(x)
    is_given = limits is not None
    if not is_given:
        is_empty = as_array(size_of(x, 0) == 0)
        limits = (
            kernel("Where", is_empty, default, kernel(name, values, keepdims=0))
            for default, name in ((0.0, "ReduceMin"), (1.0, "ReduceMax"))
        )
    low, high = map(as_floats, promote(*limits))
    low = failing_if(low > high, low) if is_given else low
    margin = as_array(low == high, low.dtype) / 2
    count = integer(bins, "`bins`")
    if isinstance(count, int) and count < 1:
        raise TypeMismatch("`bins` must be positive")
    return as_array(np.linspace(low - margin, high + margin, count + 1), values.dtype)


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> tuple[Tensor, ...]:
    sizes, found = layout.counts(shape, "a size"), []
    rest = within(layout.as_indices(indices, "`indices`"), math.prod(sizes))
    for size in sizes[:0:-1]:
        found.append(rest % size)
        rest = apply("Div", rest, size)
    return rest, *found[::-1]


@implements(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    sizes = layout.counts(dims, "a size")
    return sum(
        within(layout.as_indices(index, "an index"), size) * math.prod(sizes[axis + 1 :])
        for axis, (index, size) in enumerate(zip(multi_index, sizes, strict=True))
    )


def within(index: Tensor, size: Number) -> Tensor:
    """The same positions, but the run fails if one is not below ``size``, or is negative."""
    is_outside = cast((index < 0) | (index >= size), INT64)
    result: Tensor = index + layout.taken(as_array([0]), is_outside)
    return result
