"""Computing the states that read no input while optimising, as a Kalman filter's covariance."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import product
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.loops import StateValue
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.optimizer.filters.trials import MAX_ELEMENTS, array_of, run_steps
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.optimizer.schedule.timeline import Timeline
from onnxscript_ext.transforms.emitter import needed

_STEPS = 2048
_SETTLED = 16
"""A settled value moves by at most so many roundings."""


def input_free(steps: Steps) -> tuple[list[StateValue], set[ir.Value]]:
    """The states that follow from constants alone, and all values that follow from those."""
    context = steps.context
    states = [state for state in steps.view.states if context.is_foldable(state.initial)]
    while states:
        values = {state.inner for state in states}
        for node in steps.nodes:
            ready = all(v in values or context.is_foldable(v) for v in reads(node))
            if ready and context.is_pure(node):
                values.update(node.outputs)
        if all(state.updated in values for state in states):
            return states, values
        states = [state for state in states if state.updated in values]
    return [], set()


class Ahead:
    """Solves states that read no input with tables, which end where the states have settled.

    That is proved by running them: once a state is bit for bit what it was at an earlier step, all
    later steps repeat those in between.
    """

    rule = "ahead"

    def __init__(self, steps: Steps, states: list[StateValue], values: set[ir.Value]) -> None:
        context, self.states = steps.context, states
        read = [v for node in steps.nodes if values.isdisjoint(node.outputs) for v in reads(node)]
        read += [part.inner for part in steps.view.stacked]
        read += [state.updated for state in steps.view.states]
        self.provides = [value for value in dict.fromkeys(read) if value in values]
        # A nested Loop that never ends for these values must not be run here.
        nodes = needed(steps.nodes, self.provides)
        require(all(node.op_type not in ("Loop", "If") for node in nodes), "it has control flow")
        size = sum(product(context.required_shape(value)) for value in self.provides)
        require(isinstance(size, int) and size * _STEPS <= MAX_ELEMENTS, "it is too large")
        floats = (ir.DataType.FLOAT, ir.DataType.DOUBLE)
        are_floats = all(context.type_of(v).dtype in floats for v in self.provides)
        require(are_floats, "it is not all in float32 or float64")

        first = {state.inner: array_of(context, state.initial, {}) for state in states}
        counter = ir.Value()
        context.set_shape(counter, states[0].inner, ())
        clock = {counter: np.zeros(_STEPS, first[states[0].inner].dtype)}
        stacks = run_steps(steps, first, clock, self.provides, {})[len(states) :]
        tables = dict(zip(self.provides, stacks, strict=True))
        rows = np.hstack([tables[s.updated].reshape(_STEPS, -1).view(np.uint8) for s in states])
        repeats = np.flatnonzero((rows[:-1] == rows[-1]).all(1))
        self.length = 1 + max(map(_settling_step, stacks))
        settles = len(repeats) > 0 and self.length <= repeats[-1] + 1
        require(bool(settles), f"it does not settle in {_STEPS} steps")
        self.tables = {v: np.concatenate([t[: self.length - 1], t[-1:]]) for v, t in tables.items()}
        """Each value at the first steps. The last row holds for all later steps too."""
        names = ", ".join(f"`{state.inner.name}`" for state in states)
        self.name = f"{names} reads no input, and is proved to settle in {self.length} steps"

    def emit(self, timeline: Timeline) -> None:
        emit, steps = timeline.emit, timeline.steps
        length = steps.size_sources.size(emit, steps.length)
        times = emit.op("Min", emit.op("Range", 0, length, 1), self.length - 1)
        times = timeline.oriented(times, False)
        for value, table in self.tables.items():
            timeline.put(value, emit.op("Gather", emit.constant(table), times))
        last = emit.op("Sub", emit.op("Min", length, self.length), 1)
        for state in self.states:
            rows = emit.constant(self.tables[state.updated])
            timeline.finals[state.inner] = emit.op("Gather", rows, last)


def _settling_step(stack: np.ndarray) -> int:
    """The step from which on a value stays within rounding of its last."""
    rows = stack.reshape(len(stack), -1)
    require(bool(np.isfinite(rows).all()), "it does not stay finite")
    # An element that is the difference of larger ones has their rounding.
    scale = np.maximum(np.abs(rows[-1]), np.abs(rows[-1]).max(initial=0) / _SETTLED**2)
    moving = (np.abs(rows - rows[-1]) > _SETTLED * np.finfo(rows.dtype).eps * scale).any(1)
    return int(np.flatnonzero(moving).max(initial=-1)) + 1
