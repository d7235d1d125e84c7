"""A conversion of its own in the middle of eager mode, for a rehearsal or a transform."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

from onnxscript_ext.builder.large_arrays import LargeArrays
from onnxscript_ext.operators.versions import DEFAULT_OPSET
from onnxscript_ext.tensors.engines.engine import running
from onnxscript_ext.tensors.engines.tracer import Plan, Restart, Tracer, until_plan_holds

T = TypeVar("T")

_MAX_BYTES_COPIED = 2**20  # Little, because every eager call may rehearse.


def eager_large_arrays() -> LargeArrays:
    """A watch on large arrays that is cheap enough for eager mode."""
    return LargeArrays(_MAX_BYTES_COPIED, hashes_all=False)


def convert_apart(
    work: Callable[[Tracer], T], opset: int = DEFAULT_OPSET, *, rehearsal: bool = False
) -> T:
    """Do ``work`` with a new tracer, as often as it takes for the plan to hold."""
    arrays = eager_large_arrays()

    def attempt(tracer: Tracer) -> T:
        try:
            with running(tracer):
                result = work(tracer)
        finally:
            is_spoilt = arrays.restore()
        if is_spoilt:
            raise Restart
        return result

    plan = Plan(opset, inline=True, large_arrays=arrays)
    return until_plan_holds(plan, attempt, functools.partial(Tracer, rehearsal=rehearsal))
