"""Adding up a cost over the trips of the loops around it."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, is_manageable, product, substitute, symbol, symbols_of
from onnxscript_ext.dims.expr import FormulaTooLarge, Term, from_terms, name_of, terms_of
from onnxscript_ext.graphs.loops import view_loop
from onnxscript_ext.reports.subject import Shapes
from onnxscript_ext.shapes.types import dims_of

MAX_TERMS_ADDED = 50_000
"""A cost that is no polynomial is added up trip by trip, up to this many terms in all."""

_MAX_POINTS_TRIED = 1024


class Repeat(NamedTuple):
    """One loop: how often it runs, and what changes from trip to trip."""

    trips: Dim
    step: str = ""
    """The symbol for the index of a trip."""
    state: tuple[tuple[str, Dim, Dim], ...] = ()
    """For each size of the state that has no closed form: its symbol, first and next value."""


def repeat_of(node: ir.Node, shapes: Shapes) -> Repeat:
    """How the node repeats its body: once, if it is no loop."""
    loop = view_loop(node)
    state = []
    for part in loop.states if loop else ():
        sizes = (dims_of(shapes.type_of(v)) for v in (part.inner, part.initial, part.updated))
        for inner, first, following in zip(*sizes, strict=False):
            name = name_of(inner)
            if name and inner != first and first is not None and following is not None:
                state.append((name, first, following))
    trips, facts = shapes.trips(node), shapes.inferencer.loops.get(node)
    return Repeat(1 if trips is None else trips, str(facts.step) if facts else "", tuple(state))


def add_all(counts: Iterable[Dim]) -> Dim:
    """The sum, in time proportional to the number of terms."""
    total = from_terms(term for count in counts for term in terms_of(count))
    return from_terms(part for term in terms_of(total) for part in _without_division(term))


def _without_division(term: Term) -> tuple[Term, ...]:
    """Cancel a division that is exact, so that ``2*((T*T + T)//2)`` becomes ``T*T + T``."""
    monomial, coefficient = term
    if len(monomial) == 1 and monomial[0].kind == "floor":
        dividend, divisor = monomial[0].args
        if isinstance(divisor, int) and not coefficient % divisor and _divides(divisor, dividend):
            return terms_of(dividend * (coefficient // divisor))
    return (term,)


@functools.lru_cache(maxsize=256)
def _divides(divisor: int, dividend: Dim) -> bool:
    """Whether the polynomial is always a multiple of the divisor.

    It is enough to try each symbol at the values from 0 to its degree.
    """
    names = sorted(symbols_of(dividend))
    degrees = [_degree(dividend, name) for name in names]
    grid = [range(degree + 1) for degree in degrees if degree is not None]
    if len(grid) < len(names) or math.prod(map(len, grid)) > _MAX_POINTS_TRIED:
        return False
    points = (dict(zip(names, point, strict=True)) for point in itertools.product(*grid))
    return all(substitute(dividend, point) % divisor == 0 for point in points)


@functools.lru_cache(maxsize=1024)
def over_trips(cost: Dim, loops: tuple[Repeat, ...]) -> Dim | None:
    """The total of a cost per trip of the last of these nested loops. None if it has no formula."""
    with contextlib.suppress(FormulaTooLarge, ZeroDivisionError):
        scale = 1  # Division is left to the end, so that each sum is a polynomial for the next.
        for loop in reversed(loops):
            changing = symbols_of(cost) & {loop.step, *(name for name, _, _ in loop.state)}
            if not changing or loop.trips == 0:
                cost = cost * loop.trips
            elif changing == {loop.step} and (degree := _degree(cost, loop.step)) is not None:
                cost = _scaled_sum(cost, loop.step, loop.trips, degree)
                scale *= math.factorial(degree + 1)
            else:
                cost = add_all(_trip_by_trip(cost, loop))
        return cost // scale
    return None


def _trip_by_trip(cost: Dim, loop: Repeat) -> Iterator[Dim]:
    if not isinstance(loop.trips, int) or loop.trips * len(terms_of(cost)) > MAX_TERMS_ADDED:
        raise FormulaTooLarge
    sizes = {name: first for name, first, _ in loop.state}
    for index in range(loop.trips):
        if not all(map(is_manageable, sizes.values())):
            raise FormulaTooLarge
        now = {**sizes, loop.step: index}
        yield substitute(cost, now)
        sizes = {name: substitute(following, now) for name, _, following in loop.state}


def _degree(cost: Dim, name: str) -> int | None:
    """The degree of the cost in the symbol, or None if it is no polynomial of it."""
    (atom,) = symbol(name).terms[0][0]
    monomials = [monomial for monomial, _ in terms_of(cost)]
    if any(a != atom and name in a.names for monomial in monomials for a in monomial):
        return None
    return max(monomial.count(atom) for monomial in monomials)


def _scaled_sum(cost: Dim, step: str, trips: Dim, degree: int) -> Dim:
    """``(degree + 1)!`` times the sum: by Newton, that of Δᵏcost(0) * C(trips, k + 1) over k."""
    differences = [substitute(cost, {step: index}) for index in range(degree + 1)]
    total: Dim = 0
    for order in range(1, degree + 2):
        falling = product(trips - index for index in range(order))
        total += differences[0] * falling * (math.factorial(degree + 1) // math.factorial(order))
        differences = [after - before for before, after in itertools.pairwise(differences)]
    return total
