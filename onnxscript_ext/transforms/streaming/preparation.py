"""Bringing a model into the form that the rules expect, and finding its types."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import onnx_ir as ir

from onnxscript_ext.builder.finish import finish_model
from onnxscript_ext.control.interpreting.splicing import Splicer
from onnxscript_ext.dims.algebra import Dim, symbol
from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.inlining import expand_calls
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.graphs.source_lines import Frames
from onnxscript_ext.graphs.walk import all_nodes, defined_values, is_standard
from onnxscript_ext.numpy_api.kernels import WRITTEN_FOR
from onnxscript_ext.operators.schemas import opset_version
from onnxscript_ext.operators.versions import PLAIN_INITIALIZERS_SINCE
from onnxscript_ext.shapes.inferencer import Inferencer, infer_model
from onnxscript_ext.shapes.inputs import InputShapes, input_types
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import declared_symbols, declared_type, dims_of, symbols_in
from onnxscript_ext.simplifier.driver import simplify_in_place
from onnxscript_ext.simplifier.premises import declared_ties
from onnxscript_ext.spelling import offer
from onnxscript_ext.tensors.engines.engine import running
from onnxscript_ext.tensors.engines.tracer import Plan, Tracer, until_plan_holds
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.gemm import split_gemm
from onnxscript_ext.transforms.loops.driver import loops_to_scans
from onnxscript_ext.transforms.rolling.driver import FEWEST_STEPS, may_be_unrolled, roll_steps
from onnxscript_ext.transforms.rolling.free_length import free_the_length
from onnxscript_ext.transforms.streaming.late_loops import (
    cut_to_rows_read,
    guarded_steps,
    join_filled_rows,
)
from onnxscript_ext.transforms.streaming.lengths import Timing, settled_from

T = TypeVar("T")

_MAX_ROUNDS = 16  # Each shows the lengths behind one more guarded loop or table.


@dataclass(frozen=True)
class Whole:
    """A model of the whole sequence: simplified, at opset 18 or later, with no local function."""

    model: ir.Model
    types: Inferencer
    timing: Timing


class _UnplacedTracer(Tracer):
    """A tracer whose nodes come from a model, and from no line of a script."""

    def here(self) -> Frames:
        return ()


def traced(opset: int, build: Callable[[Tracer], T]) -> T:
    """What ``build`` makes with a running tracer, at this opset or the later one that it needs."""

    def attempt(tracer: Tracer) -> T:
        with running(tracer):
            return build(tracer)

    return until_plan_holds(Plan(max(opset, WRITTEN_FOR), inline=True), attempt, _UnplacedTracer)


def prepare(model: ir.Model, axis: str, inputs: InputShapes | None, assume: Sequence[str]) -> Whole:
    """Prepare a working copy. An input that has a default value keeps that value."""
    for value in [value for value in model.graph.inputs if value.is_initializer()]:
        model.graph.inputs.remove(value)
    model.ir_version = max(model.ir_version, PLAIN_INITIALIZERS_SINCE)
    expand_calls(model)
    model, shortest = _with_free_length(model, axis)
    types = input_types(model, inputs, assume, Inferencer(model.opset_imports))
    for value, known in zip(model.graph.inputs, types, strict=True):
        if value.shape is not None:  # Sizes without a name get one.
            value.shape = ir.Shape([d if isinstance(d, int) else str(d) for d in dims_of(known)])
    symbols = sorted({name for known in types for name in symbols_in(known)})
    if axis not in symbols:
        raise Error(
            f"no input has an axis called {axis!r}; {offer(str(axis), symbols, 'symbols')}. "
            f"Name the time axis with `inputs`, as in inputs={{'x': [1, 80, {axis!r}]}}"
        )
    if (opset_version(model.opset_imports) or 0) < WRITTEN_FOR:
        model = traced(WRITTEN_FOR, lambda tracer: _upgraded(tracer, model))

    facts = [*assume, *declared_ties(model), *(f"{symbol(name)} >= 1" for name in symbols)]
    limits: list[str] = []
    for _ in range(_MAX_ROUNDS):
        long_enough = [*facts, f"{symbol(axis)} >= {shortest}"]
        simplify_in_place(model, assume=long_enough)
        if any(is_standard(node, "Loop") for node in all_nodes(model.graph)):
            proofs = Proofs(infer_model(model, assume=long_enough))
            if (least := Timing.of(axis, guarded_steps(proofs, model.graph)).shortest) > shortest:
                shortest = least
                continue
            cut_to_rows_read(proofs, model.graph)
            make_names_unique(model.graph)
            loops_to_scans(Proofs(infer_model(model, assume=long_enough, strict=True)), model.graph)
            model = model.clone()  # A rewrite that was given up may still count as a user.
            simplify_in_place(model, assume=long_enough)
        whole = infer_model(model, assume=[*long_enough, *limits])
        if _slice_first_frames(model, whole, axis) or join_filled_rows(Proofs(whole), model.graph):
            simplify_in_place(model, assume=long_enough)
            whole = infer_model(model, assume=[*long_enough, *limits])
        if found := [fact for fact in _table_limits(model, whole, axis) if fact not in limits]:
            limits += found
            whole = infer_model(model, assume=[*long_enough, *limits])
        timing = Timing.of(axis, _sizes(model, whole))
        needed = max(timing.shortest, *_settled_paddings(model, whole, axis))
        if needed <= shortest and not found:
            break
        shortest = max(shortest, needed)
    _split_attention_gemms(model, whole, axis)
    return Whole(model, whole, Timing(axis, timing.multiple, shortest))


def _with_free_length(model: ir.Model, axis: str) -> tuple[ir.Model, int]:
    """A model whose steps are unrolled as one of any length, and the least length that it takes."""
    if axis in declared_symbols(model.graph.inputs):
        return model, 1
    copy, ties = model.clone(), declared_ties(model)
    simplify_in_place(copy, assume=ties, fuse=False)
    if may_be_unrolled(copy.graph, FEWEST_STEPS):
        proofs = Proofs(infer_model(copy, assume=ties, strict=True))
        if rolled := roll_steps(proofs, copy.graph, FEWEST_STEPS):
            least = free_the_length(copy, rolled, axis)
            return copy.clone(), max(least, 1)
    return model, 1


def _upgraded(tracer: Tracer, model: ir.Model) -> ir.Model:
    graph, name = model.graph, model.graph.name or "model"
    types = list(map(declared_type, graph.inputs))
    tracer.builder.inferencer.reserve(found for known in types for found in symbols_in(known))
    inputs = [tracer.input(v.name or "", t) for v, t in zip(graph.inputs, types, strict=True)]
    results = map(tracer.value_of, Splicer(model, name).splice(tracer, inputs))
    outputs = [(old.name or "", new) for old, new in zip(graph.outputs, results, strict=True)]
    upgraded = finish_model(tracer.builder, tracer.functions, name, outputs)
    upgraded.metadata_props.update(model.metadata_props)
    return upgraded


def _sizes(model: ir.Model, types: Inferencer) -> Iterator[Dim | None]:
    for value in defined_values(model.graph):
        yield from dims_of(types.type_of(value))


def _settled_paddings(model: ir.Model, types: Inferencer, axis: str) -> Iterator[int]:
    """The lengths from which each padding in front is fixed.

    ``np.convolve`` pads otherwise if the signal is shorter than the filter.
    """
    yield 1
    for node in model.graph:
        amounts = is_standard(node, "Pad") and types.tensor_of(node.inputs[1]).data
        if amounts and Timing(axis).axes(amounts[: len(amounts) // 2]):
            yield from (settled_from(amount) for amount in amounts if amount is not None)


def _slice_first_frames(model: ir.Model, types: Inferencer, axis: str) -> bool:
    """Write ``x[0]``, if it gets its axis back as in ``np.append(x[0], y)``, as ``x[:1]``."""
    proofs, is_changed = Proofs(types), False
    for node in list(model.graph):
        adds_axis = is_standard(node, "Expand", "Reshape", "Unsqueeze")
        first = made_by(operands(node)[0], "Gather") if adds_axis else None
        if not first or proofs.type_of(first.inputs[1]).scalar != 0:
            continue
        shape = proofs.shape_of(first.inputs[0]) or (None,)
        along = first.attributes.get_int("axis", 0) % len(shape)
        is_kept = proofs.shape_of(node.outputs[0]) == (*shape[:along], 1, *shape[along + 1 :])
        if is_kept and Timing(axis).is_timed(shape[along]):
            emit = Emitter(proofs)
            Fragment(emit, [emit.op("Slice", operands(first)[0], [0], [1], [along])]).replace(node)
            is_changed = True
    return is_changed


def _split_attention_gemms(model: ir.Model, types: Inferencer, axis: str) -> None:
    """Undo the Gemm that attention without a batch becomes, as the rules know it by MatMul."""
    proofs, timing = Proofs(types), Timing(axis)
    for node in [node for node in model.graph if is_standard(node, "Gemm")]:
        shapes = (proofs.shape_of(value) or () for value in (node.inputs[0], *node.outputs))
        if any(sum(map(timing.is_timed, shape)) > 1 for shape in shapes):
            split_gemm(proofs, node)


def _table_limits(model: ir.Model, types: Inferencer, axis: str) -> Iterator[str]:
    """The facts that each table which is cut to the length of the sequence is long enough."""
    timing, proofs = Timing(axis), Proofs(types)
    for node in model.graph:
        if is_standard(node, "Slice") and (shape := proofs.shape_of(node.inputs[0])):
            ends = proofs.type_of(node.inputs[2]).data or ()
            axes = proofs.ints_of(node, "axes", 3, range(len(ends))) or ()
            for end, cut in zip(ends, axes, strict=False):
                if timing.is_timed(end) and isinstance(shape[cut], int):
                    yield f"{end} <= {shape[cut]}"
