"""Repeating a step of an algorithm: written out if the steps are few, and otherwise as a Loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnxscript_ext.control.loops.loop import BareLoop
from onnxscript_ext.control.loops.loop_state import State
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.sizes import Number, as_number
from onnxscript_ext.tensors.tensor import Tensor

MOST_UNROLLED = 8


def repeated(
    name: str, count: Number, step: Callable[..., tuple[Any, ...]], *state: Any
) -> tuple[Any, ...]:
    """The state after ``state = step(k, *state)`` for each ``k`` in ``range(count)``."""
    if isinstance(count, int) and (count <= MOST_UNROLLED or not isinstance(engine(), Tracer)):
        for k in range(count):
            state = step(k, *state)
        return state

    def advance(k: Tensor, going: Tensor, carried: State) -> tuple[Any, State, list[Any]]:
        return going, {name: step(as_number(k), *carried[name])}, []

    final, _ = BareLoop(name, advance, (), count, True, stacks=False).run({name: state})
    return tuple(final[name])
