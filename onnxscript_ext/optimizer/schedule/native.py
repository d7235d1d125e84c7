"""Running a recognised cell as ONNX's LSTM, GRU or RNN operator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, product
from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.graphs.loops import StateValue
from onnxscript_ext.graphs.producers import original
from onnxscript_ext.optimizer.recognize.cells import Gate, RecognizedCell, Recognizer
from onnxscript_ext.optimizer.recognize.masks import Mask, choices
from onnxscript_ext.optimizer.recognize.polynomials import Columns, WeightBlock
from onnxscript_ext.optimizer.recognize.reader import Reader
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.optimizer.schedule.timeline import Timeline
from onnxscript_ext.targets.lowerings.recurrent import misread
from onnxscript_ext.transforms.emitter import Emitter


class NativeCell:
    """A ``Solution`` for the states of a cell."""

    rule = "native"

    def __init__(self, steps: Steps, recognizer: Recognizer, state: StateValue) -> None:
        """Raises ``Declined`` unless ``state`` is the hidden state of a cell."""
        self._steps, self._context, self._reader = steps, steps.context, recognizer.reader
        cell = self._cell = recognizer.cell(state)
        self.name, self.states = cell.op_type, cell.states
        dtype = self._context.type_of(state.inner).dtype
        require(dtype == ir.DataType.FLOAT, f"onnxruntime has no {cell.op_type} for {dtype}")
        for name in misread(self._context.target, cell.op_type, cell.attributes):
            raise Declined(f"the runtime does not follow the `{name}` of {cell.op_type}")
        require(any(gate.recurrent for gate in cell.gates), "no gate reads the state")
        self._hidden, self._rows = self._reader.width(state.inner), self._reader.rows(state.inner)
        self._sources = _sources(cell)
        require(bool(self._sources), "no gate reads an input")
        per_row = [*(part.inner for part in cell.states), *self._sources]
        require(all(map(self._context.required_shape, per_row)), "it works on scalars")
        self._all_rows = list(map(self._reader.rows, per_row))
        if cell.mask is not None:
            # The lengths are checked before the operator runs, so they cannot depend on a cell.
            inputs = steps.closure((part.inner for part in steps.view.scanned), wide=True)
            require(cell.mask.condition in inputs, "its mask does not follow from the inputs")
            self._all_rows.append(product(self._context.required_shape(cell.mask.condition)))
        self._copies = [v for node in steps.nodes for v in node.outputs if self._is_output(v)]
        self.provides = [state.inner, original(state.updated), *self._copies]

    def _is_output(self, value: ir.Value) -> bool:
        """Whether the value is the operator's output: the new state, or zero in a skipped step."""
        reader, cell = self._reader, self._cell
        try:
            if (reader.rows(value), reader.width(value)) != (self._rows, self._hidden):
                return False
            if cell.mask is None:
                return reader.whole(value) == cell.hidden
            return any(
                mask == cell.mask and skipped is None and self._is_new_state(stepped)
                for mask, stepped, skipped in choices(self._context, value)
            )
        except Declined:
            return False

    def _is_new_state(self, value: ir.Value) -> bool:
        if value is original(self.states[0].updated):
            return True
        return self._reader.whole(value) == self._cell.hidden

    def emit(self, timeline: Timeline) -> None:
        emit, cell, length = timeline.emit, self._cell, self._steps.length
        facts = self._context.inferencer
        # On an empty input onnxruntime's kernels abort the process.
        filled = [dim for dim in (length, self._rows) if not facts.less_equal(1, dim)]
        timeline.demand(False if 0 in filled else not filled or None, "Less", (0,), tuple(filled))
        for rows in dict.fromkeys(self._all_rows):
            timeline.demand(facts.equal(rows, self._rows), "Equal", (rows,), (self._rows,))

        parts = [
            emit.cut(_as_matrices(emit, timeline.get(value)), 2, columns.start, columns.stop)
            for value, columns in self._sources.items()
        ]
        initial = [_as_matrices(emit, emit.unsqueeze(s.initial, [0])) for s in cell.states]
        running, lengths = _lengths(timeline, cell.mask) if cell.mask else (None, None)
        weights = _Packer(emit, self._reader, self._sources, self._hidden).pack(cell.gates)
        attributes = {**cell.attributes, "hidden_size": self._hidden}
        if reverse := self._steps.reverse:
            attributes["direction"] = "reverse"
        inputs = [emit.concat(parts, 2), *weights, lengths, *initial]
        stacked, *lasts = emit.outputs_of(cell.op_type, inputs, attributes, 1 + len(initial))
        timeline.held.append((stacked, (self._rows, len(cell.gates) * self._hidden)))

        outputs = updated = emit.squeeze(stacked, [1])
        if running is not None:
            # The operators give zeros for the state of a row that never runs.
            ran = emit.op("Slice", running, [0], [1], [0])
            lasts = [emit.op("Where", ran, *pair) for pair in zip(lasts, initial, strict=True)]
            updated = emit.op("Where", running, outputs, initial[0] if reverse else lasts[0])
        finals = [
            emit.squeeze(self._shaped(emit, last, state.inner), [0])
            for state, last in zip(cell.states, lasts, strict=True)
        ]
        for value in self._copies:
            timeline.put(value, self._shaped(emit, outputs, value))
        timeline.solve(cell.states[0], self._shaped(emit, updated, cell.states[0].inner), finals[0])
        timeline.finals.update(zip((state.inner for state in cell.states), finals, strict=True))

    def _shaped(self, emit: Emitter, matrices: ir.Value, like: ir.Value) -> ir.Value:
        """Give each matrix of a stack the shape of ``like``."""
        leading = self._context.required_shape(like)[:-1]
        if not leading:
            return emit.squeeze(matrices, [1])
        return emit.unsqueeze(matrices, _unit_axes(leading))


