"""The rewrites of one loop, in order."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.graphs.loops import LoopView, ScannedInput, StackedOutput, view_loop
from onnxscript_ext.graphs.validate import MAX_BODY_DEPTH
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, bodies, is_standard
from onnxscript_ext.operators.definitions import is_studied, schema_of
from onnxscript_ext.optimizer.context import Context, Declined, require
from onnxscript_ext.optimizer.emit import Emitter
from onnxscript_ext.optimizer.fragments import Fragment
from onnxscript_ext.optimizer.normalize.equal_batches import with_equal_batches
from onnxscript_ext.optimizer.normalize.invariants import (
    hoist_invariants,
    invariant_nodes,
    measure_outside,
)
from onnxscript_ext.optimizer.normalize.loop_to_scan import loop_to_scan
from onnxscript_ext.optimizer.normalize.products import tidy_products
from onnxscript_ext.optimizer.normalize.zero_steps import (
    entry_conditions,
    undeclared_stacks,
    without_steps,
)
from onnxscript_ext.optimizer.schedule.choice import Choice
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.optimizer.schedule.tuning import Stopwatch

_MIN_OPSET = 11
_ROOM_FOR_GUARDS = 8


@dataclass(frozen=True)
class Settings:
    """The options of ``optimize``. There is a stopwatch if it tunes."""

    typical: dict[str, int]
    native: bool
    stopwatch: Stopwatch | None


def require_rewritable(context: Context, node: ir.Node, depth: int) -> None:
    """Raise ``Declined`` for a loop that may not even be copied into a guard."""
    require(context.opset >= _MIN_OPSET, f"the model's opset is older than {_MIN_OPSET}")
    schemas = (
        schema_of(n, context.inferencer.opsets) for n in (node, *all_nodes(_view(node).body))
    )
    require(all(map(is_studied, schemas)), "it uses a version of an operator that no rule knows")
    shallow = depth + _height(node) + _ROOM_FOR_GUARDS <= MAX_BODY_DEPTH
    require(shallow, "guards would nest bodies deeper than protobuf reads")
    view = _view(node)
    quantized = any(is_standard(inner, "QuantizeLinear") for inner in all_nodes(view.body))
    require(not quantized, "onnxruntime fuses quantised operators only as they are written")
    owns_weights = any(graph.initializers for graph in all_graphs(view.body))
    require(not owns_weights, "its body has initializers, which its copies would repeat")


def rewrite_loop(context: Context, node: ir.Node, depth: int, settings: Settings) -> None:
    """Rewrite a loop that lies in ``depth`` bodies. Raises ``Declined``, with the model whole."""
    require_rewritable(context, node, depth)
    view = _view(node)
    if view.control is not None:
        for value in filter(None, (view.control.trips, view.control.condition)):
            single = all(
                dim == 1 or not isinstance(dim, int) for dim in context.tensor(value).shape or ()
            )
            require(single, f"`{value.name}` must have one element to control it")
        view = with_equal_batches(context, view)
        try:
            view = loop_to_scan(context, view)
            context.applied("loop-to-scan")
        except Declined as reason:
            context.declined("loop-to-scan", reason)
            _optimize_open_loop(context, view)
            return
    view = _along_first_axes(context, view)
    measure_outside(context, view)
    hoist_invariants(context, view)
    as_written = Emitter(context)
    if settings.stopwatch is not None:
        as_written.copy(view.node, {})
    try:
        tidy_products(context, view)
        hoist_invariants(context, view)
        steps = Steps(context, _view(view.node))
        choice = Choice(steps, settings.typical, settings.native)
        choice.apply(settings.stopwatch, next(iter(as_written.nodes), None))
    finally:
        as_written.keep([])


def _along_first_axes(context: Context, view: LoopView) -> LoopView:
    """Spell out the Transposes that a Scan along other axes does itself.

    Those between two layers then cancel, and onnxruntime no longer crashes on an empty batch.
    """
    parts: list[ScannedInput | StackedOutput] = [*view.scanned, *view.stacked]
    moving = [part.outer for part in parts if part.axis]
    if not moving:
        return view
    require(all(map(context.known_shape, moving)), "the rank of what it scans or stacks is unknown")
    emit = Emitter(context)
    moved = [emit.move_axis(part.outer, part.axis, 0) for part in view.scanned]
    scan = emit.copy(view.node, {})
    for index, value in enumerate(moved, len(view.states)):
        scan.replace_input_with(index, value)
    for name in ("scan_input_axes", "scan_output_axes"):
        scan.attributes.pop(name, None)
    for value in scan.outputs:
        value.shape = None
    context.inferencer.infer_node(scan)
    finals, stacks = scan.outputs[: len(view.states)], scan.outputs[len(view.states) :]
    stacks = [emit.move_axis(v, 0, part.axis) for v, part in zip(stacks, view.stacked, strict=True)]
    Fragment(emit, [*finals, *stacks]).replace(view.node)
    return _view(scan)


def _optimize_open_loop(context: Context, view: LoopView) -> None:
    """What can be done for a Loop whose steps are not known beforehand."""
    if not undeclared_stacks(context, view):
        tidy_products(context, view)
        view = _view(view.node)
    nodes = invariant_nodes(context, view)
    if all(context.is_foldable(value) for node in nodes for value in node.outputs):
        return
    emit = Emitter(context)
    if conditions := entry_conditions(emit, view):
        try:
            fallback = without_steps(context, view, view.states)
        except Declined as reason:
            emit.keep([])
            context.declined("hoist-invariant", reason)
            return
        copy = emit.copy(view.node, {})
        Fragment(emit, list(copy.outputs), conditions).otherwise(fallback).replace(view.node)
        view = _view(copy)
    hoist_invariants(context, view)


def _view(node: ir.Node) -> LoopView:
    return require(view_loop(node), "its body is a reference, or does not match it")


def _height(node: ir.Node) -> int:
    """How many bodies nest in a node."""
    return max((1 + max(map(_height, body), default=0) for body in bodies(node)), default=0)
