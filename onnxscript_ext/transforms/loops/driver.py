"""Turning all the Loops of a graph that count their steps into Scans."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnxscript_ext.errors import Declined, ShapeError
from onnxscript_ext.graphs.loops import FINISHED, is_loop
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.walk import bodies
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.simplifier.report import Note, Report, subject_of
from onnxscript_ext.transforms.loops.equal_batches import with_equal_batches
from onnxscript_ext.transforms.loops.loop_to_scan import loop_to_scan
from onnxscript_ext.transforms.loops.requirements import (
    require_copyable,
    require_single_controls,
    required_view,
)


def loops_to_scans(proofs: Proofs, graph: ir.Graph) -> Report:
    """Replace each Loop that can be a Scan, in place, and return a note on each that stays.

    ``proofs`` must know the graph's types, and learns those of the new nodes. A Scan cannot run
    zero steps, so it lies in an If unless its Loop is proved to run. The other branch of such an If
    may keep a copy of the Loop, which has ``FINISHED`` in its metadata.
    """
    reasons: Report = []
    _convert_from_inside(proofs, graph, 0, reasons)
    make_names_unique(graph)
    return reasons


def _convert_from_inside(proofs: Proofs, graph: ir.Graph, depth: int, reasons: Report) -> None:
    for node, node_depth in list(outermost_loops(graph, depth)):
        for body in bodies(node):
            _convert_from_inside(proofs, body, node_depth + 1, reasons)
        try:
            view = required_view(node)
            if view.control is not None:
                require_copyable(proofs, node, node_depth)
                require_single_controls(proofs, view.control)
                loop_to_scan(proofs, with_equal_batches(proofs, view))
        except (Declined, ShapeError) as reason:
            reasons.append(Note("loop-to-scan", subject_of(node), False, str(reason)))


def outermost_loops(graph: ir.Graph, depth: int = 0) -> Iterator[tuple[ir.Node, int]]:
    """Each loop that is in no other, and how many bodies are around it."""
    for node in graph:
        if FINISHED in node.metadata_props:
            continue
        if is_loop(node):
            yield node, depth
        else:
            for body in bodies(node):
                yield from outermost_loops(body, depth + 1)
