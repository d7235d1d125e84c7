"""What a loop statement carries besides its variables' tensors, as its trials show.

A step may assign items of containers, read a list that it fills, and set a variable that was None.
Each finding becomes more state, and the loop is traced again.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.control.branches import SkippedBlocks
from onnxscript_ext.control.loops.loop_state import State
from onnxscript_ext.control.stand_ins import any_like, no_rows
from onnxscript_ext.effects.collected import EmptyListRead
from onnxscript_ext.effects.edits import (
    Edit,
    check_grows,
    check_not_passed_on,
    contents_of,
    put_contents,
)
from onnxscript_ext.effects.runs import StackedItems, has_run, rows_of
from onnxscript_ext.effects.watch import Watch
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.maybe_none import (
    Optional,
    can_be_optional,
    is_optional,
    may_be_none,
    split,
)
from onnxscript_ext.tensors.operands import operand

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
        self._early_reads: list[EmptyListRead] = []

    @property
    def whole_lists(self) -> list[Any]:
        carried = [place.owner for place in self._places.values() if place.key is _ALL]
        return carried + [read.items for read in self._early_reads]

    def skip(self, read: EmptyListRead) -> bool:
        """Have the next trial skip the block that read an empty list, to see what fills it.

        False if no block in the loop could be skipped, or that has shown nothing.
        """
        skipped = self._tracer.state(SkippedBlocks)
        if read.block is None or read.block[0] in skipped:
            self.stop_skipping()
            read.block = read.block or (self._tracer.site(), 0)  # A loop outside may fill it.
            return False
        skipped[read.block[0]] = read.block[1]
        self._early_reads.append(read)
        return True

    def stop_skipping(self) -> None:
        while self._early_reads:
            site, _ = self._early_reads.pop().block or (None, 0)
            del self._tracer.state(SkippedBlocks)[site]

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
            self.stop_skipping()
            raise MoreState
        if self._early_reads:
            raise self._early_reads[0]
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
        known = len(self._examples)
        for name, value in before.items():
            self._compare((name,), value, after[name])
        if len(self._examples) > known:
            raise MoreState

    def _compare(self, path: trees.Path, a: Any, b: Any) -> None:
        if is_optional(a, b):
            self._examples.setdefault(path, a if b is None else b)
            return
        for key, part, other in trees.matched(a, b) or ():
            self._compare((*path, key), part, other)

    def split(self, state: State) -> State:
        """The state with plain tensors."""
        return {name: self._split(tree, (name,)) for name, tree in state.items()}

    def _split(self, tree: Any, path: trees.Path) -> Any:
        if tree is None and path in self._examples:
            example = trees.map_leaves(operand, self._examples[path])
            return Optional(False, trees.map_leaves(partial(any_like, self._tracer), example))
        if may_be_none(tree) or (path in self._examples and can_be_optional(tree)):
            return split(tree)
        parts = trees.children(tree)
        if parts is None:
            return tree
        return trees.updated(tree, [self._split(part, (*path, key)) for key, part in parts])

    def joined(self, state: Any) -> Any:
        """The state as the script sees it."""
        if isinstance(state, Optional):
            return state.joined()
        parts = trees.children(state)
        return state if parts is None else trees.updated(state, [self.joined(p) for _, p in parts])
