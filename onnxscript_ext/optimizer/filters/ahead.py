"""Computing the states that read no input while optimising, as a Kalman filter's covariance."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import product
from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.dataflow import needed
from onnxscript_ext.graphs.loops import StateValue
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.optimizer.filters.trials import MAX_ELEMENTS, array_of, run_steps
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.optimizer.schedule.timeline import Timeline

_STEPS = 2048
_SETTLED = 16
"""A settled value moves by at most so many roundings."""

_JITTER = 4
"""How much more rounding may move a value than it did in the last quarter of the steps."""

_COSTLY = 16
"""States that do not settle get a table only if that spares each step so many nodes."""

_PUSH = 2**-7
_UNSETTLED = f"it does not settle in {_STEPS} steps"

_Stacks = list[np.ndarray]
_Run = Callable[[list[np.ndarray], bool], _Stacks]
"""Gives the values of all steps from these first states, in float64 or as they are written."""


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
    later steps repeat those in between. States that never repeat must be shown to merely jitter.
    The tables of costly states that do not settle serve only the sequences that they cover.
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

        first = [array_of(context, state.initial, {}) for state in states]
        counter = ir.Value()
        context.set_shape(counter, states[0].inner, ())
        clock = {counter: np.zeros(_STEPS, first[0].dtype)}

        def run(arrays: list[np.ndarray], in_float64: bool) -> _Stacks:
            start = {state.inner: array for state, array in zip(states, arrays, strict=True)}
            results = run_steps(steps, start, clock, self.provides, {}, in_float64=in_float64)
            return results[len(states) :]

        stacks = run(first, False)
        require(all(np.isfinite(stack).all() for stack in stacks), "it does not stay finite")
        tables = dict(zip(self.provides, stacks, strict=True))
        rows = np.hstack([tables[s.updated].reshape(_STEPS, -1).view(np.uint8) for s in states])
        repeats = np.flatnonzero((rows[:-1] == rows[-1]).all(1))
        step = max(max(_settling_step(s, _rounding(s[-1])), _vanishing_step(s)) for s in stacks)
        self.settles, how = True, "is proved to settle in"
        if step > repeats.max(initial=-1):
            last = [np.asarray(tables[state.updated][-1]) for state in states]
            try:
                step, how = _attracted_step(run, stacks, last), "settles to within rounding in"
            except Declined:
                if len(nodes) < _COSTLY:
                    raise
                self.settles, how = False, "does not settle, so its table is guarded to at most"
                most = steps.length if isinstance(steps.length, int) else _STEPS
                step = int(np.clip(most, 1, _STEPS)) - 1
                tables = {value: table[: step + 1] for value, table in tables.items()}
        self.length = step + 1
        self.tables = {v: np.concatenate([t[: self.length - 1], t[-1:]]) for v, t in tables.items()}
        """Each value at the first steps. If it settles, the last row holds from then on."""
        size = sum(table.nbytes for table in self.tables.values())
        context.require_room(size)
        context.tables[self] = size
        names = ", ".join(f"`{state.inner.name}`" for state in states)
        self.name = f"{names} reads no input, and {how} {self.length} steps"

    def emit(self, timeline: Timeline) -> None:
        emit, steps = timeline.emit, timeline.steps
        if not self.settles:
            covered = steps.context.inferencer.less_equal(steps.length, self.length)
            timeline.demand(covered, "Less", (steps.length,), (self.length + 1,))
        length = steps.size_sources.size(emit, steps.length)
        times = emit.op("Min", emit.op("Range", 0, length, 1), self.length - 1)
        times = timeline.oriented(times, False)
        for value, table in self.tables.items():
            timeline.put(value, emit.op("Gather", emit.constant(table), times))
        last = emit.op("Sub", emit.op("Min", length, self.length), 1)
        for state in self.states:
            rows = emit.constant(self.tables[state.updated])
            timeline.finals[state.inner] = emit.op("Gather", rows, last)


def _attracted_step(run: _Run, stacks: _Stacks, last: list[np.ndarray]) -> int:
    """The step from which on values that never repeat only jitter by rounding.

    Two more runs show that it is no more than that. In float64 the jitter is gone, unlike a true
    oscillation. And from disturbed states the values come back, unlike those that drift or grow.
    """
    margins = []
    for stack in stacks:
        jitter = np.abs(stack[-_STEPS // 4 :] - stack[-1]).max(0)
        most = _SETTLED * np.finfo(stack.dtype).eps * np.abs(stack[-1]).max(initial=0)
        require(bool((jitter <= most).all()), _UNSETTLED)
        margins.append(np.maximum(_JITTER * jitter, _rounding(stack[-1])))
    step = max(*map(_settling_step, stacks, margins), *map(_vanishing_step, stacks))
    exact = run(last, True)
    margins_in_float32 = (_rounding(stack[-1].astype(np.float32)) for stack in exact)
    require(max(step, *map(_settling_step, exact, margins_in_float32)) <= _STEPS // 2, _UNSETTLED)

    random = np.random.default_rng(0)
    signs = [random.uniform(0.5, 1, s.shape) * random.choice((-1, 1), s.shape) for s in last]
    pushed = zip(last, signs, strict=True)
    again = run([np.asarray(s + _PUSH * sign * _scale(s), s.dtype) for s, sign in pushed], False)
    for stack, other, margin in zip(stacks, again, margins, strict=True):
        require(bool((np.abs(other[-1] - stack[-1]) <= margin).all()), _UNSETTLED)
    return step


def _scale(row: np.ndarray) -> np.ndarray:
    """The size of each element. One that is the difference of larger ones has their rounding."""
    return np.asarray(np.maximum(np.abs(row), np.abs(row).max(initial=0) / _SETTLED**2))


def _rounding(row: np.ndarray) -> np.ndarray:
    return np.asarray(_SETTLED * np.finfo(row.dtype).eps * _scale(row))


def _vanishing_step(stack: np.ndarray) -> int:
    """The step by which the elements that end far below the rounding of the others have settled.

    Such an element is decaying, not jittering, and a division by it would show all its digits.
    """
    late = np.abs(stack[-_STEPS // 4 :]).max(0)
    vanishes = late < _rounding(stack[-1]) / _SETTLED**2
    return _settling_step(stack, np.where(vanishes, np.finfo(stack.dtype).tiny, np.inf))


def _settling_step(stack: np.ndarray, margin: np.ndarray) -> int:
    """The step from which on a value stays within a margin of its last."""
    near = (np.abs(stack - stack[-1]) <= margin).reshape(len(stack), -1).all(1)
    return int(np.flatnonzero(~near).max(initial=-1)) + 1
