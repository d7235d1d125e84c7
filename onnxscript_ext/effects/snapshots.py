"""Comparing Python's state with what it was before a trace, and putting it back."""

from __future__ import annotations

from collections.abc import Iterable
from types import CellType
from typing import Any

from onnxscript_ext.builder.large_arrays import LargeArrays, checksum
from onnxscript_ext.effects.aliases import identical
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.fingerprints import Fingerprint
from onnxscript_ext.effects.saved_state import Change, SavedState
from onnxscript_ext.effects.saved_state import read_cell as read_cell
from onnxscript_ext.effects.saved_state import write_cell as write_cell
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.source_lines import Frames
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.engines.tracer import Tracer


class Outside:
    """The Python state that the script of a conversion can reach from outside."""

    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None
        """That state as it was. Other snapshots build on this one."""
        self.changed_at: dict[int, Frames] = {}
        """Where the user's code first changed an object, by the object's id."""


class Snapshot(SavedState):
    """All that ``roots`` lead to, but for the contents of the cells in ``own``.

    In a conversion, what lies outside the script is walked once. A snapshot that leads there
    refers to the tracer's snapshot of it, so a block that reads `self` does not pay for every
    layer. That first snapshot is made by giving ``large``, which watches the large arrays.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        own: Iterable[CellType] = (),
        large: LargeArrays | None = None,
    ) -> None:
        engine = active_engine()
        tracer = engine if isinstance(engine, Tracer) and large is None else None
        self._roots = list(roots)
        self._offered = tracer.state(Outside).snapshot if tracer else None
        self._outside: Snapshot | None = None
        super().__init__(self._roots, own, tracer.plan.large_arrays if tracer else large)
        self._fingerprint = None if large is None else self._take_fingerprint()
        stale = tracer.state(Outside).snapshot if tracer and self._offered is None else None
        if tracer and stale and stale._fingerprint and 2 * len(self._reached) > len(stale._reached):
            # This costs at most twice what the snapshot just taken did.
            tracer.state(Outside).snapshot = Snapshot(stale._roots, large=self._large)

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._reached or self._is_outside(value)

    def is_shared(self, value: Any) -> bool:
        """Whether something other than the cells in ``own`` leads to the value."""
        return id(value) in self._shared or self._is_outside(value)

    def changes(self) -> list[Change]:
        """Everything that is not as it was."""
        return [change for part in self.parts() for change in part.own_changes()]

    def is_unchanged(self) -> bool:
        return not self.changes()

    def checksums(self) -> list[int]:
        """A checksum of what each of its arrays holds now."""
        return [checksum(array) for _, array in self.arrays]

    def parts(self) -> list[Snapshot]:
        """This snapshot, and that of the outside too if something there may have changed."""
        outside = self._outside
        return [self] if outside is None or outside._matches() else [self, outside]

    def undo(self, *, foreign_lists: bool = True, parts: Iterable[Snapshot] = ()) -> None:
        """Put the state back. Lists that a script did not make may be left as they are."""
        for part in parts or self.parts():
            for saved in part._saved:
                if saved.is_changed():
                    saved.write(saved.items)
            for _, items, before in part.lists:
                if foreign_lists or isinstance(items, TrackedList):
                    _refill(items, before)

    def undo_one(self, owner: Any) -> None:
        """Put one list, dict or object back."""
        for saved in self._saved:
            if saved.owner is owner:
                saved.write(saved.items)
        for _, items, before in self.lists:
            if items is owner:
                _refill(items, before)

    def drop_cached_tensors(self) -> None:
        """Empty each `cached_property` that holds a tensor of a conversion."""
        for attributes, cached in self._caches:
            for key in cached & attributes.keys():
                if holds_traced([attributes[key]]):
                    del attributes[key]

    def rewind(self) -> None:
        """Put all the state back, so that the same code can run again as if for the first time."""
        self.undo()
        for change in self.changes():
            raise Refusal(
                f"{change.name} is advanced by code that the converter must run a second time",
                "Read it into a list before the script, or make it inside the script.",
            )

    def _take_fingerprint(self) -> Fingerprint | None:
        """Fingerprint the saved state. None if blocks must see for themselves what they reach."""
        if self.has_iterator or any(isinstance(items, TrackedList) for _, items, _ in self.lists):
            return None
        owners = [saved.owner for saved in self._saved]
        return Fingerprint([*owners, *(items for _, items, _ in self.lists)])

    def _matches(self) -> bool:
        if self._fingerprint is None or not self._fingerprint.matches():
            return False
        return not any(saved.is_changed() for saved in self._opaque)

    def _is_outside(self, value: Any) -> bool:
        return self._outside is not None and value in self._outside

    def _is_saved_elsewhere(self, value: Any) -> bool:
        """Whether the snapshot of the outside holds the value, and still stands for it."""
        offered = self._offered
        if offered is None or value not in offered:
            return False
        if self._outside is None:
            if offered._reached.keys().isdisjoint(self._own) and offered._matches():
                self._outside = offered
            else:
                self._offered = None
        return self._outside is not None


def _refill(items: list[Any], before: list[Any]) -> None:
    if isinstance(items, TrackedList):
        items.replace(before)
    elif not identical(items, before):
        items[:] = before


def holds_traced(values: list[Any]) -> bool:
    """Whether the values lead to a tensor of a conversion."""
    return Snapshot(values).has_traced
