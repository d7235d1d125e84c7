"""What one chunk of steps does to matrix states, as matrix products.

Within a chunk, a query reads the state that entered, decayed up to its step, and each earlier
write, decayed since then. So with a row for each step::

    reads = (entering * queries) @ S + (between * (queries @ keys.T)) @ values
    S_next = whole * S + (leaving * keys).T @ values

A tensor here has the shape ``[*batch, steps, width]``, and a state ``[*batch, keys, values]``.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxscript_ext.transforms.emitter import Emitter

LEAST_EXPONENT = {ir.DataType.FLOAT: -40.0, ir.DataType.DOUBLE: -300.0}
"""A smaller decay counts as 0, because products with subnormal numbers are several times slower."""


class Query(NamedTuple):
    """What reads the state: a row for each step, and whether it reads after that step's update."""

    rows: ir.Value
    sees_own_step: bool


class WriteRows(NamedTuple):
    """The operands of ``outer(key, value + recall @ S)``."""

    key: ir.Value
    value: ir.Value | None
    recall: Query | None
    """Only that of a state's only write sees its own step, which is then that step's decay."""


@dataclass
class Recurrence:
    """One state, with what its steps write and ask."""

    state: ir.Value
    writes: list[WriteRows]
    queries: list[Query]

    @property
    def operands(self) -> list[ir.Value]:
        written = [value for k, v, r in self.writes for value in (k, v, r and r.rows) if value]
        return [*written, *(query.rows for query in self.queries)]

    def mapped(self, state: ir.Value, new: Callable[[ir.Value], ir.Value]) -> Recurrence:
        """The same recurrence on another state, and on ``new`` of each operand."""
        writes = [
            WriteRows(new(k), v and new(v), r and r._replace(rows=new(r.rows)))
            for k, v, r in self.writes
        ]
        return Recurrence(state, writes, [Query(new(rows), own) for rows, own in self.queries])


