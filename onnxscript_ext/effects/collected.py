"""The lists of a script, which tensor control flow may append to."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.effects.open_watches import OpenWatches
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.source_lines import Frames
from onnxscript_ext.tensors.engines import active_engine
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.tracer import Tracer


@dataclass(frozen=True, eq=False)
class StackedItems:
    """A run of items whose number is known only at run time, as one tensor.

    ``rows`` is None for items that a graph's body appended, which have escaped from it.
    ``site`` is the loop over a Python range that could be unrolled to get the items themselves.
    """

    rows: Tensor | None
    site: Hashable | None = None


ESCAPED = (
    "this list was filled inside a graph's body, so its values have escaped from it",
    "Return them from the body as outputs.",
)


class TrackedList(list[Any]):
    """A list that refuses to be read while it holds a `StackedItems`, and notes when it is read."""

    has_run = False
    last_read: Frames | None = None
    when_empty: Tensor | None = None
    """In eager mode, what `stack` gives if no step appended anything."""

    def raw(self) -> list[Any]:
        """The items, runs included."""
        return list.copy(self)

    def replace(self, items: list[Any]) -> None:
        """Make these the items."""
        list.__setitem__(self, slice(None), items)
        self.has_run = any(isinstance(item, StackedItems) for item in items)

    def add_run(self, run: StackedItems) -> None:
        self.append(run)
        self.has_run = True

    def __add__(self, other: Any) -> Any:
        return _joined(self, other)

    def __radd__(self, other: Any) -> Any:
        return _joined(other, self)

    def note_read(self) -> None:
        tracer = active_engine()
        if isinstance(tracer, Tracer) and tracer.state(OpenWatches):
            self.last_read = tracer.here()

    def _refuse(self) -> None:
        runs = [item for item in self.raw() if isinstance(item, StackedItems)]
        if any(run.rows is None for run in runs):
            raise Refusal(*ESCAPED)
        tracer = active_engine()
        if isinstance(tracer, Tracer) and all(run.site for run in runs):
            tracer.unroll(runs[0].site)
        raise Refusal(
            "the length of this list is known only at run time, so only `stack` can read it",
            "Write stack(the_list) and index, reverse or measure that tensor.",
        )


def _joined(left: Any, right: Any) -> Any:
    if not isinstance(left, list) or not isinstance(right, list):
        return NotImplemented
    result = TrackedList()
    result.replace(list.copy(left) + list.copy(right))
    for side in (left, right):
        if isinstance(side, TrackedList):
            side.note_read()
            result.when_empty = result.when_empty if side.when_empty is None else side.when_empty
    return result


def _guarded(name: str) -> Callable[..., Any]:
    method = getattr(list, name)

    def read(self: TrackedList, *args: Any, **kwargs: Any) -> Any:
        if self.has_run:
            self._refuse()
        self.note_read()
        return method(self, *args, **kwargs)

    return read


_READS = """
    __contains__ __delitem__ __eq__ __ge__ __getitem__ __gt__ __imul__ __iter__ __le__ __len__
    __lt__ __mul__ __ne__ __reversed__ __rmul__ __setitem__
    clear copy count index insert pop remove reverse sort
"""
for _name in _READS.split():
    setattr(TrackedList, _name, _guarded(_name))

# Outside any script, a copy is an ordinary list.
trees.register(
    TrackedList, enumerate, lambda _, parts: TrackedList(parts) if active_engine() else parts
)
