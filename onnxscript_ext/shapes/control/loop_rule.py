"""The shape rule of Loop: find how often it runs, and the types that it leaves."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, alternatives
from onnxscript_ext.dims.expr import split_linear
from onnxscript_ext.dims.facts import Facts, Relation
from onnxscript_ext.dims.recurrences import at
from onnxscript_ext.graphs.loops import layout_of
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.shapes.contents.conditions import conjuncts, equivalent_relation, implied
from onnxscript_ext.shapes.control.fixed_point import LoopAlone, LoopFacts, StateInference
from onnxscript_ext.shapes.control.if_rule import body_of
from onnxscript_ext.shapes.control.loop_guards import is_guarded
from onnxscript_ext.shapes.control.scan_rule import check_state, stacked
from onnxscript_ext.shapes.findings import CannotRun
from onnxscript_ext.shapes.op import Op, rule
from onnxscript_ext.shapes.types import (
    UNKNOWN,
    Dims,
    OptionalType,
    TensorType,
    Type,
    as_tensor,
    without_shape,
)

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Outcome

_MAX_PEELED_STEPS = 8
_NO_LIMIT = 2**63 - 1  # The trip count that PyTorch gives a `while`.


class _Body:
    """A Loop's body, to be inferred for some range of steps."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.layout = layout = layout_of(op.node)
        self.initial = [type_ or UNKNOWN for type_ in op.inputs[layout.state]]
        if len(self.initial) > len(op.node.outputs):
            op.fail("there must be an output for each state")
        self.limit = op.scalar(0) if op.has(0) else None
        self.graph = body_of(
            op, "body", layout.state.stop, layout.results.start + len(op.node.outputs)
        )
        self.changes_rank = False
        self.peeled: dict[Dim, list[Type] | None] = {}
        """What `_peeled` gave, by the number of steps."""

    def facts(self, step: Dim) -> Facts:
        """The facts that hold in the body, given that this step is taken."""
        op = self.op
        relations = implied(op.inferencer, op.node.inputs[1], True) if op.has(1) else []
        if self.limit is not None:
            relations += [Relation(self.limit - 1), Relation(self.limit - 1 - step)]
        return op.facts.assuming(*relations)

    def infer(self, step: Dim, facts: Facts, state: Sequence[Type]) -> Outcome:
        op = self.op
        counter = TensorType(ir.DataType.INT64, _control_shape(op, self.graph, 0), (step,))
        going = TensorType(ir.DataType.BOOL, _control_shape(op, self.graph, 1), (1,))
        inputs = [counter, going, *state]
        return op.inferencer.infer_body(op.node, "body", self.graph, inputs, facts)

    def updated(self, state: Sequence[Type], outputs: Sequence[Type]) -> list[Type]:
        results = []
        for index, (before, after) in enumerate(
            zip(state, outputs[self.layout.updated], strict=False)
        ):
            if as_tensor(before).dtype != as_tensor(after).dtype:
                check_state(self.op, index, before, after)
            unwrapped = isinstance(before, OptionalType) and not isinstance(after, OptionalType)
            results.append(OptionalType(after) if unwrapped else after)
        return results

    def settle(
        self, initial: Sequence[Type], first_step: int = 0
    ) -> tuple[StateInference, Facts, Outcome]:
        """Infer the body for all steps from one on."""
        state = StateInference(self.op, initial, self.updated)
        step = state.step + first_step
        facts = self.facts(step)
        infer = functools.partial(self.infer, step, facts)
        return state, facts, state.settle(infer, facts, lambda: self._peel(state, facts))

    def steps(self, trips: Dim | None) -> Dim:
        """The number of steps, in a symbol of its own if ``trips`` is not known."""
        return self._unknown_steps if trips is None else trips

    @functools.cached_property
    def _unknown_steps(self) -> Dim:
        return self.op.inferencer.fresh("trips") + int(_starts(self.op))

    def _peel(self, state: StateInference, facts: Facts) -> None:
        """Peel before the body's last pass. A second such pass doubles the time at each depth."""
        self.changes_rank = True
        steps = self.steps(_trips(self.op, state, self.graph, facts))
        if self.op.facts.less_equal(1, steps):
            self.peeled[steps] = _peeled(self, steps)


