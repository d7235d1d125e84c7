"""A bare Scan, traced or run step by step: what `scan` and `op.Scan` have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.builder.refusals import Mismatch, Refusal
from onnxscript_ext.language import trees
from onnxscript_ext.language.eager import engine
from onnxscript_ext.language.flow import conditions, rehearsal
from onnxscript_ext.language.flow.carried import Carried, Slot, State, enters_and_leaves
from onnxscript_ext.language.flow.effects import Watch
from onnxscript_ext.language.flow.emit import Body, emit, row_input
from onnxscript_ext.language.flow.stand_ins import no_rows
from onnxscript_ext.language.lists import stacked
from onnxscript_ext.language.operands import NUMERIC, adapt, adapt_like, firm, operand
from onnxscript_ext.language.operators import apply
from onnxscript_ext.language.rows import Run
from onnxscript_ext.language.sizes import compute_shape, size_of
from onnxscript_ext.language.tensor import Concrete, Kind, Tensor
from onnxscript_ext.language.tracer import Tracer
from onnxscript_ext.shapes.dims import equal
from onnxscript_ext.shapes.types import TensorType

Layout = tuple[int, bool]
"""An axis, and whether it is gone through backwards."""

_ASK_FOR_SHAPE = "Give the initial state the shape that the step returns."


@dataclass
class Scan:
    """``step(state, slices)`` gives the next state and any nesting of outputs."""

    name: str
    step: Callable[[State, list[Tensor]], tuple[State, Any]]
    roots: tuple[Any, ...]
    """The user's functions behind ``step``."""
    inputs: list[tuple[str, Tensor, Layout]]
    output_layouts: Callable[[int], Sequence[Layout]]
    broadcasts: bool = False
    """Whether a tensor that starts the state may have a smaller shape, as a number may."""
    allow_empty: bool = False

    def run(self, state: State) -> tuple[State, Any]:
        """The final state and the stacked outputs."""
        lengths = [size_of(tensor, axis) for _, tensor, (axis, _) in self.inputs]
        fixed = sorted({length for length in lengths if isinstance(length, int)})
        if len(fixed) > 1:
            raise Mismatch(f"the scanned inputs differ in length: {fixed[0]} and {fixed[1]}")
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
            rows = [firm(leaf) for _, leaf in trees.leaves(outputs) if leaf is not None]
            return inner, (Body(rows, scanned), outputs, appended)

        carried = _Rigid(tracer, state, self.broadcasts, lambda: watched(state, self._slices(0))[0])
        scope, (body, outputs, appended) = carried.settle(trial)
        for rows, _ in appended:
            rows.replace([*rows.raw(), Run(None)])
        layouts = self.output_layouts(len(body.stacked))

        def run() -> tuple[list[Tensor], list[Tensor]]:
            attributes = _layout_attributes("input", [layout for _, _, layout in self.inputs])
            attributes += _layout_attributes("output", layouts)
            return emit(carried, scope, body, self.name, [t for _, t, _ in self.inputs], attributes)

        def skip() -> tuple[list[Tensor], list[Tensor]]:
            starts = [slot.start.of_kind(Kind.TENSOR) for slot in carried.slots.values()]
            pairs = zip(body.stacked, layouts, strict=True)
            return starts, [no_rows(tracer, row, axis, is_row=True) for row, (axis, _) in pairs]

        finals, stacks = conditions.choose(length > 0, run, skip) if self.allow_empty else run()
        return carried.rebuilt(finals), _with_stacks(outputs, stacks)

    def _run_eagerly(self, state: State, length: int) -> tuple[State, Any]:
        def trace() -> tuple[State, Any]:
            return self.run(state)

        if length == 0:
            final, outputs = rehearsal.rehearse(trace, self.roots)
            stacks = [leaf for _, leaf in trees.leaves(outputs) if leaf is not None]
            axes = (axis for axis, _ in self.output_layouts(len(stacks)))
            empty = [
                rehearsal.emptied(stack, axis) for stack, axis in zip(stacks, axes, strict=True)
            ]
            return self._fitted(state, final, first=True), _with_stacks(outputs, empty)
        if rehearsal.has_numbers(state):
            try:
                state = self._fitted(state, rehearsal.rehearse(trace, self.roots)[0], first=True)
            except Exception:  # The first step then shows the types, and runs twice.
                pass

        steps: list[list[Any]] = []
        while len(steps) < length:
            after, outputs = self.step(state, self._slices(len(steps)))
            fitted = self._fitted(state, after, first=not steps)
            if fitted is state:
                state = rehearsal.like(after, state)
                steps.append([leaf for _, leaf in trees.leaves(outputs) if leaf is not None])
            else:
                state = fitted
        columns = list(zip(*steps, strict=True))
        stacks = [
            firm(stacked(list(column[:: -1 if backwards else 1]), axis))
            for column, (axis, backwards) in zip(
                columns, self.output_layouts(len(columns)), strict=True
            )
        ]
        return state, _with_stacks(outputs, stacks)

    def _fitted(self, state: State, after: State, *, first: bool) -> State:
        """The state with the types that a step gives it; itself if it has them."""
        results = [
            leaf
            for name in state
            for leaf in trees.aligned(state[name], after[name], (name,), enters_and_leaves)
        ]
        before = list(trees.leaves(state))
        new = [
            self._fitted_leaf(*pair, result, first)
            for pair, result in zip(before, results, strict=True)
        ]
        unchanged = all(a is b for a, (_, b) in zip(new, before, strict=True))
        return state if unchanged else trees.refilled(state, new)

    def _fitted_leaf(self, path: trees.Path, leaf: Any, result: Any, first: bool) -> Any:
        if not isinstance(leaf, NUMERIC) or not isinstance(result, NUMERIC):
            return leaf
        start, end = operand(leaf), operand(result)
        if start.kind is not Kind.TENSOR and end.kind is Kind.TENSOR:
            start = adapt(start, end.element)
        shape = tuple(size if isinstance(size, int) else 1 for size in end.dims or ())
        may_grow = first and (self.broadcasts or operand(leaf).kind is not Kind.TENSOR)
        if may_grow and start.dims != shape and _broadcasts(start.dims, shape):
            start = Concrete(np.broadcast_to(np.asarray(start), shape).copy(), start.kind)
        elif start.dims == end.dims and start.kind is operand(leaf).kind:
            start = leaf if end.kind is not Kind.TENSOR or start.element == end.element else start
        if start is not leaf and (
            start.dims != shape or (end.kind is Kind.TENSOR and start.element != end.element)
        ):
            raise Mismatch(enters_and_leaves(trees.label(path), str(start.type), str(end.type)))
        return start