class Chunk:
    """A chunk without decay. States that share operands share the work on them."""

    def __init__(self, emit: Emitter, steps: int, like: ir.Value) -> None:
        self._emit, self._steps = emit, steps
        self._dtype = emit.proofs.type_of(like).dtype or ir.DataType.FLOAT
        self._op = functools.cache(emit.op)
        self._later, self._earlier = np.indices((steps, steps))
        self.inverses: list[ir.Value] = []
        """How much each correction depends on the earlier ones. Large entries amplify rounding."""

    def run(self, recurrence: Recurrence) -> list[ir.Value]:
        """The state after the chunk, and then the answer to each query."""
        state = recurrence.state
        writes = [(k, v) for k, v, recall in recurrence.writes if v and not recall]
        for key, value, recall in recurrence.writes:
            if recall:
                wanted = self._read(recall, state, writes)
                wanted = self._op("Add", wanted, value) if value else wanted
                solver = self._inverse(self._products(recall, key))
                writes.append((key, self._op("MatMul", solver, wanted)))
        answers = [self._read(query, state, writes) for query in recurrence.queries]
        return [self._advance(state, writes), *answers]

    def _read(
        self, query: Query, state: ir.Value, writes: Sequence[tuple[ir.Value, ir.Value]]
    ) -> ir.Value:
        total = self._read_entering(query, state)
        for key, value in writes:
            total = self._op("Add", total, self._op("MatMul", self._products(query, key), value))
        return total

    def _inverse(self, lower: ir.Value) -> ir.Value:
        """``(I - A)^-1`` for the part ``A`` below the diagonal, by substitution in growing blocks.

        The shorter ``(I + A)(I + A^2)(I + A^4)...`` cancels badly when keys repeat.
        """
        op, i, j = self._op, self._later, self._earlier

        def joining(size: int) -> ir.Value:
            corner = (i // (2 * size) == j // (2 * size)) & (i // size > j // size)
            return op("Mul", lower, self._table(corner))

        inverse = op("Add", joining(1), self._table(i == j))
        for level in range(1, self._steps.bit_length() - 1):
            inverse = op(
                "Add", inverse, op("MatMul", op("MatMul", inverse, joining(2**level)), inverse)
            )
        self.inverses.append(inverse)
        return inverse

    def _read_entering(self, query: Query, state: ir.Value) -> ir.Value:
        return self._op("MatMul", query.rows, state)

    def _products(self, query: Query, key: ir.Value) -> ir.Value:
        """How much of each step's value each step's query gets."""
        products = self._op("MatMul", query.rows, self._turned(key))
        return self._op("Mul", products, self._between(query.sees_own_step))

    def _between(self, own_step: bool) -> ir.Value:
        return self._table(self._seen(own_step))

    def _advance(self, state: ir.Value, writes: Sequence[tuple[ir.Value, ir.Value]]) -> ir.Value:
        for key, value in writes:
            state = self._op("Add", state, self._op("MatMul", self._leaving(key), value))
        return state

    def _leaving(self, key: ir.Value) -> ir.Value:
        return self._turned(key)

    def _seen(self, own_step: bool) -> np.ndarray:
        seen: np.ndarray = self._later + own_step > self._earlier
        return seen

    def _table(self, numbers: np.ndarray | float) -> ir.Value:
        return self._emit.constant(np.asarray(numbers, self._dtype.numpy()))

    def _turned(self, matrix: ir.Value) -> ir.Value:
        rank = len(self._emit.proofs.required_shape(matrix))
        return self._op("Transpose", matrix, perm=(*range(rank - 2), rank - 1, rank - 2))

    def _last_row(self, matrix: ir.Value) -> ir.Value:
        return self._op("Slice", matrix, (self._steps - 1,), (self._steps,), (-2,))


class DecayingChunk(Chunk):
    """A chunk in which each step has one decay for the whole matrix.

    The logarithms between two steps are added up for each pair. A difference of two running sums
    would lose the digits of a mild decay that follows a strong one.
    """

    def __init__(self, emit: Emitter, steps: int, log_decay: ir.Value) -> None:
        super().__init__(emit, steps, log_decay)
        self._log_decay = self._turned(log_decay)

    def _exp(self, exponent: ir.Value, kept: np.ndarray | bool = True) -> ir.Value:
        """The decay, which is exactly 0 where it is tiny, as after a reset, or is not kept."""
        least = LEAST_EXPONENT[self._dtype]
        decay = self._op("Exp", self._op("Clip", exponent, self._table(least)))
        cut = self._table(np.where(kept, 1.01 * math.exp(least), 2))
        return self._op("Relu", self._op("Sub", decay, cut))

    def _so_far(self, own_step: bool) -> ir.Value:
        return self._op("Mul", self._table(self._seen(own_step)), self._log_decay)

    def _entering(self, own_step: bool) -> ir.Value:
        return self._exp(self._op("ReduceSum", self._so_far(own_step), (-1,)))

    def _between(self, own_step: bool) -> ir.Value:
        sums = self._op("MatMul", self._so_far(own_step), self._table(self._seen(False)))
        return self._exp(sums, self._seen(own_step))

    def _read_entering(self, query: Query, state: ir.Value) -> ir.Value:
        entering = self._entering(query.sees_own_step)
        return self._op("Mul", super()._read_entering(query, state), entering)

    def _leaving(self, key: ir.Value) -> ir.Value:
        return self._op("Mul", self._turned(key), self._last_row(self._between(True)))

    def _advance(self, state: ir.Value, writes: Sequence[tuple[ir.Value, ir.Value]]) -> ir.Value:
        whole = self._last_row(self._entering(True))
        return super()._advance(self._op("Mul", state, whole), writes)


class RowDecayingChunk(Chunk):
    """A chunk in which each row of the matrix has its own decay. Right only where it ``is_mild``.

    The queries are multiplied by the decay so far, and the keys divided by it.
    """

    def __init__(self, emit: Emitter, steps: int, log_decay: ir.Value) -> None:
        super().__init__(emit, steps, log_decay)
        self._log_decay = log_decay

    def is_mild(self) -> ir.Value:
        """Whether the keys can be divided by the decay without overflow or loss of digits."""
        least = self._op("ReduceMin", self._last_row(self._exponent(True)), keepdims=0)
        return self._op("Greater", least, self._table(LEAST_EXPONENT[ir.DataType.FLOAT]))

    def run(self, recurrence: Recurrence) -> list[ir.Value]:
        op = self._op

        def scaled(query: Query) -> Query:
            so_far = op("Exp", self._exponent(query.sees_own_step))
            return query._replace(rows=op("Mul", query.rows, so_far))

        decay = op("Exp", self._exponent(True))
        writes = [
            WriteRows(op("Div", k, decay), v, r and scaled(r)) for k, v, r in recurrence.writes
        ]
        queries = list(map(scaled, recurrence.queries))
        state, *answers = super().run(Recurrence(recurrence.state, writes, queries))
        return [op("Mul", state, self._turned(self._last_row(decay))), *answers]

    def _exponent(self, own_step: bool) -> ir.Value:
        return self._op("MatMul", self._table(self._seen(own_step)), self._log_decay)


def one_step(emit: Emitter, recurrence: Recurrence, log_decay: ir.Value) -> list[ir.Value]:
    """As ``Chunk.run``, for a single step, whose operands have the shape ``[*batch, width]``."""
    state = recurrence.state

    def read(query: Query, so_far: ir.Value) -> ir.Value:
        matrix = so_far if query.sees_own_step else state
        return emit.squeeze(emit.op("MatMul", emit.unsqueeze(query.rows, [-2]), matrix), [-2])

    new = emit.op("Mul", state, emit.unsqueeze(emit.op("Exp", log_decay), [-1]))
    for key, value, recall in recurrence.writes:
        parts = filter(None, [value, recall and read(recall, new)])
        row = emit.unsqueeze(functools.reduce(functools.partial(emit.op, "Add"), parts), [-2])
        new = emit.op("Add", new, emit.op("MatMul", emit.unsqueeze(key, [-1]), row))
    return [new, *(read(query, new) for query in recurrence.queries)]
