"""The fixed point over a loop's state: assume types, and widen them until the body keeps them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from onnxscript_ext.dims.algebra import Dim, Expr, symbols_of
from onnxscript_ext.dims.expr import name_of
from onnxscript_ext.shapes.types import (
    Dims,
    SequenceType,
    TensorType,
    Type,
    informative,
    join,
    map_dims,
)

Slot: TypeAlias = tuple[Literal["shape", "data", "length", "totals"], int]
"""A place in a type that holds one number at any one time."""


def slots_of(type_: Type) -> dict[Slot, Dim | None]:
    """The sizes, elements and lengths in a type, each under a key that says where it is."""
    slots: dict[Slot, Dim | None] = {}
    if isinstance(type_, TensorType):
        slots.update((("shape", k), dim) for k, dim in enumerate(type_.shape or ()))
        slots.update((("data", k), dim) for k, dim in enumerate(type_.data or ()))
    elif isinstance(type_, SequenceType):
        slots["length", 0] = type_.length
        slots.update((("totals", k), dim) for k, dim in enumerate(type_.totals or ()))
    return slots


def with_slots(type_: Type, slots: Mapping[Slot, Dim | None]) -> Type:
    """The type with some of its numbers replaced."""

    def filled(part: Literal["shape", "data", "totals"], dims: Dims | None) -> Dims | None:
        return dims and tuple(slots.get((part, k), dim) for k, dim in enumerate(dims))

    if isinstance(type_, TensorType):
        data = informative(filled("data", type_.data))
        return TensorType(type_.dtype, filled("shape", type_.shape), data)
    if isinstance(type_, SequenceType):
        length = slots.get(("length", 0), type_.length)
        items = type_.items if length == type_.length else None
        return SequenceType(type_.element, length, items, filled("totals", type_.totals))
    return type_


def widen(
    assumed: Type,
    produced: Type,
    fresh: Callable[[], Expr],
    varying: set[str],
    fresh_element: Callable[[], Expr] | None = None,
) -> Type:
    """``assumed`` itself if ``produced`` fits it, else a type that both fit.

    A dimension that changes becomes a fresh symbol, which is added to ``varying`` and from then
    on fits anything. A rank that changes is forgotten. So are contents that change, unless
    ``fresh_element`` gives symbols for them too.
    """
    if isinstance(produced, SequenceType) and produced.element is not None:
        # The items are from different steps, so a symbol that varies says nothing of them all.
        element = map_dims(produced.element, lambda d: None if symbols_of(d) & varying else d)
        produced = SequenceType(element, produced.length, produced.items, produced.totals)
    wider = join(assumed, produced)
    if isinstance(wider, TensorType) and isinstance(assumed, TensorType):
        # A dtype that the body does not tell is still the same: ONNX lets no state change it.
        dtype = assumed.dtype if getattr(produced, "dtype", 0) is None else wider.dtype
        followed = fresh_element and assumed.data and wider.shape == assumed.shape
        if followed and assumed.data and not wider.data:
            wider = TensorType(dtype, wider.shape, (None,) * len(assumed.data))
        else:
            wider = TensorType(dtype, wider.shape, wider.data)

    before = slots_of(assumed)
    symbols: dict[Slot, Dim | None] = {}
    for slot, dim in slots_of(wider).items():
        old = before.get(slot, 0)
        make = fresh_element if slot[0] == "data" else fresh
        if dim is not None or old is None or make is None:
            continue
        if name_of(old) not in varying:
            old = make()
            varying.add(str(old))
        symbols[slot] = old
    wider = with_slots(wider, symbols)
    return assumed if wider == assumed else wider
