"""Which tensors would share memory if they were NumPy's arrays."""

from __future__ import annotations

import collections
import copy
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx_ir as ir

from onnxscript_ext.tensors.tensor import Concrete, Tensor, Traced

T = TypeVar("T")

ANY_ROW = object()
"""The index of a row that a loop gives."""


class Region(NamedTuple):
    """The part of a tensor or array that a view may cover."""

    whole: Any
    spans: tuple[range, ...]
    """The positions on each axis of the whole."""
    axes: tuple[int | None, ...]
    """For each axis of the view, that of the whole; None once its positions are not known."""


def as_view(part: T, *wholes: Any, index: Any = (), is_flipped: bool = False) -> T:
    """Note that in NumPy ``part`` would be a view of one of ``wholes``, and return it."""
    items = index if isinstance(index, tuple) else (index,)
    if not isinstance(part, Tensor) or not part.dims or any(map(_makes_a_copy, items)):
        return part
    if len(wholes) == 1 and not items and not is_flipped:
        part.regions = _regions(wholes[0])
    elif all(part is not whole for whole in wholes):
        found: dict[int, Region] = {}
        for region in (region for whole in wholes for region in _regions(whole)):
            key = id(region.whole)
            if key in found and found[key][1:] != region[1:]:
                region = _all_of(region.whole)._replace(axes=())
            found[key] = _narrowed(region, items)
        step = -1 if is_flipped else 1
        part.regions = [region._replace(axes=region.axes[::step]) for region in found.values()]
    return part


def as_rearranged_view(part: T, whole: Any) -> T:
    """As `as_view`, where the axes of ``part`` are not those of ``whole``, as after a reshape."""
    if isinstance(part, Tensor) and part is not whole and (regions := _regions(whole)):
        part.regions = [region._replace(axes=()) for region in regions]
    return part


def as_any_part(part: T, *wholes: Any, or_just: Any = None) -> T:
    """Note that ``part`` may be any view of one of ``wholes``, or none, and return it.

    It may also be ``or_just`` itself.
    """
    if isinstance(part, Tensor) and part.dims:
        regions = [_all_of(region.whole) for whole in wholes for region in _regions(whole)]
        found = {id(region.whole): region for region in _regions(or_just)}
        found |= {id(region.whole): region._replace(axes=()) for region in regions}
        part.regions = list(found.values())
    return part


def as_changed(result: Tensor, original: Any) -> Tensor:
    """The result of what NumPy does in place, which therefore has the memory of the original."""
    twin = copy.copy(result)
    twin.regions = _regions(original)
    return twin


def part_at(whole: Any, index: Any) -> Tensor:
    """A stand-in for the memory that ``whole[index] = ...`` may change."""
    items = index if isinstance(index, tuple) else (index,)
    part = Concrete(np.zeros(0))
    is_basic = not any(map(_makes_a_copy, items))
    part.regions = [_narrowed(region, items) if is_basic else region for region in _regions(whole)]
    return part


def as_copy(result: Tensor, original: Tensor) -> Tensor:
    """The result of what copies in NumPy, even if it left the values as they were."""
    if result is not original:
        return result
    twin = copy.copy(result)
    twin.regions = [_all_of(copy.copy(result))]
    return twin


def may_overlap(a: Any, b: Any) -> bool:
    """Whether changing one tensor or array in place might change the other."""
    return any(itertools.starmap(_meet, itertools.product(_regions(a), _regions(b))))


def overlaps_among(values: Mapping[T, Any]) -> Callable[[Any], list[T]]:
    """A function that gives the keys of the values that `may_overlap` its argument.

    Its time does not grow with the number of tensors that have memory of their own.
    """

    def owner(region: Region) -> int | None:
        return None if isinstance(region.whole, np.ndarray) else id(region.whole)

    by_owner = collections.defaultdict(list)
    for key, value in values.items():
        for region in _regions(value):
            by_owner[owner(region)].append((key, region))
    return lambda other: [
        key
        for theirs in _regions(other)
        for key, ours in by_owner.get(owner(theirs), ())
        if _meet(ours, theirs)
    ]


def _regions(value: Any) -> list[Region]:
    if isinstance(value, Tensor) and hasattr(value, "regions"):
        return value.regions
    return [_all_of(value)] if isinstance(value, Tensor | np.ndarray) else []


def _all_of(whole: Any) -> Region:
    dims = whole.shape if isinstance(whole, np.ndarray) else whole.dims or ()
    spans = tuple(range(size if isinstance(size, int) else sys.maxsize) for size in dims)
    return Region(whole, spans, tuple(range(len(spans))))


def _makes_a_copy(item: Any) -> bool:
    if isinstance(item, Tensor):
        return item.dims != () or item.element == ir.DataType.BOOL
    is_array = isinstance(item, np.ndarray) and (item.ndim > 0 or item.dtype == bool)
    return is_array or isinstance(item, list | tuple | range | bool | np.bool_)


def _narrowed(region: Region, items: tuple[Any, ...]) -> Region:
    spans, rest = list(region.spans), list(region.axes)
    skipped = len(rest) - sum(item is not None and item is not ... for item in items)
    axes: list[int | None] = []
    for item in items:
        if item is None:
            axes.append(None)
        elif item is ...:
            axes, rest = axes + rest[:skipped], rest[skipped:]
        else:
            axis, cut = rest.pop(0) if rest else None, _known_slice(item)
            if axis is not None and cut is not None and _needs_the_size(cut, region.whole, axis):
                cut = None
            if axis is not None and cut is not None:
                spans[axis] = spans[axis][cut]
            if isinstance(item, slice):
                axes.append(None if cut is None else axis)
    return Region(region.whole, tuple(spans), (*axes, *rest))


def _needs_the_size(cut: slice, whole: Any, axis: int) -> bool:
    """Whether the slice counts from the end of an axis whose size only the run gives."""
    from_end = any(bound is not None and bound < 0 for bound in (cut.start, cut.stop, cut.step))
    return from_end and _all_of(whole).spans[axis].stop == sys.maxsize


def _known_slice(item: Any) -> slice | None:
    """The positions that an integer or slice picks, unless only the run gives them."""
    parts = (item.start, item.stop, item.step) if isinstance(item, slice) else (item,)
    if item is ANY_ROW or any(isinstance(part, Traced) for part in parts):
        return None
    bounds = [np.asarray(p.value if isinstance(p, Concrete) else p).item() for p in parts]
    return slice(*bounds) if isinstance(item, slice) else slice(bounds[0], bounds[0] + 1 or None)


def _meet(a: Region, b: Region) -> bool:
    if a.whole is b.whole:
        return all(map(_may_intersect, a.spans, b.spans))
    are_arrays = isinstance(a.whole, np.ndarray) and isinstance(b.whole, np.ndarray)
    return are_arrays and np.shares_memory(a.whole, b.whole)


def _may_intersect(a: range, b: range) -> bool:
    if not a or not b or (a.step == b.step and (a.start - b.start) % a.step):
        return False
    return min(a[0], a[-1]) <= max(b[0], b[-1]) and min(b[0], b[-1]) <= max(a[0], a[-1])
