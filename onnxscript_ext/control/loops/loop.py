"""A bare Loop, traced or run step by step: what `while_loop` and `op.Loop` have in common."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.control import rehearsal
from onnxscript_ext.control.conditions import truth
from onnxscript_ext.control.loops.loop_node import Body, emit, loop_inputs
from onnxscript_ext.control.loops.loop_state import (
    LoopState,
    State,
    check_unchanged,
    enters_and_leaves,
)
from onnxscript_ext.effects.runs import stack_items
from onnxscript_ext.effects.watch import Watch, mark_escaped
from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operands import NUMERIC, operand, settle_dtype
from onnxscript_ext.tensors.sizes import Number
from onnxscript_ext.tensors.tensor import Kind, Tensor


@dataclass
class BareLoop:
    """``step(counter, condition, state)`` gives whether to go on, the state and rows to stack."""

    name: str
    step: Callable[[Tensor, Tensor, State], tuple[Any, State, list[Any]]]
    roots: tuple[Any, ...]
    """The user's functions behind ``step``."""
    trips: Number | None
    condition: Any
    """Whether the first step runs, or None."""
    stacks: bool = True
    """False if ``step`` never gives rows."""

    def run(self, state: State) -> tuple[State, list[Tensor]]:
        """The final state and the stacks."""
        current = engine()
        return self._trace(current, state) if isinstance(current, Tracer) else self._eagerly(state)

    def _trace(self, tracer: Tracer, state: State) -> tuple[State, list[Tensor]]:
        watch = Watch(tracer, self.roots)

        def trial(inner: State) -> tuple[State, tuple[Body, Any]]:
            control = loop_inputs(tracer)
            with watch.over(repeats=True, escapes=True) as appended:
                going, inner, rows = self.step(*control, inner)
            body = Body(
                [settle_dtype(row) for row in rows], control=control, going=operand(truth(going))
            )
            return inner, (body, appended)

        carried = LoopState(tracer, state)
        scope, (body, appended) = carried.settle(trial)
        mark_escaped(appended)
        first = None if self.condition is None else truth(self.condition)
        limits = [None if limit is None else settle_dtype(limit) for limit in (self.trips, first)]
        finals, stacks = emit(carried, scope, body, self.name, limits)
        return carried.rebuilt(finals), stacks

    def _eagerly(self, state: State) -> tuple[State, list[Tensor]]:
        if rehearsal.has_numbers(state):
            state = rehearsal.learn(state, lambda: self.run(state)[0], self.roots)
        going = self.condition is None or bool(truth(self.condition))
        steps = []
        for index in itertools.count() if self.trips is None else range(self.trips):
            if not going:
                break
            result, after, rows = self.step(
                settle_dtype(index), settle_dtype(True), trees.copied(state)
            )
            going, state = bool(truth(result)), _next_state(state, after)
            steps.append(rows)
        if steps:
            return state, [
                settle_dtype(stack_items(list(column), 0)) for column in zip(*steps, strict=True)
            ]
        return state, self._no_stacks(state)

    def _no_stacks(self, state: State) -> list[Any]:
        stacks = rehearsal.rehearse(lambda: self.run(state)[1], self.roots) if self.stacks else []
        return [rehearsal.emptied(stack, 0) for stack in stacks]


def _next_state(state: State, after: State) -> State:
    """The state after an eager step, refused where a model would refuse it."""
    results = trees.aligned(state, after, (), enters_and_leaves)
    for (path, old), new in zip(trees.leaves(state), results, strict=True):
        if not isinstance(old, NUMERIC) or not isinstance(new, NUMERIC):
            check_unchanged(path, old, new)
        settled = all(isinstance(t, Tensor) and t.kind is Kind.TENSOR for t in (old, new))
        if settled and old.element != new.element:
            raise TypeMismatch(enters_and_leaves(trees.label(path), str(old.type), str(new.type)))
    next_state: State = rehearsal.like(trees.refilled(state, results), state)
    return next_state
