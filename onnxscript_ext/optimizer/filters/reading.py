"""Finding the linear system that some states of a Scan form, however its body spells it."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import symbols_of
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.dataflow import needed
from onnxscript_ext.graphs.loops import StateValue
from onnxscript_ext.graphs.producers import original
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.optimizer.filters.linear_maps import (
    NodeReader,
    Sparse,
    batch_of,
    compose,
    linear_operands,
    row_shape,
    total,
)
from onnxscript_ext.optimizer.filters.systems import System, components, grouped
from onnxscript_ext.optimizer.filters.trials import MAX_ELEMENTS, array_of
from onnxscript_ext.optimizer.schedule.steps import Steps

_MAX_STATES = 256


@dataclass
class Lanes:
    """A system, and where the elements of its lanes lie among those of the body's values.

    A place counts the elements of one batch row, through all the values in turn. -1 is padding.
    """

    systems: list[System]
    """One for each of the first steps. The last holds from then on."""
    states: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray
    modes: int
    """A lane's state is ``[parts, modes]``, and no mode feeds another."""
    reads_one: bool
    """Whether a constant is added, which counts as an input of 1 after the others."""


class LinearGroup:
    """States that are linear in each other and in known values, and the nodes that go with them."""

    def __init__(
        self,
        steps: Steps,
        states: list[StateValue],
        given: Container[ir.Value],
        tables: Mapping[ir.Value, np.ndarray],
    ) -> None:
        """Keeps those of the states that are. ``tables`` has coefficients that change at first."""
        self.steps, self.tables, self.states = steps, tables, states
        self._data = {n: linear_operands(steps.context, n, self.is_constant) for n in steps.nodes}
        while True:
            linear = self._linear_values(given)
            kept = [state for state in self.states if state.updated in linear]
            if len(kept) == len(self.states):
                break
            self.states = kept
        updates = needed(steps.nodes, [state.updated for state in kept], given)
        # A readout that widens is cheaper on the results than in the blocks.
        self._driven = {state.inner for state in kept}
        for node in steps.nodes:
            driven = [value for value in reads(node) if value in self._driven]
            fits = driven and node.outputs[0] in linear
            fits = fits and all(v in self._driven or v not in linear for v in reads(node))
            if fits and (node in updates or self._size(*node.outputs) <= self._size(*driven)):
                self._driven.update(node.outputs)
        others = [node for node in steps.nodes if self._driven.isdisjoint(node.outputs)]
        read = [value for node in others for value in reads(node)]
        read += [part.inner for part in steps.view.stacked]
        read += [state.updated for state in steps.view.states if state not in kept]
        if tables:  # The last state is then read off the outputs.
            read += [state.updated for state in kept]
        self.provides = [value for value in dict.fromkeys(read) if value in self._driven]
        self.outputs = list(dict.fromkeys(map(original, self.provides)))
        self.nodes, self.inputs = self._trace_back()

    def is_constant(self, value: ir.Value) -> bool:
        return value in self.tables or self.steps.context.is_foldable(value)

    def _size(self, *values: ir.Value) -> int:
        return sum(math.prod(row_shape(self.steps.context.required_shape(v))) for v in values)

    def _linear_values(self, given: Container[ir.Value]) -> set[ir.Value]:
        linear = {state.inner for state in self.states}
        for node, data in self._data.items():
            known = (v in linear or v in given or v not in self.steps.varying for v in data or ())
            if data and all(known) and not linear.isdisjoint(data):
                linear.update(node.outputs)
        return linear

    def _trace_back(self) -> tuple[list[ir.Node], list[ir.Value]]:
        """The nodes of the system, and its inputs, which are taken where they are narrowest."""
        wanted = dict.fromkeys([*(state.updated for state in self.states), *self.outputs])
        nodes = []
        for node, data in reversed(self._data.items()):
            if data and any(v in wanted and v not in self.tables for v in node.outputs):
                width = max((self._size(v) for v in data if not self.is_constant(v)), default=0)
                if node.outputs[0] in self._driven or width <= self._size(node.outputs[0]):
                    nodes.append(node)
                    wanted.update(dict.fromkeys(data))
        made = self._driven.union(value for node in nodes for value in node.outputs)
        return nodes[::-1], [v for v in wanted if v not in made and not self.is_constant(v)]

    @property
    def trial_sizes(self) -> dict[str, int]:
        """Small sizes for the symbols, at which a mix-up of batch rows would show."""
        steps = self.steps
        shape = steps.context.required_shape(self.states[0].inner)
        sizes = dict.fromkeys(steps.context.symbols([*reads(steps.view.node), *steps.varying]), 2)
        return sizes | {name: 3 for dim in batch_of(shape)[:1] for name in symbols_of(dim)}

    def lanes(self) -> Lanes:
        """Read the coefficients. Raises ``Declined``."""
        terms, inner = self._read(), [state.inner for state in self.states]
        n, m, p = (self._size(*values) for values in (inner, self.inputs, self.outputs))
        # The points are the states, the inputs, the constant 1, and the outputs.
        one, columns = n + m, terms.columns
        rows = np.where(terms.rows < n, terms.rows, terms.rows + m + 1)
        labels = components(one + 1 + p, rows[columns != one], columns[columns != one])
        groups = np.unique(np.concatenate([labels[:n], labels[one + 1 :]]))
        states, inputs, outputs = (
            grouped(part, groups) for part in (labels[:n], labels[n:one], labels[one + 1 :])
        )
        reads_one = bool((columns == one).any()) or not inputs.size
        if reads_one:
            inputs = np.hstack([inputs, np.full((len(groups), 1), m)])
        if not outputs.size:
            outputs = np.full((len(groups), 1), -1)
        inside = (rows < n) & (columns < n)
        states, modes = _by_modes(states, components(n, rows[inside], columns[inside]))
        width, depth = states.shape[1], terms.weights.shape[1]
        shape = depth, len(groups), width + inputs.shape[1], width + outputs.shape[1]
        require(width <= _MAX_STATES and math.prod(shape) <= MAX_ELEMENTS, "it is too large")
        place = np.zeros(len(labels), np.int64)
        for table, first, start in ((states, 0, 0), (inputs, n, width), (outputs, one + 1, width)):
            place[first + table[table >= 0]] = start + np.nonzero(table >= 0)[1]
        whole = np.zeros(shape)
        whole[:, np.searchsorted(groups, labels[rows]), place[columns], place[rows]] = (
            terms.weights.T
        )
        if (whole == whole[:, :1]).all():
            whole = whole[:, :1]
        halves = slice(width), slice(width, None)
        systems = [System(*(step[:, i, j] for j in halves for i in halves)) for step in whole]
        return Lanes(systems, states, inputs, outputs, modes, reads_one)

    def _read(self) -> Sparse:
        """The next states and the outputs, in terms of the states, the inputs and 1."""
        context, sizes = self.steps.context, self.trial_sizes
        first = self.states[0].inner
        batch, dtype = batch_of(context.required_shape(first)), context.type_of(first).dtype
        require(dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE), "blocks would round too much")
        sources = [*(state.inner for state in self.states), *self.inputs]
        for value in (*sources, *(value for node in self.nodes for value in node.outputs)):
            own = batch_of(context.required_shape(value))
            is_alike = own == batch or not (own or value in self._driven)
            require(
                is_alike and context.type_of(value).dtype == dtype, "its batches or types differ"
            )
            require(0 < self._size(value) <= MAX_ELEMENTS // 16, "it is empty or too large")

        def constant(value: ir.Value) -> np.ndarray:
            table = self.tables.get(value)
            table = array_of(context, value, sizes)[None] if table is None else table
            return np.moveaxis(table.astype(np.float64), 0, -1)

        known, start = {}, 0
        for value in sources:
            places = np.arange(self._size(value))
            known[value] = Sparse(places, start + places, np.ones((len(places), 1)))
            start += len(places)

        def terms_of(value: ir.Value) -> Sparse:
            if value in known:
                return known[value]
            places = np.arange(self._size(value))
            return Sparse(places, 0 * places + start, constant(value).reshape(len(places), -1))

        reader = NodeReader(context, sizes, constant)
        for node in self.nodes:
            data = self._data[node] or []
            # A sum over the batch would have dropped it from the shape.
            batches = [
                any(batch_of(context.required_shape(v)) for v in vs) for vs in (data, node.outputs)
            ]
            require(batches[0] <= batches[1], f"{node.op_type} mixes the rows of the batch")
            for output, parts in zip(node.outputs, reader.read(node, data), strict=True):
                known[output] = total([compose(matrix, terms_of(v)) for v, matrix in parts])
        results = [*(state.updated for state in self.states), *self.outputs]
        starts = np.cumsum([0, *map(self._size, results)])
        same = (context.same_shape(state.inner, state.updated) for state in self.states)
        require(all(same), "a state changes its shape")
        pairs = zip(map(terms_of, results), starts, strict=False)
        return total([terms._replace(rows=terms.rows + start) for terms, start in pairs])


def _by_modes(states: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
    """Order each lane's states as ``[parts, modes]``, if it has many small modes."""
    sizes = np.bincount(labels)
    parts = int(sizes.max())
    count, rest = divmod(states.shape[1], parts)
    if (states < 0).any() or rest or count < 4 * parts:
        return states, 1
    # Smaller modes come last, where several may share the place of one.
    order = np.lexsort((labels[states], -sizes[labels[states]]))
    by_mode = np.take_along_axis(states, order, 1).reshape(len(states), count, parts)
    if (labels[by_mode[:, 1:, 0]] == labels[by_mode[:, :-1, -1]]).any():
        return states, 1
    by_mode = np.take_along_axis(by_mode, np.argsort(by_mode[..., :1], axis=1), 1)
    return by_mode.transpose(0, 2, 1).reshape(states.shape), count
