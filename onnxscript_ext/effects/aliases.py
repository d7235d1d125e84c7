"""Lists and dicts that may or may not be one object, as a tensor decides.

A branch or loop on a tensor leaves a copy where Python would leave the container itself. A later
change to either would miss the other, so neither may change.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

from onnxscript_ext import trees
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.source_lines import Frames, lines_of
from onnxscript_ext.tensors.messages.locations import describe


class _Frozen(NamedTuple):
    container: Any
    items: list[Any]
    origin: Frames
    group: set[int]
    """The ids of all that may be this object."""


class Aliases:
    """The containers that must stay as they are while another of their group is in use."""

    def __init__(self) -> None:
        self._frozen: dict[int, _Frozen] = {}

    def __contains__(self, container: Any) -> bool:
        return id(container) in self._frozen

    def freeze(self, containers: Iterable[Any], origin: Frames) -> None:
        """Record that these containers may be one object, so that a change to one is checked."""
        group: set[int] = set()
        for container in containers:
            if isinstance(container, list | dict) or trees.is_record(container):
                new = _Frozen(container, _items(container), origin, {id(container)})
                group |= self._frozen.setdefault(id(container), new).group
        for key in group & self._frozen.keys():
            self._frozen[key] = self._frozen[key]._replace(group=group)

    def check_change(self, container: Any, in_use: Callable[[], Container[Any]]) -> None:
        """Refuse a change that is about to be made, unless nothing could show the difference."""
        frozen = self._frozen.get(id(container))
        if frozen is None:
            return
        others = (frozen.group - {id(container)}) & self._frozen.keys()
        reached = in_use()
        if any(self._frozen[key].container in reached for key in others):
            raise refusal(container, frozen.origin)
        del self._frozen[id(container)]

    def check_unchanged(self) -> None:
        """Refuse a change that an undecorated helper has made."""
        for container, items, origin, _ in self._frozen.values():
            if not identical(_items(container), items):
                raise refusal(container, origin)


def refusal(container: Any, origin: Frames) -> Refusal:
    what = "list" if isinstance(container, list) else type(container).__name__
    return Refusal(
        f"a {what} is changed, but a tensor decided which variables share it",
        f"That is at {describe(lines_of(origin))}.",
        "Change a copy.",
    )


def identical(a: list[Any], b: list[Any]) -> bool:
    """Whether two lists hold the very same objects."""
    return len(a) == len(b) and all(map(operator.is_, a, b))


class ByIdentity:
    """A key that compares any object by identity, and keeps it alive so that its id is its own."""

    def __init__(self, held: Any) -> None:
        self.held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.held is self.held

    def __hash__(self) -> int:
        return id(self.held)


def _items(container: Any) -> list[Any]:
    keys = list(container) if isinstance(container, dict) else []
    return [*keys, *(part for _, part in trees.held_by(container) or ())]
