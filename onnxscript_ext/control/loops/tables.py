"""Carrying only the rows that a loop reads of a tensor whose rows it assigns.

ONNX's scatters copy the whole tensor, so such a table would cost its full size at every step.

- If a step assigns rows that do not move, each becomes a state of its own. That state may be a
  table in turn, so ``z[0, 1]`` becomes a scalar.
- If it assigns one row that moves with the loop's index, the rows are a stacked output. The last
  few are carried if they are read, and rows ahead are read from the table as it entered.
- If it assigns one row anywhere and reads none, the rows and their positions are stacked.

The table is put together once, after the loop. Any other use of it leaves it as it is.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnxscript_ext.builder.scopes import Scope
from onnxscript_ext.control.loops.loop_node import Body
from onnxscript_ext.control.loops.loop_state import LoopState
from onnxscript_ext.control.positions import Position, Positions
from onnxscript_ext.graphs.dataflow import needed
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, bodies, captures, is_standard
from onnxscript_ext.shapes.types import without_contents
from onnxscript_ext.tensors.axes import merge_axes
from onnxscript_ext.tensors.operands import INT64, cast, operand
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.rows import RowWrite, RowWrites, with_row, with_rows
from onnxscript_ext.tensors.sizes import Number, size_of
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced

Emit = Callable[[LoopState, Body], tuple[list[Tensor], list[Tensor]]]
Later = Callable[[], Tensor]
"""Gives a value after the loop, once the loop's node exists."""

_MAX_LAG = 32


@dataclasses.dataclass(eq=False)
class _State:
    start: Tensor
    inner: Traced
    result: Tensor


class _Read(NamedTuple):
    node: ir.Node
    position: Position
    after: int
    """How many of the step's assignments come before it."""


class _Table(NamedTuple):
    """All that a step does with a state."""

    state: _State
    axis: int
    writes: list[tuple[Position | None, RowWrite]]
    reads: list[_Read]
    measures: list[ir.Node]
    """The nodes that need only its shape."""


def has_tables(carried: LoopState) -> bool:
    """Whether a step ends by assigning a row of some state."""
    results = (slot.result for slot in carried.slots.values())
    writes = carried.tracer.state(RowWrites)
    return any(isinstance(result, Traced) and result.ir_value in writes for result in results)


