"""Putting a Scan in the place of the steps that it was proved to compute."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.constants import TO_THE_END, fixed_constant_of
from onnxscript_ext.graphs.dataflow import drop_unneeded, needed
from onnxscript_ext.graphs.loops import ScannedInput, StackedOutput, StateValue
from onnxscript_ext.graphs.outputs import take_over
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import all_nodes, bodies, is_standard, reads
from onnxscript_ext.transforms.emitter import Emitter, twin
from onnxscript_ext.transforms.rolling.matching import Match
from onnxscript_ext.transforms.rolling.rows import Series, contents, rows_of


class Rolled(NamedTuple):
    """A Scan that has replaced unrolled steps."""

    scan: ir.Node
    steps: int
    length: Dim | None
    """The size of the axis that it reads."""
    skipped: int
    """How many rows come before its first step."""


class _Place(NamedTuple):
    """Where the loop computes a value: as which value of the template, and in which step."""

    role: ir.Value
    step: int


def replace_steps(emit: Emitter, graph: ir.Graph, match: Match) -> Rolled:
    """Replace the steps by a Scan, or raise ``Declined``, with the graph whole.

    A value that something else reads becomes a final state or a row of a stacked output.
    """
    template, proofs = match.template, emit.proofs
    made = {value for node in template.nodes for value in node.outputs}
    places: dict[ir.Value, _Place] = {}
    for index, step in enumerate(match.steps):
        for role, value in step.items():
            is_given = value in match.timeline.rows or fixed_constant_of(value) is not None
            if role in made and not is_given:
                places.setdefault(value, _Place(role, index))
    matched = {node for value in places if (node := value.producer())}
    varying = {*made, *template.rows, *template.states}
    outer = [value for node in template.nodes for value in operands(node) if value not in varying]
    outer += [series.tensor for series in template.rows.values()]
    outer += [match.steps[0][state] for state in template.states]
    # What the Scan needs stays as it is, even if it is part of a step.
    before = dict.fromkeys(needed(list(graph), outer))
    settled = matched | before.keys()
    settled |= {inner for node in before for body in bodies(node) for inner in all_nodes(body)}
    escaping = {
        value: place
        for value, place in places.items()
        if value.is_graph_output() or not settled.issuperset(value.consumers())
    }
    uses = [(value, use) for value in escaping for use in value.uses() if use.node not in settled]
    users = {use.node for _, use in uses}
    joins = [node for node in graph if node in users and is_standard(node, "Concat")]
    require(bool(template.states) or users == set(joins), "its steps share nothing")
    saved = len(matched - before.keys()) - (0 if joins else len(escaping))
    require(bool(escaping) and saved > 0, "it would not be smaller")

    rolled, results = _write_scan(emit, match, escaping)
    anchor = next(
        n for n in graph if n not in before and (n in matched or places.keys() & reads(n))
    )
    late = [
        node for node in itertools.dropwhile(lambda n: n is not anchor, graph) if node in before
    ]
    graph.remove(late)
    graph.insert_before(anchor, [*late, *emit.keep(results.values())])
    for old, (user, index) in uses:
        user.replace_input_with(index, results[old])
    for old, new in results.items():
        if old.is_graph_output():
            graph.outputs[:] = [take_over(new, old) if v is old else v for v in graph.outputs]
            old.name = "unrolled"
    for join in joins:
        _rejoin(Emitter(proofs), graph, join, set(rolled.scan.outputs))
    _count_from_the_start(Emitter(proofs), graph, match)
    drop_unneeded(graph)
    return rolled


def _write_scan(
    emit: Emitter, match: Match, escaping: dict[ir.Value, _Place]
) -> tuple[Rolled, dict[ir.Value, ir.Value]]:
    """Write the Scan, and what stands in for each value that is read outside it."""
    template, proofs, reverse = match.template, emit.proofs, match.timeline.reverse
    count = len(match.steps)
    ends = [match.timeline.position(match.first + index) for index in (0, count - 1)]
    start, stop = min(ends), max(ends) + 1
    body, renamed = Emitter(proofs), {state: twin(proofs, state) for state in template.states}
    scanned = []
    for value, series in template.rows.items():
        row, shape = ir.Value(name="row"), list(proofs.shape_of(series.tensor) or ())
        length = shape.pop(series.axis)
        proofs.set_shape(row, value, shape)
        renamed[value] = body.unsqueeze(row, [series.axis]) if series.keeps_axis else row
        rows = _rows_between(emit, series, start, stop, reverse)
        scanned.append(ScannedInput(rows, row, series.axis, reverse))
    for value in template.tables:
        renamed[value] = twin(proofs, value)
        entries = (contents(step.get(value, value)) for step in match.steps)
        arrays = [require(array, "a constant cannot be read") for array in entries]
        table = emit.constant(np.stack(arrays[::-1] if reverse else arrays))
        scanned.append(ScannedInput(table, renamed[value], 0, reverse))
    for node in template.nodes:
        body.copy(node, renamed)

    states = {
        state: StateValue(match.steps[0][state], renamed[state], renamed[new], twin(proofs, new))
        for state, new in template.states.items()
    }
    finals = {_Place(new, count - 1): states[old] for old, new in template.states.items()}
    stacked = {}
    for role in dict.fromkeys(place.role for place in escaping.values() if place not in finals):
        stacked[role] = StackedOutput(renamed[role], ir.Value(name="steps"), 0, reverse)
        proofs.set_shape(stacked[role].outer, role, (count, *proofs.required_shape(role)))
    view = emit.scan(body.nodes, [*states.values()], scanned, [*stacked.values()])

    results = {}
    for value, place in escaping.items():
        if place.role in stacked:
            index = count - 1 - place.step if reverse else place.step
            index = -1 if index == count - 1 else index
            results[value] = emit.op("Gather", stacked[place.role].outer, index, axis=0)
            proofs.inferencer.types[results[value]] = proofs.type_of(value)
        else:
            results[value] = finals[place].final
    skipped = length - stop if reverse and isinstance(length, int) else start
    return Rolled(view.node, count, length, skipped), results


def _rows_between(emit: Emitter, series: Series, start: int, stop: int, reverse: bool) -> ir.Value:
    """The rows that the steps read. Where they reach the far end, they do so at any length."""
    tensor, axis, _ = series
    size = (emit.proofs.shape_of(tensor) or ())[axis]
    if not isinstance(size, int):  # Like the steps, and unlike Slice, this fails on too few rows.
        return emit.op("Gather", tensor, emit.constant(np.arange(start, stop)), axis=axis)
    if (start, stop) == (0, size):
        return tensor
    end = TO_THE_END if stop == size else stop - size if reverse and start == 0 else stop
    return emit.op("Slice", tensor, [start], [end], [axis])


def _rejoin(emit: Emitter, graph: ir.Graph, join: ir.Node, stacks: set[ir.Value]) -> None:
    """Let a Concat read a stacked output at once, where it reads all its rows in order."""
    proofs, parts = emit.proofs, operands(join)
    axis = join.attributes.get_int("axis", 0) % len(proofs.shape_of(join.outputs[0]) or [0])
    rows = dict(pair for v in parts if (node := v.producer()) for pair in rows_of(proofs, node))
    joined: list[ir.Value] = []
    for series, group in itertools.groupby(parts, lambda v: rows[v].series if v in rows else None):
        run = list(group)
        if series is None or series.tensor not in stacks or not proofs.shape_of(join.outputs[0]):
            joined += run
            continue
        stack, positions = series.tensor, [rows[value].position for value in run]
        count, *shape = proofs.required_shape(stack)
        are_all = series == Series(stack, 0, False) and len(run) == count
        if not are_all or positions not in (order := [*range(len(run))], order[::-1]):
            joined += run
            continue
        stack = stack if positions == order else emit.flip(stack)
        if shape[axis] == 1:
            joined.append(emit.move_axis(emit.squeeze(stack, [axis + 1]), 0, axis))
        elif proofs.opset >= 14:
            joined.append(emit.merge_axes(emit.move_axis(stack, 0, axis), axis))
        else:
            joined += run
    graph.insert_before(join, emit.keep(joined))
    join.resize_inputs(len(joined))
    for index, value in enumerate(joined):
        join.replace_input_with(index, value)


def _count_from_the_start(emit: Emitter, graph: ir.Graph, match: Match) -> None:
    """Read each row before the first step by its distance from the end where the steps start.

    That is the same row, and it still is if the length is made a symbol.
    """
    timeline, scanned = match.timeline, set(match.template.rows.values())
    for value, (series, position) in timeline.rows.items():
        tensor, axis, keeps_axis = series
        size, reader = (emit.proofs.shape_of(tensor) or ())[axis], value.producer()
        is_early = timeline.step_of[value] <= match.first and series in scanned
        if is_early and reader and isinstance(size, int) and not value.is_graph_output():
            index = position - size if timeline.reverse else position
            row = emit.op("Gather", tensor, [index] if keeps_axis else index, axis=axis)
            graph.insert_before(reader, emit.nodes)
            emit.nodes = []
            value.replace_all_uses_with(row)
