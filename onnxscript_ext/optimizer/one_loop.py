"""The rewrites of one loop, in order."""

from __future__ import annotations

from dataclasses import dataclass, replace

import onnx_ir as ir

from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.loops import LoopView
from onnxscript_ext.graphs.walk import all_nodes, is_standard
from onnxscript_ext.optimizer.chunks.rewrite import few_steps, run_in_chunks
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.optimizer.filters.groups import group_solvers
from onnxscript_ext.optimizer.normalize.pointers import defer_pointers
from onnxscript_ext.optimizer.normalize.products import tidy_products
from onnxscript_ext.optimizer.normalize.short_axes import short_axes_first
from onnxscript_ext.optimizer.normalize.wide_inputs import move_wide_work_in
from onnxscript_ext.optimizer.schedule.choice import Choice
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.optimizer.schedule.tuning import Stopwatch
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.loops.equal_batches import with_equal_batches
from onnxscript_ext.transforms.loops.first_axes import along_first_axes
from onnxscript_ext.transforms.loops.invariants import (
    hoist_invariants,
    invariant_nodes,
    measure_outside,
)
from onnxscript_ext.transforms.loops.loop_to_scan import loop_to_scan
from onnxscript_ext.transforms.loops.requirements import (
    require_copyable,
    require_single_controls,
    required_view,
)
from onnxscript_ext.transforms.loops.zero_steps import (
    entry_conditions,
    undeclared_stacks,
    without_steps,
)


@dataclass(frozen=True)
class Settings:
    """The options of ``optimize``. There is a stopwatch if it tunes."""

    typical: dict[str, int]
    native: bool
    stopwatch: Stopwatch | None


def require_rewritable(context: Context, node: ir.Node, depth: int) -> None:
    """Raise ``Declined`` for a loop that the optimiser must leave exactly as it is."""
    require_copyable(context, node, depth)
    quantized = any(
        is_standard(inner, "QuantizeLinear") for inner in all_nodes(required_view(node).body)
    )
    require(not quantized, "onnxruntime fuses quantised operators only as they are written")


def rewrite_loop(context: Context, node: ir.Node, depth: int, settings: Settings) -> None:
    """Rewrite a loop that lies in ``depth`` bodies. Raises ``Declined``, with the model whole."""
    require_rewritable(context, node, depth)
    view = required_view(node)
    if view.control is not None:
        require_single_controls(context, view.control)
        if context.target.guards:
            view = with_equal_batches(context, view)
        try:
            _require_no_guard(context, view)
            view = loop_to_scan(context, view)
            context.applied("loop-to-scan")
        except Declined as reason:
            context.declined("loop-to-scan", reason)
            _optimize_open_loop(context, view)
            return
    view = along_first_axes(context, view)
    measure_outside(context, view)
    view = move_wide_work_in(context, view)
    _hoist(context, view)
    if (stepwise := run_in_chunks(context, view, depth, settings.typical)) is None:
        return
    if stepwise is not view:
        settings = replace(settings, typical=settings.typical | few_steps(context, stepwise))
    view = short_axes_first(context, stepwise)
    defer_pointers(context, view)
    as_written = Emitter(context)
    if settings.stopwatch is not None:
        as_written.copy(view.node, {})
    try:
        tidy_products(context, view)
        _hoist(context, view)
        steps = Steps(context, required_view(view.node))
        choice = Choice(steps, settings.typical, settings.native, group_solvers(steps))
        choice.apply(settings.stopwatch, next(iter(as_written.nodes), None))
    finally:
        as_written.keep([])


def _require_no_guard(context: Context, view: LoopView) -> None:
    """Decline for a Loop that may run no step, if the runtime is to have no guard for that."""
    if not context.target.guards:
        emit = Emitter(context)
        conditions = entry_conditions(emit, view)
        emit.keep([])
        require(not conditions, "it may run no step, and a guard for that is not portable")


def _optimize_open_loop(context: Context, view: LoopView) -> None:
    """What can be done for a Loop whose steps are not known beforehand."""
    if not undeclared_stacks(context, view):
        measure_outside(context, view)
        tidy_products(context, view)
        view = required_view(view.node)
    nodes = invariant_nodes(context, view)
    if all(context.is_foldable(value) for node in nodes for value in node.outputs):
        return
    emit = Emitter(context)
    if conditions := entry_conditions(emit, view):
        try:
            _require_no_guard(context, view)
            fallback = without_steps(context, view, view.states)
        except Declined as reason:
            emit.keep([])
            context.declined("hoist-invariant", reason)
            return
        copy = emit.copy(view.node, {})
        Fragment(emit, list(copy.outputs), conditions).otherwise(fallback).replace(view.node)
        view = required_view(copy)
    _hoist(context, view)


def _hoist(context: Context, view: LoopView) -> None:
    if count := hoist_invariants(context, view):
        context.applied("hoist-invariant", f"{count} of its nodes")
