"""``optimize``: simplify, rewrite each loop from the innermost outwards, and simplify again."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Mapping

import onnx_ir as ir

from onnxscript_ext.errors import Error, ShapeError
from onnxscript_ext.graphs.loops import LoopView, view_loop
from onnxscript_ext.graphs.models import Model, same_kind, working_copy
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.purity import Purity
from onnxscript_ext.graphs.schemas import opset_version
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, bodies, is_standard, reads
from onnxscript_ext.passes.loops.choice import Choice
from onnxscript_ext.passes.loops.context import FINISHED, Context, Declined, is_loop, require
from onnxscript_ext.passes.loops.counted import loop_to_scan
from onnxscript_ext.passes.loops.emit import Emitter, Fragment
from onnxscript_ext.passes.loops.entry import entry_conditions, without_steps
from onnxscript_ext.passes.loops.inlining import inline_around_loops
from onnxscript_ext.passes.loops.invariants import (
    hoist_invariants,
    invariant_nodes,
    measure_outside,
)
from onnxscript_ext.passes.loops.products import tidy_products
from onnxscript_ext.passes.loops.steps import Steps
from onnxscript_ext.passes.loops.tuning import Stopwatch
from onnxscript_ext.passes.report import Report, subject_of
from onnxscript_ext.passes.simplifier import simplify_in_place
from onnxscript_ext.shapes.inferencer import infer_model
from onnxscript_ext.shapes.inputs import InputShapes

_MIN_OPSET = 11


def optimize(
    model: Model,
    *,
    inputs: InputShapes | None = None,
    assume: Iterable[str] = (),
    typical: Mapping[str, int] | None = None,
    tune: bool = False,
    threads: int = 1,
    native: bool = True,
    report: Report | None = None,
) -> Model:
    """Simplify a model and make its loops faster. The argument is left as it was.

    Args:
        model: An ``onnx.ModelProto`` or an ``onnx_ir.Model``. The result has the same type.
        inputs: Types that replace those of the model's inputs, as in ``simplify``.
        assume: Facts about symbols, as in ``simplify``.
        typical: The sizes that matter most, such as ``{"T": 200, "B": 1}``. They are not fixed:
            the result is right at every size.
        tune: Time the candidates in onnxruntime at the typical sizes, and keep the fastest.
            Without it the result is the same on every run and on every machine.
        threads: How many threads ``tune`` times the candidates on.
        native: Whether loops may become LSTM, GRU, RNN and CumSum operators.
        report: A list that gets a note for each rewrite, and for each that did not apply.
    """
    if not _is_count(threads):
        raise Error(f"`threads` must be a whole number of 1 or more, got {threads!r}")
    if not isinstance(report, list | None):
        raise Error(f"report must be a list to append notes to, not {type(report).__name__}")
    assume = assume if isinstance(assume, str) else tuple(assume)
    copy = working_copy(model)
    notes = [] if report is None else report
    inline_around_loops(copy, notes)
    simplify_in_place(copy, inputs=inputs, assume=assume, report=report, fuse=False)
    inferencer = infer_model(copy, assume=assume, strict=True)
    purity = Purity(copy.opset_imports, copy.functions)
    opset = opset_version(copy.opset_imports) or 0
    context = Context(inferencer, purity, opset, notes)
    sizes = _checked_sizes(typical, context.symbols(copy.graph.inputs))
    stopwatch = Stopwatch(context, copy, threads) if tune else None
    for node in list(_loops(copy.graph)):
        context.subject = subject_of(node)
        try:
            _optimize_loop(context, node, sizes, native, stopwatch)
        except (Declined, ShapeError) as reason:
            context.declined("optimize-loop", reason)
    make_names_unique(copy.graph)
    simplify_in_place(copy, assume=assume)  # Its notes would be about nodes the user never saw.
    return same_kind(copy, model)


def _is_count(number: object) -> bool:
    is_whole = isinstance(number, numbers.Integral) and not isinstance(number, bool)
    return is_whole and 1 <= int(number) < 2**31  # type: ignore[call-overload]


def _checked_sizes(typical: Mapping[str, int] | None, symbols: set[str]) -> dict[str, int]:
    if not isinstance(typical, Mapping | None):
        raise Error(f'`typical` must map symbols to sizes, as in {{"T": 200}}, got {typical!r}')
    for name, size in (typical or {}).items():
        if name not in symbols:
            known = ", ".join(sorted(symbols)) or "none"
            raise Error(f"`typical` names {name!r}, which is no symbol of the inputs ({known})")
        if not _is_count(size):
            raise Error(f"the typical {name} must be a whole number from 1 to 2**31, got {size!r}")
    return {name: int(size) for name, size in (typical or {}).items()}


def _loops(graph: ir.Graph) -> Iterator[ir.Node]:
    """Each loop after those in its body."""
    for node in graph:
        if FINISHED not in node.metadata_props:
            for body in bodies(node):
                yield from _loops(body)
            if is_loop(node):
                yield node


def _optimize_loop(
    context: Context,
    node: ir.Node,
    typical: dict[str, int],
    native: bool,
    stopwatch: Stopwatch | None,
) -> None:
    require(context.opset >= _MIN_OPSET, f"the model's opset is older than {_MIN_OPSET}")
    view = _view(node)
    quantized = any(is_standard(inner, "QuantizeLinear") for inner in all_nodes(view.body))
    require(not quantized, "onnxruntime fuses quantised operators only as they are written")
    owns_weights = any(graph.initializers for graph in all_graphs(view.body))
    require(not owns_weights, "its body has initializers, which its copies would repeat")
    context.name_dimensions(reads(node))
    if view.control is not None:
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
    if stopwatch is not None:
        as_written.copy(view.node, {})
    try:
        tidy_products(context, view)
        hoist_invariants(context, view)
        steps = Steps(context, _view(view.node))
        Choice(steps, typical, native).apply(stopwatch, *as_written.nodes or [None])
    finally:
        as_written.keep([])


def _along_first_axes(context: Context, view: LoopView) -> LoopView:
    """Spell out the Transposes that a Scan along other axes does itself.

    Those between two layers then cancel, and onnxruntime no longer crashes on an empty batch.
    """
    if not any(part.axis for part in (*view.scanned, *view.stacked)):
        return view
    for part in (*view.scanned, *view.stacked):
        context.shape(part.outer)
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
