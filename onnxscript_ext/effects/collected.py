"""The lists of a script, whose length may come to be known only at run time.

Such a list holds runs of items in tensors, and its methods compute on those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.effects.open_watches import OpenWatches
from onnxscript_ext.effects.runs import ESCAPED, StackedItems, has_run, rows_of
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.source_lines import Frames
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.engines.tracer import Tracer, current_tracer
from onnxscript_ext.tensors.known import check_unrolling, python_length
from onnxscript_ext.tensors.operands import NUMERIC, operand, unify
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.run_time_numbers import RunTimeNumbers, unroll_maker_of
from onnxscript_ext.tensors.sizes import Number, integer, larger, length_of
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced
from onnxscript_ext.tensors.views import as_view


class EmptyListRead(IndexError):
    """A traced block took an item from an empty list, which earlier steps of a loop may fill."""

    def __init__(self, items: TrackedList) -> None:
        super().__init__("list index out of range")
        self.items = items
        self.block: tuple[Hashable, int] | None = None
        """The innermost branch or loop around the read, as its site and its arm."""


class TrackedList(list[Any]):
    """A list that may hold `StackedItems`, and that notes when it is read."""

    has_run = False
    last_read: Frames | None = None
    when_empty: Tensor | None = None
    """In eager mode, what `stack` gives if no step appended anything."""
    ragged_origins: frozenset[Hashable] = frozenset()
    """The `origin` of each list in which a loop gave this one items that may differ in shape."""

    def __init__(self, *items: Any) -> None:
        super().__init__()
        tracer = active_engine()
        self.origin = tracer.site() if isinstance(tracer, Tracer) else None
        """Where it was made, by which a conversion that starts again knows it."""
        self.extend(*items or ((),))

    def raw(self) -> list[Any]:
        """The items, runs included."""
        return list.copy(self)

    def replace(self, items: list[Any]) -> None:
        """Make these the items."""
        list.__setitem__(self, slice(None), items)
        self.has_run = has_run(items)

    def add_run(self, run: StackedItems) -> None:
        self.append(run)
        self.has_run = True

    def extend(self, items: Any) -> None:
        if isinstance(items, TrackedList):
            items.note_read()
            self.has_run |= items.has_run
            self.ragged_origins |= items.ragged_origins
            self.when_empty = self.when_empty if items.when_empty is None else items.when_empty
            items = items.raw()
        list.extend(self, items)

    def copy(self) -> TrackedList:
        return TrackedList(self)

    def __iadd__(self, items: Any) -> Any:
        self.extend(items)
        return self

    def __add__(self, other: Any) -> Any:
        return self.copy().__iadd__(other) if isinstance(other, list) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return TrackedList(other).__iadd__(self) if isinstance(other, list) else NotImplemented

    def note_read(self) -> None:
        if _is_traced_block():
            self.last_read = current_tracer().here()

    def rows(self) -> Any:
        """The items as tensors, to be read back from there."""
        self._begin_read()
        return rows_of(self.raw(), are_read=True)

    def length(self) -> Number:
        """``len(self)``, which only the run may know."""
        if not self.has_run:
            return len(self)
        return length_of(trees.flat(self.rows())[0])

    def _begin_read(self) -> None:
        """Note a read. If unrolling a loop would make this a list of Python's, that is done."""
        self.note_read()
        runs = [item for item in self.raw() if isinstance(item, StackedItems)]
        if any(run.rows is None for run in runs):
            raise Refusal(*ESCAPED)
        tracer = active_engine()
        if isinstance(tracer, Tracer) and runs and all(run.site for run in runs):
            tracer.unroll(runs[0].site)


def _is_traced_block() -> bool:
    tracer = active_engine()
    return isinstance(tracer, Tracer) and bool(tracer.state(OpenWatches))


def _part(rows: Any, index: Any) -> Any:
    return trees.map_leaves(lambda column: column[index], rows)


def _like(items: TrackedList, raw: list[Any]) -> TrackedList:
    made = TrackedList()
    made.replace(raw)
    made.when_empty = items.when_empty
    return made


def _is_python_item(items: TrackedList, index: Any) -> bool:
    """Whether the index reaches an item from its end of the list, with no run in between."""
    if not isinstance(index, int):
        return False
    return not has_run(items.raw()[: index + 1] if index >= 0 else items.raw()[index:])


def _get(items: TrackedList, index: Any) -> Any:
    if isinstance(index, slice):
        return _like(items, [StackedItems(_part(items.rows(), index))])
    if _is_python_item(items, index):
        return list.__getitem__(items, index)
    held = trees.flat([x.rows if isinstance(x, StackedItems) else x for x in items.raw()])
    item = _part(items.rows(), integer(index, "the index of a list"))
    return trees.map_leaves(lambda leaf: as_view(leaf, *held), item)


def _set(items: TrackedList, index: Any, value: Any) -> None:
    if isinstance(index, slice):
        raise _unsupported("assigning to a slice")
    if _is_python_item(items, index):
        list.__setitem__(items, index, value)
        return
    rows, position = items.rows(), integer(index, "the index of a list")
    new = rows_of([StackedItems(_part(rows, slice(0))), value], are_read=True)

    def changed(column: Tensor, row: Tensor) -> Tensor:
        (column, row), kind = unify([column, row])
        where = apply("Unsqueeze", operand(position).of_kind(Kind.TENSOR), [0, 1])
        return apply("ScatterND", column, where, row).of_kind(kind)

    columns = map(changed, trees.flat(rows), trees.flat(new))
    items.replace([StackedItems(trees.refilled(rows, columns))])


