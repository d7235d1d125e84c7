"""`simplify`: the passes, run in turn until none of them changes anything."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

from onnxscript_ext.dims.assumptions import assumption_list
from onnxscript_ext.errors import Error, ShapeError
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.graphs.collector import collector_paused
from onnxscript_ext.graphs.models import Model, same_kind
from onnxscript_ext.graphs.names import keep_bodies_apart, make_names_unique
from onnxscript_ext.graphs.walk import all_nodes
from onnxscript_ext.shapes.inputs import InputShapes
from onnxscript_ext.simplifier.passes.dead import remove_dead
from onnxscript_ext.simplifier.passes.declared_types import correct_annotations
from onnxscript_ext.simplifier.passes.equal_states import merge_equal_states
from onnxscript_ext.simplifier.passes.equal_weights import merge_equal_weights
from onnxscript_ext.simplifier.passes.fit_functions import fit_to_calls
from onnxscript_ext.simplifier.passes.fixed_state import trim_loops
from onnxscript_ext.simplifier.passes.lifting import (
    branches_with_weights,
    lift_constants,
    lower_constants,
    return_constants,
)
from onnxscript_ext.simplifier.passes.repair import repair_bodies, work_around_runtime
from onnxscript_ext.simplifier.passes.repeats import merge_repeats
from onnxscript_ext.simplifier.passes.shared_weights import fold_shared_weights
from onnxscript_ext.simplifier.premises import argument_types, read_premises
from onnxscript_ext.simplifier.report import Note, Report, checked_report
from onnxscript_ext.simplifier.rules import CLEAN_UPS, FUSIONS
from onnxscript_ext.simplifier.sweep import Sweep
from onnxscript_ext.simplifier.workspace import Workspace

Pass = Callable[[Workspace], None]
"""Edits ``work.root`` in place, keeps its meaning, and calls ``work.note`` for each change."""

MAX_ROUNDS = 50

_CLEAN_UP: Sequence[Pass] = (
    remove_dead,
    merge_equal_weights,
    Sweep(CLEAN_UPS),
    merge_equal_weights,
    merge_repeats,
    trim_loops,
    merge_equal_states,
    fold_shared_weights,
)
# Fusing hides a Transpose or an Add from the clean-ups, so it waits until they find nothing more.
_FUSE: Pass = Sweep(FUSIONS, infer=False)


def simplify(
    model: Model,
    *,
    inputs: InputShapes | None = None,
    assume: Iterable[str] = (),
    report: Report | None = None,
) -> Model:
    """A model with the same inputs, outputs and results, that does less work and is no larger.

    Args:
        model: Left as it was. The result has the same type, and may share its weights.
        inputs: Shapes that replace the declared ones, such as ``{"x": [1, "T", 80]}``.
        assume: Facts about the inputs' symbols, such as ``"T >= 1"``. The result is right only for
            inputs that satisfy them.
        report: A list, to which a note is appended for each change, and each one declined.
    """
    with collector_paused():
        result = working_copy(model)
        simplify_in_place(result, inputs=inputs, assume=assume, report=report)
        return same_kind(result, model)


def simplify_in_place(
    model: ir.Model,
    *,
    inputs: InputShapes | None = None,
    assume: Iterable[str] = (),
    report: Report | None = None,
    fuse: bool = True,
) -> None:
    """Simplify a working copy.

    Without ``fuse``, nothing is merged into a Conv or a Gemm and no fault of onnxruntime's is
    worked round, so another call must follow.
    """
    report = checked_report(report)
    assume = assumption_list(assume)
    premises = read_premises(model, inputs, assume)
    notes: Report = []
    main = Workspace(model, model.graph, notes)
    spaces = {key: Workspace(model, f.graph, notes) for key, f in _callers_first(model)}
    branches = branches_with_weights(main) if fuse else []
    for work in (main, *spaces.values()):
        repair_bodies(work)
        lift_constants(work)

    for _ in range(MAX_ROUNDS):
        count = len(notes)
        main.restart(premises.types, premises.assume)
        _run_round(main, fuse)
        _simplify_functions(main, spaces, fuse)
        if fuse and len(notes) == count:  # Last, so that no cure hides anything from a rule.
            work_around_runtime([main, *spaces.values()])
        if len(notes) == count:
            break
    else:
        notes.append(Note("rounds", "the model", False, f"stopped after {MAX_ROUNDS} rounds"))

    # The node that tied two axes may be gone now, and the result then accepts unequal sizes.
    doubtful = read_premises(model, inputs, assume).shared if premises.checked else {}
    for work in (main, *spaces.values()):
        correct_annotations(work, new_inputs=bool(inputs), doubtful=doubtful)
        lower_constants(work)
        make_names_unique(work.root)
        notes += [note for node, note in work.declined.items() if node.graph is not None]
    return_constants(main, branches)
    keep_bodies_apart(model.graph, [function.graph for function in model.functions.values()])
    report += notes


def _run_round(work: Workspace, fuse: bool) -> None:
    count = len(work.notes)
    for run in _CLEAN_UP:
        run(work)
    if fuse and len(work.notes) == count:
        _FUSE(work)


def _simplify_functions(
    main: Workspace, spaces: dict[ir.OperatorIdentifier, Workspace], fuse: bool
) -> None:
    """Each function is simplified for what all its calls have in common, or removed if none is."""
    calls: dict[ir.OperatorIdentifier, list[tuple[ir.Node, Workspace]]] = {k: [] for k in spaces}

    def record_calls(nodes: Iterable[ir.Node], work: Workspace) -> None:
        for node in nodes:
            if node.op_identifier() in calls:
                calls[node.op_identifier()].append((node, work))

    record_calls(all_nodes(main.root) if spaces else (), main)
    for key, work in list(spaces.items()):
        if not calls[key]:
            main.note("unused-function", key[1])
            del spaces[key], main.model.functions[key]
            continue
        work.restart(argument_types(work.root, calls[key]))
        try:
            _run_round(work, fuse)
        except ShapeError:  # It cannot run, so neither do its calls: they are in a dead branch.
            work.restart(argument_types(work.root, []))
        record_calls(_nodes_of(main.model.functions[key]), work)
    for key, work in spaces.items():  # Last, since the calls that it replaces lose their types.
        fit_to_calls(main.model.functions[key], [call for call, _ in calls[key]], work)


def _nodes_of(function: ir.Function) -> list[ir.Node]:
    """The nodes at every depth, with those in the defaults of its attributes."""
    defaults = [a.value for a in function.attributes.values() if isinstance(a.value, ir.Graph)]
    return [node for graph in (function.graph, *defaults) for node in all_nodes(graph)]


def _callers_first(model: ir.Model) -> list[tuple[ir.OperatorIdentifier, ir.Function]]:
    order = graphlib.TopologicalSorter[ir.OperatorIdentifier](dict.fromkeys(model.functions, ()))
    for key, function in model.functions.items():
        for node in _nodes_of(function):
            if node.op_identifier() in model.functions:
                order.add(node.op_identifier(), key)
    try:
        return [(key, model.functions[key]) for key in order.static_order()]
    except graphlib.CycleError:
        raise Error("the model is damaged: a function calls itself") from None
