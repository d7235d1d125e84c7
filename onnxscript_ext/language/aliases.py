"""Lists and dicts that may or may not be one object, as a tensor decides.

A branch or loop on a tensor leaves a copy where Python would leave the container itself. A later
change to either would miss the other, so neither may change.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from onnxscript_ext.builder.refusals import Refusal
from onnxscript_ext.graphs.source_lines import Frames, lines_of
from onnxscript_ext.language.locations import describe


class Aliases:
    """The containers that must stay as they are for the rest of a conversion."""

    def __init__(self) -> None:
        self._frozen: dict[int, tuple[Any, list[Any], Frames]] = {}

    def freeze(self, containers: Iterable[Any], origin: Frames) -> None:
        for container in containers:
            if isinstance(container, list | dict):
                self._frozen.setdefault(id(container), (container, _items(container), origin))

    def check_change(self, container: Any) -> None:
        """Refuse a change that is about to be made."""
        if id(container) in self._frozen:
            raise refusal(container, self._frozen[id(container)][2])

    def check_unchanged(self) -> None:
        """Refuse a change that an undecorated helper has made."""
        for container, items, origin in self._frozen.values():
            if not identical(_items(container), items):
                raise refusal(container, origin)


def refusal(container: Any, origin: Frames) -> Refusal:
    what = "list" if isinstance(container, list) else "dict"
    return Refusal(
        f"a {what} is changed, but a tensor decided which variables share it",
        f"That is at {describe(lines_of(origin))}.",
        "Change a copy.",
    )


def identical(a: list[Any], b: list[Any]) -> bool:
    """Whether two lists hold the very same objects."""
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _items(container: Any) -> list[Any]:
    return (
        list.copy(container) if isinstance(container, list) else [*container, *container.values()]
    )
