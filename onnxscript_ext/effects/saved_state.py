"""Finding and saving the mutable Python state that some values lead to."""

from __future__ import annotations

import argparse
import collections
import functools
import pickle
import queue
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import (
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from onnxscript_ext.builder.large_arrays import Array, LargeArrays
from onnxscript_ext.bytecode import PREFIX, global_names
from onnxscript_ext.effects import progress
from onnxscript_ext.effects.aliases import identical
from onnxscript_ext.tensors.tensor import Tensor, Traced
from onnxscript_ext.tensors.torch_objects import TorchModule, shared_array

_LIBRARIES = {
    *sys.stdlib_module_names,
    "numpy",
    "onnx",
    "onnx_ir",
    "onnxscript",
    "torch",
    "transformers",
    "_pytest",
}
_IMMUTABLE = (type(None), int, float, str, bytes, Tensor, ModuleType, np.generic)
_LIBRARY_HOLDERS = (
    SimpleNamespace,
    argparse.Namespace,
    collections.ChainMap,
    collections.UserDict,
    collections.UserList,
    queue.Queue,
    TorchModule,
)
_IMMUTABLE_TYPE_FLAG = 1 << 8  # Set for classes that are not written in Python.
_EMPTY = object()
_NO_ARRAYS = LargeArrays()  # Outside a conversion, it only tells which arrays are large.

Found = list[tuple[str, Any]]
"""Values that a value leads to, each with words for it in a message."""


class Decorated:
    """A base for what our decorators make, which keeps the user's Python as ``function``."""

    def _reachable(self) -> Found:
        """What its free names and bound arguments hold, each with its name if it has one."""
        raise NotImplementedError


class Change(NamedTuple):
    """An object that is not as it was."""

    name: str
    owner: Any
    added: list[Any] | None
    """What was put into it, or None if something was overwritten or removed too."""


class _Saved(NamedTuple):
    name: str
    owner: Any
    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], Any]
    items: list[Any]
    variables: Sequence[str] = ()
    """The name of each item, if they are global variables."""

    def is_changed(self) -> bool:
        return not identical(self.read(), self.items)

    def change(self) -> Change:
        named = zip(self.variables, self.items, self.read(), strict=False)
        changed = (f"the global variable `{name}`" for name, old, new in named if old is not new)
        return Change(next(changed, self.name), self.owner, _added(self))


