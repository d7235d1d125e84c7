"""What `profile` returns, and its forms as text, JSON and CSV."""

from __future__ import annotations

import csv
import dataclasses
import io
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.reports.profiling.costs import NOT_COUNTED, Cost, NodeCost, OperatorCost
from onnxscript_ext.reports.text import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_TEXT_WIDTH = 120


@dataclass(frozen=True, kw_only=True, repr=False)
class Profile(Cost):
    """The totals of a model, and their parts. ``str`` gives the tables."""

    macs: Dim
    activation_bytes: Dim
    nodes: tuple[NodeCost, ...]
    operators: dict[str, OperatorCost]
    not_counted: dict[str, str]
    """For each operator that the totals do not fully hold, the reason."""
    symbols: dict[str, str]
    """What each symbol stands for that is in the counts but in no input."""

    def to_json(self) -> str:
        """The whole profile as JSON, with formulas as strings and null for what is not counted."""
        document = {
            "total": {field.name: getattr(self, field.name) for field in dataclasses.fields(Cost)},
            "not_counted": self.not_counted,
            "symbols": self.symbols,
            "operators": {name: vars(cost) for name, cost in self.operators.items()},
            "nodes": [{"name": node.name, **vars(node)} for node in self.nodes],
        }
        return json.dumps(document, indent=2, default=str) + "\n"

    def to_csv(self) -> str:
        """The profile as CSV, with a row for each node. Those of depth 0 add up to the totals."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        counts = ["runs", "macs", "parameters", "activation_bytes"]
        writer.writerow(
            ["depth", "path", "name", "operator", "outputs", *counts, "seconds", "note"]
        )
        for node in self.nodes:
            names = [" > ".join(node.path), node.name, node.operator, " ".join(node.outputs)]
            values = (getattr(node, count) for count in counts)
            cells = [NOT_COUNTED if value is None else value for value in values]
            writer.writerow(map(_cell, [len(node.path), *names, *cells, node.seconds, node.note]))
        return text.getvalue()

    def __rich__(self) -> RenderableType:
        from rich.console import Group

        from onnxscript_ext.reports.profiling.tables import tables_of

        return Group(*tables_of(self))

    def __repr__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        Console(file=text, width=_TEXT_WIDTH, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _cell(value: Any) -> Any:
    """Write a value for a CSV file.

    A spreadsheet would run text that starts like a formula, unless a quote comes first.
    """
    if value is None or isinstance(value, int | float):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