@rule("Loop")
def loop(op: Op) -> list[Type]:
    """Infer a Loop, or on trial take what was found when it stood by itself.

    A state that changes its rank takes several passes, over the Loops inside as well. A builder
    infers each Loop before the bodies around it exist, so with none of their facts. That result
    holds under any facts, and stands in for those passes. The last pass is made in full.
    """
    inferencer, trials, key = op.inferencer, op.inferencer.trials, tuple(op.node.outputs)
    earlier = trials.loops_alone.get(key) if trials.depth else None
    is_costly = earlier and (earlier.changes_rank or trials.has_unranked())
    if earlier and is_costly and earlier.premises == _premises(op):
        trials.postpone()
        return list(earlier.results)
    body, mark = _Body(op), inferencer.mark()
    results = _infer_loop(op, body)
    if inferencer.strict and not inferencer.path:
        lasting = [inferencer.outside(mark, result) for result in results]
        trials.loops_alone[key] = LoopAlone(_premises(op), lasting, body.changes_rank)
    return results


def _premises(op: Op) -> object:
    """All that the types of a Loop's outputs follow from, but for the facts."""
    inferencer = op.inferencer
    return [*map(inferencer.type_of, reads(op.node))], dict(inferencer.attributes)


def _infer_loop(op: Op, body: _Body) -> list[Type]:
    inferencer = op.inferencer
    layout, first_finding = body.layout, len(inferencer.findings)
    state, facts, (outputs, failure) = body.settle(body.initial)
    trips = _trips(op, state, body.graph, facts)
    is_news = trips not in (None, 0, body.limit) and not op.inferencer.less_equal(body.limit, trips)
    if is_news and not state.is_solved() and not inferencer.trials.postpone():
        # Knowing where a `while` ends tells more about its body: that a Slice is never empty.
        del inferencer.findings[first_finding:]
        body.limit = trips
        state, facts, (outputs, failure) = body.settle(body.initial)
    steps = body.steps(trips)
    inferencer.loops[op.node] = LoopFacts(trips, steps, state.step)
    if trips == 0:
        del inferencer.findings[first_finding:]
    if failure is not None:
        if trips != 0 and (not inferencer.strict or _starts(op)):
            raise CannotRun(failure)
        inferencer.findings += [] if trips == 0 else [failure]
        inferencer.forget_bodies(op.node)
        finals = body.initial if trips == 0 else map(without_shape, body.initial)
        return [*finals, *map(without_shape, outputs[layout.rows])]

    finals = body.initial if trips == 0 else state.final(steps)
    ranks = [[as_tensor(type_).rank for type_ in types] for types in (body.initial, finals)]
    if ranks[0] != ranks[1] and op.facts.less_equal(1, steps) and not inferencer.trials.postpone():
        if steps not in body.peeled:  # The last pass has told more about the number of steps.
            body.peeled[steps] = _peeled(body, steps)
            outputs = state.repeat().outputs
        finals = [
            old if as_tensor(old).shape is not None else new
            for old, new in zip(finals, body.peeled[steps] or finals, strict=True)
        ]
    results: list[Type] = [
        # The body decides whether a state stays optional.
        without_shape(output)
        if isinstance(final, OptionalType) and not isinstance(output, OptionalType)
        else final
        for final, output in zip(finals, outputs[layout.updated], strict=False)
    ]
    takes_a_step = op.facts.less_equal(1, steps) or is_guarded(op)
    may_be_empty = trips == 0 or (inferencer.strict and not takes_a_step)
    for output in outputs[layout.rows]:
        row = as_tensor(inferencer.outside(state.mark, output))
        if may_be_empty and row.shape:  # With no step, onnxruntime makes every symbol 0.
            row = TensorType(row.dtype, tuple(n if isinstance(n, int) else None for n in row.shape))
        results.append(stacked(op, row, steps, 0))
    return results


