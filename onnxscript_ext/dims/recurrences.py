"""Closed forms for the numbers that change from one step of a loop to the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from onnxscript_ext.dims.algebra import (
    Dim,
    Expr,
    is_manageable,
    maximum,
    minimum,
    substitute,
    symbol,
    symbols_of,
)
from onnxscript_ext.dims.expr import atom_of, split_linear
from onnxscript_ext.dims.facts import Facts

MAX_STEPS_TAKEN = 64
"""Up to this constant count, a recurrence with no closed form is stepped through."""

_MAX_PASSES = 4


class Recurrence(NamedTuple):
    """A number's symbol in the body, its first value, and its next one if that is known."""

    current: Expr
    first: Dim
    following: Dim | None


def closed_forms(
    recurrences: Mapping[str, Recurrence],
    step: Expr,
    outer: Facts,
    inner: Facts,
    is_invariant: Callable[[Dim], bool],
) -> dict[str, Dim]:
    """For each recurrence that has one, its value as a formula of ``step``.

    A formula is guessed, and then proved by induction.
    """
    solved: dict[str, Dim] = {}
    for _ in range(_MAX_PASSES):  # One recurrence may need the solution of another.
        count = len(solved)
        for name, (current, first, following) in recurrences.items():
            if name in solved or following is None:
                continue
            following = substitute(following, solved)
            for guess in _guesses(current, first, following, step):
                if (
                    is_manageable(guess)
                    and all(is_invariant(symbol(n)) for n in symbols_of(guess) - step.names)
                    and outer.equal(at(guess, step, 0), first)
                    and inner.equal(substitute(following, {name: guess}), at(guess, step, step + 1))
                ):
                    solved[name] = guess
                    break
        if len(solved) == count:
            break
    return solved


def at(dim: Dim, step: Expr, value: Dim) -> Dim:
    """The value that a formula of ``step`` has at one step."""
    return substitute(dim, {str(step): value})


def _guesses(current: Expr, first: Dim, following: Dim, step: Expr) -> Iterator[Dim]:
    if str(current) not in symbols_of(following):
        yield at(following, step, step - 1)
    else:
        yield _summed(first, following - current, step)
    yield first
    atom = atom_of(following)
    if atom is not None and atom.kind in ("Max", "Min"):  # A queue that drains, a sliding window.
        moving = [
            _summed(first, arg - current, step) if str(current) in symbols_of(arg) else arg
            for arg in atom.args
        ]
        yield (maximum if atom.kind == "Max" else minimum)(*moving)
    chunk = atom_of(following - current)
    if chunk is not None and chunk.kind == "Min" and len(chunk.args) == 2:  # The last one is short.
        for size, left in (chunk.args, chunk.args[::-1]):
            yield first + minimum(left + size * step, size * step)


def _summed(first: Dim, change: Dim, step: Expr) -> Dim:
    """The closed form of a number that starts at ``first``, for a change linear in the step."""
    slope, offset = split_linear(change, step.terms[0][0][0])
    return first + step * (2 * offset + slope * (step - 1)) // 2


def step_through(
    recurrences: Mapping[str, Recurrence],
    step: Expr,
    count: int,
    is_invariant: Callable[[Dim], bool],
) -> dict[str, Dim]:
    """The values after a small, constant number of steps."""
    values = {name: recurrence.first for name, recurrence in recurrences.items()}
    for index in range(count):
        now = {**values, str(step): index}
        after = {
            name: substitute(following, now)
            for name, (_, _, following) in recurrences.items()
            if following is not None
        }
        values = {n: dim for n, dim in after.items() if is_manageable(dim) and is_invariant(dim)}
    return values


def back_after_two_steps(
    recurrences: Mapping[str, Recurrence], step: Expr, is_invariant: Callable[[Dim], bool]
) -> list[str]:
    """The numbers that take two values in turn, as swapped states do."""
    seconds, thirds = (step_through(recurrences, step, count, is_invariant) for count in (1, 2))
    back = {n: r for n, r in recurrences.items() if n in seconds and thirds.get(n) == r.first}
    # They go on so only if they depend on nothing else that changes.
    for _ in range(_MAX_PASSES):
        closed = {
            name: recurrence
            for name, recurrence in back.items()
            if all(n in back or is_invariant(symbol(n)) for n in symbols_of(recurrence.following))
        }
        if len(closed) == len(back):
            return list(closed)
        back = closed
    return []
