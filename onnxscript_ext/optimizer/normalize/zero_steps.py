"""Guarding a Loop that may run zero times, so that its replacement can count on one step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.loops import LoopView, StackedOutput, StateValue
from onnxscript_ext.optimizer.context import FINISHED, Context, holds_loop, require
from onnxscript_ext.optimizer.emit import Emitter
from onnxscript_ext.optimizer.fragments import Fragment
from onnxscript_ext.shapes.types import UNKNOWN, Dims, SequenceType, TensorType, declared_type


def scalar(emit: Emitter, value: ir.Value) -> ir.Value:
    """A Loop takes its trip count and its condition in any shape that has one element."""
    return value if emit.context.tensor(value).rank == 0 else emit.op("Reshape", value, [])


def entry_conditions(emit: Emitter, view: LoopView) -> list[ir.Value]:
    """What must hold for a Loop to run, less what is proved."""
    context, control, conditions = emit.context, view.control, []
    assert control is not None
    trips = context.inferencer.tensor_of(control.trips).scalar
    if control.trips is not None and not context.inferencer.less_equal(1, trips):
        conditions.append(emit.op("Greater", scalar(emit, control.trips), 0))
    if control.condition is not None and context.tensor(control.condition).data != (1,):
        conditions.append(scalar(emit, control.condition))
    return conditions


def without_steps(
    context: Context, view: LoopView, states: Sequence[StateValue], lists: Sequence[ir.Value] = ()
) -> Fragment:
    """What a Loop gives when it does not run: these states, a stack for each of these list items,
    then its own stacked outputs. Raises ``Declined``.
    """
    for state in states:
        found = context.inferencer.type_of(state.initial)
        is_tensor = context.tensor(state.initial) != UNKNOWN
        since = 1 if is_tensor else 14 if isinstance(found, SequenceType) else 16
        require(context.opset >= since, "Identity cannot copy one of its states at this opset")
    vague = undeclared_stacks(context, view)
    reason = "its body does not declare the shapes that it stacks"
    require(not (vague and holds_loop(view.body)), reason)
    empties = [_empty(context, value) for value in lists]

    emit = Emitter(context)
    copies: dict[ir.Value, ir.Value] = {}
    if vague:
        emit.copy(view.node, copies).metadata_props[FINISHED] = "no steps"
    stacks = [
        copies[part.outer] if part in vague else emit.constant(_empty(context, part.inner))
        for part in view.stacked
    ]
    return Fragment(emit, [*(s.initial for s in states), *map(emit.constant, empties), *stacks])


def undeclared_stacks(context: Context, view: LoopView) -> list[StackedOutput]:
    """The outputs whose shape after zero steps is whatever onnxruntime infers from the body."""
    return [part for part in view.stacked if not _is_declared(context, part.inner)]


def _is_declared(context: Context, value: ir.Value) -> bool:
    """Whether the file states all the fixed dimensions that the value has."""
    declared, found = declared_type(value), context.tensor(value)
    if not isinstance(declared, TensorType) or found.dtype in (None, ir.DataType.STRING):
        return False
    if declared.shape is None or found.shape is None:
        return False
    return _fixed(declared.shape) == _fixed(found.shape)


def _fixed(shape: Dims) -> list[int]:
    """In an empty stack, onnxruntime makes 0 of the dimensions that are not fixed."""
    return [dim if isinstance(dim, int) else 0 for dim in shape]


def _empty(context: Context, value: ir.Value) -> np.ndarray:
    found = context.tensor(value)
    known = found.dtype not in (None, ir.DataType.STRING)
    dtype = require(found.dtype if known else None, f"`{value.name}` is no tensor of numbers")
    return np.zeros([0, *_fixed(found.shape or ())], dtype.numpy())
