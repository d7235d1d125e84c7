"""A profile as tables for people."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from onnxscript_ext.dims.algebra import Dim, substitute, symbol, symbols_of
from onnxscript_ext.dims.expr import from_terms, terms_of
from onnxscript_ext.graphs.names import NameSupply
from onnxscript_ext.reports.profiling.costs import NOT_COUNTED, Cost, NodeCost
from onnxscript_ext.reports.text import format_number, printable, shortened

if TYPE_CHECKING:
    from onnxscript_ext.reports.profiling.totals import Profile

_NAME_WIDTH = 40
_SYMBOL_WIDTH = 7
_FORMULA_WIDTH = 60


class _Row(NamedTuple):
    labels: tuple[str, str]
    cost: Cost
    style: str = ""


def tables_of(profile: Profile, *, nodes: bool = True) -> Iterator[RenderableType]:
    """The nodes, then the operators with their total, then remarks."""
    operators = profile.operators.items()
    rows = [_Row((name, format_number(cost.nodes)), cost) for name, cost in operators]
    total = _Row(
        ("Total", format_number(sum(cost.nodes for _, cost in operators))), profile, "bold"
    )
    writer = _TableWriter(profile)
    if nodes:
        yield writer.table(("Node", "Operator"), map(_node_row, profile.nodes))
        yield Text()
    yield writer.table(("Operator", "Nodes"), [*rows, total])

    remarks = [f"{short} is {name}" for name, short in writer.initials.items()]
    remarks += [f"{name} is {meaning}" for name, meaning in profile.symbols.items()]
    if writer.has_cut:
        remarks.append(
            "Long formulas are cut. Give sizes to get numbers; JSON and CSV cut nothing."
        )
    if remarks or profile.not_counted:
        yield Text()
    yield from (Text(printable(remark)) for remark in remarks)
    for name, reason in profile.not_counted.items():
        yield Text(printable(f"Not counted: {name}: {reason}"), "yellow")


def _node_row(node: NodeCost) -> _Row:
    name = "  " * len(node.path) + shortened(node.name, _NAME_WIDTH)
    remark = f" ({node.note})" if node.note and None not in _counts(node) else ""
    return _Row((name, (node.operator + remark).strip()), node, "dim" if node.is_shape else "")


def _counts(cost: Cost) -> tuple[Dim | None, ...]:
    return cost.macs, cost.parameters, cost.activation_bytes


def _initials(names: set[str]) -> dict[str, str]:
    """Short symbols for the long ones: B for batch_size, and D1 for DynamicDimension.1."""
    supply = NameSupply()
    for name in names:
        supply.take(name)
    initials = {}
    for name in sorted(names):
        if len(name) > _SYMBOL_WIDTH:
            letter = next((c for c in name if c.isalpha()), "N").upper()
            initials[name] = supply.take(letter + re.sub("[^0-9]", "", name[-2:]))
    return initials


class _TableWriter:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        counts = (count for node in profile.nodes for count in _counts(node))
        self.initials = _initials({name for count in counts for name in symbols_of(count)})
        self._symbols = {name: symbol(short) for name, short in self.initials.items()}
        self.has_cut = False

    def table(self, heads: tuple[str, str], rows: Iterable[_Row]) -> Table:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        timed = self._profile.seconds is not None
        for head in [*heads, "MACs", "Parameters", "Activation bytes", *["Time (ms)"] * timed]:
            is_text = head in ("Node", "Operator")
            table.add_column(head, justify="left" if is_text else "right", overflow="fold")
        for labels, cost, style in rows:
            if cost is self._profile:
                table.add_section()
            time = "" if cost.seconds is None else f"{cost.seconds * 1000:,.3f}"
            cells = [*labels, *map(self._cell, _counts(cost)), *[time] * timed]
            table.add_row(*(Text(printable(cell)) for cell in cells), style=style)
        return table

    def _cell(self, count: Dim | None) -> str:
        if count is None:
            return NOT_COUNTED
        count = substitute(count, self._symbols)
        if len(format_number(count)) <= _FORMULA_WIDTH:
            return format_number(count)
        self.has_cut = True
        return shortened(from_terms(terms_of(count)[:1]), _FORMULA_WIDTH) + " + …"
