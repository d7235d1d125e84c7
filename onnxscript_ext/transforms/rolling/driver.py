"""Rolling all the unrolled loops of a model's main graph.

Steps are found from the rows that they read (``rows.py``). One step in the middle is taken for the
body (``template.py``), the others are proved to repeat it (``matching.py``), and a Scan replaces
them (``replacement.py``). Whatever does not repeat stays, and reads the Scan's results. So a second
loop that reads those row by row is found in the next round.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnxscript_ext.errors import Declined, ShapeError
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.rolling.matching import Matcher
from onnxscript_ext.transforms.rolling.replacement import Rolled, replace_steps
from onnxscript_ext.transforms.rolling.rows import Row, SeriesFinder, StepOrder, reads_many_rows
from onnxscript_ext.transforms.rolling.scatters import join_scatters
from onnxscript_ext.transforms.rolling.template import guess_template

_Groups = list[dict[ir.Value, Row]]

WORTH_ROLLING = 8
"""Fewer steps than this load quickly, and run no faster as a loop."""
FEWEST_STEPS = 5
"""With fewer, no step has neighbours that are neither the first nor the last."""


def may_be_unrolled(graph: ir.Graph, least: int = WORTH_ROLLING) -> bool:
    """Whether ``roll_steps`` could find anything. This is quick, and needs no types."""
    return reads_many_rows(graph, least)


def roll_steps(proofs: Proofs, graph: ir.Graph, least: int = WORTH_ROLLING) -> list[Rolled]:
    """Replace each run of at least ``least`` equal steps by a Scan, in place and exactly.

    The graph should be simplified, best without fusions, so that equal constants are one value.
    ``proofs`` must know its types. Simplify it again afterwards.
    """
    found: list[Rolled] = []
    if proofs.opset >= 11:
        join_scatters(proofs, graph, least)
        finder = SeriesFinder(proofs, graph)
        while rolled := _roll_one(proofs, graph, finder.groups(least), least):
            found.append(rolled)
        make_names_unique(graph)
    return found


def _roll_one(proofs: Proofs, graph: ir.Graph, groups: _Groups, least: int) -> Rolled | None:
    for timeline, step in _attempts(graph, groups):
        template = guess_template(proofs, timeline, step)
        if not template.rows:
            continue
        emit = Emitter(proofs)
        match = Matcher(emit, timeline, template).match()
        # A first step that folding has changed counts, though it stays outside.
        if len(match.steps) >= least - 1:
            try:
                return replace_steps(emit, graph, match)
            except (Declined, ShapeError):
                emit.keep([])
    return None


def _attempts(graph: ir.Graph, groups: _Groups) -> Iterator[tuple[StepOrder, int]]:
    """Each length of series, in each direction, with a few steps to take for the body."""
    for rows in groups:
        for reverse in (False, True):
            timeline = StepOrder(graph, rows, reverse)
            steps = sorted({timeline.step_of[value] for value in timeline.rows})
            for step in dict.fromkeys(steps[len(steps) * part // 4] for part in (2, 1, 3)):
                yield timeline, step
