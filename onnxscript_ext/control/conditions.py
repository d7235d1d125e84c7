"""Truth, and the expressions that a tensor can decide: `and`, `or`, `not`, `a if c else b`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnxscript_ext.control import rehearsal
from onnxscript_ext.control.branches import Branches, SkippedBlocks
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.watch import Watch
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.maybe_none import may_be_none, split
from onnxscript_ext.tensors.operands import BOOL, cast
from onnxscript_ext.tensors.sizes import scalar
from onnxscript_ext.tensors.syntax import arithmetic
from onnxscript_ext.tensors.tensor import Concrete, Tensor

Arm = Callable[[], Any]
"""One side of a choice, as a function that gives its result."""


def truth(value: Any) -> bool | Tensor:
    """A Python bool, or a BOOL scalar if the value is a tensor."""
    if isinstance(value, TrackedList) and value.has_run:
        return truth(value.length() > 0)
    if may_be_none(value):
        is_set, held = split(value)
        return truth(both(is_set, lambda: truth(held)))
    if not isinstance(value, Tensor):
        return bool(value)
    return cast(scalar(value, "a condition"), BOOL).of_kind(value.kind)


def decided(condition: bool | Tensor) -> bool | None:
    """What `truth` gave, if it is known now."""
    if not isinstance(condition, Tensor):
        return condition
    value = engine().known(condition)
    return None if value is None else bool(value)


def arm_taken(condition: bool | Tensor) -> bool | None:
    """`decided`, for the condition of a branch, one of whose arms this trial may have to skip."""
    taken, tracer = decided(condition), engine()
    if taken is None and isinstance(tracer, Tracer) and (skipped := tracer.state(SkippedBlocks)):
        arm = skipped.get(tracer.site())
        return None if arm is None else bool(arm)
    return taken


def choose(
    test: Any, then: Arm, otherwise: Arm, roots: tuple[Any, ...] = (), *, escapes: bool = False
) -> Any:
    """``then() if test else otherwise()``. ``roots`` are the user's functions behind our arms."""
    roots = roots or (then, otherwise)
    condition = truth(test)
    taken = arm_taken(condition)
    current = engine()
    if taken is None:
        assert isinstance(current, Tracer) and isinstance(condition, Tensor)
        branches = Branches(current, condition, Watch(current, roots), escapes=escapes)
        merged = branches.merge(("the result",), branches.trace(then), branches.trace(otherwise))
        branches.finish()
        return merged()
    result = then() if taken else otherwise()
    if isinstance(condition, Concrete) and rehearsal.has_numbers(result):
        return rehearsal.learn(result, lambda: choose(condition, then, otherwise, roots), roots)
    return result


def both(left: Any, right: Arm) -> Any:
    """``left and right()``."""
    return choose(left, right, lambda: left)


def either(left: Any, right: Arm) -> Any:
    """``left or right()``."""
    return choose(left, lambda: left, right)


def negate(value: Any) -> Any:
    """``not value``. As in onnxscript, a tensor is negated element by element."""
    if isinstance(value, TrackedList) or may_be_none(value):
        value = truth(value)
    return arithmetic.unary("not", value) if isinstance(value, Tensor) else not value
