"""Walking and rebuilding nestings of tuples, named tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from types import MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from onnxscript_ext.errors import TypeMismatch

Path = tuple[Any, ...]


class Field(str):
    """The name of an attribute, such as a named tuple's item, as a step of a path."""


class _Container(NamedTuple):
    children: Callable[[Any], Iterable[tuple[Any, Any]]]
    rebuild: Callable[[Any, list[Any]], Any]


_REGISTERED: dict[type, _Container] = {}


def register(
    container: type,
    children: Callable[[Any], Iterable[tuple[Any, Any]]],
    rebuild: Callable[[Any, list[Any]], Any],
) -> None:
    """Treat instances of exactly this type as containers.

    ``children(tree)`` gives each key with its part, and ``rebuild(tree, parts)`` gives a new
    container like ``tree`` that holds other parts, in the same order.
    """
    _REGISTERED[container] = _Container(children, rebuild)


def is_record(value: Any) -> bool:
    """Whether this is an instance of a user's dataclass. One that can be called is a function."""
    kind = type(value)
    if not dataclasses.is_dataclass(kind) or callable(value):
        return False
    return kind.__module__.partition(".")[0] not in ("onnxscript_ext", "onnxscript", "onnx_ir")


def _attributes(value: Any) -> list[tuple[Any, Any]]:
    """An object's slots and all else that it holds, which a copy must not leave behind."""
    members = (member for kind in type(value).__mro__ for member in vars(kind).values())
    slots = [m.__name__ for m in members if isinstance(m, MemberDescriptorType)]
    held = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    held |= vars(value) if has_attribute_dict(value) else {}
    return [(Field(name), part) for name, part in held.items()]


def children(tree: Any) -> list[tuple[Any, Any]] | None:
    """The keys and parts of a container, or None for a leaf."""
    if type(tree) in _REGISTERED:
        return list(_REGISTERED[type(tree)].children(tree))
    if isinstance(tree, dict):
        return list(tree.items())
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return list(zip(map(Field, tree._fields), tree, strict=True))
    if isinstance(tree, list | tuple):
        return list(enumerate(tree))
    return _attributes(tree) if is_record(tree) else None


def rebuilt(tree: Any, parts: list[Any]) -> Any:
    """A container like ``tree`` with other parts."""
    if type(tree) in _REGISTERED:
        return _REGISTERED[type(tree)].rebuild(tree, parts)
    if isinstance(tree, dict):
        made = tree.copy()
        made.update(zip(tree, parts, strict=True))
        return made
    if is_record(tree):
        record = copy.copy(tree)  # Not its constructor, which may compute or check.
        for (name, _), part in zip(_attributes(tree), parts, strict=True):
            object.__setattr__(record, str(name), part)
        return record
    if isinstance(tree, list):
        return parts
    return tree._make(parts) if hasattr(tree, "_fields") else tuple(parts)


def updated(tree: Any, parts: list[Any]) -> Any:
    """`rebuilt`, but the container itself if these are its parts, so that it stays shared."""
    is_same = all(new is old for new, (_, old) in zip(parts, children(tree) or (), strict=True))
    return tree if is_same else rebuilt(tree, parts)


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf with the keys that lead to it."""
    parts = children(tree)
    if parts is None:
        yield path, tree
    for key, part in parts or ():
        yield from leaves(part, (*path, key))


def mutables(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each list, dict and dataclass, with the keys that lead to it."""
    if isinstance(tree, list | dict) or is_record(tree):
        yield path, tree
    if isinstance(tree, list):
        tree = list.copy(tree)  # A script's list must not count this look as a read.
    for key, part in children(tree) or ():
        yield from mutables(part, (*path, key))


def has_attribute_dict(value: Any) -> bool:
    """Whether `vars` works on the value. Unlike `hasattr`, this runs none of the user's code."""
    kind = type(value)  # From Python 3.12 on, a TypeVar has such a dict but does not show it.
    return kind.__dictoffset__ != 0 and any("__dict__" in vars(base) for base in kind.__mro__)


