"""Side effects under tensor control flow, which would happen once per trace and not per step.

A `Watch` saves all the mutable state that a block can reach. Afterwards it puts that state back,
hands over what was appended to lists, and refuses any other change.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from types import (
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from onnxscript_ext import language
from onnxscript_ext.builder.refusals import Refusal
from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.source_lines import lines_of
from onnxscript_ext.language.locations import describe
from onnxscript_ext.language.rewrite.names import PREFIX
from onnxscript_ext.language.rewrite.source import global_names
from onnxscript_ext.language.rows import Rows, Run
from onnxscript_ext.language.tensor import Tensor
from onnxscript_ext.language.tracer import Tracer

ADVICE = "Assign to a variable, or build a new container, so that the value is carried as state."
TRACED_ANYWAY = "Code under a tensor condition or loop is converted whether or not it would run."

_LIBRARIES = {
    *sys.stdlib_module_names,
    "numpy",
    "onnx",
    "onnx_ir",
    "onnxscript",
    "torch",
    "_pytest",
}
_IMMUTABLE = (type(None), int, float, str, bytes, Tensor, type, ModuleType, np.generic)
_EMPTY = object()
_LARGEST_WATCHED_ARRAY = 64

Appended = list[tuple[Rows, list[Any]]]


class _Saved(NamedTuple):
    name: str
    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], Any]
    items: list[Any]


class Watch:
    """The mutable state that some functions can reach, but for the cells in ``own``."""

    def __init__(self, tracer: Tracer, roots: Iterable[Any], own: Iterable[CellType] = ()) -> None:
        self.has_iterator = False
        self._tracer = tracer
        self._own = set(map(id, own))
        self._reached: dict[int, Any] = {}
        self._saved: list[_Saved] = []
        self._lists: list[tuple[str, list[Any], list[Any]]] = []
        pending = [("a value", root) for root in roots]
        while pending:
            name, value = pending.pop()
            if not isinstance(value, _IMMUTABLE) and id(value) not in self._reached:
                self._reached[id(value)] = value
                pending += self._save(name, value)

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._reached

    @contextlib.contextmanager
    def over(self, *, repeats: bool, escapes: bool = False) -> Iterator[Appended]:
        """Watch one trace. What it appended is in the list that this gives, once it has ended.

        If the block ``repeats``, it may not read a list that it fills. If values that it appends
        have ``escaped`` anyway, lists that we did not make are left to it.
        """
        appended: Appended = []
        reads = [getattr(items, "last_read", None) for _, items, _ in self._lists]
        self._tracer.watches.append(self)
        try:
            yield appended
            appended += self._changes(reads if repeats else None, escapes)
        except Exception as error:
            if not isinstance(error, Error | NameError) and not was_traced_anyway(error):
                error.add_note(TRACED_ANYWAY)
            raise
        finally:
            self._tracer.watches.pop()
            self.undo(escapes)

    def is_unchanged(self) -> bool:
        """Whether all the state is still as it was saved."""
        same_lists = all(_identical(list.copy(items), before) for _, items, before in self._lists)
        return same_lists and all(_identical(saved.read(), saved.items) for saved in self._saved)

    def _changes(self, reads: list[Any] | None, escapes: bool) -> Appended:
        for saved in self._saved:
            if not _identical(saved.read(), saved.items):
                raise Refusal(f"{saved.name} is changed under tensor control flow", ADVICE)
        appended = []
        for index, (name, items, before) in enumerate(self._lists):
            now = list.copy(items)
            if not _identical(now[: len(before)], before):
                raise Refusal(f"{name} is changed under tensor control flow", ADVICE)
            if len(now) == len(before):
                continue
            if isinstance(items, Rows):
                if reads is not None and items.last_read is not reads[index] and not escapes:
                    raise Refusal(
                        f"{name} is read in the loop that appends to it",
                        f"It is read at {describe(lines_of(items.last_read or ()))}.",
                        "Carry what the next step needs in a variable, and `stack` the list after.",
                    )
                appended.append((items, now[len(before) :]))
            elif not escapes:
                raise Refusal(
                    f"{name} is appended to under tensor control flow, but was made elsewhere",
                    "Start it as [] inside the script, or inside an @inline function.",
                )
        return appended

    def undo(self, escapes: bool = False) -> None:
        """Put the saved state back."""
        for saved in self._saved:
            if not _identical(saved.read(), saved.items):
                saved.write(saved.items)
        for _, items, before in self._lists:
            if isinstance(items, Rows):
                items.replace(before)
            elif not escapes and not _identical(items, before):
                items[:] = before

    def _track(self, name: str, read: Callable[[], list[Any]], write: Any) -> list[tuple[str, Any]]:
        self._saved.append(_Saved(name, read, write, read()))
        return [(name, item) for item in self._saved[-1].items]

    def _save(self, name: str, value: Any) -> list[tuple[str, Any]]:
        """Save the value's state, and return the values that it leads to."""
        if isinstance(value, tuple | frozenset):
            return [(name, item) for item in value]
        if isinstance(value, list):
            self._lists.append((name, value, list.copy(value)))
            return [(name, item) for item in self._lists[-1][2]]
        if isinstance(value, dict):
            return self._track(name, lambda: _flat(value), lambda items: _refill(value, items))
        if isinstance(value, set | collections.deque):
            fill = value.update if isinstance(value, set) else value.extend
            return self._track(
                name, lambda: list(value), lambda items: (value.clear(), fill(items))
            )
        if isinstance(value, CellType):
            if id(value) in self._own:
                return [(name, read_cell(value, None))]
            write = lambda items: write_cell(value, items[0], _EMPTY)  # noqa: E731
            return self._track(name, lambda: [read_cell(value, _EMPTY)], write)
        if isinstance(value, np.ndarray):
            if value.size <= _LARGEST_WATCHED_ARRAY:  # A counter, say, and not a weight.
                old = value.copy()
                same = old.tobytes().__eq__
                self._track(name, lambda: [same(value.tobytes())], lambda _: np.copyto(value, old))
            return []
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self._save_generator(value)
            return []
        self.has_iterator |= isinstance(value, Iterator)
        return (
            self._save_callable(name, value) if callable(value) else self._save_object(name, value)
        )

    def _save_callable(self, name: str, value: Any) -> list[tuple[str, Any]]:
        if isinstance(value, FunctionType):
            return [] if _is_library(value.__module__) else self._save_function(value)
        if isinstance(value, language.functions.Function | language.scripts.Script):
            return [(name, part) for part in value._reachable()]
        if isinstance(value, functools.partial):
            return [(name, part) for part in (value.func, value.args, *value.keywords.values())]
        if hasattr(type(value), "__self__"):
            code = [(name, value.__func__)] if isinstance(value, MethodType) else []
            return [(name, value.__self__), *code]
        return self._save_object(name, value)

    def _save_function(self, function: FunctionType) -> list[tuple[str, Any]]:
        code = function.__code__
        names = [name for name in global_names(code) if not name.startswith(PREFIX)]
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        found = [("a default", function.__defaults__), *((f"`{n}`", cell) for n, cell in cells)]
        if "random" in names:
            found += [("", random.random), ("", np.random.get_state)]
        owners = [function.__globals__.get(name) for name in names]
        owners += [read_cell(cell, None) for cell in function.__closure__ or ()]
        scopes = [function.__globals__, *(vars(owner) for owner in owners if _is_namespace(owner))]
        for scope in scopes:
            found += self._save_names(scope, [name for name in names if name in scope])
        return found

    def _save_names(self, scope: Any, names: list[str]) -> list[tuple[str, Any]]:
        """Variables of a module or class."""

        def write(items: list[Any]) -> None:
            if isinstance(scope, dict):
                scope.update(zip(names, items, strict=True))

        self._track("a global variable", lambda: [scope.get(name) for name in names], write)
        return [(f"`{name}`", scope[name]) for name in names]

    def _save_object(self, name: str, value: Any) -> list[tuple[str, Any]]:
        classes = [kind for kind in type(value).__mro__ if not _is_library(kind.__module__)]
        if not classes and not isinstance(value, SimpleNamespace):
            return []
        members = {key: member for kind in classes for key, member in vars(kind).items()}
        cached = {key for key, m in members.items() if isinstance(m, functools.cached_property)}
        slots = [key for key, member in members.items() if isinstance(member, MemberDescriptorType)]

        def read() -> list[Any]:
            held = {key: getattr(value, key, _EMPTY) for key in slots}
            held |= getattr(value, "__dict__", {})
            return _flat({key: item for key, item in held.items() if key not in cached})

        def write(items: list[Any]) -> None:
            getattr(value, "__dict__", {}).clear()
            for key, item in zip(items[::2], items[1::2], strict=True):
                if item is not _EMPTY:
                    object.__setattr__(value, key, item)

        methods = [(name, m) for m in members.values() if isinstance(m, FunctionType)]
        return self._track(f"an attribute of {name}", read, write) + methods

    def _save_generator(self, value: Any) -> None:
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
        state = get()
        self._track("a random generator", lambda: [_same_state(get(), state)], lambda _: put(state))


