"""Saving the mutable Python state that some functions can reach."""

from __future__ import annotations

import argparse
import collections
import functools
import operator
import pickle
import queue
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from types import (
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from onnxscript_ext import language
from onnxscript_ext.builder.refusals import Refusal
from onnxscript_ext.builder.weights import SAMPLE_SIZE, Array, sample_of
from onnxscript_ext.language.aliases import identical
from onnxscript_ext.language.rewrite.names import PREFIX
from onnxscript_ext.language.rewrite.source import global_names
from onnxscript_ext.language.rows import Rows
from onnxscript_ext.language.tensor import Tensor

_LIBRARIES = {
    *sys.stdlib_module_names,
    "numpy",
    "onnx",
    "onnx_ir",
    "onnxscript",
    "torch",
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
)
_IMMUTABLE_TYPE_FLAG = 1 << 8  # Set for classes that are not written in Python.
_EMPTY = object()

Found = list[tuple[str, Any]]
"""Values that a value leads to, each with words for it in a message."""


class _Saved(NamedTuple):
    name: str
    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], Any]
    items: list[Any]


class Snapshot:
    """All that ``roots`` lead to, but for the contents of the cells in ``own``."""

    def __init__(self, roots: Iterable[Any], own: Iterable[CellType] = ()) -> None:
        self.has_iterator = False
        self.lists: list[tuple[str, list[Any], list[Any]]] = []
        """Each list, with its name and its items."""
        self._own = {id(cell): cell for cell in own}
        self._behind_own: Found = []
        self._reached: dict[int, Any] = {}
        self._saved: list[_Saved] = []
        self._visit([("a value", root) for root in roots])
        self._shared = set(self._reached)
        self._visit(self._behind_own)

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._reached

    def is_shared(self, value: Any) -> bool:
        """Whether something other than the cells in ``own`` leads to the value."""
        return id(value) in self._shared

    def changed(self) -> str | None:
        """The name of something other than a list that is not as it was."""
        return next((s.name for s in self._saved if not identical(s.read(), s.items)), None)

    def is_unchanged(self) -> bool:
        same_lists = all(identical(list.copy(items), before) for _, items, before in self.lists)
        return same_lists and self.changed() is None

    def undo(self, *, foreign_lists: bool = True) -> None:
        """Put the state back. Lists that a script did not make may be left as they are."""
        for saved in self._saved:
            if not identical(saved.read(), saved.items):
                saved.write(saved.items)
        for _, items, before in self.lists:
            if isinstance(items, Rows):
                items.replace(before)
            elif foreign_lists and not identical(items, before):
                items[:] = before

    def rewind(self) -> None:
        """Put all the state back, so that the same code can run again as if for the first time."""
        self.undo()
        if name := self.changed():
            raise Refusal(
                f"{name} is advanced by code that the converter must run a second time",
                "Read it into a list before the script, or make it inside the script.",
            )

    def _visit(self, pending: Found) -> None:
        while pending:
            name, value = pending.pop()
            if not isinstance(value, _IMMUTABLE) and id(value) not in self._reached:
                self._reached[id(value)] = value
                pending += self._save(name, value)

    def _track(self, name: str, read: Callable[[], list[Any]], write: Any) -> Found:
        self._saved.append(_Saved(name, read, write, read()))
        return [(name, item) for item in self._saved[-1].items]

    def _track_state(
        self, name: str, state: Callable[[], Any], restore: Callable[[], Any]
    ) -> Found:
        """For state that is compared by equality."""
        before = state()
        return self._track(name, lambda: [state() == before], lambda _: restore())

    def _save(self, name: str, value: Any) -> Found:
        if isinstance(value, tuple | frozenset):
            return [(name, item) for item in value]
        if isinstance(value, list):
            self.lists.append((name, value, list.copy(value)))
            return [(name, item) for item in self.lists[-1][2]]
        if isinstance(value, dict):
            return self._track(name, lambda: _flat(value), functools.partial(_refill, value))
        if isinstance(value, set | collections.deque):
            fill = value.update if isinstance(value, set) else value.extend
            return self._track(name, lambda: list(value), lambda old: (value.clear(), fill(old)))
        if isinstance(value, CellType):
            return self._save_cell(name, value)
        if isinstance(value, np.ndarray):
            return self._save_array(name, value)
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            return self._save_generator(value)
        if isinstance(value, Iterator):
            self.has_iterator = True
            self._track_state(f"the iterator {name}", lambda: _progress(value), lambda: None)
        return (
            self._save_callable(name, value) if callable(value) else self._save_object(name, value)
        )

    def _save_cell(self, name: str, cell: CellType) -> Found:
        if id(cell) in self._own:
            self._behind_own.append((name, read_cell(cell, None)))
            return []
        return self._track(
            name, lambda: [read_cell(cell, _EMPTY)], lambda old: write_cell(cell, old[0], _EMPTY)
        )

    def _save_array(self, name: str, array: Array) -> Found:
        old = array.copy() if array.size <= SAMPLE_SIZE else array  # A counter, not a weight.
        return self._track_state(name, lambda: sample_of(array), lambda: np.copyto(array, old))

    def _save_generator(self, value: Any) -> Found:
        """Drawing at conversion would give every step the same numbers."""
        get: Callable[[], Any]
        put: Callable[[Any], None]
        if isinstance(value, np.random.Generator):
            get = functools.partial(getattr, value.bit_generator, "state")
            put = functools.partial(setattr, value.bit_generator, "state")
        elif isinstance(value, random.Random):
            get, put = value.getstate, value.setstate
        else:
            get, put = value.get_state, value.set_state
        old = get()
        return self._track_state(
            "a random generator", lambda: pickle.dumps(get()), lambda: put(old)
        )

    def _save_callable(self, name: str, value: Any) -> Found:
        if isinstance(value, FunctionType):
            return [] if _is_library(value.__module__) else self._save_function(name, value)
        if isinstance(value, type):
            return self._save_class(value) if _is_users(value) else []
        if isinstance(value, language.functions.Function | language.scripts.Script):
            parts = value._reachable()
            found = [(f"`{key}`" if key else name, part) for key, part in parts]
            return found + self._save_modules(value.function.__code__, [p for _, p in parts])
        if isinstance(value, functools.partial):
            return [(name, part) for part in (value.func, value.args, *value.keywords.values())]
        if hasattr(type(value), "__self__"):
            code = [(name, value.__func__)] if isinstance(value, MethodType) else []
            return [(name, value.__self__), *code]
        return self._save_object(name, value)

    def _save_function(self, name: str, function: FunctionType) -> Found:
        code, scope = function.__code__, function.__globals__
        names = [name for name in global_names(code) if not name.startswith(PREFIX)]
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        found: Found = [(f"`{variable}`", cell) for variable, cell in cells.items()]
        found += [("a default", function.__defaults__), (f"an attribute of {name}", vars(function))]
        found += self._save_globals(scope, names)
        return found + self._save_modules(code, [*map(scope.get, names), *cells.values()])

    def _save_modules(self, code: CodeType, held: list[Any]) -> Found:
        """What the code may reach as attributes of the modules among ``held``."""
        names = list(global_names(code))
        found: Found = [("", random.random), ("", np.random.rand)] if "random" in names else []
        for value in held:
            module = read_cell(value, None) if isinstance(value, CellType) else value
            if isinstance(module, ModuleType) and not _is_library(module.__name__):
                found += self._save_globals(vars(module), names)
        return found

    def _save_globals(self, scope: dict[str, Any], names: list[str]) -> Found:
        names = [name for name in names if name in scope]
        self._track(
            "a global variable",
            lambda: [scope.get(name) for name in names],
            lambda old: scope.update(zip(names, old, strict=True)),
        )
        return [(f"`{name}`", scope[name]) for name in names]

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
        classes = list(filter(_is_users, type(value).__mro__))
        if not classes and not isinstance(value, _LIBRARY_HOLDERS):
            return []
        members = {key: member for kind in classes for key, member in vars(kind).items()}
        cached = {key for key, m in members.items() if isinstance(m, functools.cached_property)}
        slots = [key for key, member in members.items() if isinstance(member, MemberDescriptorType)]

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

        return self._track(f"an attribute of {name}", lambda: _flat(read()), write)


def _is_library(module: str | None) -> bool:
    name = module or ""
    is_ours = name.partition(".")[0] == "onnxscript_ext" and not name.startswith(
        "onnxscript_ext.rnn"
    )
    return is_ours or name.partition(".")[0] in _LIBRARIES


def _is_users(kind: type) -> bool:
    return not (_is_library(kind.__module__) or kind.__flags__ & _IMMUTABLE_TYPE_FLAG)


def _is_bookkeeping(key: str, member: Any) -> bool:
    """Python itself adds such entries to a class, as when an instance is first copied."""
    return key.startswith("__") and key.endswith("__") and not callable(member)


def _progress(iterator: Iterator[Any]) -> Any:
    """Something that changes as the iterator is advanced, as far as Python shows it."""
    if isinstance(iterator, GeneratorType) and (frame := iterator.gi_frame):
        inner = [
            _progress(v) if isinstance(v, Iterator) else id(v) for v in frame.f_locals.values()
        ]
        return frame.f_lasti, inner
    return operator.length_hint(iterator, -1), repr(iterator)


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
