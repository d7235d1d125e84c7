"""A bare Scan, traced or run step by step: what `scan` and `op.Scan` have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.control import conditions, rehearsal
from onnxscript_ext.control.loops.lengths import NeedsBatchAxis
from onnxscript_ext.control.loops.loop_node import Body, emit, row_input
from onnxscript_ext.control.loops.loop_state import State, enters_and_leaves
from onnxscript_ext.control.loops.scan_state import ScanState, fitted
from onnxscript_ext.control.stand_ins import no_rows
from onnxscript_ext.effects.runs import stack_items
from onnxscript_ext.effects.watch import Watch, mark_escaped
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.graphs.loops import Traversal, scan_attributes
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operands import settle_dtype
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.tensors.tensor import Kind, Tensor


@dataclass
class Scan:
    """``step(state, slices)`` gives the next state and any nesting of outputs."""

    name: str
    step: Callable[[State, list[Tensor]], tuple[State, Any]]
    roots: tuple[Any, ...]
    """The user's functions behind ``step``."""
    inputs: list[tuple[str, Tensor, Traversal]]
    output_traversals: Callable[[int], Sequence[Traversal]]
    broadcasts: bool = False
    """Whether a tensor that starts the state may have a smaller shape, as a number may."""
    allow_empty: bool = False
    is_masked: bool = False

    def run(self, state: State) -> tuple[State, Any]:
        """The final state and the stacked outputs."""
        lengths = [size_of(tensor, axis) for _, tensor, (axis, _) in self.inputs]
        fixed = sorted({length for length in lengths if isinstance(length, int)})
        if len(fixed) > 1:
            raise TypeMismatch(f"the scanned inputs differ in length: {fixed[0]} and {fixed[1]}")
        if fixed == [0] and not self.allow_empty:
            raise Refusal(
                "a Scan cannot run over an empty axis", "Use scan(..., allow_empty=True)."
            )
        current = engine()
        if isinstance(current, Tracer):
            return self._trace(current, state, lengths[0])
        return self._run_eagerly(state, fixed[0])

    def _slices(self, index: int) -> list[Tensor]:
        return [
            apply(
                "Gather", tensor.of_kind(Kind.TENSOR), -1 - index if backwards else index, axis=axis
            ).of_kind(tensor.kind)
            for _, tensor, (axis, backwards) in self.inputs
        ]

    def _trace(self, tracer: Tracer, state: State, length: Any) -> tuple[State, Any]:
        watch = Watch(tracer, self.roots)

        def watched(state: State, slices: list[Tensor]) -> tuple[State, Any, Any]:
            with watch.over(repeats=True, escapes=True) as appended:
                state, outputs = self.step(state, slices)
            return state, outputs, appended

        def trial(inner: State) -> tuple[State, tuple[Body, Any, Any]]:
            scanned = [
                row_input(tracer, name, tensor, axis) for name, tensor, (axis, _) in self.inputs
            ]
            inner, outputs, appended = watched(inner, list(scanned))
            rows = [settle_dtype(leaf) for leaf in trees.present(outputs)]
            return inner, (Body(rows, scanned), outputs, appended)

        tensors = [tensor for _, tensor, _ in self.inputs]
        carried = ScanState(
            tracer, state, self.broadcasts, lambda: watched(state, self._slices(0))[0], tensors
        )
        scope, (body, outputs, appended) = carried.settle(trial)
        mark_escaped(appended)
        traversals = self.output_traversals(len(body.stacked))

        def run() -> tuple[list[Tensor], list[Tensor]]:
            attributes = scan_attributes([traversal for _, _, traversal in self.inputs], traversals)
            return emit(carried, scope, body, self.name, tensors, attributes)

        def skip() -> tuple[list[Tensor], list[Tensor]]:
            starts = [slot.start.of_kind(Kind.TENSOR) for slot in carried.slots.values()]
            pairs = zip(body.stacked, traversals, strict=True)
            return starts, [no_rows(tracer, row, axis, is_row=True) for row, (axis, _) in pairs]

        finals, stacks = conditions.choose(length > 0, run, skip) if self.allow_empty else run()
        return carried.rebuilt(finals), trees.with_present(outputs, stacks)

    def _run_eagerly(self, state: State, length: int) -> tuple[State, Any]:
        steps: list[list[Any]] = []

        def may_grow(start: Tensor) -> bool:
            return not steps and (self.broadcasts or start.kind is not Kind.TENSOR)

        if length == 0:
            final, outputs = rehearsal.rehearse(lambda: self.run(state), self.roots)
            stacks = trees.present(outputs)
            axes = (axis for axis, _ in self.output_traversals(len(stacks)))
            empty = list(map(rehearsal.emptied, stacks, axes))
            return fitted(state, final, may_grow), trees.with_present(outputs, empty)
        mismatch = None
        has_scalar = any(getattr(leaf, "dims", None) == () for leaf in trees.flat(state))
        is_unsettled = rehearsal.has_numbers(state) or (self.is_masked and has_scalar)
        if is_unsettled and rehearsal.can_be_undone(self.roots):
            try:
                final, _ = rehearsal.rehearse(lambda: self.run(state), self.roots)
                state = fitted(state, final, may_grow)
            except NeedsBatchAxis:
                raise
            except Exception as error:  # Then the first step shows the types, and runs again.
                mismatch = error if isinstance(error, TypeMismatch) else None

        undo_first_step = rehearsal.checkpoint(self.roots)
        while len(steps) < length:
            try:
                after, outputs = self.step(trees.copied(state), self._slices(len(steps)))
            except Exception:
                if mismatch is None or steps:
                    raise
                raise mismatch from None  # It says what is wrong with a number as the state.
            before, state = state, fitted(state, after, may_grow)
            if state is before or not (steps or undo_first_step()):
                results = trees.aligned(state, after, (), enters_and_leaves)
                state = rehearsal.like(trees.refilled(state, results), state)
                steps.append(trees.present(outputs))
        columns = list(zip(*steps, strict=True))
        traversals = self.output_traversals(len(columns))
        stacks = [
            settle_dtype(stack_items(list(reversed(column) if backwards else column), axis))
            for column, (axis, backwards) in zip(columns, traversals, strict=True)
        ]
        return state, trees.with_present(outputs, stacks)
