"""What an array holds after ``x[index] = value``, ``np.add.at`` and the like, as a new tensor.

Nothing changes a tensor. `language.statements.places` puts the new one where the old one was.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api.axes import known_rank, normal_axis
from onnxscript_ext.numpy_api.indexing.taking import along_axis, wrapped
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.layout import flattened, reshaped
from onnxscript_ext.numpy_api.promotion import as_array, as_operand
from onnxscript_ext.numpy_api.registry import checked, implements, name_of
from onnxscript_ext.tensors.axes import squeeze, unsqueeze
from onnxscript_ext.tensors.operands import BOOL, FLOAT, adapt, cast, is_float, is_integer
from onnxscript_ext.tensors.operators import apply, call_operator
from onnxscript_ext.tensors.rows import with_row, with_rows
from onnxscript_ext.tensors.sizes import Number, count_of, size_of, smaller
from onnxscript_ext.tensors.syntax import indexing
from onnxscript_ext.tensors.syntax.indexing import is_scalar, subscript
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor

F = TypeVar("F", bound=Callable[..., Tensor])

CHANGERS: dict[Any, Callable[..., Tensor]] = {}
"""For each function that changes its first argument, what gives that argument's new value."""

_REDUCTION_OPSET = 18
_ALL = slice(None)


def assigned(array: Any, index: Any, value: Any) -> Tensor:
    """The array after ``array[index] = value``."""
    target, items = as_array(array), indexing.index_items(index)
    known_rank(target)
    new = _converted(value, target)
    masks = [item for item in items if isinstance(item, Tensor) and item.element == BOOL]
    if len(items) == len(masks) == 1 and new.dims == () and masks[0].dims:
        indexing.without_ellipsis(target, items)
        mask = indexing.checked_mask(target, 0, masks[0])
        mask = unsqueeze(mask, range(known_rank(mask), known_rank(target)))
        return kernel("Where", mask, new, target)  # type: ignore[no-any-return]
    tensors = (item for item in items if isinstance(item, Tensor))
    if not indexing.is_separable(items) or any(known_rank(item) > 1 for item in tensors):
        return _scattered(target, tuple(items), new)
    items = indexing.without_ellipsis(target, items)
    kept = [item for item in items if not is_scalar(item)]
    new = _fitted(new, subscript(target, tuple(items)))
    new = squeeze(new, [axis for axis, item in enumerate(kept) if item is None])
    return _replaced(target, [item for item in items if item is not None], new)


def _converted(value: Any, target: Tensor) -> Tensor:
    """The value in the target's dtype. As in NumPy, only a Python integer must fit it."""
    new, element = as_operand(value), target.element
    assert element is not None
    keeps_value = is_float(element) or (is_integer(element) and is_integer(new.element))
    return (adapt if new.kind is Kind.NUMBER and keeps_value else cast)(new, element)


def _fitted(value: Tensor, part: Tensor) -> Tensor:
    """The value broadcast to the shape of the part that it replaces."""
    given, wanted = value.dims, part.dims or ()
    spare = max(known_rank(value) - len(wanted), 0)
    pairs = list(zip(reversed(given or ()), (*reversed(wanted), *[1] * spare), strict=False))
    if any(isinstance(a, int) and isinstance(b, int) and a not in (1, b) for a, b in pairs):
        raise TypeMismatch(f"{value.type} is assigned to a part that is {part.type}")
    value = squeeze(value, range(spare))
    if value.dims == wanted and None not in wanted:
        return value
    shape = list(part.shape)
    value = apply("Expand", value, shape)
    # Expand would also grow a size of 1 to the value's, where NumPy fails.
    return value if value.dims == wanted and None not in wanted else reshaped(value, shape)


def _replaced(target: Tensor, items: list[Any], new: Tensor) -> Tensor:
    """The target with a part replaced, given an item for each of its first axes."""
    cuts = [k for k, item in enumerate(items) if not (isinstance(item, slice) and _is_all(item))]
    if not cuts:  # The array that was assigned may yet be changed in place.
        return Concrete(new.value.copy()) if isinstance(new, Concrete) else new
    axis = min(cuts, key=lambda k: not is_scalar(items[k]))  # A row first, as it is the least.
    item, before, after = items[axis], items[:axis], items[axis + 1 :]
    if len(cuts) > 1:
        rest = [*before, *after] if is_scalar(item) else [*before, _ALL, *after]
        new = _replaced(subscript(target, (*[_ALL] * axis, item)), rest, new)
    if is_scalar(item):
        return with_row(target, axis, item, new)
    if isinstance(item, slice) and item.step is None:
        return _spliced(target, axis, item, new)
    if isinstance(item, slice) or item.element == BOOL:
        item = subscript(apply("Range", 0, size_of(target, axis), 1), item)
    return with_rows(target, axis, item, new)


def _spliced(target: Tensor, axis: int, part: slice, new: Tensor) -> Tensor:
    """The target with adjacent rows replaced. Concat copies blocks, and a scatter elements."""
    before, pieces = (_ALL,) * axis, [new]
    start: Number = 0
    if part.start is not None:
        pieces.insert(0, subscript(target, (*before, slice(part.start))))
        start = size_of(pieces[0], axis)
    if part.stop is not None:
        pieces.append(subscript(target, (*before, slice(start + size_of(new, axis), None))))
    joined = apply("Concat", *(piece.of_kind(Kind.TENSOR) for piece in pieces), axis=axis)
    return reshaped(joined, list(target.shape))


