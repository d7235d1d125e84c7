"""Side effects under tensor control flow, which would happen once per trace and not per step."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from types import CellType, ModuleType
from typing import Any

import numpy as np

from onnxscript_ext.effects.aliases import Aliases
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.edits import Edit, check_not_passed_on, contents_of, is_editable
from onnxscript_ext.effects.open_watches import OpenWatches
from onnxscript_ext.effects.runs import StackedItems
from onnxscript_ext.effects.snapshots import Outside, Snapshot
from onnxscript_ext.effects.stacking import as_joined
from onnxscript_ext.errors import Error, Refusal
from onnxscript_ext.graphs.source_lines import lines_of
from onnxscript_ext.tensors.engines.tracer import Restart, Tracer
from onnxscript_ext.tensors.messages.locations import describe

_ADVICE = "Assign to a variable, or build a new container, so that the value is carried as state."
_TRACED_ANYWAY = "Code under a tensor condition or loop is converted whether or not it would run."

Appended = list[tuple[TrackedList, list[Any]]]


class Watch(Snapshot):
    """Hands over what a block did to the script's containers, refuses other changes, undoes all."""

    def __init__(self, tracer: Tracer, roots: Iterable[Any], own: Iterable[CellType] = ()) -> None:
        super().__init__(roots, own)
        self._tracer = tracer
        self.escapes = False
        self._reads: dict[int, Any] | None = None

    @contextlib.contextmanager
    def over(self, *, repeats: bool, escapes: bool = False) -> Iterator[Appended]:
        """Watch one trace. What it appended is in the list that this gives, once it has ended.

        Other changes are refused, unless `take_edits` has taken them. If the block ``repeats``,
        to read a list that it fills is such a change. If what it appends ``escapes`` anyway,
        lists that no script made are left to it, as for a log.
        """
        appended: Appended = []
        reads = {id(items): getattr(items, "last_read", None) for _, items, _ in self.lists}
        self._reads, self.escapes = reads if repeats and not escapes else None, escapes
        parts: list[Snapshot] = []
        self._tracer.state(OpenWatches).append(self)
        try:
            yield appended
            parts = self.parts()
            for items, added in _appended(parts, self._reads, escapes):
                axis = None if escapes else self._tracer.plan.joined.get(items.origin)
                appended.append((items, added if axis is None else as_joined(added, axis)))
        except Exception as error:
            if not isinstance(error, Error | NameError) and not was_traced_anyway(error):
                error.add_note(_TRACED_ANYWAY)
            raise
        finally:
            self._tracer.state(OpenWatches).pop()
            self.undo(foreign_lists=not escapes, parts=parts)

    def take_edits(self, whole_lists: Iterable[Any] = ()) -> list[Edit]:
        """At the end of a trace, undo and return its changes to the script's own containers.

        Mere appends are left to `over`, but for those to ``whole_lists``.
        """
        whole, edits, taken = set(map(id, whole_lists)), [], []
        names: dict[int, str] = {}
        for name, owner, added in self.own_changes():
            if self.escapes or not is_editable(self._tracer, owner):
                continue
            is_read = (
                self._reads is not None
                and isinstance(owner, TrackedList)
                and (owner.last_read is not self._reads[id(owner)])
            )
            names[id(owner)] = name.split("`")[1] if "`" in name else "a container"
            if isinstance(owner, list) and added and not is_read and id(owner) not in whole:
                taken += added
            elif "global variable" not in name:
                after = contents_of(owner)
                self.undo_one(owner)
                edits.append(Edit(names[id(owner)], owner, contents_of(owner), after))
                taken += [
                    item for key, item in after.items() if item is not edits[-1].before.get(key)
                ]
        check_not_passed_on(names, taken)
        return edits


def _appended(parts: list[Snapshot], reads: dict[int, Any] | None, escapes: bool) -> Appended:
    """What was appended to the script's lists. Any other change is refused."""
    appended = []
    for name, items, added in (change for part in parts for change in part.own_changes()):
        if added is None or not isinstance(items, list):
            raise Refusal(f"{name} is changed under tensor control flow", _ADVICE)
        if isinstance(items, TrackedList):
            if reads is not None and items.last_read is not reads[id(items)]:
                raise Refusal(
                    f"{name} is read in the loop that appends to it",
                    f"It is read at {describe(lines_of(items.last_read or ()))}.",
                    "Carry what the next step needs in a variable, and `stack` the list after.",
                )
            appended.append((items, added))
        elif not escapes:
            raise Refusal(
                f"{name} is appended to under tensor control flow, but was made elsewhere",
                "Start it as [] inside the script, or inside an @inline function.",
            )
    return appended


def mark_escaped(appended: Appended) -> None:
    """Have the lists that a graph's body appended to refuse to be read."""
    for rows, _ in appended:
        rows.add_run(StackedItems(None))


def was_traced_anyway(error: BaseException) -> bool:
    """Whether the error came out of a block that might never have run."""
    return _TRACED_ANYWAY in getattr(error, "__notes__", ())


def check_change(tracer: Tracer, value: Any, *, appends: bool = False) -> None:
    """Refuse, at the user's line, a change that the model could not follow."""
    kinds = {"list": list, "iterator": Iterator}
    what = next((k for k, kind in kinds.items() if isinstance(value, kind)), type(value).__name__)
    tracer.state(Aliases).check_change(value, lambda: Snapshot(tracer.variables()))
    is_shared = isinstance(value, type | ModuleType)
    watches = [watch for watch in tracer.state(OpenWatches) if is_shared or value in watch]
    escapes = any(isinstance(watch, Watch) and watch.escapes for watch in watches)
    if not appends and watches and (escapes or not is_editable(tracer, value)):
        raise Refusal(f"this {what} from outside is changed under tensor control flow", _ADVICE)
    if isinstance(value, np.ndarray) and tracer.builder.weights.overlaps(value):
        raise Refusal("this array is changed after the model has used it", "Change a copy.")
    if isinstance(value, np.ndarray) and tracer.plan.large_arrays.expect_change(value):
        raise Restart
    outside = tracer.state(Outside)
    if outside.snapshot and value in outside.snapshot and id(value) not in outside.changed_at:
        outside.changed_at[id(value)] = tracer.here()
