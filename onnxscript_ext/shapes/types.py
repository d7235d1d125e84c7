"""The types of values, as far as they are known. ``None`` always means unknown."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, symbols_of
from onnxscript_ext.dims.parse import parse_dim
from onnxscript_ext.graphs.annotations import is_foreign

MAX_CONTENTS = 64
"""The most elements of a tensor, or items of a sequence, that are followed one by one."""

_MAX_RANK_FOLLOWED = 8

Dims: TypeAlias = tuple[Dim | None, ...]

INTEGER_RANGES: dict[ir.DataType | None, range] = {
    ir.DataType.BOOL: range(2),
    **{ir.DataType[f"INT{n}"]: range(-(2 ** (n - 1)), 2 ** (n - 1)) for n in (8, 16, 32, 64)},
    **{ir.DataType[f"UINT{n}"]: range(2**n) for n in (8, 16, 32, 64)},
}
"""The element types whose contents are followed."""


@dataclass(frozen=True, slots=True)
class TensorType:
    """The type of a tensor. ``data`` holds the flat contents of a small integer or boolean one."""

    dtype: ir.DataType | None
    shape: Dims | None
    data: Dims | None = None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def known_shape(self) -> tuple[Dim, ...] | None:
        """The shape, if every dimension is known."""
        dims = tuple([dim for dim in self.shape or () if dim is not None])
        return dims if len(dims) == self.rank else None

    @property
    def scalar(self) -> Dim | None:
        """The one element, if it is known."""
        return self.data[0] if self.data is not None and len(self.data) == 1 else None

    def __str__(self) -> str:
        dtype = "?" if self.dtype is None else self.dtype.name
        return dtype + ("[...]" if self.shape is None else format_dims(self.shape))


@dataclass(frozen=True, slots=True)
class SequenceType:
    """The type of a sequence.

    ``element`` holds for every item, so a dimension on which the items differ is None there.
    ``items`` has the type of each, and ``totals`` the sum of their sizes along each axis.
    """

    element: Type | None
    length: Dim | None = None
    items: tuple[Type, ...] | None = None
    totals: Dims | None = None

    def __str__(self) -> str:
        return f"Sequence({self.element or '?'})"


@dataclass(frozen=True, slots=True)
class OptionalType:
    """The type of a value that may be absent. ``present`` says whether it is there."""

    element: Type | None
    present: bool | None = None

    def __str__(self) -> str:
        return f"Optional({self.element or '?'})"


Type: TypeAlias = TensorType | SequenceType | OptionalType

UNKNOWN = TensorType(None, None)
"""Nothing is known, not even that the value is a tensor."""


def as_tensor(type_: Type | None) -> TensorType:
    """The type if it is a tensor's, else UNKNOWN."""
    return type_ if isinstance(type_, TensorType) else UNKNOWN


def innermost(type_: Type | None) -> TensorType:
    """The type of a tensor, or that of the tensors in a sequence or optional."""
    while isinstance(type_, SequenceType | OptionalType):
        type_ = type_.element
    return type_ or UNKNOWN


def constants(sizes: Dims | None) -> tuple[int, ...] | None:
    """The sizes if all are numbers."""
    numbers = tuple([size for size in sizes or () if isinstance(size, int)])
    return numbers if sizes is not None and len(numbers) == len(sizes) else None


def is_small(shape: Dims | None) -> bool:
    """Whether a tensor of this shape is small enough for NumPy to rearrange its contents."""
    sizes = constants(shape)
    if sizes is None or len(sizes) > _MAX_RANK_FOLLOWED:
        return False
    return max((math.prod(sizes), *sizes)) <= MAX_CONTENTS


def format_dims(dims: Dims) -> str:
    """Write a shape as text, as in ``[B,?,64]``."""
    return "[" + ",".join("?" if dim is None else str(dim) for dim in dims) + "]"


def join(a: Type, b: Type) -> Type:
    """What holds of a value that has one type or the other."""
    return a if a == b else join_by(a, b, lambda x, y: None)


