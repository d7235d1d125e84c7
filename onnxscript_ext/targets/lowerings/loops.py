"""Writing a loop in the form that a runtime takes."""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.dataflow import needed
from onnxscript_ext.graphs.loops import (
    Control,
    LoopView,
    ScannedInput,
    StackedOutput,
    StateValue,
    limits_of,
    rebuild_loop,
)
from onnxscript_ext.graphs.outputs import copy_of
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.simplifier.workspace import is_used
from onnxscript_ext.targets.fitting import for_each, insert_before
from onnxscript_ext.targets.lowerings.branches import select
from onnxscript_ext.tensors.operands import BOOL, INT64
from onnxscript_ext.transforms.emitter import Emitter, twin
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.loops.first_axes import along_first_axes
from onnxscript_ext.transforms.loops.loop_to_scan import loop_to_scan
from onnxscript_ext.transforms.loops.requirements import required_view
from onnxscript_ext.transforms.loops.zero_steps import entry_conditions


@for_each("Loop")
def give_condition(proofs: Proofs, node: ir.Node) -> None:
    """Write out a Loop's condition. Without one, some runtimes run no step."""
    if limits_of(node)[1] is None:
        emit = Emitter(proofs)
        node.resize_inputs(max(len(node.inputs), 2))
        node.replace_input_with(1, emit.constant(np.array(True)))
        insert_before(node, emit)


@for_each("Loop")
def allow_no_steps(proofs: Proofs, node: ir.Node) -> None:
    """Where a Loop may run no step, keep its count from being negative, and pick its first state.

    OpenVINO takes a count of -1 for no limit, and loses a first state that the body does not read.
    """
    view, before, after = required_view(node), Emitter(proofs), Emitter(proofs)
    if not (conditions := entry_conditions(before, view)):
        return
    trips = limits_of(node)[0]
    if trips is not None and not proofs.inferencer.less_equal(0, proofs.type_of(trips).scalar):
        node.replace_input_with(0, before.op("Max", trips, 0))
    runs = functools.reduce(lambda a, b: before.op("And", a, b), conditions)
    insert_before(node, before)
    results = dict(zip(node.outputs, after.copy(node, {}).outputs, strict=True))
    for state in view.states:
        if proofs.same_shape(state.initial, state.updated):
            results[state.final] = select(after, runs, results[state.final], state.initial)
        else:
            reason = "it may run no step, and replaces a state by one of another shape"
            require(is_used(state.inner), reason)
    Fragment(after, list(results.values())).replace(node)


@for_each("Scan")
def scan_as_loop(proofs: Proofs, node: ir.Node) -> None:
    """Write a Scan as a Loop that gathers its rows."""
    view = along_first_axes(proofs, required_view(node))
    outer, inner = Emitter(proofs), Emitter(proofs)
    trips = outer.op("Gather", outer.op("Shape", view.scanned[0].outer), 0)
    counter, going = _scalar_input(proofs, "step", INT64), _scalar_input(proofs, "going", BOOL)
    renamed = {state.inner: twin(proofs, state.inner) for state in view.states}
    for part in view.scanned:
        rows = outer.flip(part.outer) if part.reverse else part.outer
        renamed[part.inner] = inner.op("Gather", rows, counter)
    for each in view.body:
        inner.copy(each, renamed)
    control = Control(trips, outer.constant(np.array(True)), counter, going, going)
    states = [
        StateValue(s.initial, renamed[s.inner], renamed[s.updated], twin(proofs, s.final))
        for s in view.states
    ]
    stacked = [StackedOutput(renamed[p.inner], twin(proofs, p.outer)) for p in view.stacked]
    body = ir.Graph([], [], nodes=inner.nodes, name=view.body.name)
    loop = LoopView(ir.Node("", "Loop", [], name=""), body, states, [], stacked, control)
    outer.nodes.append(rebuild_loop(loop))
    pairs = zip(stacked, view.stacked, strict=True)
    stacks = [outer.flip(new.outer) if old.reverse else new.outer for new, old in pairs]
    Fragment(outer, [*(state.final for state in states), *stacks]).replace(view.node)


def _scalar_input(proofs: Proofs, name: str, dtype: ir.DataType) -> ir.Value:
    value = ir.Value(name=name, type=ir.TensorType(dtype), shape=ir.Shape([]))
    proofs.inferencer.types[value] = TensorType(dtype, ())
    return value


@for_each("Loop")
def loop_as_scan(proofs: Proofs, node: ir.Node) -> None:
    """Write a Loop that counts its steps as a Scan, and refuse any other."""
    try:
        loop_to_scan(proofs, required_view(node), at_any_cost=True)
    except Declined as reason:
        raise Declined(f"that runtime has Scan but no Loop, and {reason}") from None


@for_each("Scan")
def copy_stacked_values(proofs: Proofs, node: ir.Node) -> None:
    """Stack a copy of each value that the body goes on to read."""
    view = required_view(node)
    for index, value in enumerate(view.body.outputs):
        if index >= len(view.states) and value.uses():
            view.body.append(copy := copy_of(value))
            view.body.outputs[index] = copy.outputs[0]


@for_each("Scan")
def read_every_state(proofs: Proofs, node: ir.Node) -> None:
    """Make each step read a row, and each state: ``new if running else old``, always running."""
    view = required_view(node)
    nodes = needed(list(view.body), view.body.outputs)
    read = {value for each in nodes for value in reads(each)}
    idle = [state for state in view.states if state.inner not in read]
    if read.isdisjoint(part.inner for part in view.scanned):
        require(bool(view.states), "its steps read nothing")
        idle = idle or view.states[:1]
    if not idle:
        return
    outer, inner = Emitter(proofs), Emitter(proofs)
    first = view.scanned[0]
    steps = outer.op("Gather", outer.op("Shape", first.outer), [first.axis])
    running = _scalar_input(proofs, "running", BOOL)
    always = outer.op("Expand", outer.constant(np.array([True])), steps)
    view.scanned.append(ScannedInput(always, running))
    for state in idle:
        state.updated = select(inner, running, state.updated, state.inner)
    insert_before(node, outer)
    view.body.extend(inner.nodes)
    rebuild_loop(view)
