"""Finding the rows that unrolled steps read, and the step to which each value belongs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.constants import fixed_constant_of
from onnxscript_ext.graphs.producers import input_of, operands
from onnxscript_ext.graphs.tensors import is_readable
from onnxscript_ext.graphs.walk import is_standard, reads
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import constants

_READERS = ("Gather", "SequenceAt", "Slice", "Split")


class Series(NamedTuple):
    """An axis of a tensor that is read one row at a time."""

    tensor: ir.Value
    axis: int
    keeps_axis: bool
    """Whether a row still has the axis, with size 1."""


class Row(NamedTuple):
    """One row of a series, counted from the front."""

    series: Series
    position: int


def contents(value: ir.Value | None) -> np.ndarray | None:
    """The array of a constant, of any size."""
    tensor = None if value is None else fixed_constant_of(value)
    return tensor.numpy() if tensor is not None and is_readable(tensor) else None


def reads_many_rows(graph: ir.Graph, least: int) -> bool:
    """Whether some tensor may be cut into ``least`` rows. This is quick, and needs no types."""
    counts: Counter[ir.Value | None] = Counter()
    for node in graph:
        if is_standard(node, *_READERS):
            counts[input_of(node, 0)] += len(node.outputs)
    return any(count >= least for count in counts.values())


class SeriesFinder:
    """Finds the rows in a graph, again after each change, and studies each node only once."""

    def __init__(self, proofs: Proofs, graph: ir.Graph) -> None:
        self._proofs, self._graph = proofs, graph
        self._known: dict[tuple[ir.Node, ir.Value | None], list[tuple[ir.Value, Row]]] = {}

    def groups(self, least: int) -> list[dict[ir.Value, Row]]:
        """The rows of the series of which ``least`` are read, grouped by the series' length."""
        found: dict[Series, dict[ir.Value, Row]] = defaultdict(dict)
        for node in self._graph:
            if node.op_type in _READERS and node.inputs:
                if (key := (node, node.inputs[0])) not in self._known:
                    self._known[key] = list(rows_of(self._proofs, node))
                for value, row in self._known[key]:
                    found[row.series][value] = row
        groups: dict[Hashable, dict[ir.Value, Row]] = defaultdict(dict)
        for series, rows in found.items():
            if len({row.position for row in rows.values()}) >= least:
                groups[(self._proofs.shape_of(series.tensor) or ())[series.axis]].update(rows)
        return list(groups.values())


def rows_of(proofs: Proofs, node: ir.Node) -> Iterator[tuple[ir.Value, Row]]:
    """Each output of the node that is one fixed row of its input."""
    if not is_standard(node, "Gather", "Slice", "Split"):
        return
    tensor, *others = operands(node)
    shape = proofs.shape_of(tensor)
    numbers = [constants(proofs.type_of(value).data) for value in others]
    if not shape or None in numbers:
        return
    if node.op_type == "Slice":
        if len(others) < 3 or len(others) != len(node.inputs) - 1:
            return
        if any(len(entry or ()) != 1 for entry in numbers):
            return
        start, stop, axis, stride, *_ = *(entry[0] for entry in numbers if entry), 1
    else:
        axis = node.attributes.get_int("axis", 0)
    axis %= len(shape)
    size, series = shape[axis], Series(tensor, axis, True)
    if node.op_type == "Gather":
        index, rank = numbers[0] or (), proofs.type_of(others[0]).rank
        if len(index) == 1 and rank in (0, 1):
            position = index[0] + size if index[0] < 0 and isinstance(size, int) else index[0]
            if position >= 0 and (not isinstance(size, int) or position < size):
                yield node.outputs[0], Row(Series(tensor, axis, rank == 1), position)
    elif node.op_type == "Slice":
        if isinstance(size, int) and stride == 1 and len(taken := range(size)[start:stop]) == 1:
            yield node.outputs[0], Row(series, taken[0])
    elif all(proofs.shape_of(v) == (*shape[:axis], 1, *shape[axis + 1 :]) for v in node.outputs):
        yield from ((value, Row(series, k)) for k, value in enumerate(node.outputs))


class StepOrder:
    """Puts each value in the step of the last row that it depends on.

    Steps are numbered by the position of their row, which is negated if they run backwards. So the
    next step always has the next number. A value that depends on no row is in no step.
    """

    def __init__(self, graph: ir.Graph, rows: Mapping[ir.Value, Row], reverse: bool) -> None:
        self.reverse = reverse
        self.step_of: dict[ir.Value, int] = {}
        self.rows: dict[ir.Value, Row] = {}
        """The rows of the tensors that exist before the first step."""
        self.nodes: dict[int, list[ir.Node]] = defaultdict(list)
        """The nodes of each step, without those that only read a row."""
        self._values: dict[tuple[Series, int], ir.Value] = {}
        for node in graph:
            steps = [self.step_of[value] for value in reads(node) if value in self.step_of]
            # Exporters take a size from one step and use it in all.
            if steps and not is_standard(node, "Shape", "Size"):
                self.step_of.update(dict.fromkeys(node.outputs, max(steps)))
                self.nodes[max(steps)].append(node)
                continue
            for value in filter(rows.__contains__, node.outputs):
                series, position = self.rows[value] = rows[value]
                step = self.step_of[value] = self.position(position)
                self._values[series, step] = value

    def position(self, step: int) -> int:
        """The position of the row that a step reads."""
        return -step if self.reverse else step

    def row(self, series: Series, step: int) -> ir.Value | None:
        """The row of a series for one step, if the graph reads it."""
        return self._values.get((series, step))
