"""The state of a Scan or Loop: its types in the body, and after the last step."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, Expr, substitute
from onnxscript_ext.dims.expr import FormulaTooLarge, name_of
from onnxscript_ext.dims.facts import Facts, Relation
from onnxscript_ext.dims.recurrences import (
    MAX_STEPS_TAKEN,
    Recurrence,
    at,
    back_after_two_steps,
    closed_forms,
    step_through,
)
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.shapes.contents.integers import unless_overflowing
from onnxscript_ext.shapes.control.widening import Slot, slots_of, widen, with_slots
from onnxscript_ext.shapes.op import Op
from onnxscript_ext.shapes.types import (
    UNKNOWN,
    SequenceType,
    TensorType,
    Type,
    as_tensor,
    without_shape,
)

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Outcome

# A change that creeps along a chain of states would take one round for each of them.
_PATIENT_ROUNDS = 8
# A state that is widened anew at each visit would make nested loops take exponential time.
_PATIENT_VISITS = 48


class LoopFacts(NamedTuple):
    """How often a body runs."""

    trips: Dim | None
    """The count, if it follows from values outside the loop."""
    steps: Dim
    """The count as the node's outputs have it: in a symbol of its own if ``trips`` is None."""
    step: Expr
    """The symbol for the index of a step."""


class LoopAlone(NamedTuple):
    """What was inferred of a Loop outside any body."""

    premises: object
    results: list[Type]
    changes_rank: bool


@dataclass
class _Widenings:
    """What varied at the earlier visits of one loop."""

    visits: int = 0
    slots: dict[int, list[Slot]] = field(default_factory=dict)
    unranked: dict[tuple[int | None, ...], list[int]] = field(default_factory=dict)
    """The states that changed their rank, by the ranks of all that the loop then read."""


class BodyPasses:
    """Tells a trial of a body, whose assumptions may yet be widened, from the pass that counts."""

    def __init__(self) -> None:
        self.depth = 0
        self.postponed = 0
        self.looking_ahead = False
        self.widenings: dict[ir.Node, _Widenings] = {}
        self.loops_alone: dict[tuple[ir.Value, ...], LoopAlone] = {}
        """By the Loop's outputs."""

    def has_unranked(self) -> bool:
        """Whether a state of the loops that are being inferred has changed its rank."""
        return any(memory.unranked for memory in self.widenings.values())

    def postpone(self) -> bool:
        """Whether this is a trial. If so, the caller skips work and a last pass will be made."""
        self.postponed += self.depth > 0
        return self.depth > 0

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1


