"""The values of a Scan's body for all steps at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.graphs.dataflow import needed
from onnxscript_ext.graphs.loops import StateValue
from onnxscript_ext.graphs.producers import operands, original
from onnxscript_ext.optimizer.schedule.steps import Steps, on_all_steps
from onnxscript_ext.shapes.proofs import Shape
from onnxscript_ext.transforms.emitter import Emitter


class Solution(Protocol):
    """A way to compute some states of a Scan for all steps without running the body."""

    @property
    def rule(self) -> str:
        """What the report calls this kind of solution."""

    @property
    def name(self) -> str:
        """The report's detail."""

    @property
    def states(self) -> Sequence[StateValue]: ...

    @property
    def provides(self) -> Sequence[ir.Value]:
        """The values of the body that ``emit`` makes known."""

    def emit(self, timeline: Timeline) -> None: ...


class Timeline:
    """Computes tensors over time on demand. Their first axis runs as that of the first input."""

    def __init__(self, steps: Steps) -> None:
        self.steps, self.context = steps, steps.context
        self.emit = Emitter(steps.context)
        self.conditions: list[ir.Value] = []
        """What must hold at run time for the emitted nodes to be right."""
        self.limits: list[tuple[Shape, Shape]] = []
        """Those conditions that say that one product of sizes is less than another."""
        self.finals: dict[ir.Value, ir.Value] = {}
        """The last value of each solved state, by its input to the body."""
        self.held: list[tuple[ir.Value, Shape]] = []
        """Each tensor over time, and the shape of what it takes to hold one step of it."""
        self._known: dict[ir.Value, ir.Value] = {}
        for scanned in steps.view.scanned:
            self._known[scanned.inner] = self.oriented(scanned.outer, scanned.reverse)

    def oriented(self, whole: ir.Value, reverse: bool) -> ir.Value:
        """Turn a tensor from the timeline's direction to the given one, or back."""
        return whole if reverse == self.steps.reverse else self.emit.flip(whole)

    def put(self, value: ir.Value, whole: ir.Value) -> None:
        """Record the tensor over time of a value of the body."""
        self._known[value] = whole
        is_new = whole.producer() is not None and whole.graph is None
        if is_new:
            whole.name = f"{value.name}_all"
        if is_new and self.steps.is_steady(value):
            shape = self.context.required_shape(value)
            self.context.set_shape(whole, value, (self.steps.length, *shape))
            self.held.append((whole, shape))

    def get(self, value: ir.Value) -> ir.Value:
        """The tensor over time of a value, which must follow from the known ones by batching."""
        if value not in self.steps.varying:
            return self.repeated(value, len(self.context.required_shape(value)))
        if value not in self._known:
            for node in needed(self.steps.nodes, [value], self._known):
                varying = {v: self._known[v] for v in operands(node) if v in self.steps.varying}
                # Only the copies that end a body read nothing that varies.
                results = (
                    on_all_steps(self.emit, node, varying)
                    if varying
                    else map(self.get, operands(node))
                )
                for output, whole in zip(node.outputs, results, strict=True):
                    self.put(output, whole)
        return self._known[value]

    def repeated(self, value: ir.Value, rank: int) -> ir.Value:
        """An outer value once for each step, in front of ``rank`` axes."""
        emit, shape = self.emit, self.context.required_shape(value)
        length = emit.unsqueeze(self.steps.size_sources.size(emit, self.steps.length), [0])
        whole = emit.op("Expand", value, emit.concat([length, emit.value([1] * rank)], 0))
        self.context.set_shape(
            whole, value, (self.steps.length, *[1] * (rank - len(shape)), *shape)
        )
        self.held.append((whole, shape))
        return whole

    def solve(self, state: StateValue, updated: ir.Value, final: ir.Value | None = None) -> None:
        """Record a state's value after each step, and from it the value before each step."""
        emit, reverse = self.emit, self.steps.reverse
        self.put(original(state.updated), updated)
        first = emit.unsqueeze(state.initial, [0])
        if reverse:
            before = emit.concat([emit.op("Slice", updated, [1], [TO_THE_END], [0]), first], 0)
        else:
            before = emit.concat([first, emit.op("Slice", updated, [0], [-1], [0])], 0)
        self.put(state.inner, before)
        self.finals[state.inner] = final or emit.op("Gather", updated, 0 if reverse else -1)

    def demand(self, proved: bool | None, op_type: str, a: Shape, b: Shape) -> None:
        """Make a comparison of two products of sizes a condition, unless it is decided."""
        require(proved is not False, "its sizes rule it out")
        if not proved:
            sizes = [self.steps.size_sources.size(self.emit, *dims) for dims in (a, b)]
            self.conditions.append(self.emit.op(op_type, *sizes))
            if op_type == "Less":
                self.limits.append((a, b))
