"""Rewriting a loop that starts after the first frame, as the textbook writes a filter.

    for n in range(2, len(x)):
        y[n] = b0 * x[n] + b1 * x[n - 1] - a1 * y[n - 1]

It becomes a loop over all of ``x[2:]`` and ``x[1:-1]``, whose results follow ``y[:2]``.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.graphs.loops import limits_of
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.graphs.walk import bodies, is_standard, reads
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment


def cut_to_rows_read(proofs: Proofs, graph: ir.Graph) -> None:
    """Make each Loop read ``x[k + step]`` from a slice that has one row for each step."""
    for loop in [node for node in graph if is_standard(node, "Loop")]:
        facts, count = proofs.inferencer.loops.get(loop), limits_of(loop)[0]
        if facts is None or count is None or (trips := proofs.type_of(count).scalar) is None:
            continue
        (body,), outer, emit = bodies(loop), set(reads(loop)), Emitter(proofs)
        for node in body:
            if not is_standard(node, "Gather") or node.inputs[0] not in outer:
                continue
            (rows, index), axis = operands(node), node.attributes.get_int("axis", 0)
            known, shape = proofs.type_of(index), proofs.shape_of(rows)
            first = None if known.scalar is None else known.scalar - facts.step
            if not (isinstance(first, int) and first >= 0 and known.rank == 0 and shape):
                continue
            if shape[axis] != trips and proofs.inferencer.less_equal(first + trips, shape[axis]):
                stop = emit.op("Reshape", emit.op("Add", count, first), [1])
                node.replace_input_with(0, emit.op("Slice", rows, [first], stop, [axis]))
                node.replace_input_with(1, body.inputs[0])
        graph.insert_before(loop, emit.nodes)


def join_filled_rows(proofs: Proofs, graph: ir.Graph) -> bool:
    """Write a tensor whose rows from ``k`` on are replaced as ``y[:k]`` and the new rows."""
    is_changed = False
    for node in list(graph):
        if (first := _first_filled_row(proofs, node)) is not None:
            emit, (table, _, rows) = Emitter(proofs), operands(node)
            head = emit.op("Slice", table, [0], [first], [0])
            Fragment(emit, [emit.concat([head, rows], 0) if first else rows]).replace(node)
            is_changed = True
    return is_changed


def _first_filled_row(proofs: Proofs, node: ir.Node) -> int | None:
    """``k``, if the node replaces each row of a tensor from ``k`` on."""
    if not is_standard(node, "ScatterElements") or node.attributes.get_int("axis", 0) != 0:
        return None
    table, places, rows = operands(node)
    shape, filled = proofs.known_shape(table), proofs.known_shape(rows)
    if not shape or not filled or node.attributes.get_string("reduction", "none") != "none":
        return None
    if spread := made_by(places, "Expand"):
        places = operands(spread)[0]
    if proofs.shape_of(places) != (filled[0], *[1] * (len(shape) - 1)) or filled[1:] != shape[1:]:
        return None
    if column := made_by(places, "Unsqueeze"):
        places = operands(column)[0]
    if not (steps := made_by(places, "Range")):
        return None
    start, stop, step = (proofs.type_of(bound).scalar for bound in steps.inputs)
    is_tail = step == 1 and stop == shape[0]
    return start if is_tail and isinstance(start, int) and start >= 0 else None


def guarded_steps(proofs: Proofs, graph: ir.Graph) -> Iterator[Dim | None]:
    """The number of steps of each loop that stands in an If, which asks whether it has any."""
    for node in graph:
        test = made_by(operands(node)[0], "Greater") if is_standard(node, "If") else None
        has_loop = any(is_standard(inner, "Loop") for body in bodies(node) for inner in body)
        if test and has_loop and proofs.type_of(test.inputs[1]).scalar == 0:
            yield proofs.type_of(test.inputs[0]).scalar
