"""NumPy's functions that treat a tensor as a set of values."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.axes import known_rank, normal_axis
from onnxscript_ext.numpy_api.indexing.searching import MOST_COMPARED, counted, insertion_points
from onnxscript_ext.numpy_api.indexing.sorting import sorted_with_order
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array, promote
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.operands import INT64, cast, is_float
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.tensors.tensor import Tensor

_Distinct = tuple[Tensor, Tensor, Tensor, Tensor]
"""As Unique gives them: the values, their first positions, the inverse and the counts."""


def _distinct(x: Tensor, equal_nan: bool) -> _Distinct:
    """The distinct values of a vector."""
    if not is_float(x.element):
        found: _Distinct = kernel("Unique", x, outputs=4)
        return found
    # onnxruntime's Unique takes NaN to be equal to any number.
    values, order = sorted_with_order(x, 0)
    before = layout.taken(values, layout.positions(size_of(x, 0)) - 1)
    repeats = values == before
    repeats = repeats | apply("IsNaN", before) if equal_nan else repeats
    starts = ~repeats | (layout.positions(size_of(x, 0)) == 0)
    groups = kernel("CumSum", cast(starts, INT64), 0) - 1
    firsts = apply("Compress", order, starts, axis=0)
    inverse = apply("ScatterElements", groups, order, groups)
    return layout.taken(x, firsts), firsts, inverse, counted(groups, size_of(firsts, 0))


def _distinct_slices(x: Tensor, axis: int) -> _Distinct:
    codes = x
    if is_float(x.element):
        codes = layout.reshaped(_distinct(layout.flattened(x), False)[2], x.shape)
    _, firsts, inverse, counts = kernel("Unique", codes, axis=axis, outputs=4)
    return layout.taken(x, firsts, axis), firsts, inverse, counts


@implements(np.unique)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    x = as_array(ar)
    axis = None if axis is None else normal_axis(axis, known_rank(x))
    if axis is None or known_rank(x) == 1:
        values, firsts, inverse, counts = _distinct(layout.flattened(x), equal_nan)
        inverse = layout.reshaped(inverse, x.shape) if return_inverse else inverse
    else:
        values, firsts, inverse, counts = _distinct_slices(x, axis)
    asked = zip(
        (firsts, inverse, counts), (return_index, return_inverse, return_counts), strict=True
    )
    extras = [result for result, is_wanted in asked if is_wanted]
    return (values, *extras) if extras else values


@implements(np.unique_values)
def _unique_values(x: Any) -> Any:
    return _unique(x, equal_nan=False)


def _register_named(function: Any, **asked: bool) -> None:
    results = type(function([0]))

    @implements(function)
    def named(x: Any) -> Any:
        return results(*_unique(x, equal_nan=False, **asked))


_register_named(np.unique_counts, return_counts=True)
_register_named(np.unique_inverse, return_inverse=True)
_register_named(np.unique_all, return_index=True, return_inverse=True, return_counts=True)


@implements(np.isin)
def _isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    x, members = promote(element, test_elements)
    members = layout.flattened(members)
    size = size_of(members, 0)
    if isinstance(size, int) and size <= MOST_COMPARED:
        found: Any = np.any(unsqueeze(x, [known_rank(x)]) == members, axis=-1)
    else:
        table, _ = sorted_with_order(members, 0)
        places = insertion_points(table, x, is_right=False)
        found = (layout.taken(kernel("Pad", table, [0, 1]), places) == x) & (places < size)
    return ~found if invert else found


@implements(np.union1d)
def _union1d(ar1: Any, ar2: Any) -> Any:
    return _unique(np.concatenate(promote(ar1, ar2), axis=None))


@implements(np.intersect1d)
def _intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Tensor:
    first, second = promote(ar1, ar2)
    values = _unique(first)
    return apply("Compress", values, _isin(values, second), axis=0)


@implements(np.setdiff1d)
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Tensor:
    values = layout.flattened(as_array(ar1)) if assume_unique else _unique(ar1)
    return apply("Compress", values, _isin(values, ar2, invert=True), axis=0)
