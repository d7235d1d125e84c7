"""What a `for` can go over at run time: rows of tensors and ranges, zipped and reversed."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscript_ext.builder.refusals import Refusal
from onnxscript_ext.language.known import python_length
from onnxscript_ext.language.operands import operand
from onnxscript_ext.language.operators import apply
from onnxscript_ext.language.sizes import Number, integer, larger, length_of, smaller
from onnxscript_ext.language.tensor import Kind, Tensor


@dataclass(frozen=True)
class Column:
    """The numbers ``first``, ``first + step`` and so on, or the rows of a tensor at those."""

    tensor: Tensor | None
    first: Number
    step: Number
    size: Number = None
    """The tensor's length."""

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
class Walk:
    """``length`` items, each built from one item of each column. The length may be negative."""

    length: Number
    columns: tuple[Column, ...]
    build: Callable[[Iterator[Any]], Any] = next

    def at(self, index: Number) -> Any:
        return self.build(column.at(index) for column in self.columns)

    def rest(self) -> Walk:
        """All items but the first."""
        columns = (dataclasses.replace(c, first=c.position(1)) for c in self.columns)
        return Walk(self.length - 1, tuple(columns), self.build)

    def reversed(self) -> Walk:
        last = self.length - 1
        columns = (Column(c.tensor, c.position(last), -c.step, c.size) for c in self.columns)
        return Walk(self.length, tuple(columns), self.build)

    def __len__(self) -> int:
        return python_length(self.length)

    def __iter__(self) -> Iterator[Any]:
        return map(self.at, range(len(self)))


class Once:
    """The result of `zip`, `enumerate` or `reversed`: an iterator, which a loop uses up."""

    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._items: Iterator[Any] | None = None

    def __iter__(self) -> Once:
        return self

    def __next__(self) -> Any:
        if self._items is None:
            self._items = iter(self._walk)
        return next(self._items)

    def take(self) -> Walk | None:
        """The whole walk, if nothing has been taken from it yet."""
        walk = self._walk if self._items is None else None
        self._items = self._items or iter(())
        return walk


def is_run_time(iterable: Any) -> bool:
    """Whether a loop over this is a loop of the model."""
    return isinstance(iterable, Tensor | Walk | Once)


def as_walk(iterable: Any) -> Walk | None:
    """None for what only Python can go over."""
    if isinstance(iterable, Once):
        return iterable.take()
    if isinstance(iterable, Backwards):
        iterable = iterable.take()
    if isinstance(iterable, range):
        return Walk(len(iterable), (Column(None, iterable.start, iterable.step),))
    if isinstance(iterable, Tensor | np.ndarray):
        tensor = operand(iterable)
        length = length_of(tensor)
        return Walk(length, (Column(tensor, 0, 1, length),))
    return iterable if isinstance(iterable, Walk) else None


def walk_range(*args: Any) -> Walk | range:
    """``range``, whose bounds may be tensors."""
    if not any(isinstance(arg, Tensor) for arg in args) or len(args) > 3:
        return range(*args)
    bounds = [integer(arg, "a bound of `range`") for arg in args]
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if _is(step, 0):
        raise Refusal("the step of `range` cannot be zero")
    span = stop if _is(start, 0) else stop - start
    return Walk(span if _is(step, 1) else -(-span // step), (Column(None, start, step),))


def _can_walk(iterable: Any) -> bool:
    fresh = not isinstance(iterable, Once) or iterable._items is None
    return fresh and (is_run_time(iterable) or isinstance(iterable, range | Backwards | np.ndarray))


def walk_zip(*iterables: Any, strict: bool = False) -> Any:
    """``zip``."""
    distinct = len({id(i) for i in iterables if isinstance(i, Once)}) == sum(
        isinstance(i, Once) for i in iterables
    )
    if not (distinct and any(map(is_run_time, iterables)) and all(map(_can_walk, iterables))):
        return zip(*iterables, strict=strict)
    walks = [walk for iterable in iterables if (walk := as_walk(iterable)) is not None]
    lengths = [walk.length for walk in walks]
    if strict and not all(same_number(length, lengths[0]) for length in lengths):
        raise Refusal("`zip` is strict, but its lengths are not known to be equal")
    length = functools.reduce(lambda a, b: a if same_number(a, b) else smaller(a, b), lengths)
    columns = tuple(column for walk in walks for column in walk.columns)
    return Once(Walk(length, columns, lambda items: tuple([walk.build(items) for walk in walks])))


def walk_enumerate(iterable: Any, start: Any = 0) -> Any:
    """``enumerate``."""
    walk = as_walk(iterable) if is_run_time(iterable) else None
    if walk is None:
        return enumerate(iterable, start)
    columns = (Column(None, integer(start, "the start of `enumerate`"), 1), *walk.columns)
    return Once(Walk(walk.length, columns, lambda items: (next(items), walk.build(items))))


def walk_reversed(iterable: Any) -> Any:
    """``reversed``."""
    if isinstance(iterable, range):
        return Backwards(iterable[::-1])
    walk = as_walk(iterable) if isinstance(iterable, Tensor | Walk) else None
    return reversed(iterable) if walk is None else Once(walk.reversed())


class Backwards:
    """``reversed(range(...))``: an iterator that a loop can still see the range in."""

    def __init__(self, steps: range) -> None:
        self.steps = steps

    def __iter__(self) -> Backwards:
        return self

    def __next__(self) -> int:
        if not self.steps:
            raise StopIteration
        first, self.steps = self.steps[0], self.steps[1:]
        return first

    def take(self) -> range:
        """All that is left."""
        steps, self.steps = self.steps, range(0)
        return steps


def clamped_length(walk: Walk) -> Number:
    """``len(walk)``."""
    return larger(walk.length, 0)
