"""``optimize``: simplify, rewrite each loop from the innermost outwards, and simplify again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import Error, ShapeError
from onnxscript_ext.graphs.collector import collector_paused
from onnxscript_ext.graphs.models import Model, same_kind, working_copy
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.purity import Purity
from onnxscript_ext.graphs.schemas import opset_version
from onnxscript_ext.graphs.spelling import offer
from onnxscript_ext.graphs.walk import bodies
from onnxscript_ext.passes.loops.context import FINISHED, Context, Declined, holds_loop, is_loop
from onnxscript_ext.passes.loops.inlining import inline_around_loops
from onnxscript_ext.passes.loops.packing import bring_weights_near
from onnxscript_ext.passes.loops.rewrite import Settings, rewrite_loop
from onnxscript_ext.passes.loops.tuning import Stopwatch
from onnxscript_ext.passes.report import Report, checked_report, subject_of
from onnxscript_ext.passes.simplifier import simplify_in_place
from onnxscript_ext.shapes.assumptions import listed
from onnxscript_ext.shapes.inferencer import infer_model
from onnxscript_ext.shapes.inputs import InputShapes

_MAX_THREADS = 1024


@collector_paused()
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
        threads: How many threads ``tune`` times the candidates on; 0 for onnxruntime's default.
        native: Whether loops may become LSTM, GRU, RNN and CumSum operators.
        report: A list that gets a note for each rewrite, and for each that did not apply.
    """
    if not _is_whole(threads, 0, _MAX_THREADS):
        raise Error(f"`threads` must be a whole number from 0 to {_MAX_THREADS}, got {threads!r}")
    assume = listed(assume)
    notes = checked_report(report)
    copy = working_copy(model)
    inline_around_loops(copy, notes)
    has_loops = holds_loop(copy.graph)
    simplify_in_place(copy, inputs=inputs, assume=assume, report=notes, fuse=not has_loops)

    context = _context(copy, assume, notes)
    sizes = _checked_sizes(typical, context.symbols(copy.graph.inputs))
    settings = Settings(sizes, native, Stopwatch(context, copy, threads) if tune else None)
    for node, depth in list(_loops(copy.graph)):
        context.subject = subject_of(node)
        try:
            rewrite_loop(context, node, depth, settings)
        except (Declined, ShapeError) as reason:
            context.declined("optimize-loop", reason)

    if has_loops:
        make_names_unique(copy.graph)
        copy = copy.clone()  # A rewrite that was given up may still count as a user of values.
        simplify_in_place(copy, assume=assume)  # Its notes would be of nodes the user never saw.
        bring_weights_near(_context(copy, assume, notes), copy.graph)
    return same_kind(copy, model)


def _context(model: ir.Model, assume: Iterable[str], report: Report) -> Context:
    inferencer = infer_model(model, assume=assume, strict=True)
    purity = Purity(model.opset_imports, model.functions)
    return Context(inferencer, purity, opset_version(model.opset_imports) or 0, report)


def _is_whole(number: object, least: int, most: int) -> bool:
    if isinstance(number, bool) or not isinstance(number, int | np.integer):
        return False
    return least <= int(number) <= most


def _checked_sizes(typical: Mapping[str, int] | None, symbols: set[str]) -> dict[str, int]:
    if not isinstance(typical, Mapping | None):
        raise Error(f'`typical` must map symbols to sizes, as in {{"T": 200}}, got {typical!r}')
    for name, size in (typical or {}).items():
        if name not in symbols:
            advice = offer(str(name), symbols, "symbols")
            raise Error(f"`typical` names {name!r}, which is no symbol of the inputs; {advice}")
        if not _is_whole(size, 1, 2**31):
            raise Error(f"the typical {name} must be a whole number from 1 to 2**31, got {size!r}")
    return {name: int(size) for name, size in (typical or {}).items()}


def _loops(graph: ir.Graph, depth: int = 0) -> Iterator[tuple[ir.Node, int]]:
    """Each loop after those in its body, and how many bodies are around it."""
    for node in graph:
        if FINISHED not in node.metadata_props:
            for body in bodies(node):
                yield from _loops(body, depth + 1)
            if is_loop(node):
                yield node, depth