def held_by(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The keys and items of a container, the attributes of another object, or None for neither."""
    if isinstance(value, list):
        return enumerate(list.__iter__(value))  # A script's list must not count this as a read.
    if isinstance(value, dict):
        return value.items()
    if (parts := children(value)) is not None:
        return parts
    if isinstance(value, type | ModuleType) or not has_attribute_dict(value):
        return None
    return [(Field(name), part) for name, part in vars(value).items()]


def reachable(
    roots: Iterable[tuple[Any, Any]],
    parts_of: Callable[[Any], Iterable[tuple[Any, Any]] | None] = held_by,
    *,
    depth: int | None = None,
    seen: dict[int, Any] | None = None,
) -> Iterator[tuple[Path, Any]]:
    """Each object that the roots lead to, once and nearest first, with the keys that lead to it.

    Args:
        roots: Where to start, each with its key.
        parts_of: Gives the keys and parts of an object, or None for one that is to be left out.
        depth: The length of the longest path to follow.
        seen: The objects to leave out, by id. Those that are found are added, and so kept alive.
    """
    seen = {} if seen is None else seen
    pending = collections.deque[tuple[Path, Iterable[tuple[Any, Any]]]]([((), roots)])
    while pending:
        path, parts = pending.popleft()
        for key, value in parts:
            if id(value) not in seen and (inner := parts_of(value)) is not None:
                seen[id(value)] = value
                yield (*path, key), value
                if len(path) + 1 != depth:
                    pending.append(((*path, key), inner))


def flat(tree: Any) -> list[Any]:
    """The leaves, in order."""
    return [leaf for _, leaf in leaves(tree)]


def present(tree: Any) -> list[Any]:
    """The leaves that are not None."""
    return [leaf for _, leaf in leaves(tree) if leaf is not None]


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting with each leaf changed."""
    parts = children(tree)
    return (
        change(tree) if parts is None else rebuilt(tree, [map_leaves(change, p) for _, p in parts])
    )


def copied(tree: Any) -> Any:
    """The same leaves in new containers."""
    return map_leaves(lambda leaf: leaf, tree)


def refilled(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """The same nesting with other leaves, in order."""
    supply = iter(new_leaves)
    return map_leaves(lambda _: next(supply), tree)


def with_present(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """The same nesting with other leaves for those that are not None."""
    supply = iter(new_leaves)
    return map_leaves(lambda leaf: None if leaf is None else next(supply), tree)


def same_nesting(a: Any, b: Any) -> bool:
    """Whether two containers have the same keys, and are not a dict and a sequence."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys()
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        fields = {getattr(side, "_fields", None) for side in (a, b)} - {None}
        return len(a) == len(b) and len(fields) < 2
    if type(a) is not type(b) or not (type(a) in _REGISTERED or is_record(a)):
        return False
    return dict(children(a) or ()).keys() == dict(children(b) or ()).keys()


def matched(a: Any, b: Any) -> list[tuple[Any, Any, Any]] | None:
    """Each key with its part in ``a`` and in ``b``, if they are containers with the same keys."""
    parts = children(a)
    if parts is None or not same_nesting(a, b):
        return None
    if isinstance(b, list | tuple):
        return [(key, part, other) for (key, part), other in zip(parts, b, strict=True)]
    others = dict(children(b) or ())
    return [(key, part, others[key]) for key, part in parts]


def aligned(
    model: Any, tree: Any, path: Path, complain: Callable[[str, str, str], str]
) -> list[Any]:
    """The leaves of ``tree`` in the order of those of ``model``, which must be nested alike."""
    if children(model) is None and children(tree) is None:
        return [tree]
    parts = matched(model, tree)
    if parts is None:
        grew = isinstance(model, list) and isinstance(tree, list)
        advice = ["To collect an item a step, use `append` and `stack`."] * grew
        raise TypeMismatch(complain(label(path), outline(model), outline(tree)), *advice)
    return [leaf for key, a, b in parts for leaf in aligned(a, b, (*path, key), complain)]


def label(path: Path) -> str:
    """Spell a path as Python would, as in ``state["cache"][1]``."""
    return str(path[0]) + "".join(map(_step, path[1:]))


def _step(key: Any) -> str:
    if isinstance(key, Field):
        return f".{key}"
    return f'["{key}"]' if isinstance(key, str) else f"[{key}]"


def quoted(path: Path) -> str:
    """The label as the subject of a message: a variable in backticks, a description as it is."""
    return label(path) if " " in str(path[0]) else f"`{label(path)}`"


def flat_name(path: Path) -> str:
    """Spell a path as one name, as in ``state_cache_1``."""
    return "_".join(map(str, path))


@functools.singledispatch
def outline(value: Any) -> str:
    """Say in a few words what a value is, for a message. A type may register its own words."""
    if isinstance(value, dict):
        return f"a dict with the keys {list(value)}"
    if isinstance(value, list | tuple):
        return f"a {'list' if isinstance(value, list) else type(value).__name__} of {len(value)}"
    if is_record(value):
        return f"a {type(value).__name__}"
    if callable(value):
        return f"the function `{getattr(value, '__name__', type(value).__name__)}`"
    return f"an array of shape {value.shape}" if hasattr(value, "shape") else f"{value!r:.60}"
