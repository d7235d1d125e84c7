"""What every rewrite of the optimiser is given."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from onnxscript_ext.errors import require
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.simplifier.report import Note, Report
from onnxscript_ext.targets.target import Target

MAX_TABLES = 2**26
"""How many bytes all the tables together may add to a model."""


class Answer(NamedTuple):
    """What comparing the schedules of one Scan showed, for the Scans that equal it."""

    subject: str
    chosen: frozenset[int]
    """The positions of the schedules that were taken."""
    possible: frozenset[str]
    """The rules of all that could be built."""
    refusal: str


class Context(Proofs):
    """What is proved about one model, and the report on the loop that is being rewritten."""

    def __init__(self, inferencer: Inferencer, report: Report, target: Target) -> None:
        super().__init__(inferencer)
        self.target = target
        """The runtime that the model is for, which says what a rewrite may write."""
        self.subject = ""
        """How the report names the loop at hand."""
        self.answers: dict[Hashable, Answer] = {}
        self.tables: dict[object, int] = {}
        """The bytes that the tables of each solution add to the model."""
        self._report = report

    def require_room(self, size: int) -> None:
        """Raise ``Declined`` unless a group's tables may add so many bytes to the model."""
        fits = sum(self.tables.values()) + size <= MAX_TABLES
        require(fits, f"the model's tables would take over {MAX_TABLES >> 20} MB")

    def applied(self, rule: str, detail: str = "") -> None:
        """Report that a rule changed the loop."""
        self._report.append(Note(rule, self.subject, True, detail))

    def declined(self, rule: str, reason: str | Exception) -> None:
        """Report why a rule left the loop alone."""
        self._report.append(Note(rule, self.subject, False, str(reason)))