def _pop(items: TrackedList, index: Any = -1) -> Any:
    if _is_python_item(items, index):
        return list.pop(items, index)
    rows, position = items.rows(), integer(index, "the index of a list")
    if isinstance(position, int):
        before, after = [slice(position)] * (position != 0), [slice(position + 1, None)]
        kept = before + after * (position != -1)
    else:
        position = position + (position < 0) * items.length()
        kept = [slice(position), slice(position + 1, None)]
    items.replace([StackedItems(_part(rows, part)) for part in kept])
    return _part(rows, position)


def _insert(items: TrackedList, index: Any, value: Any) -> None:
    rows, position = items.rows(), integer(index, "the index of a list")
    before, after = (StackedItems(_part(rows, s)) for s in (slice(position), slice(position, None)))
    items.replace([before, value, after])


def _iterate(items: TrackedList) -> Iterator[Any]:
    length = python_length(items.length())
    check_unrolling(length)
    return map(functools.partial(_part, items.rows()), range(length))


def _unsupported(what: str) -> Refusal:
    return Refusal(
        f"the length of this list is known only at run time, and {what} needs it at conversion",
        "Write np.stack(the_list), and compute on that tensor.",
    )


_BACKWARDS = slice(None, None, -1)
_ON_ROWS: dict[str, Callable[..., Any]] = {
    "__delitem__": _pop,
    "__getitem__": _get,
    "__iter__": _iterate,
    "__len__": lambda items: python_length(items.length()),
    "__reversed__": lambda items: _iterate(_get(items, _BACKWARDS)),
    "__setitem__": _set,
    "clear": lambda items: items.replace([]),
    "insert": _insert,
    "pop": _pop,
    "reverse": lambda items: items.replace(_get(items, _BACKWARDS).raw()),
}
_INDEXED = ("__delitem__", "__getitem__", "__setitem__", "insert", "pop")
_PYTHON_ONLY = """
    __contains__ __eq__ __ge__ __gt__ __imul__ __le__ __lt__ __mul__ __ne__ __rmul__
    count index remove sort
"""


def _needs_rows(items: TrackedList, index: Any) -> bool:
    """Whether the index is one that only the run gives, however the loops around are unrolled."""
    tracer = active_engine()
    bounds = (index.start, index.stop, index.step) if isinstance(index, slice) else (index,)
    if not isinstance(tracer, Tracer):
        return False
    unknown = [b for b in bounds if isinstance(b, Traced) and tracer.known(b) is None]
    if not unknown or not items.raw() or tracer.state(RunTimeNumbers).attempts:
        return False
    for bound in unknown:
        if bound.kind is not Kind.TENSOR:
            unroll_maker_of(tracer, bound.ir_value)
    return all(isinstance(leaf, NUMERIC) for leaf in trees.flat(items.raw()))


def _repeats_rows(items: TrackedList, times: Any) -> bool:
    """Whether ``items * times`` becomes rows. Those cannot share an array, as its items would."""
    is_count = isinstance(times, Tensor) and times.kind is Kind.NUMBER
    are_numbers = all(isinstance(x, NUMERIC) and operand(x).dims == () for x in items.raw())
    return is_count and are_numbers and _needs_rows(items, times)


def _repeated(items: TrackedList, times: Tensor) -> TrackedList:
    """``[0] * n``, where only the run gives ``n``."""
    count = larger(integer(times, "the number of repeats"), 0) * len(items.raw())
    positions = apply("Mod", apply("Range", 0, count, 1), len(items.raw()))
    return _like(items, [StackedItems(_part(items.rows(), positions))])


def _guarded(name: str) -> Callable[..., Any]:
    method = getattr(list, name)

    def read(self: TrackedList, *args: Any, **kwargs: Any) -> Any:
        if self.has_run or (name in _INDEXED and args and _needs_rows(self, args[0])):
            self._begin_read()
            if name not in _ON_ROWS:
                raise _unsupported(f"`{name}`")
            return _ON_ROWS[name](self, *args, **kwargs)
        if name in ("__mul__", "__rmul__") and _repeats_rows(self, args[0]):
            return _repeated(self, args[0])
        self.note_read()
        takes_item = name == "pop" or (name == "__getitem__" and not isinstance(args[0], slice))
        if takes_item and not list.__len__(self) and _is_traced_block():
            raise EmptyListRead(self)
        result = method(self, *args, **kwargs)
        is_new = "mul" in name or (name == "__getitem__" and isinstance(args[0], slice))
        return _like(self, result) if is_new and type(result) is list else result

    return read


for _name in (*_ON_ROWS, *_PYTHON_ONLY.split()):
    setattr(TrackedList, _name, _guarded(_name))


def _children(items: TrackedList) -> Iterator[tuple[int, Any]]:
    if items.has_run:
        items._begin_read()
        raise Refusal(
            "the length of this list is known only at run time, so it cannot be returned, "
            "passed on as state, or assigned to a variable under tensor control flow",
            "Pass on np.stack(the_list), or change the list in place, as with append and clear.",
        )
    return enumerate(items)


# Outside any script, a copy is an ordinary list.
trees.register(
    TrackedList, _children, lambda _, parts: TrackedList(parts) if active_engine() else parts
)