class SavedState:
    """The mutable state that ``roots`` lead to, found by walking from them.

    The contents of the cells in ``own`` are walked, but may change. Large arrays are handed to
    ``large``, and are not watched without it.
    """

    def __init__(
        self, roots: list[Any], own: Iterable[CellType], large: LargeArrays | None
    ) -> None:
        self.has_iterator = self.has_traced = False
        self.lists: list[tuple[str, list[Any], list[Any]]] = []
        """Each list, with its name and its items."""
        self.arrays: Found = []
        self._large = large
        self._own = {id(cell): cell for cell in own}
        self._behind_own: Found = []
        self._reached: dict[int, Any] = {}
        self._saved: list[_Saved] = []
        self._opaque: list[_Saved] = []  # Those whose state no fingerprint sees.
        self._caches: list[tuple[dict[str, Any], set[str]]] = []
        self._visit([("a value", root) for root in roots])
        self._shared = set(self._reached)
        self._visit(self._behind_own)
        self._save_arrays()

    def own_changes(self) -> list[Change]:
        """Everything that was saved here and is not as it was."""
        found = [saved.change() for saved in self._saved if saved.is_changed()]
        for name, items, before in self.lists:
            if not identical(now := list.copy(items), before):
                grew = identical(now[: len(before)], before)
                found.append(Change(name, items, now[len(before) :] if grew else None))
        return found

    def _is_saved_elsewhere(self, value: Any) -> bool:
        """Whether the walk may stop at this value."""
        return False

    def _visit(self, pending: Found) -> None:
        while pending:
            name, value = pending.pop()
            if isinstance(value, _IMMUTABLE):
                self.has_traced = self.has_traced or isinstance(value, Traced)
            elif id(value) not in self._reached:
                self._reached[id(value)] = value
                if isinstance(array := shared_array(value), np.ndarray):
                    self.arrays.append((name, array))
                elif not self._is_saved_elsewhere(value):
                    pending += self._save(name, value)

    def _track(self, name: str, owner: Any, read: Callable[[], list[Any]], write: Any) -> Found:
        self._saved.append(_Saved(name, owner, read, write, read()))
        return [(name, item) for item in self._saved[-1].items]

    def _track_state(
        self, name: str, owner: Any, state: Callable[[], Any], restore: Callable[[], Any]
    ) -> None:
        """Track state that is compared by equality."""
        before = state()
        self._track(name, owner, lambda: [state() == before], lambda _: restore())
        if not isinstance(owner, np.ndarray):
            self._opaque.append(self._saved[-1])

    def _save(self, name: str, value: Any) -> Found:
        if isinstance(value, tuple | frozenset):
            return [(name, item) for item in value]
        if isinstance(value, list):
            self.lists.append((name, value, list.copy(value)))
            return [(name, item) for item in self.lists[-1][2]]
        if isinstance(value, dict):
            return self._track(name, value, lambda: _flat(value), functools.partial(_refill, value))
        if isinstance(value, set | collections.deque):
            fill = value.update if isinstance(value, set) else value.extend
            return self._track(
                name, value, lambda: list(value), lambda old: (value.clear(), fill(old))
            )
        if isinstance(value, CellType):
            return self._save_cell(name, value)
        if accessors := progress.random_state(value):
            return self._save_generator(value, *accessors)
        if isinstance(value, Iterator):
            return self._save_iterator(name, value)
        return (
            self._save_callable(name, value) if callable(value) else self._save_object(name, value)
        )

    def _save_cell(self, name: str, cell: CellType) -> Found:
        if id(cell) in self._own:
            self._behind_own.append((name, read_cell(cell, None)))
            return []
        return self._track(
            name,
            cell,
            lambda: [read_cell(cell, _EMPTY)],
            lambda old: write_cell(cell, old[0], _EMPTY),
        )

    def _save_arrays(self) -> None:
        """Save the arrays, smallest first, since there may not be room for a copy of each."""
        for name, array in sorted(self.arrays, key=lambda found: found[1].nbytes):
            if not array.flags.writeable or isinstance(array, np.memmap):
                continue
            if not (self._large or _NO_ARRAYS).covers(array):
                self._save_array(name, array)
            elif self._large:
                self._large.note(name, array)

    def _save_array(self, name: str, array: Array) -> None:
        old = array.copy()
        self._track_state(name, array, array.tobytes, lambda: np.copyto(array, old))

    def _save_generator(self, value: Any, get: Callable[[], Any], put: Any) -> Found:
        """Save the state of a random generator.

        Drawing at conversion would give every step the same numbers.
        """
        old = get()
        name = "a random generator"
        self._track_state(name, value, lambda: pickle.dumps(get()), lambda: put(old))
        return []

    def _save_iterator(self, name: str, iterator: Iterator[Any]) -> Found:
        self.has_iterator = True
        where = functools.partial(progress.position, iterator)
        self._track_state(f"the iterator {name}", iterator, where, lambda: None)
        return [(name, part) for part in progress.sources(iterator)] + self._save_object(
            name, iterator
        )

    def _save_callable(self, name: str, value: Any) -> Found:
        if isinstance(value, FunctionType):
            return [] if _is_library(value.__module__) else self._save_function(name, value)
        if isinstance(value, type):
            return self._save_class(value) if _is_users(value) else []
        if isinstance(value, Decorated):
            parts = value._reachable()
            found = [(f"`{key}`" if key else name, part) for key, part in parts]
            code = value.function.__code__  # type: ignore[attr-defined]
            return found + self._save_modules(code, [p for _, p in parts])
        if isinstance(value, functools.partial):
            return [(name, part) for part in (value.func, value.args, *value.keywords.values())]
        if hasattr(type(value), "__self__"):
            method = [(name, value.__func__)] if isinstance(value, MethodType) else []
            # Cython's functions declare the attribute even where they are bound to nothing.
            return [(name, getattr(value, "__self__", None)), *method]
        return self._save_object(name, value)

    def _save_function(self, name: str, function: FunctionType) -> Found:
        code, scope = function.__code__, function.__globals__
        names = [name for name in global_names(code) if not name.startswith(PREFIX)]
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        cells.pop("__classdict__", None)  # Annotations hold it, but a class is saved as a class.
        found: Found = [(f"`{variable}`", cell) for variable, cell in cells.items()]
        found += [("a default", function.__defaults__), (f"an attribute of {name}", vars(function))]
        found += self._save_globals(scope, names)
        return found + self._save_modules(code, [*map(scope.get, names), *cells.values()])

    def _save_modules(self, code: CodeType, held: list[Any]) -> Found:
        """Save what the code may reach as attributes of the modules among ``held``."""
        names = list(global_names(code))
        found: Found = [("", random.random), ("", np.random.rand)] if "random" in names else []
        for value in held:
            module = read_cell(value, None) if isinstance(value, CellType) else value
            if isinstance(module, ModuleType) and not _is_library(module.__name__):
                found += self._save_globals(vars(module), names)
            elif isinstance(module, ModuleType) and module.__name__ == "torch":
                found.append(("", module.default_generator))
        return found

    def _save_globals(self, scope: dict[str, Any], names: list[str]) -> Found:
        def write(old: list[Any]) -> None:
            for name, value in zip(names, old, strict=True):
                scope[name] = value
                if value is _EMPTY:
                    del scope[name]

        def read() -> list[Any]:
            return [scope.get(name, _EMPTY) for name in names]

        self._saved.append(_Saved("a global variable", scope, read, write, read(), names))
        return [(f"`{name}`", scope[name]) for name in names if name in scope]

    def _save_class(self, kind: type) -> Found:
        def read() -> dict[str, Any]:
            return {
                key: member
                for key, member in vars(kind).items()
                if not _is_bookkeeping(key, member)
            }

        found = self._save_attributes(
            f"`{kind.__name__}`", kind, read, type.__setattr__, type.__delattr__
        )
        wrapped = (
            getattr(m, "__func__", None) or getattr(m, "fget", None) for m in vars(kind).values()
        )
        return [*found, *(("a method", part) for part in (*wrapped, *kind.__bases__))]

    def _save_object(self, name: str, value: Any) -> Found:
        if isinstance(value, threading.Thread) and value.ident not in (None, threading.get_ident()):
            return []  # It changes by itself, as the monitor of a progress bar does.
        classes = list(filter(_is_users, type(value).__mro__))
        if not classes and not isinstance(value, _LIBRARY_HOLDERS):
            return []
        members = {key: member for kind in classes for key, member in vars(kind).items()}
        cached = {key for key, m in members.items() if isinstance(m, functools.cached_property)}
        slots = [key for key, member in members.items() if isinstance(member, MemberDescriptorType)]
        if cached:
            self._caches.append((vars(value), cached))

        def read() -> dict[str, Any]:
            held = {key: getattr(value, key) for key in slots if hasattr(value, key)}
            held |= getattr(value, "__dict__", {})
            return {key: item for key, item in held.items() if key not in cached}

        found = self._save_attributes(name, value, read, object.__setattr__, object.__delattr__)
        return [*found, (name, type(value))]

    def _save_attributes(
        self, name: str, owner: Any, read: Callable[[], dict[str, Any]], put: Any, remove: Any
    ) -> Found:
        def write(items: list[Any]) -> None:
            old, new = dict(zip(items[::2], items[1::2], strict=True)), read()
            for key in new.keys() - old.keys():
                remove(owner, key)
            for key, item in old.items():
                if new.get(key, _EMPTY) is not item:
                    put(owner, key, item)

        return self._track(f"an attribute of {name}", owner, lambda: _flat(read()), write)