def _peeled(body: _Body, steps: Dim) -> list[Type] | None:
    """The final state, with the first steps taken one by one: a scalar may broadcast in them."""
    inferencer = body.op.inferencer
    count = steps if isinstance(steps, int) and steps <= _MAX_PEELED_STEPS else 1
    types = body.initial
    with inferencer.trials.trial():
        for step in range(count):
            mark = inferencer.mark()
            outputs, failure = body.infer(step, body.facts(step), types)
            if failure is not None:
                return None
            types = [inferencer.outside(mark, type_) for type_ in body.updated(types, outputs)]
        if count == steps:
            return types
        state, _, outcome = body.settle(types, count)
    return None if outcome.failure else state.final(steps - count)


def _control_shape(op: Op, body: ir.Graph, index: int) -> Dims:
    """The shape of the counter or the condition: a scalar or a vector of one, as declared."""
    declared = body.inputs[index].shape
    rank = len(declared) if declared is not None else op.has(index) and op.input(index).rank
    return (1,) if rank else ()


def _starts(op: Op) -> bool:
    """Whether the loop surely takes a first step."""
    enough = not op.has(0) or op.inferencer.less_equal(1, op.scalar(0))
    entry = _entry_test(op)
    return bool(enough and entry and op.facts.holds(entry))


def _entry_test(op: Op) -> Relation | None:
    """What the loop's condition says before the first step."""
    return equivalent_relation(op.inferencer, op.node.inputs[1]) if op.has(1) else Relation(0)


def _trips(op: Op, state: StateInference, body: ir.Graph, facts: Facts) -> Dim | None:
    """How often a Loop runs."""
    limit = op.scalar(0) if op.has(0) else None
    entry = _entry_test(op)
    if op.inferencer.less_equal(limit, 0) or (entry and op.facts.holds(entry) is False):
        return 0
    tests = conjuncts(op.inferencer, body.outputs[0])
    if entry is None or tests is None or (op.has(0) and limit is None):
        return None
    try:
        tests = [Relation(state.at_step(test.gap), test.sign) for test in tests]
    except ZeroDivisionError:
        return None
    bounds = []
    for going in tests:
        if facts.holds(going):
            continue
        # The specification ignores the body's condition if the node has none; onnxruntime does not.
        steps = _steps_while(op, state, going, entry) if op.has(1) else None
        if steps is None:
            return None
        bounds.append(steps)
    if limit is not None and not (bounds and limit == _NO_LIMIT):
        bounds.append(op.facts.maximum(limit, 0))
    return op.facts.either(entry, op.facts.minimum(*bounds), 0) if bounds else None


def _steps_while(op: Op, state: StateInference, going: Relation, entry: Relation) -> Dim | None:
    """The steps until a condition such as ``step + 1 < N`` fails, given that there is a first."""
    if isinstance(going.gap, int):
        return 1
    if going.sign == ">=":  # A size that stops at 0 has failed such a test before.
        options = [
            gap for gap in alternatives("Max", going.gap) if not op.facts.less_equal(gap, -1)
        ]
        going = Relation(options[0]) if len(options) == 1 else going
    slope, margin = split_linear(going.gap, state.step.terms[0][0][0])
    if not isinstance(slope, int) or op.inferencer.invented_since(state.mark, margin):
        return None
    if going.sign == "!=" and abs(slope) == 1:  # It counts to a target, unless it starts past it.
        last = -slope * margin
        return last + 1 if op.facts.assuming(entry).less_equal(0, last) else None
    if going.sign != ">=" or slope >= 0:
        return None
    # Where the first test is the body's own, one step earlier, failing it also gives 0.
    same_test = entry == Relation(at(going.gap, state.step, -1))
    return op.facts.maximum(margin // -slope + 2, 0 if same_test else 1)
