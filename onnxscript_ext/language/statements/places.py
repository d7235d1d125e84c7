"""Assignments to items, and calls such as ``np.add.at`` that change an array in place.

A tensor never changes. ``x[i] = v`` makes a new one, and puts it in the `Place` where ``x`` was
found. That is what NumPy does, unless the old memory can still be read in some other way, and
then the assignment is refused.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.control.entry import callee
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.stacking import with_runs_stacked
from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.language.statements.helpers import special_method
from onnxscript_ext.language.statements.lookups import has_tensor, indexed, key_in
from onnxscript_ext.language.statements.loops.shared_state import note_store, refusal
from onnxscript_ext.language.statements.sharing import Holder, holders
from onnxscript_ext.language.statements.updates import OPERATORS, Updates, is_in_use
from onnxscript_ext.language.statements.variables import Block, Variables, is_numeric_array
from onnxscript_ext.numpy_api.indexing.assignment import CHANGERS, assigned
from onnxscript_ext.shapes.types import SequenceType
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operands import is_float, operand
from onnxscript_ext.tensors.tensor import Kind, Tensor
from onnxscript_ext.tensors.views import as_changed, may_overlap, part_at

_ARRAYS = (Tensor, np.ndarray)


@dataclass
class Place:
    """A value that is about to be changed, and where it was found."""

    updates: Updates
    value: Any
    replace: Callable[[Any], None] | None = None
    """Puts another value here. None if nothing holds this one, or nothing that we may change."""
    variable: str | None = None
    holder: Any = None
    """The list, dict or object of which this is an item or attribute."""
    view_of: tuple[Place, Any] | None = None
    """For a part of an array, the place of the array and the index."""
    shared_as: str | None = None
    """The name of the attribute of a module or class through which this was reached."""

    def __getitem__(self, index: Any) -> Place:
        owner, item = self.value, indexed(self.value)[index]
        part = Place(self.updates, item, shared_as=self.shared_as)
        if isinstance(owner, _ARRAYS):
            is_view = isinstance(item, _ARRAYS) and may_overlap(item, owner)
            part.view_of = (self, index) if is_view else None
        elif hasattr(owner, "__setitem__"):
            part.replace, part.holder = functools.partial(self.__setitem__, index), owner
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        owner = self.value
        if not is_numeric_array(owner):
            write = special_method(self.updates.changed(owner), "__setitem__")
            (write or indexed(owner).__setitem__)(key_in(owner, index), value)
            return
        index, value = with_runs_stacked((index, value))
        self.change(
            lambda array: operator.setitem(array, index, value),
            lambda array: assigned(array, index, value),
            (index, value),
            index,
        )

    def change(
        self,
        in_place: Callable[[Any], None],
        compute: Callable[[Any], Tensor],
        arguments: Any,
        index: Any = (),
    ) -> None:
        """Change the array here: by NumPy if it can, and else by putting a new tensor here."""
        array = self.value
        is_numpys = isinstance(array, np.ndarray) and not has_tensor(arguments)
        if is_numpys and not self._is_in_use():
            in_place(self.updates.changed(array))
            return
        if isinstance(array, Tensor) and (array.dims == () or isinstance(array.type, SequenceType)):
            raise TypeMismatch(f"{array.type} has no items to assign to", "Assign to the name.")
        whole = self._whole()
        part = part_at(array, index)
        live = list(holders(whole.value, whole.variable, whole.holder, is_storing=True))
        live += [Holder(self.shared_as, array)] if self.shared_as else []
        viewers = [holder for holder in live if may_overlap(holder.array, part)]
        if not viewers:
            note_store(part, live)
            if is_numpys:
                in_place(changed := array.copy())
                self._put(changed)
            else:
                self._put(_with_kind(compute(array), array, arguments))
        elif is_numpys or (
            not isinstance(engine(), Tracer)
            and all(isinstance(a, np.ndarray) for a in (array, *(v.array for v in viewers)))
        ):
            in_place(self.updates.changed(array))
        else:
            raise refusal(viewers[0])

    def _whole(self) -> Place:
        return self.view_of[0]._whole() if self.view_of else self

    def _is_in_use(self) -> bool:
        return bool(is_in_use(self.value) or is_in_use(self._whole().value))

    def _put(self, new: Any) -> None:
        if self.view_of:
            place, index = self.view_of
            place._put(_with_kind(assigned(place.value, index, new), place.value, (index, new)))
        elif self.replace:
            self.replace(as_changed(new, self.value) if isinstance(new, Tensor) else new)


def _with_kind(new: Tensor, old: Any, arguments: Any) -> Tensor:
    """An array still adapts to the tensors that it meets, until one of its dtype is put in it."""
    kind = operand(old).kind
    tensors = [t for t in trees.flat(arguments) if isinstance(t, Tensor)]
    data = [tensor for tensor in tensors if tensor.kind >= Kind.FRACTION]
    if data and is_float(new.element):
        is_settled = any((t.kind, t.element) == (Kind.TENSOR, new.element) for t in data)
        kind = max(kind, Kind.TENSOR if is_settled else Kind.FRACTION)
    return new.of_kind(kind)


def variable_place(updates: Updates, read: Block, name: str) -> Place:
    """The place of a variable, given a function that reads it."""

    def replace(value: Any) -> None:
        Variables(read, [name]).write({name: value})

    return Place(updates, read(), replace, variable=name)


def attribute_place(read_from: Callable[[Any, str], Any], place: Place, name: str) -> Place:
    """The place of an attribute of what is at another."""
    owner, updates = place.value, place.updates
    shared_as = name if isinstance(owner, ModuleType | type) else place.shared_as
    part = Place(updates, getattr(read_from(owner, name), name), shared_as=shared_as)
    if not isinstance(owner, (*_ARRAYS, tuple)):
        part.replace, part.holder = lambda new: setattr(updates.changed(owner), name, new), owner
    return part


def update_item(kind: str, place: Place, key: Any) -> Callable[[Any], None]:
    """``owner[key] += ...``, which reads the item before the right side runs."""
    owner = place.value
    left = indexed(owner)[key]

    def update(right: Any) -> None:
        is_row = isinstance(owner, TrackedList) and owner.has_run and isinstance(left, Tensor)
        if is_numeric_array(owner) or is_row:
            place[key] = getattr(operator, f"__{OPERATORS[kind]}__")(left, right)
        else:
            place[key] = place.updates.variable(kind, left, right, None, owner)

    return update


def changing(function: Any, place: Place) -> Callable[..., None]:
    """What to call, with the other arguments, for a function that may change its first."""
    compute = CHANGERS.get(function) if isinstance(function, Hashable) else None
    if compute is None or not isinstance(place.value, _ARRAYS):
        return functools.partial(callee(function), place.value)
    return _in_place(place, function, compute)


def changing_method(
    method: Callable[[Any, str], Any], place: Place, name: str
) -> Callable[..., None]:
    """What to call for ``x.fill`` or ``x.sort``."""
    if not isinstance(place.value, _ARRAYS):
        return method(place.value, name)  # type: ignore[no-any-return]
    compute = (
        callee(np.sort) if name == "sort" else lambda array, value: assigned(array, ..., value)
    )
    return _in_place(place, getattr(np.ndarray, name), compute)


def _in_place(place: Place, python: Any, compute: Any) -> Callable[..., None]:
    def call(*args: Any, **kwargs: Any) -> None:
        args = with_runs_stacked(args)
        place.change(
            lambda array: python(array, *args, **kwargs),
            lambda array: compute(array, *args, **kwargs),
            (args, kwargs),
        )

    return call
