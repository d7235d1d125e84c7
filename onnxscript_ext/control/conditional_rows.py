"""Moving the assignment of a row out of the arms of an If, so that they choose only the row.

A loop around the If then sees one assignment, and need not carry the table. See `tables`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnxscript_ext.builder.scopes import Scope
from onnxscript_ext.control.positions import Position, Positions
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.rows import RowWrites, with_row
from onnxscript_ext.tensors.sizes import Number, size_of
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced

Path = list[tuple[int, Number]]
"""The axis and position of a row, then those of a row of that, and so on."""


class _Step(NamedTuple):
    axis: int
    position: Position
    row: Tensor


@dataclass
class ChosenRow:
    """A table of which the arms change one row at most, and that row as each arm leaves it."""

    table: Tensor
    path: Path
    rows: list[Tensor]

    def put_back(self, row: Tensor) -> Tensor:
        """The table with the row that the If gives."""
        tables = [self.table]
        for step in self.path[:-1]:
            tables.append(_row_at(tables[-1], [step]))
        for table, step in zip(reversed(tables), reversed(self.path), strict=True):
            row = with_row(table, *step, row)
        return row


def chosen_row(tracer: Tracer, arms: Sequence[Scope], *results: Tensor) -> ChosenRow | None:
    """The one row in which the arms' results may differ from a table, if there is such a one."""
    inner = (r for r in results if isinstance(r, Traced) and not r.scope.is_open)
    if not any(result.ir_value in tracer.state(RowWrites) for result in inner):
        return None
    readers = [Positions(tracer, arm) for arm in arms]
    found = [_assignment(tracer, *pair) for pair in zip(readers, results, strict=True)]
    tables = [table for table, _ in found if isinstance(table, Traced) and table.scope.is_open]
    if len(tables) < 2 or tables[0].ir_value is not tables[1].ir_value:
        return None
    table, changes = tables[0].of_kind(Kind.TENSOR), [steps for _, steps in found if steps]
    path: Path = []
    for first, *others in zip(*changes, strict=False):
        if any(other[:2] != first[:2] for other in others):
            break
        # The row is now read on both paths, and the condition may be what guards its bounds.
        size = size_of(_row_at(table, path), first.axis)
        if not others and not readers[0].is_within(first.position, size):
            break
        path.append((first.axis, readers[0].at_first_step(first.position)))
    if not path:
        return None
    rows = [steps[len(path) - 1].row if steps else _row_at(table, path) for _, steps in found]
    return ChosenRow(table, path, rows)


def _assignment(tracer: Tracer, positions: Positions, result: Tensor) -> tuple[Tensor, list[_Step]]:
    """What the arm made its result from, and the rows within rows that it replaced."""
    tables: list[Tensor] = []
    steps: list[_Step] = []
    row = result
    while isinstance(row, Traced) and not row.scope.is_open:
        write = tracer.state(RowWrites).get(row.ir_value)
        if write is None or (position := positions.of_number(write.position)) is None:
            break
        if steps and not _is_row(positions, write.table, tables[-1], steps[-1]):
            break
        tables.append(write.table)
        steps.append(_Step(write.axis, position, write.row))
        row = write.row
    return tables[0] if tables else result, steps


def _is_row(positions: Positions, row: Tensor, table: Tensor, step: _Step) -> bool:
    node = row.ir_value.producer() if isinstance(row, Traced) else None
    return (
        node is not None
        and isinstance(table, Traced)
        and is_standard(node, "Gather")
        and node.inputs[0] is table.ir_value
        and node.attributes.get_int("axis", 0) == step.axis
        and positions.of_value(node.inputs[1]) == step.position
    )


def _row_at(table: Tensor, path: Path) -> Tensor:
    for axis, position in path:
        table = apply("Gather", table, position, axis=axis)
    return table
