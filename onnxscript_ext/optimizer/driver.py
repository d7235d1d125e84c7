"""``optimize``: simplify, rewrite each loop from the innermost outwards, and simplify again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, substitute, symbol, symbols_of
from onnxscript_ext.dims.assumptions import assumption_list
from onnxscript_ext.errors import Declined, Error, ShapeError
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.graphs.collector import collector_paused
from onnxscript_ext.graphs.loops import holds_loop
from onnxscript_ext.graphs.models import Model, same_kind
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import all_nodes, bodies
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.optimizer.expand_calls import inline_around_loops
from onnxscript_ext.optimizer.normalize.equal_sizes import (
    SizeClaims,
    guard_sizes,
    merge_with_inner_guard,
)
from onnxscript_ext.optimizer.one_loop import Settings, require_rewritable, rewrite_loop
from onnxscript_ext.optimizer.schedule.tuning import Stopwatch
from onnxscript_ext.optimizer.unrolled import check_free_length, roll
from onnxscript_ext.shapes.findings import Failure
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.inputs import InputShapes
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import Type, map_dims, symbols_in
from onnxscript_ext.simplifier.driver import simplify_in_place
from onnxscript_ext.simplifier.premises import Axis, read_premises, tie
from onnxscript_ext.simplifier.report import Report, checked_report, subject_of
from onnxscript_ext.spelling import offer
from onnxscript_ext.targets.driver import finish
from onnxscript_ext.targets.fitting import Fitting
from onnxscript_ext.targets.onnxruntime_packing import bring_weights_near
from onnxscript_ext.targets.opsets import check_opset
from onnxscript_ext.targets.runtimes import target_named
from onnxscript_ext.targets.target import Target
from onnxscript_ext.transforms.loops.driver import outermost_loops
from onnxscript_ext.transforms.rolling.driver import may_be_unrolled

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
    runtime: str | None = None,
    opset_version: int | None = None,
    free_length: str | None = None,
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
        runtime: What will run the model: "onnxruntime", which is the default, "portable",
            "openvino", "tract" or "static". All but the first take sizes to be positive, and axes
            of one name to be equal.
        opset_version: The opset to convert the result to, from 13 on.
        free_length: A name, such as "T", for the length of a sequence whose steps an exporter
            unrolled. The result then takes other lengths too.
        report: A list that gets a note for each rewrite, and for each that did not apply.
    """
    if not _is_whole(threads, 0, _MAX_THREADS):
        raise Error(f"`threads` must be a whole number from 0 to {_MAX_THREADS}, got {threads!r}")
    target = target_named(runtime)
    if opset_version is not None:
        check_opset(opset_version)
    check_free_length(free_length, target)
    notes = checked_report(report)
    copy = working_copy(model)
    fitting = Fitting(copy, target, inputs, assumption_list(assume))
    assume = list(fitting.assume)
    inline_around_loops(copy, notes)
    has_loops = holds_loop(copy.graph)
    may_roll = bool(free_length) or (target.loops and may_be_unrolled(copy.graph))
    goes_on = has_loops or may_roll
    assume += read_premises(copy, inputs, assume).ties if goes_on and inputs else []
    simplify_in_place(copy, inputs=inputs, assume=assume, report=notes, fuse=not goes_on)
    if may_roll:
        premises = read_premises(copy, inputs, assume)
        inferencer, _ = _infer(copy, premises.types, premises.assume)
        if roll(Context(inferencer, notes, target), copy, free_length):
            has_loops = True
            if free_length:  # They are in the model by now, and would fix the length again.
                inputs = None
            if free_length and not target.guards:
                fitting.assume += [tie(free_length), f"{free_length} >= 1"]
                assume += fitting.assume[-2:]
            copy = fitting.model = copy.clone()
            inline_around_loops(copy, notes)
        # Without loops this is the last call, so it fuses.
        simplify_in_place(copy, inputs=inputs, assume=assume, report=notes, fuse=not has_loops)

    context, claims = _context(copy, inputs, assume, notes, target)
    sizes = _checked_sizes(typical, context.symbols(copy.graph.inputs))
    settings = Settings(sizes, native, Stopwatch(context, copy, threads) if tune else None)
    for node, depth in list(outermost_loops(copy.graph)):
        _rewrite_guarded(context, node, depth, settings, claims.behind(node))

    if has_loops:
        make_names_unique(copy.graph)
        # A rewrite that was given up may still count as a user of values.
        copy = fitting.model = copy.clone()
        # Its notes would be of nodes that the user never saw.
        simplify_in_place(copy, inputs=inputs, assume=assume)
        if target.copies_weights:
            _prepack(copy)
    finish(fitting, opset_version)
    return same_kind(copy, model)


