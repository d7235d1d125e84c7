"""Proving which values of a graph are those that a loop over a template would compute.

The loop is carried out on the graph's own values. At each step, each node of the template is looked
up among the nodes that read the step's operands. One that is found has the same operator, the same
attributes and the same operands, so the loop can stand in for it exactly.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.constants import fixed_constant_of
from onnxscript_ext.graphs.equality import node_key
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.tensors import is_readable
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.shapes.types import constants
from onnxscript_ext.simplifier.evaluation import (
    FLOATS,
    NUMPY_TYPES,
    NotComputable,
    evaluate,
    why_not_foldable,
)
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.rolling.rows import StepOrder, contents
from onnxscript_ext.transforms.rolling.template import Template, table_key

Step = dict[ir.Value, ir.Value]
"""The graph's values at one step, by those of the template."""


@dataclass
class Match:
    """Consecutive steps that a loop over the template computes."""

    template: Template
    timeline: StepOrder
    first: int
    steps: list[Step]


class Matcher:
    """Follows a template backwards to find its first step, and then proves the steps from there."""

    def __init__(self, emit: Emitter, timeline: StepOrder, template: Template) -> None:
        self._emit, self._proofs = emit, emit.proofs
        self._timeline, self._template = timeline, template
        self._makers = {value: node for node in template.nodes for value in node.outputs}
        self._varying = {*self._makers, *template.rows, *template.states}
        self._folded: Step = {}
        """The constants that values of the template seem to have been folded into."""

    def match(self) -> Match:
        """The longest run of steps around the template's own."""
        template = self._template
        first, state = template.step, {value: value for value in template.states}
        while (before := self._state_before(state)) is not None:
            step = self._carry_out(first - 1, before)
            if step is None or self._next_state(step) != state:
                break
            first, state = first - 1, before
        steps: list[Step] = []
        while len(state) == len(template.states):
            if (step := self._carry_out(first + len(steps), state)) is None:
                break
            steps.append(step)
            state = self._next_state(step)
        return Match(template, self._timeline, first, steps)

    def _next_state(self, step: Step) -> Step:
        return {old: step[new] for old, new in self._template.states.items() if new in step}

    def _carry_out(self, number: int, state: Step) -> Step | None:
        """The values of a step that starts from this state, if the graph has such a step."""
        step = dict(state)
        for value, series in self._template.rows.items():
            if (row := self._timeline.row(series, number)) is not None:
                step[value] = row
            elif not self._has_row(value, number):
                return None
        found = 0
        for node in self._template.nodes:
            if outputs := self._look_up(node, step):
                step.update(zip(node.outputs, outputs, strict=True))
                found += 1
            elif not self._cannot_fail(node):
                return None
        # The last step lacks the work that only a further one would need.
        is_last = all(
            self._timeline.row(s, number + 1) is None for s in self._template.rows.values()
        )
        is_whole = len(self._next_state(step)) == len(state) and 2 * found > len(
            self._template.nodes
        )
        if not is_whole and not (is_last and found):
            return None
        return step if all(map(self._same_type, step, step.values())) else None

    def _has_row(self, row: ir.Value, number: int) -> bool:
        tensor, axis, _ = self._template.rows[row]
        size = (self._proofs.shape_of(tensor) or ())[axis]
        return isinstance(size, int) and 0 <= self._timeline.position(number) < size

    def _look_up(self, node: ir.Node, step: Step) -> list[ir.Value]:
        varying = [value for value in operands(node) if value in self._varying]
        if not all(value in step for value in varying):
            return []
        for user in step[varying[0]].consumers():
            if user.op_type != node.op_type or user.graph is not node.graph:
                continue
            entries = {
                ours: theirs
                for ours, theirs in zip(operands(node), operands(user), strict=False)
                if ours in self._template.tables and ours not in step
                if table_key(ours) == table_key(theirs)
            }
            aliases = step | entries if entries else step
            if entries and user.outputs[0] in step.values():
                continue
            if node_key(user) == node_key(node, aliases):
                step.update(entries)
                return list(user.outputs)
        return self._without_zero(node, step) or self._fold(node, step)

    def _cannot_fail(self, node: ir.Node) -> bool:
        """Whether the loop may run a node that the graph does not. Integers can make one fail."""
        dtypes = (self._proofs.type_of(v).dtype for v in operands(node) if v in self._varying)
        is_safe = all(d and (d.is_floating_point() or d == ir.DataType.BOOL) for d in dtypes)
        return is_safe and all(self._same_type(value, value) for value in node.outputs)

    def _same_type(self, a: ir.Value, b: ir.Value) -> bool:
        """Whether a Scan can hold the two in one place."""
        first, second = self._proofs.type_of(a), self._proofs.type_of(b)
        if (
            first.dtype != second.dtype
            or first.dtype not in NUMPY_TYPES
            or 0 in (first.shape or ())
        ):
            return False
        return self._proofs.same_shape(a, b)

    def _state_before(self, after: Step) -> Step | None:
        """A guess at the state from which a step arrives at ``after``."""
        states, bound = self._template.states, {}
        pending = [(states[value], actual) for value, actual in after.items()]
        for value, actual in pending:
            if value in bound or value not in self._varying:
                continue
            bound[value] = actual
            node, maker = self._makers.get(value), actual.producer()
            if node is not None and fixed_constant_of(actual) is not None:
                self._folded[value] = actual
            elif node is not None and maker is not None and maker.op_type == node.op_type:
                pending += zip(operands(node), operands(maker), strict=False)
        for state in [state for state in states if state not in bound]:
            # Folding has left no trace of it. Most loops start from zeros.
            type_ = self._proofs.type_of(state)
            if (shape := constants(type_.shape)) is None or type_.dtype not in FLOATS:
                return None
            bound[state] = self._emit.constant(np.zeros(shape, type_.dtype.numpy()))
        return {value: bound[value] for value in states}

    def _without_zero(self, node: ir.Node, step: Step) -> list[ir.Value]:
        """The other operand of an Add of zeros, which simplifying has left in its place."""
        if not is_standard(node, "Add") or not set(node.inputs).isdisjoint(self._template.tables):
            return []
        a, b = (step.get(value, value) for value in operands(node))
        others = [y for x, y in ((a, b), (b, a)) if self._proofs.uniform(x) == 0]
        return [value for value in others if self._same_type(value, node.outputs[0])][:1]

    def _fold(self, node: ir.Node, step: Step) -> list[ir.Value]:
        """The outputs of a node that reads only constants, as the graph's own where they are equal.

        Exporters fold the first ``h @ U``. Without this the first step would stay outside the loop.
        """
        if any(value in self._template.tables for value in operands(node)):
            return []
        tensors = [fixed_constant_of(step.get(value, value)) for value in operands(node)]
        known = [tensor for tensor in tensors if tensor is not None and is_readable(tensor)]
        if len(known) < len(tensors) or why_not_foldable(node, self._proofs):
            return []
        try:
            arrays = [
                evaluate(node, k, known, self._proofs).numpy() for k in range(len(node.outputs))
            ]
        except NotComputable:
            return []
        return list(map(self._constant, arrays, map(self._folded.get, node.outputs)))

    def _constant(self, array: np.ndarray, guess: ir.Value | None) -> ir.Value:
        found = contents(guess)
        if (
            guess
            and found is not None
            and found.dtype == array.dtype
            and np.array_equal(found, array)
        ):
            return guess
        return self._emit.constant(array)