def join_by(a: Type, b: Type, settle: Callable[[Dim, Dim], Dim | None]) -> Type:
    """Join two types as ``join`` does, asking ``settle`` about each pair of sizes that differ."""

    def one(x: Dim | None, y: Dim | None) -> Dim | None:
        return None if x is None or y is None else x if x == y else settle(x, y)

    def many(xs: Dims | None, ys: Dims | None) -> Dims | None:
        if xs is None or ys is None or len(xs) != len(ys):
            return None
        return tuple(map(one, xs, ys))

    def inner(x: Type | None, y: Type | None) -> Type | None:
        return None if x is None or y is None else join(x, y)

    if isinstance(a, TensorType) and isinstance(b, TensorType):
        same = a.dtype == b.dtype
        data = many(a.data, b.data) if same and a.shape == b.shape else None
        return TensorType(a.dtype if same else None, many(a.shape, b.shape), informative(data))
    if isinstance(a, SequenceType) and isinstance(b, SequenceType):
        a, b = _like_if_empty(a, b), _like_if_empty(b, a)
        items = None
        if a.items is not None and b.items is not None and len(a.items) == len(b.items):
            items = tuple(map(join, a.items, b.items))
        element = inner(a.element, b.element)
        return SequenceType(element, one(a.length, b.length), items, many(a.totals, b.totals))
    if isinstance(a, OptionalType) and isinstance(b, OptionalType):
        return OptionalType(
            inner(a.element, b.element), a.present if a.present == b.present else None
        )
    return UNKNOWN


def _like_if_empty(sequence: SequenceType, other: SequenceType) -> SequenceType:
    """Give an empty sequence the item type of the other, so that joining them loses nothing."""
    if sequence.length != 0 or other.length == 0:
        return sequence
    totals = None if other.totals is None else (0,) * len(other.totals)
    return SequenceType(other.element, 0, (), totals)


def informative(data: Dims | None) -> Dims | None:
    """The contents, unless every element is unknown."""
    return None if data and all(element is None for element in data) else data


def map_dims(type_: Type, change: Callable[[Dim], Dim | None]) -> Type:
    """The type with each known dimension, element and length changed."""

    def many(dims: Dims | None) -> Dims | None:
        return dims and tuple(None if dim is None else change(dim) for dim in dims)

    if isinstance(type_, TensorType):
        return TensorType(type_.dtype, many(type_.shape), informative(many(type_.data)))
    element = type_.element and map_dims(type_.element, change)
    if isinstance(type_, OptionalType):
        return OptionalType(element, type_.present)
    length = None if type_.length is None else change(type_.length)
    items = type_.items and tuple(map_dims(item, change) for item in type_.items)
    return SequenceType(element, length, items, many(type_.totals))


def dims_of(type_: Type | None) -> Dims:
    """The dimensions of a tensor, or of the tensors in a sequence or optional."""
    return innermost(type_).shape or ()


def symbols_in(type_: Type) -> frozenset[str]:
    """The names of the symbols in a type's shape."""
    return frozenset().union(*map(symbols_of, dims_of(type_)))


def without_contents(type_: Type) -> Type:
    """The type, less what is known of a tensor's elements."""
    return TensorType(type_.dtype, type_.shape) if isinstance(type_, TensorType) else type_


def without_shape(type_: Type) -> Type:
    """The type with only its kind of value and its element type."""
    if isinstance(type_, TensorType):
        return TensorType(type_.dtype, None)
    return type(type_)(type_.element and without_shape(type_.element))


def declared_type(value: ir.Value) -> Type:
    """What the value's annotation claims."""
    if is_foreign(value.type):
        return UNKNOWN
    shape = None if value.shape is None else tuple(map(_declared_dim, value.shape))
    return _nested(value.type, shape)


def declared_symbols(values: Iterable[ir.Value]) -> set[str]:
    """The names of the symbols in the shapes that these values declare."""
    return {name for value in values for name in symbols_in(declared_type(value))}


def _declared_dim(dim: int | ir.SymbolicDim) -> Dim | None:
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return parse_dim(dim.value or "")


def _nested(declared: ir.TypeProtocol | None, shape: Dims | None) -> Type:
    if isinstance(declared, ir.SequenceType):
        return SequenceType(_nested(declared.elem_type, shape))
    if isinstance(declared, ir.OptionalType):
        return OptionalType(_nested(declared.elem_type, shape))
    return TensorType(None if declared is None else declared.dtype or None, shape)


def type_of_tensor(tensor: ir.TensorProtocol) -> TensorType:
    """The type of a constant, with its contents if it is small and in memory."""
    shape = tuple(tensor.shape.numpy())
    followed = tensor.dtype in INTEGER_RANGES and math.prod(shape) <= MAX_CONTENTS
    if not followed or isinstance(tensor, ir.ExternalTensor):
        return TensorType(tensor.dtype, shape)
    return TensorType(tensor.dtype, shape, tuple(map(int, tensor.numpy().ravel().tolist())))
