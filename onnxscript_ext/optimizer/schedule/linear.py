"""``Solution``s for states that are linear in their past: shifts, running sums and decays."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.loops import StateValue
from onnxscript_ext.graphs.producers import original
from onnxscript_ext.optimizer.recognize.affine import AffineUpdate
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.optimizer.schedule.timeline import Timeline
from onnxscript_ext.tensors.axes import shape_part
from onnxscript_ext.transforms.emitter import Emitter, scan_of

_FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE)
_BLOCK = 8
_MIN_STEPS = 64
"""With fewer steps, setting up the blocks takes longer than it saves."""


class Shift:
    """Solves a state whose next value depends on no state: it is that value, one step late."""

    rule, name = "shift", "a state is an input of the step before"

    def __init__(self, steps: Steps, state: StateValue) -> None:
        require(steps.is_steady(state.inner), "its shape is not known")
        self.states, self.provides = [state], [state.inner]

    def emit(self, timeline: Timeline) -> None:
        (state,) = self.states
        timeline.solve(state, timeline.get(state.updated))


class RunningSum:
    """Solves ``h = h + offset`` with a CumSum."""

    rule, name = "native", "CumSum"

    def __init__(self, steps: Steps, affine: AffineUpdate) -> None:
        state, self._affine = affine.state, affine
        dtype = steps.context.type_of(state.inner).dtype
        summable = dtype in (*_FLOATS, ir.DataType.INT32, ir.DataType.INT64)
        require(summable, f"CumSum lacks {dtype}, or rounds it in another way")
        self.states, self.provides = [state], [state.inner, original(state.updated)]

    def emit(self, timeline: Timeline) -> None:
        (state,), emit = self.states, timeline.emit
        added, rank = (
            self._affine.emit(timeline, slope=False),
            len(emit.proofs.required_shape(state.inner)),
        )
        if len(emit.proofs.required_shape(added)) <= rank:
            added = timeline.repeated(added, rank)
        direction = {"reverse": 1} if timeline.steps.reverse else {}
        timeline.solve(
            state, emit.op("Add", emit.op("CumSum", added, 0, **direction), state.initial)
        )


class Blocks:
    """Solves ``h = slope * h + offset`` in an eighth of the steps, if no slope can overflow.

    The steps are cut into blocks. One short Scan finds what each block does to a state, for all
    blocks at once. A second takes the state from block to block. A third fills the blocks in.

    A slow average keeps its form ``h + (slope * h + offset)``, in which the slope is less by 1.
    """

    rule, name = "blocks", f"a linear recurrence runs in blocks of {_BLOCK} steps"

    def __init__(self, steps: Steps, affine: AffineUpdate) -> None:
        state, self._affine = affine.state, affine
        require(steps.context.type_of(state.inner).dtype in _FLOATS, "blocks would round too much")
        require(steps.context.opset >= 14, "blocks need opset 14")
        self._adds = affine.would_drift
        require(affine.is_increment or not self._adds, "in blocks it would drift by rounding")
        self.states, self.provides = [state], [state.inner, original(state.updated)]

    def emit(self, timeline: Timeline) -> None:
        (state,), emit, steps = self.states, timeline.emit, timeline.steps
        context, shape = steps.context, (steps.length, *steps.context.required_shape(state.inner))
        long = context.inferencer.less_equal(_MIN_STEPS, steps.length)
        timeline.demand(long, "Less", (_MIN_STEPS - 1,), (steps.length,))
        slope = self._affine.emit(timeline, slope=True, less_one=self._adds)
        offset = self._affine.emit(timeline, slope=False)
        require(
            context.required_shape(offset) == shape, "what it adds is not as large as the state"
        )
        varies = len(context.required_shape(slope)) == len(shape)

        places, order = _block_indices(timeline)
        blocks = [emit.op("Gather", value, places) for value in (offset, slope)[: 1 + varies]]
        power = slope
        for _ in range(_BLOCK.bit_length() - 1):
            power = self._compose(emit, power, power)

        def summarize(body: Emitter, h: ir.Value, *rest: ir.Value) -> list[ir.Value]:
            if not varies:
                return [self._step(body, h, rest[0], slope)]
            total, b, a = rest
            return [self._step(body, h, b, a), self._compose(body, total, a)]

        def cross(body: Emitter, h: ir.Value, b: ir.Value, a: ir.Value = power) -> list[ir.Value]:
            return [self._step(body, h, b, a), h]

        def fill(body: Emitter, h: ir.Value, b: ir.Value, a: ir.Value = slope) -> list[ir.Value]:
            return [self._step(body, h, b, a)] * 2

        numbers = (0, 0 if self._adds else 1)  # The offset and the slope of no steps.
        neutral = [_filled(emit, n, like) for n, like in zip(numbers, blocks, strict=False)]
        summaries = scan_of(emit, summarize, neutral, blocks)
        _, entering = scan_of(emit, cross, [state.initial], summaries)
        _, filled = scan_of(emit, fill, [entering], blocks)
        timeline.solve(state, emit.op("Gather", emit.merge_axes(filled, 0), order))

    def _step(self, emit: Emitter, h: ir.Value, offset: ir.Value, slope: ir.Value) -> ir.Value:
        result = emit.op("Add", emit.op("Mul", slope, h), offset)
        return emit.op("Add", h, result) if self._adds else result

    def _compose(self, emit: Emitter, first: ir.Value, second: ir.Value) -> ir.Value:
        """The slope of two steps in a row."""
        if self._adds:
            return self._step(emit, first, second, second)
        return emit.op("Mul", first, second)


def _block_indices(timeline: Timeline) -> tuple[ir.Value, ir.Value]:
    """Where step k of block c lies in time, at [k, c]; and the way back, from the flat blocks."""
    emit, steps = timeline.emit, timeline.steps
    length = steps.size_sources.size(emit, steps.length)
    last, starts = emit.op("Sub", length, 1), emit.op("Range", 0, length, _BLOCK)
    within = emit.constant(np.arange(_BLOCK, dtype=np.int64)[:, None])
    places = emit.op("Min", emit.op("Add", within, starts), last)  # The last step pads its block.
    times = emit.op("Range", 0, length, 1)
    if steps.reverse:
        places, times = emit.op("Sub", last, places), emit.op("Sub", last, times)
    row = emit.op("Mul", emit.op("Mod", times, _BLOCK), emit.op("Size", starts))
    order = emit.op("Add", row, emit.op("Div", times, _BLOCK))
    steps.context.set_shape(places, places, (_BLOCK, (steps.length + _BLOCK - 1) // _BLOCK))
    return places, order


def _filled(emit: Emitter, number: int, stack: ir.Value) -> ir.Value:
    """A number, in the shape of a slice of ``stack``."""
    result = emit.op("Expand", emit.number(number, stack), *emit.compute(shape_part, stack, 1))
    emit.proofs.set_shape(result, stack, emit.proofs.required_shape(stack)[1:])
    return result