class _Rigid(Carried):
    """State that keeps its shape. One that starts smaller is broadcast."""

    def __init__(
        self, tracer: Tracer, state: State, broadcasts: bool, first_step: Callable[[], State]
    ) -> None:
        super().__init__(tracer, state)
        self._broadcasts = broadcasts
        self._first_step = first_step
        self._probed: dict[trees.Path, Any] = {}
        self._expanded: set[trees.Path] = set()

    def _vary(self, slot: Slot, axes: list[int] | None) -> None:
        pass

    def _loosen(self, trial: Any, error: Mismatch) -> bool:
        small = [
            s for s in self.slots.values() if s.given.dims == () and s.given.kind is not Kind.TENSOR
        ]
        if small and self._broadcasts:
            label = trees.label(small[0].path)
            error.advice.append(
                f"`{label}` starts as a scalar. If the step needs more, give its shape."
            )
        return False

    def _fit_shape(self, slot: Slot, result: Tensor) -> bool:
        start, end = slot.start.dims, result.dims
        is_number = slot.given.kind is not Kind.TENSOR
        if start is None or start == end:
            return True
        if end is None:
            return not (
                is_number and self._broadcasts and slot.path not in self._expanded
            ) or self._expand(slot, result)
        smaller = len(start) < len(end) or any(
            a == 1 and b != 1 for a, b in zip(start, end, strict=False)
        )
        if smaller and (is_number or self._broadcasts) and _broadcasts(start, end):
            return self._expand(slot, result)
        pairs = zip(start, end, strict=False)
        if len(start) != len(end) or any(
            None not in pair and equal(*pair) is False for pair in pairs
        ):
            raise Mismatch(
                enters_and_leaves(trees.label(slot.path), str(slot.start.type), str(result.type)),
                f"The state of a Scan keeps its shape. {_ASK_FOR_SHAPE}",
                "For a state that grows, use `while_loop` or a `for` statement.",
            )
        return True

    def _expand(self, slot: Slot, result: Tensor) -> bool:
        """Broadcast the start. If no value in scope has the sizes, one step outside shows them."""
        shape: Any = compute_shape(self.tracer, result.type)
        start = slot.start
        if shape is None:
            self._probed = self._probed or dict(trees.leaves(self._first_step()))
            example = firm(self._probed[slot.path])
            start = start if slot.given.kind is Kind.TENSOR else adapt_like(slot.given, example)
            shape = apply("Shape", example)
        self._expanded.add(slot.path)
        slot.given = slot.start = apply("Expand", start.of_kind(Kind.TENSOR), shape).of_kind(
            start.kind
        )
        slot.assumed = TensorType(slot.start.element, slot.start.dims)
        return False


def _broadcasts(small: Any, large: Any) -> bool:
    pairs = zip(reversed(small), reversed(large), strict=False)
    return len(small) <= len(large) and all(
        a == 1 or b is None or a is None or equal(a, b) is not False for a, b in pairs
    )


def _layout_attributes(side: str, layouts: Sequence[Layout]) -> list[ir.Attr]:
    columns = zip(("axes", "directions"), zip(*layouts, strict=True), strict=False)
    return [
        ir.AttrInt64s(f"scan_{side}_{name}", list(map(int, c))) for name, c in columns if any(c)
    ]


def _with_stacks(outputs: Any, stacks: Sequence[Any]) -> Any:
    supply = iter(stacks)
    return trees.map_leaves(lambda leaf: None if leaf is None else next(supply), outputs)
