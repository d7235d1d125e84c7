"""What a loop statement carries besides its variables' tensors, as its trials show.

A step may assign items of containers, read a list that it fills, and set a variable that was None.
Each finding becomes more state, and the loop is traced again.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.control.loop_state import State
from onnxscript_ext.control.stand_ins import any_like, no_rows
from onnxscript_ext.effects.edits import (
    Edit,
    check_grows,
    check_not_passed_on,
    contents_of,
    put_contents,
)
from onnxscript_ext.effects.runs import StackedItems, has_run, rows_of
from onnxscript_ext.effects.watch import Watch
from onnxscript_ext.tensors.maybe_none import MaybeNone, Optional, split
from onnxscript_ext.tensors.operands import NUMERIC, operand
from onnxscript_ext.tensors.tracer import Tracer

_ALL = object()


class MoreState(Exception):
    """A trial has shown more that the loop must carry."""


@dataclass(frozen=True, eq=False)
class _Place:
    """One item of a container, or with the key ``_ALL`` all the items of a list, as their rows."""

    owner: Any
    key: Any
    example: Any = None
    """Rows that the list had at the end of a step, which show the type for when it is empty."""

    def read(self, tracer: Tracer) -> Any:
        if self.key is not _ALL:
            return contents_of(self.owner)[self.key]
        if self.owner.raw():
            return rows_of(self.owner.raw(), are_read=True)
        return trees.map_leaves(lambda rows: no_rows(tracer, rows), self.example)

    def write(self, value: Any) -> None:
        if self.key is _ALL:
            self.owner.replace([StackedItems(value)])
        else:
            put_contents(self.owner, contents_of(self.owner) | {self.key: value})


class CarriedItems:
    """The items of containers that a loop carries, each under a name like a variable's."""

    def __init__(self, tracer: Tracer, variables: tuple[str, ...]) -> None:
        self._tracer = tracer
        self._variables = variables
        self._places: dict[str, _Place] = {}

    @property
    def whole_lists(self) -> list[Any]:
        return [place.owner for place in self._places.values() if place.key is _ALL]

    def read(self) -> State:
        return {name: place.read(self._tracer) for name, place in self._places.items()}

    def write(self, state: State) -> None:
        for name, place in self._places.items():
            place.write(state[name])

    def take(self, watch: Watch, variables: list[Any]) -> State:
        """At the end of a step, read the items and put their containers back as they were.

        ``variables`` are the values that the loop carries besides. Raises `MoreState`.
        """
        edits = watch.take_edits(self.whole_lists)
        if sum(map(self._add, edits)):
            raise MoreState
        for edit in edits:
            put_contents(edit.owner, edit.after)
        items = self.read()
        for edit in edits:
            put_contents(edit.owner, edit.before)
        check_not_passed_on({id(edit.owner): edit.name for edit in edits}, [*variables, items])
        return items

    def _add(self, edit: Edit) -> bool:
        """Carry what the step changed. False if that is carried already."""
        owner, before, after = edit.owner, edit.before, edit.after
        own = {name: place.key for name, place in self._places.items() if place.owner is owner}
        if any(key is _ALL for key in own.values()):
            return False
        if list(before) == list(after) and not has_run([*before.values(), *after.values()]):
            keys = [k for k in after if after[k] is not before[k] and k not in own.values()]
            for key in keys:
                self._put(edit.label(key), _Place(owner, key))
            return bool(keys)
        check_grows(edit.name, owner)
        for name in own:
            del self._places[name]
        example = rows_of(list((after or before).values()), are_read=True)
        self._put(edit.name, _Place(owner, _ALL, example))
        return True

    def _put(self, name: str, place: _Place) -> None:
        while name in self._places or name in self._variables:
            name += "'"
        self._places[name] = place


class CarriedNones:
    """The parts of a loop's state that are None at some steps. Each is carried as an `Optional`."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._examples: dict[trees.Path, Any] = {}

    def learn(self, before: State, after: State) -> None:
        """Raise `MoreState` if a step shows more such parts."""
        results, known = dict(trees.leaves(after)), len(self._examples)
        for path, leaf in trees.leaves(before):
            pair = (leaf, results.get(path, leaf))
            tensors = [side for side in pair if isinstance(side, NUMERIC)]
            if tensors and any(side is None or isinstance(side, MaybeNone) for side in pair):
                self._examples.setdefault(path, operand(tensors[-1]))
        if len(self._examples) > known:
            raise MoreState

    def split(self, state: State) -> State:
        """The state with tensors alone."""

        def part(path: trees.Path, leaf: Any) -> Any:
            if leaf is None and path in self._examples:
                return Optional(False, any_like(self._tracer, self._examples[path]))
            is_optional = path in self._examples and isinstance(leaf, NUMERIC)
            return split(leaf) if is_optional or isinstance(leaf, MaybeNone) else leaf

        return {name: _mapped(tree, (name,), part) for name, tree in state.items()}

    def joined(self, state: State) -> State:
        """The state as the script sees it."""
        return {
            name: _mapped(tree, (name,), lambda _, x: x.joined() if isinstance(x, Optional) else x)
            for name, tree in state.items()
        }


def _mapped(tree: Any, path: trees.Path, change: Any) -> Any:
    """The tree with each leaf or `Optional` changed; itself if none of them is another."""
    parts = None if isinstance(tree, Optional) else trees.children(tree)
    if parts is None:
        return change(path, tree)
    return trees.updated(tree, [_mapped(part, (*path, key), change) for key, part in parts])
