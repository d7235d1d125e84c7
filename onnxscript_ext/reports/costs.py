"""What `profile` returns, and its forms as a table, JSON and CSV."""

from __future__ import annotations

import csv
import dataclasses
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from onnxscript_ext.reports.text import counted, printable, shortened, spelt
from onnxscript_ext.shapes.dims import Dim

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

NOT_COUNTED = "not counted"

_TEXT_WIDTH = 120
_NAME_WIDTH = 40
_FORMULA_WIDTH = 120


@dataclass(frozen=True, kw_only=True)
class Cost:
    """Counts for one run of the model. Each is an ``int``, a formula, or None if not counted."""

    macs: Dim | None
    """Multiply-accumulates."""
    parameters: int
    activation_bytes: Dim | None
    """The size of all results: what is written, and not what is in memory at one time."""
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class OperatorCost(Cost):
    """The cost of all nodes of one operator, without that of their bodies."""

    nodes: int


@dataclass(frozen=True, kw_only=True)
class NodeCost(Cost):
    """The cost of a node over all its runs, with that of its bodies.

    An arm of an If has an entry too, whose ``operator`` is blank.
    """

    name: str
    operator: str
    path: tuple[str, ...]
    """The names of the entries around this one, outermost first."""
    runs: Dim | None
    outputs: tuple[str, ...] = ()
    is_shape: bool = False
    """Whether the node only serves to compute a shape."""
    note: str = ""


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
        """Everything, with formulas as strings and null for what is not counted."""
        document = {
            "total": {field.name: getattr(self, field.name) for field in dataclasses.fields(Cost)},
            "not_counted": self.not_counted,
            "symbols": self.symbols,
            "operators": {name: vars(cost) for name, cost in self.operators.items()},
            "nodes": [{"name": node.name, **vars(node)} for node in self.nodes],
        }
        return json.dumps(document, indent=2, default=str) + "\n"

    def to_csv(self) -> str:
        """A row for each node. Those of depth 0 add up to the totals."""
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

    def tables(self, *, nodes: bool = True) -> Iterator[RenderableType]:
        """What to print with Rich: the nodes, the operators with their total, and remarks."""
        from rich.text import Text

        if nodes:
            yield self._table(["Node", "Operator"], map(self._node_row, self.nodes))
            yield Text()
        operators = self.operators.items()
        rows = [([name, spelt(cost.nodes)], cost, "") for name, cost in operators]
        total = spelt(sum(cost.nodes for _, cost in operators))
        yield self._table(["Operator", "Nodes"], [*rows, (["Total", total], self, "bold")])
        for name, reason in self.not_counted.items():
            where = f"{name}, {counted(self.operators[name].nodes, 'node')}"
            yield Text(printable(f"Not counted: {where}: {reason}"), "yellow")
        for name, meaning in self.symbols.items():
            yield Text(printable(f"{name} is {meaning}"))

    def __rich__(self) -> RenderableType:
        from rich.console import Group

        return Group(*self.tables())

    def __repr__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        Console(file=text, width=_TEXT_WIDTH, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    @staticmethod
    def _node_row(node: NodeCost) -> tuple[list[str], Cost, str]:
        name = "  " * len(node.path) + shortened(node.name, _NAME_WIDTH)
        remark = f" ({node.note})" if node.note and None not in _counts(node) else ""
        return [name, (node.operator + remark).strip()], node, "dim" if node.is_shape else ""

    def _table(self, heads: list[str], rows: Iterable[tuple[list[str], Cost, str]]) -> Table:
        from rich import box
        from rich.table import Table
        from rich.text import Text

        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        timed = self.seconds is not None
        for head in [*heads, "MACs", "Parameters", "Activation bytes", *["Time (ms)"] * timed]:
            is_text = head in ("Node", "Operator")
            table.add_column(head, justify="left" if is_text else "right", overflow="fold")
        for labels, cost, style in rows:
            counts = [NOT_COUNTED if count is None else spelt(count) for count in _counts(cost)]
            if cost is not self:
                counts = [shortened(count, _FORMULA_WIDTH) for count in counts]
            time = "" if cost.seconds is None else f"{cost.seconds * 1000:,.3f}"
            if cost is self:
                table.add_section()
            cells = [*labels, *counts, *[time] * timed]
            table.add_row(*(Text(printable(cell)) for cell in cells), style=style)
        return table


def _counts(cost: Cost) -> tuple[Dim | None, ...]:
    return cost.macs, cost.parameters, cost.activation_bytes


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless a quote comes first."""
    if value is None or isinstance(value, int | float):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
