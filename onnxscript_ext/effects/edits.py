"""Changes to the containers that a script made, whose items act as variables."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from types import CellType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.snapshots import Outside
from onnxscript_ext.errors import Refusal
from onnxscript_ext.tensors.engines.tracer import Tracer

Contents = dict[Any, Any]
"""What a container holds: by position in a list, by key in a dict, by `Field` in an object."""

_HAVE_NO_ITEMS = (type, ModuleType, CellType, Iterator, set, collections.deque, np.ndarray)


class Edit(NamedTuple):
    """What one trace of a block did to a container."""

    name: str
    owner: Any
    before: Contents
    after: Contents

    def label(self, key: Any) -> str:
        """The item, as a message names it."""
        return trees.label((self.name, key))


def is_editable(tracer: Tracer, value: Any) -> bool:
    """Whether this is a list, dict or object that came to be while the script ran."""
    outside = tracer.state(Outside).snapshot
    if isinstance(value, _HAVE_NO_ITEMS) or (outside is not None and value in outside):
        return False
    return trees.held_by(value) is not None


def contents_of(owner: Any) -> Contents:
    return dict(trees.held_by(owner) or ())


def put_contents(owner: Any, contents: Contents) -> None:
    """Make the container hold just these, and stay the object that it is."""
    if isinstance(owner, TrackedList):
        owner.replace(list(contents.values()))
    elif isinstance(owner, list):
        owner[:] = contents.values()
    elif isinstance(owner, dict):
        owner.clear()
        for key, item in contents.items():
            owner[key] = item
    else:
        for name in contents_of(owner).keys() - contents.keys():
            object.__delattr__(owner, name)
        for name, item in contents.items():
            object.__setattr__(owner, str(name), item)


def check_not_passed_on(names: dict[int, str], values: Iterable[Any]) -> None:
    """Refuse values that hold one of the changed containers, whose names are given by their ids.

    A value leaves a block as a copy, which would miss the changes.
    """
    for value in values if names else ():
        for _, container in trees.mutables(value):
            if id(container) in names:
                raise Refusal(
                    f"`{names[id(container)]}` is changed under tensor control flow, where "
                    "another variable or list also takes it",
                    "Give that a copy, or take it after the branch or loop.",
                )


def check_grows(name: str, owner: Any) -> None:
    """Refuse a change of length in a container that cannot have a length known only at run time."""
    if not isinstance(owner, list):
        raise Refusal(
            f"`{name}` gains or loses a key or attribute under tensor control flow",
            "Set each of them before the branch or loop.",
        )
    if not isinstance(owner, TrackedList):
        raise Refusal(
            f"the length of `{name}` changes under tensor control flow, but it was made elsewhere",
            "Start it as [] or list(...) inside the script.",
        )
