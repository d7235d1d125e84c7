"""Choosing among the ways to compute a Scan, for each size of its batch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.dims.algebra import symbols_of
from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.equality import node_key
from onnxscript_ext.graphs.loops import FINISHED, holds_loop
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.optimizer.context import Answer
from onnxscript_ext.optimizer.schedule.schedule import (
    Candidate,
    GroupSolver,
    Schedule,
    ScheduleOptions,
    unchanged,
    work,
)
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.optimizer.schedule.tuning import Stopwatch
from onnxscript_ext.targets.onnxruntime_cost import Estimate
from onnxscript_ext.transforms.fragments import Fragment

_USUAL_STEPS, _USUAL_BATCH, _USUAL_SIZE = 100, 1, 64
_BATCH_FACTORS = tuple(2**power for power in range(12))
_MAX_LISTED = 3
_NEEDS_GUARD = "it is right only for some inputs, and a guard for that is not portable"
_CLOCK_NOISE = 1.03
_TOLERANCE = 1.05
"""How much slower than the best a way may be, before a further branch is worth having."""


@dataclass
class _Way:
    """A way to compute the Scan. Without a schedule, all the work stays in the body."""

    schedule: Schedule | None
    build: Callable[[], Candidate]
    times: list[float]
    """An estimate for each size of the batch."""
    conditional: bool
    limits_steps: bool
    """Whether its conditions fail for some ordinary numbers of steps."""


@dataclass
class _Branch:
    way: _Way
    below: int | None = None
    """It is taken for batches smaller than this."""


class Choice:
    """Replaces one Scan by the fastest ways to compute it, behind an If if there are several."""

    def __init__(
        self,
        steps: Steps,
        typical: Mapping[str, int],
        native: bool,
        groups: Sequence[GroupSolver] = (),
    ) -> None:
        self._steps, self._context, view = steps, steps.context, steps.view
        self._native, self._groups = native, groups
        # The batch is whatever is not fixed in the shape of a state, or else of an input. An axis
        # that grows with the steps is none: such a state is an array that they fill in.
        shapes = (self._context.known_shape(value) or () for value in view.body.inputs)
        counts = symbols_of(steps.length)
        open_dims = (tuple(d for d in shape if symbols_of(d) - counts) for shape in shapes)
        batches = [dims for dims in open_dims if dims and steps.size_sources.knows(dims)]
        self._batch = batches[0] if batches else ()
        scaled = sorted({name for dims in batches for name in symbols_of(dims[0])})
        self.sizes = {
            **dict.fromkeys(sorted(self._context.symbols(reads(view.node))), _USUAL_SIZE),
            **dict.fromkeys(sorted(symbols_of(steps.length)), _USUAL_STEPS),
            **dict.fromkeys(scaled, _USUAL_BATCH),
            **typical,
        }
        cases = [
            self.sizes | {name: self.sizes[name] * factor for name in scaled}
            for factor in (_BATCH_FACTORS if scaled else (1,))
        ]
        self._estimate = Estimate(self._context.inferencer, self._context.is_foldable, cases)
        self._plain = self._way(None, lambda: unchanged(steps, view.node))
        self._ways = [self._plain]
        self._add_schedules()

    def _way(self, schedule: Schedule | None, build: Callable[[], Candidate]) -> _Way:
        candidate = build()
        estimate = self._estimate
        times = estimate.time(candidate.fragment.emitter.nodes)
        for smaller, larger in candidate.limits:
            times[estimate.size(smaller) >= estimate.size(larger)] = math.inf
        candidate.fragment.discard()
        limits_steps = any(smaller != (0,) for smaller, _ in candidate.limits)
        return _Way(
            schedule, build, times.tolist(), bool(candidate.fragment.conditions), limits_steps
        )

    def _add_schedules(self) -> None:
        target = self._context.target
        schedules: dict[object, Schedule] = {}
        for flags in itertools.product((False, True), repeat=len(ScheduleOptions._fields)):
            options = ScheduleOptions(*flags)
            # Wide tensors take more memory than the loop, which a guard has to bound.
            if (self._native or not options.native) and (target.guards or not options.wide):
                for groups in (None, *self._groups):
                    plain = Schedule(self._steps, options, groups)
                    self._boldest = plain.sinking()
                    for schedule in (plain, self._boldest):
                        schedules.setdefault(schedule.key, schedule)
        self._schedules = list(schedules.values())
        self._key = self._question()
        self._earlier = earlier = self._context.answers.get(self._key)
        self._refusal = earlier.refusal if earlier else ""
        for position, schedule in enumerate(self._schedules):
            if _describe(schedule) and (earlier is None or position in earlier.chosen):
                try:
                    way = self._way(schedule, schedule.build)
                    require(target.guards or not way.conditional, _NEEDS_GUARD)
                    self._ways.append(way)
                except Declined as reason:
                    self._refusal = str(reason)

    def _question(self) -> Hashable:
        """A key that the equal layers of a model share, whatever their weights.

        It only spares them the schedules that lost. Each Scan builds and proves its own winners.
        """
        context, node = self._context, self._steps.view.node
        aliases = {
            value: (position, context.type_of(value), context.is_foldable(value))
            for position, value in enumerate(reads(node))
        }
        rules = tuple((*_describe(s), len(s.inside), len(s.after)) for s in self._schedules)
        return node_key(node, aliases), rules

    def apply(self, stopwatch: Stopwatch | None, as_written: ir.Node | None) -> None:
        """Put the choice in the model. ``as_written`` is a further way, for the stopwatch."""
        first = None
        if as_written is not None:
            self._ways.append(self._way(None, lambda: unchanged(self._steps, as_written)))
        if stopwatch is not None and len(self._ways) > 1:
            first = self._fastest(stopwatch)
        branches = self._branches(first)
        taken = [branch.way.schedule for branch in branches]
        used = {found for schedule in taken if schedule for found in schedule.solutions}
        for unused in {found for s in self._schedules for found in s.solutions} - used:
            self._context.tables.pop(unused, None)
        answer = self._context.answers[self._key] = self._earlier or Answer(
            self._context.subject,
            frozenset(k for k, schedule in enumerate(self._schedules) if schedule in taken),
            frozenset(rule for way in self._ways for rule in _describe(way.schedule)),
            self._refusal,
        )
        self._explain(branches, answer.possible)
        if [branch.way for branch in branches] != [self._plain]:
            self._assemble(branches).replace(self._steps.view.node)

    def _fastest(self, stopwatch: Stopwatch) -> _Way | None:
        ways = [way for way in self._ways if way.times[0] < math.inf]
        fragments = [
            self._assemble([_Branch(way), *[_Branch(self._plain)] * way.conditional])
            for way in ways
        ]
        try:
            times = stopwatch.times(fragments, self.sizes)
        except Declined as reason:
            self._context.declined("tune", reason)
            return None
        finally:
            for fragment in fragments:
                fragment.discard()
        timed = sorted(zip(times, ways, strict=True), key=lambda pair: pair[0])
        labels = (
            f"{' + '.join(_describe(w.schedule)) or 'loop'} {1e3 * t:.3g} ms" for t, w in timed
        )
        self._context.applied("tune", ", ".join(labels))
        simple_time, simple = next(pair for pair in timed if pair[1].schedule is None)
        return timed[0][1] if _CLOCK_NOISE * timed[0][0] < simple_time else simple

    def _branches(self, first: _Way | None) -> list[_Branch]:
        """From the typical batch upwards, keep to a way until another is clearly faster."""
        if not self._context.target.guards:
            return [_Branch(self._without_loop() or first or self._best(0, self._ways))]
        plain, runs = self._plain, [(0, _Branch(first or self._best(0, self._ways)))]
        for index, batch in list(enumerate(self._estimate.size(self._batch)))[1:]:
            current, best = runs[-1][1].way, self._best(index, self._ways)
            if current.schedule is None:
                break
            if best is plain or current.times[index] > _TOLERANCE * best.times[index]:
                runs[-1][1].below = int(batch)
                runs.append((index, _Branch(best)))
        branches: list[_Branch] = []
        for index, branch in runs:
            if branches and branches[-1].way is branch.way:
                branches.pop()
            branches.append(branch)
            second = self._best(index, [way for way in self._ways if not way.limits_steps])
            if branch.way.limits_steps and second is not plain:
                branches.append(_Branch(second, branch.below))
        if branches[-1].way.conditional:
            branches.append(_Branch(plain))
        if len(branches) > 1 and holds_loop(self._steps.view.body):
            # Copies of nested loops would multiply at each level.
            return [_Branch(self._best(0, [way for way in self._ways if not way.conditional]))]
        return branches

    def _without_loop(self) -> _Way | None:
        """For a runtime that has no loops, the fastest way that leaves none."""
        ways = [way for way in self._ways if "remove-loop" in _describe(way.schedule)]
        if self._context.target.loops or not ways:
            return None
        return min(ways, key=lambda way: way.times[0])

    def _best(self, index: int, ways: list[_Way]) -> _Way:
        """The plain way, unless another is clearly faster: it also takes the least memory."""
        best = min(ways, key=lambda way: way.times[index])
        return best if _TOLERANCE * best.times[index] < self._plain.times[index] else self._plain

    def _assemble(self, branches: list[_Branch]) -> Fragment:
        *guarded, last = branches
        result = last.way.build().fragment
        for branch in reversed(guarded):
            fragment = branch.way.build().fragment
            if branch.below is not None:
                size = self._steps.size_sources.size(fragment.emitter, *self._batch)
                fragment.conditions.append(fragment.emitter.op("Less", size, branch.below))
            result = fragment.otherwise(result)
            result.emitter.nodes[-1].metadata_props[FINISHED] = "guard"
        return result

    def _explain(self, branches: list[_Branch], possible: frozenset[str]) -> None:
        context, batch = self._context, " * ".join(map(str, self._batch))
        if self._earlier is not None:
            context.applied("equal-loop", f"solved like {self._earlier.subject}")
        used: set[str] = set()
        for before, branch in itertools.pairwise([_Branch(self._plain), *branches]):
            when = "" if branch.below is None else f", when {batch} < {branch.below}"
            if before.way.limits_steps:
                when += ", only where the way above does not run"
            for rule, detail in _describe(branch.way.schedule).items():
                context.applied(rule, detail + when)
                used.add(rule)
        boldest = self._boldest
        states = [f"`{s.inner.name}`: {boldest.reasons[s.inner]}" for s in boldest.unsolved]
        stuck = [
            f"{node.op_type} `{node.outputs[0].name}`: {self._steps.obstacle(node)}"
            for node in boldest.inside
            if node.outputs and self._steps.obstacle(node)
        ]
        reasons = {
            "native": "; ".join(states[:_MAX_LISTED]) or self._refusal,
            "hoist": "nothing that can be batched depends on the scanned inputs alone",
            "sink": "nothing that can be batched is left once the next step has what it needs",
            "remove-loop": "; ".join(stuck[:_MAX_LISTED]),
        }
        for rule, reason in reasons.items():
            reason = "it would not be faster" if rule in possible else reason
            if reason and used.isdisjoint([rule, "remove-loop"]):
                context.declined(rule, reason)


def _describe(schedule: Schedule | None) -> dict[str, str]:
    """The rules that a schedule applies, each with its detail for the report."""
    if schedule is None:
        return {}
    rules: dict[str, str] = {}
    for rule, name in dict.fromkeys((found.rule, found.name) for found in schedule.solutions):
        rules[rule] = f"{rules[rule]}, {name}" if rule in rules else name
    if count := len(work(schedule.before)):
        rules["hoist"] = f"{count} of its nodes on all steps at once"
    if count := len(work(schedule.after)):
        rules["sink"] = f"{count} of its nodes after the loop"
    if not schedule.inside and not schedule.unsolved and not {"blocks", "filter"} & {*rules}:
        rules["remove-loop"] = "nothing is left in the body"
    return rules