def _is_all(item: slice) -> bool:
    return item.start is None and item.stop is None and item.step is None


def _scattered(target: Tensor, index: Any, new: Tensor, reduction: str | None = None) -> Tensor:
    """Put each element of the value at its place in the flattened target, in order."""
    numbered = reshaped(apply("Range", 0, count_of(target), 1), list(target.shape))
    places = subscript(numbered, index)
    inputs = [flattened(target), flattened(places), flattened(_fitted(new, places))]
    version, options = (_REDUCTION_OPSET, {"reduction": reduction}) if reduction else (None, {})
    result = call_operator("", "ScatterElements", version, inputs, options)
    return reshaped(result, list(target.shape))


def _changes(*functions: Any) -> Callable[[F], F]:
    """Register what gives the new value of the array that these functions change."""

    def register(implementation: F) -> F:
        for function in functions:
            CHANGERS[function] = checked(name_of(function), implementation)
            implements(function)(functools.partial(_refuse_elsewhere, name_of(function)))
        return implementation

    return register


def _refuse_elsewhere(name: str, *args: Any, **kwargs: Any) -> None:
    raise Refusal(
        f"{name} changes a tensor where the converter cannot follow it",
        f"Write `{name}(array, ...)` as a statement of its own, in a function with source.",
    )


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> Tensor:
    target, new = as_array(a), as_operand(b)
    element = target.element
    assert element is not None
    known_rank(target)
    if is_float(new.element) and not is_float(element):
        raise TypeMismatch(f"np.{ufunc.__name__}.at would cut fractions to {element.name}")
    is_logical = ufunc in (np.logical_and, np.logical_or)
    if is_logical and element != BOOL:
        raise TypeMismatch(f"np.{ufunc.__name__}.at needs a BOOL array, not {target.type}")
    new, reduction = _converted(new, target), _REDUCTIONS[ufunc]
    if element == BOOL:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    if element == BOOL or (is_float(element) and element.itemsize < FLOAT.itemsize):
        target, new = cast(target, FLOAT), cast(new, FLOAT)  # onnxruntime has no such kernels.
    new = kernel("Sub", 0, new) if ufunc is np.subtract else new
    result = _scattered(target, indices, new, reduction)
    if is_float(element) and reduction in ("max", "min"):  # The kernel may pass over a NaN.
        marks = [kernel("Where", apply("IsNaN", t), t, 0.0) for t in (target, new)]
        result = result + _scattered(marks[0], indices, marks[1], "add")
    return cast(result, element)


_REDUCTIONS: dict[np.ufunc, str] = {
    np.add: "add", np.subtract: "add", np.multiply: "mul", np.maximum: "max", np.minimum: "min",
    np.logical_or: "max", np.logical_and: "min",
}  # fmt: skip
for _ufunc in _REDUCTIONS:
    _changes(_ufunc.at)(functools.partial(_at, _ufunc))


@_changes(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> Tensor:
    target = as_array(arr)
    if axis is None:
        return _put(target, indices, _fitted(_converted(values, target), as_array(indices)))
    return assigned(
        target, along_axis(target, indices, normal_axis(axis, known_rank(target))), values
    )


@_changes(np.put)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> Tensor:
    target = as_array(a)
    places = wrapped(flattened(as_array(ind)), count_of(target), mode)
    result = assigned(flattened(target), places, _cycled(v, count_of(places)))
    return reshaped(result, list(target.shape))


@_changes(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> Tensor:
    target = as_array(a)
    rank, fixed = known_rank(target), {n for n in target.dims or () if isinstance(n, int)}
    if rank < 2 or (rank > 2 and len(fixed) > 1):
        raise TypeMismatch(f"np.fill_diagonal needs a matrix or equal axes, not {target.type}")
    length = smaller(size_of(target, 0), size_of(target, 1))
    return assigned(target, (apply("Range", 0, length, 1),) * rank, _cycled(val, length))


@_changes(np.copyto)
def _copyto(dst: Any, src: Any, *, where: Any = True) -> Tensor:
    target = as_array(dst)
    new = assigned(target, ..., src)
    if where is True:
        return new
    return kernel("Where", _fitted(as_array(where, bool), target), new, target)  # type: ignore[no-any-return]


@_changes(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> Tensor:
    target = as_array(a)
    new, shape = _cycled(values, count_of(target)), list(target.shape)
    where = reshaped(as_array(mask, bool), shape)
    return _copyto(target, reshaped(new, shape) if new.dims else new, where=where)


def _cycled(values: Any, length: Any) -> Tensor:
    """The values, repeated or cut to this length. A scalar is left to be broadcast."""
    tensor = as_operand(values)
    if tensor.dims == ():
        return tensor
    tensor = flattened(as_array(tensor))
    return apply("Gather", tensor, apply("Mod", apply("Range", 0, length, 1), count_of(tensor)))
