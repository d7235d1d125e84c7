"""Splitting the work of a Scan into what is done before it, in it, after it, or instead of it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from onnxscript_ext.dims.algebra import product
from onnxscript_ext.errors import Declined, ShapeError, require
from onnxscript_ext.graphs.dataflow import needed
from onnxscript_ext.graphs.loops import ScannedInput, StackedOutput, StateValue
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import is_standard, reads
from onnxscript_ext.optimizer.recognize.affine import AffineUpdate
from onnxscript_ext.optimizer.recognize.cells import Recognizer
from onnxscript_ext.optimizer.recognize.ranges import ONE
from onnxscript_ext.optimizer.schedule.linear import Blocks, RunningSum, Shift
from onnxscript_ext.optimizer.schedule.native import NativeCell
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.optimizer.schedule.timeline import Solution, Timeline
from onnxscript_ext.shapes.proofs import Shape
from onnxscript_ext.simplifier.half_precision import may_be_wider
from onnxscript_ext.transforms.emitter import Emitter, twin
from onnxscript_ext.transforms.fragments import Fragment

MAX_WIDE_ELEMENTS = 2**22
"""The largest tensor over time that may be made of a value that is not narrow."""

_MAX_LAYERS = 8
"""The longest chain of states that is solved, each fed by the last. Each reads the body anew."""

GroupSolver = Callable[[list[StateValue], Set[ir.Value]], list[Solution]]
"""Solves some of the unsolved states together, given the values that are known for all steps."""


@dataclass
class Candidate:
    """One way to compute a Scan."""

    fragment: Fragment
    limits: list[tuple[Shape, Shape]] = field(default_factory=list)
    """As in ``Timeline``."""


class ScheduleOptions(NamedTuple):
    """What a schedule may do, beyond moving work on narrow values in front of the loop."""

    native: bool
    blocks: bool
    wide: bool


def work(nodes: Iterable[ir.Node]) -> list[ir.Node]:
    """The nodes that do more than copy."""
    return [node for node in nodes if not is_standard(node, "Identity")]


def unchanged(steps: Steps, node: ir.Node) -> Candidate:
    """A copy of a Scan."""
    emit = Emitter(steps.context)
    return Candidate(Fragment(emit, list(emit.copy(node, {}).outputs)))


class Schedule:
    """Decides which nodes of a Scan's body run before it, in it and after it.

    Take a body with the state ``h``, the scanned input ``x`` and the stacked output ``y``::

        a = x @ W
        h = relu(a + h @ U)
        y = h @ V

    ``a`` follows from the scanned input alone, so one product of all the steps computes it
    ``before`` the Scan. The next step needs ``h``, so its nodes stay ``inside``. No step needs
    ``y``, so ``sinking()`` has it computed ``after`` the Scan. ``build`` then emits::

        A = X @ W
        H = Scan(h = relu(a + h @ U), for a in A)
        Y = H @ V

    A state is solved if all its values can be had without running the body, as CumSum gives those
    of ``h = h + a``. It then counts as a scanned input, so more nodes can run before the Scan.
    Where every state is solved and nothing stays inside, no Scan is left.
    """

    def __init__(
        self, steps: Steps, options: ScheduleOptions, groups: GroupSolver | None = None
    ) -> None:
        self.steps, self._options, self._groups = steps, options, groups
        self.solutions: list[Solution] = []
        self.unsolved = list(steps.view.states)
        self.reasons: dict[ir.Value, str] = {}
        """Why a state, known by its input to the body, is not left to a native operator."""
        self._known = steps.closure((part.inner for part in steps.view.scanned), options.wide)
        for _ in range(_MAX_LAYERS):
            if not self._solve_more():
                break
            self._known = steps.closure(self._known, options.wide)
        self.inside, self.after = self._place_nodes(sink=False)

    def sinking(self) -> Schedule:
        """The same schedule, with the work that no step waits for done after the Scan."""
        other = copy.copy(self)
        other.inside, other.after = self._place_nodes(sink=True)
        return other

    @property
    def before(self) -> list[ir.Node]:
        """The nodes that run on all steps at once and wait for no Scan."""
        provided = {value for solution in self.solutions for value in solution.provides}
        batched = needed(self.steps.nodes, self._roots(self.unsolved), provided)
        return [node for node in batched if node.outputs[0] in self._known]

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for schedules that give the same nodes."""
        return tuple(solution.name for solution in self.solutions), tuple(work(self.inside))

    def _roots(self, states: Iterable[StateValue]) -> list[ir.Value]:
        """What the body must compute, if it still carries these states."""
        impure = [node for node in self.steps.nodes if not self.steps.context.is_pure(node)]
        return [
            *(state.updated for state in states),
            *(part.inner for part in self.steps.view.stacked),
            *(value for node in impure for value in node.outputs),
        ]

    def _solve_more(self) -> bool:
        """Solve the states that depend on known values alone. Says whether there were any."""
        given, count = set(self._known), len(self.solutions)
        recognizer = Recognizer(self.steps, given)
        solved: set[ir.Value] = set()
        together = self._groups(self.unsolved, given) if self._groups else []
        for solution in together:
            self.solutions.append(solution)
            self._known.update(solution.provides)
            solved.update(part.inner for part in solution.states)
        for state in [] if together else self.unsolved:
            if state.inner not in solved:
                try:
                    solution = self._solution(state, given, recognizer)
                except Declined as reason:
                    self.reasons[state.inner] = str(reason)
                else:
                    self.solutions.append(solution)
                    self._known.update(solution.provides)
                    solved.update(part.inner for part in solution.states)
        self.unsolved = [state for state in self.unsolved if state.inner not in solved]
        return len(self.solutions) > count

    def _solution(
        self, state: StateValue, given: set[ir.Value], recognizer: Recognizer
    ) -> Solution:
        steps, options = self.steps, self._options
        if state.updated in given:
            return Shift(steps, state)
        affine = AffineUpdate(steps, given, state)
        if options.native and affine.slope == ONE:
            return RunningSum(steps, affine)
        if options.blocks and affine.slope and affine.slope.within(-1, 1):
            return Blocks(steps, affine)
        require(options.native, "native operators are turned off")
        cell = NativeCell(steps, recognizer, state)
        lost = {part.inner for part in cell.states}.difference(cell.provides)
        if lost:
            others = [part for part in self.unsolved if part not in cell.states]
            roots, known = self._roots(others), self._known.union(cell.provides)
            read = [value for node in needed(steps.nodes, roots, known) for value in reads(node)]
            require(lost.isdisjoint([*read, *roots]), "LSTM cannot give the c of each step")
        return cell

    def _place_nodes(self, *, sink: bool) -> tuple[list[ir.Node], list[ir.Node]]:
        """The nodes that stay in the body, and those that run after it."""
        steps, inside, after = self.steps, [], []
        wanted = {part.inner for part in steps.view.stacked}
        forced = {state.updated for state in self.unsolved}
        for node in reversed(steps.nodes):
            outputs = [value for value in node.outputs if value not in self._known]
            if steps.context.is_pure(node) and forced.isdisjoint(outputs):
                if wanted.isdisjoint(outputs):
                    continue
                if sink and steps.can_batch(node, self._options.wide):
                    after.append(node)
                    wanted.update(reads(node))
                    continue
            inside.append(node)
            forced.update(reads(node))
        return inside[::-1], after[::-1]

    def build(self) -> Candidate:
        """Emit the nodes. Raises ``Declined``."""
        timeline = Timeline(self.steps)
        try:
            outputs = self._emit(timeline)
            self._limit_memory(timeline, outputs)
        except (Declined, ShapeError) as reason:
            timeline.emit.keep([])
            raise Declined(str(reason)) from None
        timeline.emit.keep([*outputs, *timeline.conditions])
        return Candidate(Fragment(timeline.emit, outputs, timeline.conditions), timeline.limits)

    def _emit(self, timeline: Timeline) -> list[ir.Value]:
        view = self.steps.view
        for solution in self.solutions:
            solution.emit(timeline)
        if self.inside or self.unsolved:
            self._emit_scan(timeline)
        outputs = [timeline.finals[state.inner] for state in view.states]
        return outputs + [timeline.oriented(timeline.get(p.inner), p.reverse) for p in view.stacked]

    def _emit_scan(self, timeline: Timeline) -> None:
        """A Scan over what has to run step by step."""
        steps, context = self.steps, self.steps.context
        made = {value for node in self.inside for value in node.outputs}
        local = made.union(state.inner for state in self.unsolved)
        read = [value for node in self.inside for value in reads(node)]
        read += [state.updated for state in self.unsolved]
        fed = [v for v in dict.fromkeys(read) if v in steps.varying and v not in local]
        wanted = [value for node in self.after for value in reads(node)]
        wanted += [part.inner for part in steps.view.stacked]
        kept = [value for value in dict.fromkeys(wanted) if value in local]
        sunk = [v for node in work(self.after) for v in reads(node) if v in local]
        wide = any(may_be_wider(value, context.inferencer) for value in (*fed, *sunk))
        require(not wide, "a float16 result would be rounded on its way into or out of the loop")

        renamed = {v: twin(context, v) for v in (*(state.inner for state in self.unsolved), *fed)}
        renamed |= {s.updated: s.updated for s in self.unsolved if s.updated not in steps.varying}
        direct = {part.inner: part for part in steps.view.scanned}
        scanned = [
            ScannedInput(part.outer, renamed[value], 0, part.reverse)
            if (part := direct.get(value))
            else ScannedInput(timeline.get(value), renamed[value], 0, steps.reverse)
            for value in fed
        ]
        if not scanned:  # Something has to count the steps.
            first = steps.view.scanned[0]
            scanned = [ScannedInput(first.outer, twin(context, first.inner))]
        body = Emitter(context)
        for node in self.inside:
            # A copy of a value of unknown shape stays, for what the file declares of it.
            if is_standard(node, "Identity") and steps.is_steady(node.outputs[0]):
                source = operands(node)[0]
                renamed[node.outputs[0]] = renamed.get(source, source)
            else:
                body.copy(node, renamed)
        states = [
            StateValue(s.initial, renamed[s.inner], renamed[s.updated], twin(context, s.final))
            for s in self.unsolved
        ]
        stacked = [StackedOutput(renamed[value], ir.Value(), 0, steps.reverse) for value in kept]
        scan = timeline.emit.scan(body.nodes, states, scanned, stacked)
        for state, new in zip(self.unsolved, scan.states, strict=True):
            timeline.finals[state.inner] = new.final
        for value, collected in zip(kept, scan.stacked, strict=True):
            timeline.put(value, collected.outer)

    def _limit_memory(self, timeline: Timeline, outputs: list[ir.Value]) -> None:
        """Make it a condition that the wide tensors stay small."""
        steps = self.steps
        live = {value for node in needed(timeline.emit.nodes, outputs) for value in node.outputs}
        shapes = dict.fromkeys(shape for whole, shape in timeline.held if whole in live)
        for wide in ((steps.length, *shape) for shape in shapes if not steps.is_narrow(shape)):
            small = steps.context.inferencer.less_equal(product(wide), MAX_WIDE_ELEMENTS - 1)
            timeline.demand(small, "Less", wide, (MAX_WIDE_ELEMENTS,))