def _prepack(model: ir.Model) -> None:
    """Bring weights near their products. Only the values that are weights need types for that."""
    proofs = Proofs(Inferencer(model.opset_imports, model.functions, strict=True))
    # The operands come first, because asking about a node with a body walks all of it.
    nodes = all_nodes(model.graph)
    folded = [n for n in nodes if all(map(proofs.is_foldable, (*operands(n), *n.outputs)))]
    proofs.inferencer.infer_nodes(folded)
    bring_weights_near(model.graph, proofs.inferencer, proofs.is_foldable)


def _context(
    model: ir.Model, inputs: InputShapes | None, assume: list[str], report: Report, target: Target
) -> tuple[Context, SizeClaims]:
    """The types where axes of one name have one size, and the claims that need a guard for that."""
    premises = read_premises(model, inputs, assume)
    names: dict[str, Dim] = {
        own: symbol(name)
        for name, axes in premises.shared.items()
        for size in axes.values()
        for own in symbols_of(size)
    }
    tied = [map_dims(type_, lambda dim: substitute(dim, names)) for type_ in premises.types]
    inferencer, failure = _infer(model, tied, assume)
    shared = premises.shared
    if failure is not None:  # The model may run only where the claims are false.
        inferencer, failure = _infer(model, premises.types, premises.assume)
        shared = {}
    if failure is not None:
        raise failure.error()
    return Context(inferencer, report, target), SizeClaims(model.graph, shared)


def _infer(
    model: ir.Model, types: list[Type], assume: list[str]
) -> tuple[Inferencer, Failure | None]:
    inferencer = Inferencer(model.opset_imports, model.functions, assume, strict=True)
    inferencer.reserve(name for type_ in types for name in symbols_in(type_))
    return inferencer, inferencer.infer_graph(model.graph, types).failure


def _rewrite_guarded(
    context: Context, loop: ir.Node, depth: int, settings: Settings, claims: list[list[Axis]]
) -> None:
    """Rewrite a loop and those in it, for the runs in which the axes of each claim are equal."""
    if not claims:
        _rewrite_nest(context, loop, depth, settings)
        return
    context.subject = subject_of(loop)
    try:
        require_rewritable(context, loop, depth + 1)
        guard = guard_sizes(context, loop, claims)
    except (Declined, ShapeError) as reason:
        context.declined("optimize-loop", reason)
        return
    _rewrite_nest(context, guard.attributes["then_branch"].as_graph()[0], depth + 1, settings)
    merge_with_inner_guard(context, guard, depth)


def _rewrite_nest(context: Context, loop: ir.Node, depth: int, settings: Settings) -> None:
    """Rewrite the loops in a loop's body, and then the loop."""
    for body in bodies(loop):
        for inner, inner_depth in list(outermost_loops(body, depth + 1)):
            _rewrite_nest(context, inner, inner_depth, settings)
    context.subject = subject_of(loop)
    try:
        rewrite_loop(context, loop, depth, settings)
    except (Declined, ShapeError) as reason:
        context.declined("optimize-loop", reason)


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
