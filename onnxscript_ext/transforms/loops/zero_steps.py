"""Guarding a Loop that may run zero times, so that its replacement can count on one step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.facts import Relation
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.loops import FINISHED, LoopView, StackedOutput, StateValue, holds_loop
from onnxscript_ext.shapes.contents.conditions import equivalent_relation
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import UNKNOWN, Dims, SequenceType, TensorType, declared_type
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment


def scalar(emit: Emitter, value: ir.Value) -> ir.Value:
    """Reshape a value of one element to a scalar.

    A Loop takes its trip count and its condition in any shape that has one element.
    """
    return value if emit.proofs.type_of(value).rank == 0 else emit.op("Reshape", value, [])


def entry_conditions(emit: Emitter, view: LoopView) -> list[ir.Value]:
    """What must hold for a Loop to run, less what is proved."""
    proofs, control, conditions = emit.proofs, view.control, []
    assert control is not None
    trips = proofs.inferencer.tensor_of(control.trips).scalar
    if control.trips is not None and not proofs.inferencer.less_equal(1, trips):
        conditions.append(emit.op("Greater", scalar(emit, control.trips), 0))
    test = equivalent_relation(proofs.inferencer, control.condition)
    facts = proofs.inferencer.facts.assuming(*([] if trips is None else [Relation(trips - 1)]))
    if control.condition is not None and not (test and facts.holds(test)):
        conditions.append(scalar(emit, control.condition))
    return conditions


def without_steps(
    proofs: Proofs, view: LoopView, states: Sequence[StateValue], lists: Sequence[ir.Value] = ()
) -> Fragment:
    """What a Loop gives when it does not run: these states, a stack for each of these list items,
    then its own stacked outputs. Raises ``Declined``.
    """
    for state in states:
        found = proofs.inferencer.type_of(state.initial)
        is_tensor = proofs.type_of(state.initial) != UNKNOWN
        since = 1 if is_tensor else 14 if isinstance(found, SequenceType) else 16
        require(proofs.opset >= since, "Identity cannot copy one of its states at this opset")
    vague = undeclared_stacks(proofs, view)
    reason = "its body does not declare the shapes that it stacks"
    require(not (vague and holds_loop(view.body)), reason)
    empties = [_empty(proofs, value) for value in lists]

    emit = Emitter(proofs)
    copies: dict[ir.Value, ir.Value] = {}
    if vague:
        emit.copy(view.node, copies).metadata_props[FINISHED] = "no steps"
    stacks = [
        copies[part.outer] if part in vague else emit.constant(_empty(proofs, part.inner))
        for part in view.stacked
    ]
    return Fragment(emit, [*(s.initial for s in states), *map(emit.constant, empties), *stacks])


def undeclared_stacks(proofs: Proofs, view: LoopView) -> list[StackedOutput]:
    """The outputs whose shape after zero steps is whatever onnxruntime infers from the body."""
    return [part for part in view.stacked if not _is_declared(proofs, part.inner)]


def _is_declared(proofs: Proofs, value: ir.Value) -> bool:
    """Whether the file states all the fixed dimensions that the value has."""
    declared, found = declared_type(value), proofs.type_of(value)
    if not isinstance(declared, TensorType) or found.dtype in (None, ir.DataType.STRING):
        return False
    if declared.shape is None or found.shape is None:
        return False
    return _fixed(declared.shape) == _fixed(found.shape)


def _fixed(shape: Dims) -> list[int]:
    """The shape with 0 for each size that is not fixed, as onnxruntime gives an empty stack."""
    return [dim if isinstance(dim, int) else 0 for dim in shape]


def _empty(proofs: Proofs, value: ir.Value) -> np.ndarray:
    found = proofs.type_of(value)
    known = found.dtype not in (None, ir.DataType.STRING)
    dtype = require(found.dtype if known else None, f"`{value.name}` is no tensor of numbers")
    return np.zeros([0, *_fixed(found.shape or ())], dtype.numpy())