def _unit_axes(leading: Sequence[Dim | None]) -> list[int]:
    """The axes of a stack that lie between its first and its last, but for that of the batch."""
    batch = next((axis for axis, dim in enumerate(leading) if dim != 1), 0)
    return [axis + 1 for axis in range(len(leading)) if axis != batch]


def _as_matrices(emit: Emitter, stack: ir.Value) -> ir.Value:
    """Give a stack the shape [count, batch, width]."""
    leading = emit.proofs.required_shape(stack)[1:-1]
    return emit.squeeze(stack, _unit_axes(leading)) if leading else emit.unsqueeze(stack, [1])


def _sources(cell: RecognizedCell) -> dict[ir.Value, range]:
    """The inputs of the gates, and the columns of each that they read."""
    sources: dict[ir.Value, range] = {}
    for gate in cell.gates:
        for _, columns, _ in gate.inputs:
            seen = sources.get(columns.value, columns)
            sources[columns.value] = range(
                min(seen.start, columns.start), max(seen.stop, columns.stop)
            )
    return sources


def _lengths(timeline: Timeline, mask: Mask) -> tuple[ir.Value, ir.Value]:
    """Which rows run at each step, in the shape [steps, batch, 1]; and for how many steps.

    The operators can only skip the end of a row, so it becomes a condition that none restarts.
    """
    emit, shape = timeline.emit, timeline.context.required_shape(mask.condition)
    running = timeline.get(mask.condition)
    require(sum(dim != 1 for dim in shape) <= 1, "its mask is not a vector")
    running = emit.squeeze(running, _unit_axes(shape)) if shape else emit.unsqueeze(running, [1])
    if mask.keeps:
        running = emit.op("Not", running)
    ones = emit.op("Cast", running, to=ir.DataType.INT32)
    earlier, later = (emit.op("Slice", ones, [a], [b], [0]) for a, b in ((0, -1), (1, TO_THE_END)))
    restarts = emit.op("NonZero", emit.op("Less", earlier, later))
    timeline.conditions.append(emit.op("Equal", emit.op("Size", restarts), 0))
    return emit.unsqueeze(running, [2]), emit.sum(ones, 0)


class _Packer:
    """Builds an operator's W, R and B from the weights of the body, which stay stored once."""

    def __init__(
        self, emit: Emitter, reader: Reader, sources: dict[ir.Value, range], hidden: int
    ) -> None:
        self._emit, self._reader, self._sources, self._hidden = emit, reader, sources, hidden

    def pack(self, gates: list[Gate]) -> list[ir.Value]:
        biases = [gate.biases for gate in gates] + [gate.reset_biases for gate in gates]
        groups = (
            [self._input_weights(gate) for gate in gates],
            [self._recurrent_weights(gate) for gate in gates],
            [self._bias(terms) for terms in biases],
        )
        return [self._emit.unsqueeze(self._emit.concat(group, 0), [0]) for group in groups]

    def _input_weights(self, gate: Gate) -> ir.Value:
        parts = []
        for value, span in self._sources.items():
            terms = [
                (factor, self._placed(columns, block, span))
                for factor, columns, block in gate.inputs
                if columns.value is value
            ]
            parts.append(self._sum(terms, self._hidden, len(span)))
        return self._emit.concat(parts, 1)

    def _placed(self, columns: Columns, block: WeightBlock | None, span: range) -> ir.Value:
        """The matrix that takes a span of a source's columns to the gate."""
        before, after = columns.start - span.start, span.stop - columns.stop
        if block is None:
            return self._emit.op("EyeLike", self._filled(0, self._hidden, len(span)), k=before)
        left, right = ([self._filled(0, self._hidden, n)] if n else [] for n in (before, after))
        return self._emit.concat([*left, self._matrix(block), *right], 1)

    def _recurrent_weights(self, gate: Gate) -> ir.Value:
        terms = [(factor, self._matrix(block)) for factor, block in gate.recurrent]
        return self._sum(terms, self._hidden, self._hidden)

    def _matrix(self, block: WeightBlock) -> ir.Value:
        """The block, with a row for each output."""
        emit, weight = self._emit, block.weight
        weight = emit.squeeze(weight, range(len(emit.proofs.required_shape(weight)) - 2))
        axis = 0 if block.outputs_first else 1
        weight = emit.cut(weight, axis, block.outputs.start, block.outputs.stop)
        weight = emit.cut(weight, 1 - axis, block.inputs.start, block.inputs.stop)
        return emit.move_axis(weight, axis, 0)

    def _bias(self, terms: list[tuple[float, Columns | None]]) -> ir.Value:
        return self._sum([(factor, self._vector(part)) for factor, part in terms], self._hidden)

    def _vector(self, columns: Columns | None) -> ir.Value:
        if columns is None:
            return self._filled(1, self._hidden)
        flat = columns.value
        if len(self._emit.proofs.required_shape(flat)) != 1:
            flat = self._emit.op("Reshape", flat, [self._reader.width(flat)])
        return self._emit.cut(flat, 0, columns.start, columns.stop)

    def _sum(self, terms: list[tuple[float, ir.Value]], *shape: int) -> ir.Value:
        emit = self._emit
        values = [v if k == 1 else emit.op("Mul", v, emit.number(k, v)) for k, v in terms]
        return reduce(lambda a, b: emit.op("Add", a, b), values or [self._filled(0, *shape)])

    def _filled(self, number: float, *shape: int) -> ir.Value:
        value = ir.tensor(np.array([number], np.float32))
        return self._emit.op("ConstantOfShape", shape, value=value)
