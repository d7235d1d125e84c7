"""What a `for` can go over at run time: rows of tensors and ranges, zipped and reversed.

Each becomes a `RunTimeIterable`, which is called a *walk* for short.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.effects.aliases import identical
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.runs import StackedItems
from onnxscript_ext.errors import Refusal
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.known import python_length
from onnxscript_ext.tensors.operands import operand
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.run_time_numbers import RunTimeNumbers
from onnxscript_ext.tensors.sizes import Number, integer, larger, length_of, smaller
from onnxscript_ext.tensors.tensor import Kind, Tensor


@dataclass(frozen=True)
class Column:
    """The numbers ``first``, ``first + step`` and so on, or the rows of a tensor at those."""

    tensor: Tensor | None
    first: Number
    step: Number
    size: Number = None
    """The tensor's length."""
    source: tuple[TrackedList, list[Any]] | None = None
    """The list that the tensor was made from, with what it held then."""

    def position(self, index: Number) -> Number:
        offset = index if _is(self.step, 1) else index * self.step
        return offset if _is(self.first, 0) else self.first + offset

    def at(self, index: Number) -> Any:
        position = self.position(index)
        return position if self.tensor is None else self.tensor[position]

    def scanned(self, length: Number) -> Tensor:
        """What a Scan reads for the first ``length`` items, in the direction of ``backwards``."""
        if self.tensor is None:
            return apply("Range", self.first, self.position(length), self.step).of_kind(Kind.NUMBER)
        if same_number(length, self.size):
            return self.tensor
        start = self.position(length - 1) if self.backwards else self.first
        part: Tensor = self.tensor[start : start + length]
        return part

    @property
    def backwards(self) -> bool:
        return self.tensor is not None and _is(self.step, -1)


def _is(number: Number, value: int) -> bool:
    return isinstance(number, int) and number == value


def same_number(a: Number, b: Number) -> bool:
    """Whether two integers are provably equal."""
    return a is b or (a == b) is True


@dataclass(frozen=True, eq=False)
class RunTimeIterable:
    """``length`` items, each built from one item of each column. The length may be negative."""

    length: Number
    columns: tuple[Column, ...]
    build: Callable[[Iterator[Any]], Any] = next
    is_python: bool = False
    """Whether it only numbers or zips Python's ranges, so that Python can go over it."""

    def at(self, index: Number) -> Any:
        return self.build(column.at(index) for column in self.columns)

    def rest(self) -> RunTimeIterable:
        """All items but the first."""
        columns = (dataclasses.replace(c, first=c.position(1)) for c in self.columns)
        return RunTimeIterable(self.length - 1, tuple(columns), self.build)

    def reversed(self) -> RunTimeIterable:
        last = self.length - 1
        columns = (
            dataclasses.replace(c, first=c.position(last), step=-c.step) for c in self.columns
        )
        return RunTimeIterable(self.length, tuple(columns), self.build)

    def check_unchanged(self) -> None:
        """Refuse a change to a list whose items these are, which Python's loop would see."""
        for items, held in filter(None, (column.source for column in self.columns)):
            if not identical(items.raw(), held):
                raise Refusal(
                    "a list is changed by the loop that goes over it",
                    "Loop over a copy, or over range(len(the_list)), or use `while`.",
                )

    def __getitem__(self, index: Any) -> Any:
        """Part of a range, which is all that a script can hold as one of these."""
        if isinstance(index, slice) and index.start is index.stop is None and _is(index.step, -1):
            return self.reversed()
        return self.columns[0].scanned(clamped_length(self))[index]

    def __len__(self) -> int:
        return python_length(self.length)

    def __iter__(self) -> Iterator[Any]:
        return map(self.at, range(len(self)))


class RunTimeIterator:
    """The result of `zip`, `enumerate` or `reversed`: an iterator that a loop can take whole."""

    def __init__(self, whole: RunTimeIterable | range) -> None:
        self.whole: RunTimeIterable | range | None = whole
        self._items: Iterator[Any] | None = None

    def __iter__(self) -> RunTimeIterator:
        return self

    def __next__(self) -> Any:
        if self._items is None:
            self._items = iter(self.take())
        return next(self._items)

    def take(self) -> RunTimeIterable | range:
        """All the items, which must still be there."""
        if self.whole is None:  # How many the first loop left is not known here.
            raise Refusal("this iterator has been looped over already", "Make a new one.")
        whole, self.whole = self.whole, None
        return whole


def is_run_time(iterable: Any) -> bool:
    """Whether a loop over this is a loop of the model."""
    if isinstance(iterable, TrackedList):
        return iterable.has_run
    return isinstance(_whole(iterable), Tensor | RunTimeIterable) and not is_counting(iterable)


def is_counting(iterable: Any) -> bool:
    """Whether this is a Python range, or ranges that are numbered, zipped or reversed."""
    whole = _whole(iterable)
    return isinstance(whole, range) or (isinstance(whole, RunTimeIterable) and whole.is_python)


def _whole(iterable: Any) -> Any:
    return iterable.whole if isinstance(iterable, RunTimeIterator) else iterable


def arrays_in(iterable: Any) -> list[Any]:
    """The tensors or arrays whose rows a loop over this reads."""
    whole = _whole(iterable)
    sources = (
        [column.tensor for column in whole.columns]
        if isinstance(whole, RunTimeIterable)
        else [whole]
    )
    return [source for source in sources if isinstance(source, Tensor | np.ndarray)]


