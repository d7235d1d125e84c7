"""What ``simplify`` and ``optimize`` left undone, and the options that would let them do more."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import onnx_ir as ir

from onnxscript_ext.cli.preparing import metadata_bytes, weights_among_inputs
from onnxscript_ext.errors import Error
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.graphs.walk import all_nodes, root_graphs
from onnxscript_ext.reports.text import counted
from onnxscript_ext.simplifier.driver import simplify
from onnxscript_ext.simplifier.premises import read_premises, tie
from onnxscript_ext.simplifier.report import Note, Report

_MAX_LOOPS = 10
_NOTABLE_METADATA_BYTES = 10_000
_FINAL_REFUSALS = ("optimize-loop", "loop-to-scan")
_TIDYING = ("fixed-", "fold-", "own-", "repeated-", "unused-", "work-around")
"""How the simplifier's rules start. A loop that only they have changed is no faster."""


def loops_left_alone(notes: Report) -> list[str]:
    """A line for each loop that ``optimize`` could not speed up, with the reason."""
    by_loop: dict[str, list[Note]] = defaultdict(list)
    for note in notes:
        if note.subject.split(" ")[0] in ("Loop", "Scan") and not note.rule.startswith(_TIDYING):
            by_loop[note.subject].append(note)
    lines = []
    for loop, found in by_loop.items():
        declined = [note for note in found if not note.applied]
        final = [note for note in declined if note.rule in _FINAL_REFUSALS]
        if declined == found:
            lines.append(f"Left alone: {loop}, because {(final or declined)[0].reason}")
        elif final:
            lines.append(f"Only partly rewritten: {loop}, because {final[0].reason}")
    if len(lines) > _MAX_LOOPS:
        lines[_MAX_LOOPS:] = [f"and {len(lines) - _MAX_LOOPS:,} more, which --verbose lists"]
    return lines


def hints(before: ir.Model, after: ir.Model, premises: Mapping[str, Any]) -> Iterator[str]:
    """A line for each option that would change the result."""
    if weights := weights_among_inputs(after):
        yield (
            f"Hint: callers can override {counted(len(weights), 'input')} with a default value. "
            "If they never do, --freeze-weights makes constants of them"
        )
    if (size := metadata_bytes(after)) >= _NOTABLE_METADATA_BYTES:
        yield f"Hint: --strip-metadata removes {size:,} bytes of the exporter's notes"
    with contextlib.suppress(Error):  # The model may run only where the sizes differ.
        yield from _ties_that_help(before, after, premises)


def _ties_that_help(before: ir.Model, after: ir.Model, premises: Mapping[str, Any]) -> list[str]:
    given = read_premises(working_copy(before), premises["inputs"], premises["assume"])
    if not given.shared:
        return []
    ties, known = list(map(tie, sorted(given.shared))), [*premises["assume"], *given.ties]
    tied, untied = (
        _node_count(simplify(after, inputs=premises["inputs"], assume=facts))
        for facts in ([*known, *ties], known)
    )
    if tied >= untied:
        return []
    options = " ".join(f'--assume "{fact}"' for fact in ties)
    return [
        f"Hint: axes that share a name are not taken to be equal. If they always are, "
        f"{counted(untied - tied, 'more node')} can go with {options}, or with sizes from --input"
    ]


def _node_count(model: ir.Model) -> int:
    return sum(1 for root in root_graphs(model) for _ in all_nodes(root))