def _added(saved: _Saved) -> list[Any] | None:
    """The values that were put where there was none, or None if any other change was made."""
    owner, now = saved.owner, saved.read()
    if isinstance(owner, set | collections.deque):
        grew = set(map(id, saved.items)) <= set(map(id, now)) and len(now) > len(saved.items)
        return now if grew else None
    if len(now) < len(saved.items):
        return None
    pairs = [(old, new) for old, new in zip(saved.items, now, strict=False) if old is not new]
    extra = now[len(saved.items) :]
    if not isinstance(owner, dict):  # A new attribute may hide one of the class.
        pairs += [(getattr(type(owner), key, None), None) for key in extra[::2]]
    if any(old is not None and old is not _EMPTY for old, _ in pairs):
        return None
    return [*(new for _, new in pairs), *extra]


def _is_library(module: str | None) -> bool:
    name = module or ""
    is_ours = name.partition(".")[0] == "onnxscript_ext" and not name.startswith(
        "onnxscript_ext.rnn"
    )
    return is_ours or name.partition(".")[0] in _LIBRARIES


def _is_users(kind: type) -> bool:
    return not (_is_library(kind.__module__) or kind.__flags__ & _IMMUTABLE_TYPE_FLAG)


def _is_bookkeeping(key: str, member: Any) -> bool:
    """Whether Python itself may add this entry to a class, as when an instance is copied."""
    return key.startswith("__") and key.endswith("__") and not callable(member)


def _flat(mapping: dict[Any, Any]) -> list[Any]:
    return [part for pair in mapping.items() for part in pair]


def _refill(mapping: dict[Any, Any], items: list[Any]) -> None:
    mapping.clear()
    for key, item in zip(items[::2], items[1::2], strict=True):
        mapping[key] = item


def read_cell(cell: CellType, empty: Any) -> Any:
    """The cell's contents, or ``empty``."""
    try:
        return cell.cell_contents
    except ValueError:
        return empty


def write_cell(cell: CellType, value: Any, empty: Any) -> None:
    """Fill the cell, or empty it if the value is ``empty``."""
    cell.cell_contents = value
    if value is empty:
        del cell.cell_contents