class StateInference:
    """Infers a loop's body until the types of its state hold at every step.

    ``updated`` gives the new state from the old one and the body's outputs.
    """

    def __init__(
        self,
        op: Op,
        initial: Sequence[Type],
        updated: Callable[[Sequence[Type], Sequence[Type]], Sequence[Type]],
    ) -> None:
        self._op = op
        self._inferencer = op.inferencer
        self._initial = initial
        self._updated = updated
        self._first_finding = len(op.inferencer.findings)
        self._varying: set[str] = set()
        self._assumed = list(initial)
        self._recurrences: dict[str, Recurrence] = {}
        self._solved: dict[str, Dim] = {}
        self._infer: Callable[[Sequence[Type]], Outcome]  # Given to `settle`.
        self.mark = op.inferencer.mark()
        self.step = op.inferencer.fresh("step")

    def settle(
        self,
        infer: Callable[[Sequence[Type]], Outcome],
        facts: Facts,
        if_unranked: Callable[[], None] | None = None,
    ) -> Outcome:
        """Infer the body until the state's types hold at every step, and find closed forms.

        ``infer`` infers the body from the types of the state. ``facts`` hold in the body.

        If a state changes its rank, ``if_unranked`` may make more trials before the last pass.
        """
        self._infer = infer
        trials = self._inferencer.trials
        outermost = not trials.widenings
        try:
            return self._settle(facts, if_unranked)
        finally:
            if outermost:
                trials.widenings.clear()

    def _settle(self, facts: Facts, if_unranked: Callable[[], None] | None) -> Outcome:
        trials = self._inferencer.trials
        postponed = trials.postponed
        with trials.trial():
            outcome = self._widen_until_stable()
        if outcome.failure is not None:
            return outcome
        self._solve(facts)
        if if_unranked and not trials.depth and self._unranked():
            if_unranked()
        elif self._inside() == self._assumed and postponed == trials.postponed:
            return outcome
        if trials.postpone():
            return outcome
        outcome = self.repeat()
        if self._solved and not self.is_solved() and outcome.failure is None:
            # With a counter in closed form, the body may tell how much a Slice at it takes.
            count = len(self._solved)
            self._record(self._updated(self._inside(), outcome.outputs))
            self._solve(facts)
            if len(self._solved) > count:
                return self.repeat()
        return outcome

    def _solve(self, facts: Facts) -> None:
        unsolved = {name: r for name, r in self._recurrences.items() if name not in self._solved}
        with contextlib.suppress(ZeroDivisionError, FormulaTooLarge):
            self._solved |= closed_forms(
                unsolved, self.step, self._op.facts, facts, self._is_invariant
            )

    def repeat(self) -> Outcome:
        """Infer the body with the settled types."""
        return self._run(self._inside())

    def _inside(self) -> list[Type]:
        return [self._filled(type_, self._solved, inside=True) for type_ in self._assumed]

    def is_solved(self) -> bool:
        """Whether every number that varies has a closed form."""
        return len(self._solved) == len(self._recurrences)

    def at_step(self, dim: Dim) -> Dim:
        """A number in the body, with closed forms in the place of the state's symbols."""
        return substitute(dim, self._solved)

    def final(self, trips: Dim) -> list[Type]:
        """The types of the state after so many steps."""
        values: dict[str, Dim] = {}
        with contextlib.suppress(ZeroDivisionError, FormulaTooLarge):
            values = {name: at(form, self.step, trips) for name, form in self._solved.items()}
            if not self.is_solved():
                values = {**self._without_closed_form(trips), **values}
        return [self._filled(type_, values, inside=False) for type_ in self._assumed]

    def _without_closed_form(self, trips: Dim) -> dict[str, Dim]:
        if isinstance(trips, int) and trips <= MAX_STEPS_TAKEN:
            return step_through(self._recurrences, self.step, trips, self._is_invariant)
        facts, recurrences = self._op.facts, self._recurrences
        seconds = step_through(recurrences, self.step, 1, self._is_invariant)
        later = {
            name: Recurrence(current, seconds[name], at(following, self.step, self.step + 1))
            for name, (current, _, following) in recurrences.items()
            if name in seconds and following is not None
        }
        # The first step may be unlike the others: it cuts a window to size, or replaces the state.
        forms = closed_forms(later, self.step, facts, facts, self._is_invariant)
        values = {name: at(form, self.step, trips - 1) for name, form in forms.items()}
        if facts.less_equal(1, trips):
            return {**self._alternating(seconds, trips), **self._from_last_step(trips), **values}
        if not self._is_invariant(trips):
            return {}
        for name, dim in values.items():
            first = recurrences[name].first
            plain = facts.either(Relation(trips - 1), dim, first)
            values[name] = _blend(first, dim, facts.minimum(trips, 1)) if plain is None else plain
        return {**self._alternating(seconds, trips), **values}

    def _from_last_step(self, trips: Dim) -> dict[str, Dim]:
        """What the last step makes, where that does not depend on the state."""
        last = {
            name: at(self.at_step(following), self.step, trips - 1)
            for name, (_, _, following) in self._recurrences.items()
            if following is not None
        }
        return {name: dim for name, dim in last.items() if self._is_invariant(dim)}

    def _alternating(self, seconds: dict[str, Dim], trips: Dim) -> dict[str, Dim]:
        names = back_after_two_steps(self._recurrences, self.step, self._is_invariant)
        return {n: _blend(self._recurrences[n].first, seconds[n], trips % 2) for n in names}

    def _is_invariant(self, dim: Dim) -> bool:
        return not self._inferencer.invented_since(self.mark, dim)

    def _run(self, state: Sequence[Type]) -> Outcome:
        del self._inferencer.findings[self._first_finding :]
        return self._infer(state)

    def _widen_until_stable(self) -> Outcome:
        memory = self._inferencer.trials.widenings.setdefault(self._op.node, _Widenings())
        memory.visits += 1
        for index, slots in memory.slots.items():
            type_ = self._assumed[index]
            if memory.visits > _PATIENT_VISITS and (isinstance(type_, SequenceType) or not slots):
                self._assumed[index] = without_shape(type_)
            else:
                self._assumed[index] = self._widen(type_, with_slots(type_, dict.fromkeys(slots)))

        for index in memory.unranked.get(self._ranks_read(), ()) if memory.unranked else ():
            self._assumed[index] = without_shape(self._assumed[index])

        rounds = 0
        while True:
            outcome = self._run(self._assumed)
            if outcome.failure is not None:
                return outcome
            produced = self._updated(self._assumed, outcome.outputs)
            wider = list(map(self._widen, self._assumed, produced))
            changed = [k for k, type_ in enumerate(wider) if type_ is not self._assumed[k]]
            if not changed:
                break
            rounds += 1
            if rounds >= _PATIENT_ROUNDS:
                wider = [self._hasten(type_, rounds - _PATIENT_ROUNDS) for type_ in wider]
            self._assumed = wider
            memory.slots.update({k: list(self._varying_slots(wider[k])) for k in changed})
            if unranked := self._unranked():
                memory.unranked[self._ranks_read()] = unranked
        self._record(produced)
        return outcome

    def _unranked(self) -> list[int]:
        """The positions of the states whose rank changes from one step to another."""
        ranks = ([as_tensor(t).rank for t in types] for types in (self._initial, self._assumed))
        return [k for k, (first, later) in enumerate(zip(*ranks, strict=True)) if first != later]

    def _ranks_read(self) -> tuple[int | None, ...]:
        captured = map(self._inferencer.type_of, reads(self._op.node))
        return tuple(as_tensor(type_).rank for type_ in (*self._initial, *captured))

    def _record(self, produced: Sequence[Type]) -> None:
        """Note how a step changes each number that varies and has no closed form yet."""
        for first, type_, following in zip(self._initial, self._assumed, produced, strict=True):
            firsts, followings = slots_of(first), slots_of(following)
            for slot, current in self._varying_slots(type_).items():
                start = firsts.get(slot, 0)  # An empty sequence has no totals.
                if start is not None and str(current) not in self._solved:
                    self._recurrences[str(current)] = Recurrence(
                        current, start, followings.get(slot)
                    )

    def _hasten(self, type_: Type, impatience: int) -> Type:
        if impatience == 0:
            return self._widen(type_, with_slots(type_, dict.fromkeys(slots_of(type_))))
        return without_shape(type_) if impatience < _PATIENT_ROUNDS else UNKNOWN

    def _widen(self, assumed: Type, produced: Type) -> Type:
        inferencer = self._inferencer
        if isinstance(produced, SequenceType) and produced.element is not None:
            element = inferencer.outside(self.mark, produced.element)
            produced = replace(produced, element=element)
        return widen(
            assumed,
            produced,
            inferencer.fresh,
            self._varying,
            lambda: inferencer.fresh(signed=True),
        )

    def _varying_slots(self, type_: Type) -> dict[Slot, Expr]:
        return {
            slot: dim
            for slot, dim in slots_of(type_).items()
            if isinstance(dim, Expr) and name_of(dim) in self._varying
        }

    def _filled(self, type_: Type, values: dict[str, Dim], *, inside: bool) -> Type:
        """The type with values for its varying symbols. In the body a size may keep its own."""
        slots: dict[Slot, Dim | None] = {}
        for slot, current in self._varying_slots(type_).items():
            if slot[0] == "data" and isinstance(type_, TensorType):
                slots[slot] = unless_overflowing(values.get(str(current)), type_.dtype)
            else:
                slots[slot] = values.get(str(current), current if inside else None)
        return with_slots(type_, slots) if slots else type_


def _blend(off: Dim, on: Dim, switch: Dim) -> Dim:
    """``on`` if ``switch`` is 1, and ``off`` if it is 0."""
    return off + switch * (on - off)