def _same_state(a: Any, b: Any) -> bool:
    return pickle.dumps(a) == pickle.dumps(b)


def _is_namespace(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return not _is_library(value.__name__) and not value.__name__.startswith("onnxscript_ext")
    return isinstance(value, type) and not _is_library(value.__module__)


def _is_library(module: str | None) -> bool:
    name = module or ""
    return name.partition(".")[0] in _LIBRARIES or name.startswith(language.__name__)


def _identical(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))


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


def mark_escaped(appended: Appended) -> None:
    """Have the lists that a graph's body appended to refuse to be read."""
    for rows, _ in appended:
        rows.add_run(Run(None))


def was_traced_anyway(error: BaseException) -> bool:
    """Whether the error came out of a block that might never have run."""
    return TRACED_ANYWAY in getattr(error, "__notes__", ())


def check_change(tracer: Tracer, value: Any) -> None:
    """Refuse, at the user's line, to change what a watch has saved."""
    shared = isinstance(value, type | ModuleType)
    if any(shared or value in watch for watch in tracer.watches):
        what = "list" if isinstance(value, list) else type(value).__name__
        raise Refusal(f"a {what} from outside is changed under tensor control flow", ADVICE)
    if isinstance(value, np.ndarray) and tracer.builder.weights.overlaps(value):
        raise Refusal("an array is changed after the model has used it", "Change a copy.")
