"""NumPy's array makers, for sizes and items that are known only at run time.

What is made from sizes and numbers takes the dtype of the tensor it meets, as any array does.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.errors import Refusal
from onnxscript_ext.numpy_api.axes import known_rank, normal_axis
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.layout import counts, expanded, flattened, positions, with_rank
from onnxscript_ext.numpy_api.promotion import as_array, as_floats, as_operand, promote
from onnxscript_ext.numpy_api.registry import has_tensor, implements
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import INT64, cast, is_float, is_integer, operand
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.run_time_shape import RunTimeShape
from onnxscript_ext.tensors.sizes import larger, scalar
from onnxscript_ext.tensors.stacking import move_axis, stack_tensors
from onnxscript_ext.tensors.tensor import Kind, Tensor, element_for
from onnxscript_ext.tensors.views import as_copy, as_rearranged_view


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """A tensor that holds one value throughout, which takes no room in the model."""
    if dtype is not None and not has_tensor(fill_value):
        fill_value, dtype = np.array(fill_value, element_for(dtype).numpy())[()], None
    value = operand(fill_value).of_kind(Kind.TENSOR)
    value = value if dtype is None else cast(value, element_for(dtype))
    is_vector = isinstance(shape, RunTimeShape) or (isinstance(shape, Tensor) and shape.dims != ())
    if is_vector:
        return apply("Expand", value, cast(operand(shape), INT64)).of_kind(Kind.ARRAY)
    sizes = counts(shape, "a size")
    filled = expanded(value, sizes) if value.dims else apply("Expand", value, sizes)
    return filled.of_kind(Kind.ARRAY)


@implements(np.zeros, np.empty)
def _zeros(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 0.0, dtype)


@implements(np.ones)
def _ones(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 1.0, dtype)


@implements(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    like = operand(a)
    if shape is None:
        is_fixed = like.dims is not None and all(isinstance(size, int) for size in like.dims)
        shape = like.dims if is_fixed else apply("Shape", like.of_kind(Kind.TENSOR))
    return full(shape, fill_value, like.dtype if dtype is None else dtype)


@implements(np.zeros_like, np.empty_like)
def _zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return _full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def _ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return _full_like(a, 1, dtype, shape=shape)


@implements(np.array)
def _array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Tensor:
    tensor = _of_nesting(object, dtype)
    tensor = with_rank(tensor, ndmin) if ndmin else tensor
    if not isinstance(object, Tensor):
        return tensor
    if copy or tensor.element != object.element:
        return as_copy(tensor, object)
    return as_rearranged_view(tensor, object) if ndmin or object.dims == () else object


def _of_nesting(value: Any, dtype: Any) -> Tensor:
    """Nested items as one tensor. Each goes straight to the dtype, so that none is rounded."""
    is_listed = isinstance(value, list | tuple) and not getattr(value, "has_run", False)
    if dtype is None or not is_listed or (isinstance(value, TrackedList) and not value):
        return as_array(value, dtype)
    wanted = element_for(dtype).numpy()
    items = [
        _of_nesting(item, dtype) if has_tensor(item) else as_array(np.array(item, wanted))
        for item in value
    ]
    return stack_tensors(items, 0)


@implements(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None, *, copy: bool | None = None) -> Tensor:
    return _array(a, dtype, copy=copy)


@implements(np.ascontiguousarray)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Tensor:
    return _array(a, dtype, copy=None, ndmin=1)


@implements(np.copy, method="copy")
def _copy(a: Any) -> Tensor:
    return as_copy(operand(a), a)


@implements(np.astype)
def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Tensor:
    return operand(x).astype(dtype, copy=copy)


@implements(np.arange)
def _arange(start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    bounds = (0, start) if stop is None else (0 if start is None else start, stop)
    given = [scalar(operand(b), "a bound of np.arange") for b in (*bounds, step)]
    if engine().known(given[2]) == 0:
        raise Refusal("the step of np.arange cannot be zero")
    if any(tensor.element is None for tensor in given):
        values = apply("Range", *given)
    else:
        values = _range(*promote(*given))
    return (values if dtype is None else cast(values, element_for(dtype))).of_kind(Kind.ARRAY)


def _range(start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    if not is_float(start.element):
        return apply("Range", *(cast(bound, INT64) for bound in (start, stop, step)))
    # Range adds the step again and again, and so drifts.
    count = cast(apply("Ceil", (stop - start) / step), INT64)
    values: Tensor = start + positions(count) * ((start + step) - start)
    return values


@implements(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    first, last = map(as_floats, promote(start, stop))
    (count,) = counts(num, "the number of samples")
    gaps = larger(count - 1 if endpoint else count, 1)
    step = (last - first) / gaps
    index = unsqueeze(positions(count), range(1, known_rank(step) + 1))
    values = index * step + first
    if endpoint:
        values = kernel("Where", index == gaps, last, values)
    values = move_axis(values, 0, normal_axis(axis, known_rank(values)))
    if dtype is not None:
        is_whole = is_integer(element_for(dtype))
        values = cast(apply("Floor", values) if is_whole else values, element_for(dtype))
    if not retstep:
        return values
    return values, kernel("Where", as_array(count > int(endpoint)), step, np.nan)


@implements(np.logspace)
def _logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Tensor:
    if known_rank(as_operand(base)):
        raise Refusal("np.logspace of a tensor takes one `base`")
    return as_array(apply("Pow", *promote(base, _linspace(start, stop, num, endpoint))), dtype)


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise Refusal(f"`indexing` must be 'xy' or 'ij', but is {indexing!r}")
    vectors, places = [flattened(as_array(x)) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        places[:2] = places[1::-1]
    shape = [vectors[place].shape[0] for place in places]
    grids = []
    for given, vector, place in zip(xi, vectors, places, strict=True):
        grid = unsqueeze(vector, [axis for axis in range(len(xi)) if axis != place])
        grid = grid if sparse else expanded(grid, shape)
        grid = grid.of_kind(max(as_operand(given).kind, Kind.ARRAY))
        grids.append(as_copy(grid, given) if copy else as_rearranged_view(grid, given))
    return tuple(grids)


@implements(np.indices)
def _indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    ranges = [as_array(positions(size), dtype) for size in counts(dimensions, "a size")]
    grids = _meshgrid(*ranges, sparse=sparse, indexing="ij")
    return grids if sparse else stack_tensors(list(grids), 0)