class Tables:
    """Rewrites a body whose trace has settled, for a loop that runs at least one step."""

    def __init__(self, carried: LoopState, scope: Scope, body: Body, length: Number | None) -> None:
        """``length`` is the number of steps, if the loop cannot end early."""
        self._carried, self._scope, self._body, self._length = carried, scope, body, length
        self._tracer = carried.tracer
        self._positions = Positions(self._tracer, scope)
        slots = [(slot.start, slot.inner, slot.result) for slot in carried.slots.values()]
        self._states = [_State(*parts) for parts in (*slots, *body.extra)]  # type: ignore[arg-type]
        self._stacked = list(body.stacked)
        self._forwarded: dict[ir.Value, ir.Value] = {}
        self._finals: dict[_State, Tensor] = {}
        self._stacks: list[Tensor] = []

    def emit(self, emit: Emit) -> tuple[list[Tensor], list[Tensor]]:
        """Add the loop, and return the final state and the stacks that it had before."""
        finals = [self._split(state) for state in list(self._states)]
        builder = self._tracer.builder
        for graph in (g for n in self._scope.nodes for b in bodies(n) for g in all_graphs(b)):
            builder.captures[graph] = captures(graph)
        bare = copy.copy(self._carried)
        bare.slots = {}
        extra = [(s.start, s.inner, self._current(s.result)) for s in self._states]
        stacked = [self._current(row) for row in self._stacked]
        made, self._stacks = emit(
            bare, dataclasses.replace(self._body, extra=extra, stacked=stacked)
        )
        self._finals = dict(zip(self._states, made, strict=True))
        return [final() for final in finals], self._stacks[: len(self._body.stacked)]

    def _split(self, state: _State) -> Later:
        table = self._table(state)
        later = table and (self._fixed_rows(table) or self._moving_row(table) or self._log(table))
        return later or (lambda: self._finals[state])

    # What a step does with a state

    def _table(self, state: _State) -> _Table | None:
        """None if the step does more than assign, read and measure rows along one axis."""
        written = self._tracer.state(RowWrites)
        chain: list[RowWrite] = []
        versions = [self._value(state.result)]
        while versions[0] is not None and versions[0] in written:
            chain.insert(0, written[versions[0]])
            versions.insert(0, self._value(chain[0].table))
        if not chain or versions[0] is not state.inner.ir_value:
            return None
        axis, dims = chain[0].axis, state.start.dims
        if any(write.axis != axis for write in chain) or not dims or dims != state.inner.dims:
            return None
        if not set(versions).isdisjoint(self._results(but=state)):
            return None
        writes = [(self._positions.of_number(write.position), write) for write in chain]
        table = _Table(state, axis, writes, [], [])
        for node in self._live_nodes():
            for index, value in enumerate(node.inputs):
                if value not in versions or (index == 0 and node.outputs[0] in versions):
                    continue
                if is_standard(node, "Shape", "Size"):
                    table.measures.append(node)
                    continue
                is_row = is_standard(node, "Gather") and index == 0
                if not is_row or node.attributes.get_int("axis", 0) % len(dims) != axis:
                    return None
                if (position := self._positions.of_value(node.inputs[1])) is None:
                    return None
                table.reads.append(_Read(node, position, versions.index(value)))
        is_returned = any(v.is_graph_output() for v in versions if v is not None)
        return None if is_returned else table

    def _results(self, but: _State | None = None) -> list[ir.Value | None]:
        states = (state.result for state in self._states if state is not but)
        return [self._value(result) for result in (*states, *self._stacked, self._body.going)]

    def _live_nodes(self) -> Iterator[ir.Node]:
        for node in reversed(needed(self._scope.nodes, filter(None, self._results()))):
            yield node
            yield from (inner for body in bodies(node) for inner in all_nodes(body))

    def _value(self, tensor: object) -> ir.Value | None:
        """The value that the tensor stands for, now that some reads have been replaced."""
        value = tensor.ir_value if isinstance(tensor, Traced) else None
        while value in self._forwarded:
            value = self._forwarded[value]
        return value

    def _current(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Traced) or tensor.ir_value not in self._forwarded:
            return tensor
        return Traced(self._value(tensor) or tensor.ir_value, tensor.type, self._scope, tensor.kind)

    # The three forms

    def _fixed_rows(self, table: _Table) -> Later | None:
        size = (table.state.start.dims or ())[table.axis]

        def normal(position: Position) -> Position:
            is_last = not position.terms and isinstance(size, int)
            return Position(constant=position.constant % size) if is_last else position

        written = [normal(position) for position, _ in table.writes if position]
        used = list(dict.fromkeys([*written, *(normal(read.position) for read in table.reads)]))
        if len(written) < len(table.writes) or any(map(self._positions.stride, used)):
            return None
        if not self._are_distinct(used):
            return None
        rows, after_each = {}, []
        for position in dict.fromkeys(written):
            rows[position] = self._new_state(table, position)
        after_each.append({position: state.result for position, state in rows.items()})
        for position, (_, write) in zip(written, table.writes, strict=True):
            rows[position].result = write.row
            after_each.append(after_each[-1] | {position: write.row})
        self._drop(table, [after_each[r.after].get(normal(r.position)) for r in table.reads])
        finals = {position: self._split(state) for position, state in rows.items()}

        def final() -> Tensor:
            result = table.state.start
            for position, row in finals.items():
                result = with_row(
                    result, table.axis, self._positions.at_first_step(position), row()
                )
            return result

        return final

    def _are_distinct(self, positions: list[Position]) -> bool:
        """Whether these are all different rows. A negative position could be any other."""
        if len({position.terms for position in positions}) > 1:
            return False
        return (
            len(positions) == 1
            or all(not position.terms and position.constant < 0 for position in positions)
            or all(self._positions.is_at_least(position, 0) for position in positions)
        )

    def _moving_row(self, table: _Table) -> Later | None:
        position = table.writes[0][0]
        if position is None or any(other != position for other, _ in table.writes):
            return None
        stride = self._positions.stride(position)
        if not stride or not self._positions.is_at_least(position, 0):
            return None
        lags = [
            lag for read in table.reads if (lag := self._lag(read, position, stride)) is not None
        ]
        if len(lags) < len(table.reads):
            return None
        rows = [write.row for _, write in table.writes]
        behind: list[_State] = []
        for lag in range(1, max(lags, default=0) + 1):
            behind.append(self._new_state(table, position.plus(Position(constant=stride), -lag)))
            behind[-1].result = behind[-2].inner if lag > 1 else rows[-1]
        replacements: list[Tensor | None] = []
        for read, lag in zip(table.reads, lags, strict=True):
            is_new = read.position == position and read.after > 0
            new = rows[read.after - 1] if is_new else None
            replacements.append(behind[lag - 1].inner if lag else new)
        self._drop(table, replacements)
        stack = self._stack(rows[-1], table.axis)

        def final() -> Tensor:
            start, first = (
                table.state.start.of_kind(Kind.TENSOR),
                self._positions.at_first_step(position),
            )
            size = size_of(start, table.axis)
            is_whole = abs(stride) == 1 and self._length is not None and self._length == size
            if is_whole is True and (first == (0 if stride > 0 else size - 1)) is True:
                in_order: Tensor = stack()[(*[slice(None)] * table.axis, slice(None, None, stride))]
                return in_order
            rows = stack()
            stop = first + stride * size_of(rows, table.axis)
            return with_rows(start, table.axis, apply("Range", first, stop, stride), rows)

        return final

    def _lag(self, read: _Read, written: Position, stride: int) -> int | None:
        """How many steps ago the row was assigned: 0 if in no earlier one, and None if unknown."""
        gap = written.plus(read.position, -1)
        lag, rest = divmod(gap.constant, stride)
        lag = 0 if rest else max(lag, 0)
        # Going up, the last row is read as -1 before any step has assigned it.
        lowest = -1 if stride > 0 and read.after == 0 else 0
        if gap.terms or lag > _MAX_LAG or not self._positions.is_at_least(read.position, lowest):
            return None
        # Going down, a condition may be all that keeps the first step within the table.
        return None if lag and stride < 0 and read.node.graph is not None else lag

    def _log(self, table: _Table) -> Later | None:
        if table.reads:
            return None
        with self._tracer.builder.inside(self._scope):
            positions = cast(operand([write.position for _, write in table.writes]), INT64)
            rows = operand([write.row for _, write in table.writes])
        self._drop(table, [])
        stacks = self._stack(positions, 0), self._stack(rows, 0)

        def final() -> Tensor:
            where, new = (merge_axes(stack(), 0) for stack in stacks)
            start = table.state.start.of_kind(Kind.TENSOR)
            return with_rows(start, table.axis, where, _first_axis_at(new, table.axis))

        return final

    # Edits of the body

    def _new_state(self, table: _Table, position: Position) -> _State:
        """A state that starts as a row of the table, and that so far the step leaves alone."""
        first, whole = self._positions.at_first_step(position), table.state.start
        start = apply("Gather", whole.of_kind(Kind.TENSOR), first, axis=table.axis)
        with self._tracer.builder.inside(self._scope):
            name = f"{table.state.inner.ir_value.name}_row"
            inner = self._tracer.input(name, without_contents(start.type))
        self._states.append(_State(start, inner, inner))
        return self._states[-1]

    def _stack(self, row: Tensor, axis: int) -> Later:
        index = len(self._stacked)
        self._stacked.append(row)
        return lambda: _first_axis_at(self._stacks[index], axis)

    def _drop(self, table: _Table, rows: list[Tensor | None]) -> None:
        """Stop carrying the table. Each read gets a row, or None for that of the first table."""
        self._states.remove(table.state)
        pairs = list(zip(table.reads, rows, strict=True))
        for node in (*table.measures, *(read.node for read, row in pairs if row is None)):
            node.replace_input_with(
                0, self._tracer.value_of(table.state.start.of_kind(Kind.TENSOR))
            )
        for read, row in pairs:
            if row is not None:
                self._forward(read.node, self._value(row) or self._tracer.value_of(row))

    def _forward(self, node: ir.Node, row: ir.Value) -> None:
        """Have the users of a read take this row."""
        (old,) = node.outputs
        self._forwarded[old] = row
        for user, index in list(old.uses()):
            user.replace_input_with(index, row)
        if node.graph is not None and not old.is_graph_output():
            node.graph.remove(node, safe=True)
            return
        node.op_type = "Identity"
        node.attributes.clear()
        node.resize_inputs(1)
        node.replace_input_with(0, row)


def _first_axis_at(tensor: Tensor, axis: int) -> Tensor:
    order = list(range(1, len(tensor.dims or ())))
    return apply("Transpose", tensor, perm=[*order[:axis], 0, *order[axis:]]) if axis else tensor