def taken(iterable: Any) -> Any:
    """What a loop goes over: the walk or range in an iterator that is still whole."""
    return (
        iterable.take()
        if isinstance(iterable, RunTimeIterator) and iterable.whole is not None
        else iterable
    )


def is_for_python(iterable: Any) -> bool:
    """Whether these are numbered or zipped ranges with items, which are always unrolled."""
    whole = _whole(iterable)
    return isinstance(whole, RunTimeIterable) and whole.is_python and whole.length > 0


def known_length(iterable: Any) -> int | None:
    """The number of steps of a loop over tensors, if Python could count them now."""
    whole = _whole(iterable)
    if isinstance(whole, range):
        return len(whole)
    if isinstance(whole, TrackedList):
        length = whole.length()
    else:
        length = whole.length if isinstance(whole, RunTimeIterable) else length_of(whole)
    known = engine().known(length) if isinstance(length, Tensor) else length
    return None if known is None else max(int(known), 0)


def as_walk(iterable: Any) -> RunTimeIterable | None:
    """None for what only Python can go over."""
    iterable = taken(iterable)
    if isinstance(iterable, range):
        return RunTimeIterable(len(iterable), (Column(None, iterable.start, iterable.step),))
    if isinstance(iterable, Tensor | np.ndarray):
        tensor = operand(iterable)
        length = length_of(tensor)
        return RunTimeIterable(length, (Column(tensor, 0, 1, length),))
    if isinstance(iterable, TrackedList) and iterable.has_run:
        rows, source = iterable.rows(), (iterable, iterable.raw())
        length = length_of(trees.flat(rows)[0])
        columns = tuple(Column(tensor, 0, 1, length, source) for tensor in trees.flat(rows))
        return RunTimeIterable(length, columns, functools.partial(trees.refilled, rows))
    return iterable if isinstance(iterable, RunTimeIterable) else None


def as_list(*iterables: Any) -> TrackedList:
    """``list``."""
    whole = _whole(iterables[0]) if len(iterables) == 1 else None
    has_rows = isinstance(whole, RunTimeIterable) or (isinstance(whole, Tensor) and whole.dims)
    is_walked = (
        has_rows and not engine().state(RunTimeNumbers).attempts and known_length(whole) is None
    )
    walk = as_walk(iterables[0]) if is_walked else None
    if walk is None:
        return TrackedList(*iterables)
    length = clamped_length(walk)
    columns = (c.scanned(length)[::-1] if c.backwards else c.scanned(length) for c in walk.columns)
    items = TrackedList()
    items.add_run(StackedItems(walk.build(columns)))
    return items


def walk_range(*args: Any) -> RunTimeIterable | range:
    """``range``, whose bounds may be tensors."""
    if not any(isinstance(arg, Tensor) for arg in args) or len(args) > 3:
        return range(*args)
    bounds = [integer(arg, "a bound of `range`") for arg in args]
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if _is(step, 0):
        raise Refusal("the step of `range` cannot be zero")
    span = stop if _is(start, 0) else stop - start
    return RunTimeIterable(span if _is(step, 1) else -(-span // step), (Column(None, start, step),))


def walk_zip(*iterables: Any, strict: bool = False) -> Any:
    """``zip``."""
    iterators = [id(iterable) for iterable in iterables if isinstance(iterable, RunTimeIterator)]
    can_walk = all(
        is_run_time(i) or isinstance(_whole(i), RunTimeIterable | range | np.ndarray)
        for i in iterables
    )
    is_python = bool(iterables) and not strict and all(map(is_counting, iterables))
    should_walk = is_python or (can_walk and any(map(is_run_time, iterables)))
    if not should_walk or len(set(iterators)) < len(iterators):
        return zip(*iterables, strict=strict)
    walks = [walk for iterable in iterables if (walk := as_walk(iterable)) is not None]
    lengths = [walk.length for walk in walks]
    if strict and not all(same_number(length, lengths[0]) for length in lengths):
        raise Refusal("`zip` is strict, but its lengths are not known to be equal")
    length = functools.reduce(lambda a, b: a if same_number(a, b) else smaller(a, b), lengths)
    columns = tuple(column for walk in walks for column in walk.columns)

    def build(items: Iterator[Any]) -> tuple[Any, ...]:
        return tuple([walk.build(items) for walk in walks])

    return RunTimeIterator(RunTimeIterable(length, columns, build, is_python))


def walk_enumerate(iterable: Any, start: Any = 0) -> Any:
    """``enumerate``."""
    is_python = is_counting(iterable) and isinstance(start, int)
    walk = as_walk(iterable) if is_python or is_run_time(iterable) else None
    if walk is None:
        return enumerate(iterable, start)
    columns = (Column(None, integer(start, "the start of `enumerate`"), 1), *walk.columns)
    return RunTimeIterator(
        RunTimeIterable(
            walk.length, columns, lambda items: (next(items), walk.build(items)), is_python
        )
    )


def walk_reversed(iterable: Any) -> Any:
    """``reversed``."""
    if isinstance(iterable, range):
        return RunTimeIterator(iterable[::-1])
    walk = (
        as_walk(iterable) if isinstance(iterable, Tensor | RunTimeIterable | TrackedList) else None
    )
    return reversed(iterable) if walk is None else RunTimeIterator(walk.reversed())


def clamped_length(walk: RunTimeIterable) -> Number:
    """``len(walk)``."""
    return larger(walk.length, 0)
