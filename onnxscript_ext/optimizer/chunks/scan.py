"""A Scan over chunks of steps, for matrix states that share a decay."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxscript_ext.optimizer.chunks.arithmetic import (
    LEAST_EXPONENT,
    Chunk,
    DecayingChunk,
    Query,
    Recurrence,
    RowDecayingChunk,
    WriteRows,
    one_step,
)
from onnxscript_ext.optimizer.chunks.operands import TIME, Operands
from onnxscript_ext.optimizer.recognize.labels import Labels, aligned
from onnxscript_ext.optimizer.recognize.matrix_states import KEY, VALUE, MatrixState
from onnxscript_ext.optimizer.recognize.terms import Term
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.transforms.emitter import Emitter, scan_of
from onnxscript_ext.transforms.fragments import Fragment

_MAX_LOG_DECAY = 1e-6
"""A sigmoid may be rounded to just over 1. More growth would amplify what was counted as 0."""

_MAX_INVERSE = 2.5
"""A delta rule that does not diverge stays at 2 or below."""


class ChunkedScan:
    """Emits the Scan, and the conditions under which its results are as accurate as the loop's."""

    def __init__(
        self,
        emit: Emitter,
        steps: Steps,
        over_time: Mapping[ir.Value, ir.Value],
        states: Sequence[MatrixState],
        size: int,
    ) -> None:
        self._emit, self._steps, self._states, self._size = emit, steps, states, size
        first = states[0]
        self._like, self._by_row = first.state.initial, first.decays_by_row
        self._operands = Operands(emit, steps, over_time, first.batch, self._like)
        self._matrix: Labels = (*first.batch, KEY, VALUE)
        self._length = steps.size_sources.size(emit, steps.length)
        self.conditions: list[ir.Value] = []
        self._log_decay = None if first.decay == (Term(),) else self._floored_log_decay(first)
        self._recurrences = list(map(self._recurrence, states))
        wanted = [value for recurrence in self._recurrences for value in recurrence.operands]
        self._inputs = list(dict.fromkeys(filter(None, [*wanted, self._log_decay])))
        initial = [recurrence.state for recurrence in self._recurrences]
        self._results = list(
            scan_of(emit, self._chunk, initial, list(map(self._cut, self._inputs)))
        )
        if any(state.recalls for state in states):
            self._require_at_most(self._results.pop(), _MAX_INVERSE)
        # In a chunk, NaN and infinity would reach earlier steps, and outlive a reset.
        sums = [emit.op("ReduceSum", result, keepdims=0) for result in self._results]
        total = functools.reduce(functools.partial(emit.op, "Add"), sums)
        self.conditions.append(emit.op("Less", emit.op("Abs", total), emit.number(np.inf, total)))

    def _require_at_most(self, value: ir.Value, limit: float) -> None:
        emit = self._emit
        largest = emit.op("ReduceMax", value, keepdims=0)
        self.conditions.append(emit.op("Less", largest, emit.number(limit, value)))

    def _floored_log_decay(self, state: MatrixState) -> ir.Value:
        """The logarithm of the decay, without the -inf of a reset, which times 0 would be NaN."""
        emit = self._emit
        log = self._operands.log_decay(state.decay, state.sizes[KEY] if self._by_row else 1)
        self._require_at_most(log, _MAX_LOG_DECAY)
        total = emit.op("ReduceSum", log, keepdims=0)  # Unlike ReduceMax, it keeps a NaN.
        self.conditions.append(emit.op("Less", total, emit.number(np.inf, log)))
        floor = 10 * min(LEAST_EXPONENT.values())
        return emit.op("Max", log, emit.number(floor, log))

    def _recurrence(self, found: MatrixState) -> Recurrence:
        keys = functools.partial(self._operands.rows, label=KEY, width=found.sizes[KEY])
        values = functools.partial(
            self._operands.rows, label=VALUE, width=found.sizes.get(VALUE, 1)
        )
        writes = [
            WriteRows(
                keys(w.key),
                values(w.value) if w.value else None,
                Query(keys(w.recall), w.recalls_decayed) if w.recall else None,
            )
            for w in found.writes
        ]
        queries = [
            Query(keys(terms), own_step)
            for read in found.reads
            for terms, own_step in ((read.before, False), (read.after, True))
            if terms
        ]
        state = aligned(self._emit, found.state.initial, found.labels, self._matrix)
        return Recurrence(state, writes, queries)

    def _cut(self, rows: ir.Value) -> ir.Value:
        """``[steps, ...]`` as ``[chunks, size, ...]``. Steps of zeros, which do nothing, pad it."""
        emit, size = self._emit, self._size
        _, *shape = emit.proofs.required_shape(rows)
        rows = emit.flip(rows) if self._steps.reverse else rows
        count = (self._steps.length + size - 1) // size
        if count * size != self._steps.length:
            missing = emit.unsqueeze(emit.op("Mod", emit.op("Neg", self._length), size), [0])
            ends = [emit.value([0] * (len(shape) + 1)), missing, emit.value([0] * len(shape))]
            rows = emit.op("Pad", rows, emit.concat(ends, 0))
        # A size of 0 in a Reshape copies that of the axis in its place.
        chunks = emit.op("Reshape", emit.unsqueeze(rows, [0]), [-1, size, *[0] * len(shape)])
        emit.proofs.set_shape(chunks, self._like, (count, size, *shape))
        return chunks

    def _joined(self, emit: Emitter, chunks: ir.Value) -> ir.Value:
        """The reverse of ``_cut``."""
        shape = emit.proofs.required_shape(chunks)[2:]
        rows = emit.squeeze(emit.op("Reshape", chunks, [1, -1, *[0] * len(shape)]), [0])
        rows = emit.op("Slice", rows, [0], emit.unsqueeze(self._length, [0]), [0])
        emit.proofs.set_shape(rows, self._like, (self._steps.length, *shape))
        return emit.flip(rows) if self._steps.reverse else rows

    def _bound(self, inner: Sequence[ir.Value]) -> tuple[list[Recurrence], ir.Value | None]:
        """The recurrences and the logarithm of their decay, on the inputs of a body."""
        new = dict(zip(self._inputs, inner[len(self._states) :], strict=True))
        pairs = zip(self._recurrences, inner, strict=False)
        recurrences = [recurrence.mapped(state, new.__getitem__) for recurrence, state in pairs]
        return recurrences, self._log_decay and new[self._log_decay]

    def _chunk(self, emit: Emitter, *inner: ir.Value) -> list[ir.Value]:
        """The states after a chunk, the answers to their queries, and the largest inverse."""
        count, axis = len(self._states), len(self._matrix) - 2
        moved = [emit.move_axis(rows, 0, axis) for rows in inner[count:]]
        recurrences, log_decay = self._bound([*inner[:count], *moved])
        kind = Chunk if log_decay is None else RowDecayingChunk if self._by_row else DecayingChunk
        chunk = kind(emit, self._size, log_decay or self._like)
        results = _states_first(list(map(chunk.run, recurrences)))
        results[count:] = [emit.move_axis(answer, axis, 0) for answer in results[count:]]
        if peaks := [emit.op("ReduceMax", emit.op("Abs", x), keepdims=0) for x in chunk.inverses]:
            results.append(emit.op("Max", *peaks))
        if not isinstance(chunk, RowDecayingChunk):
            return results
        plain = Emitter(emit.proofs)
        stepped = [*scan_of(plain, self._step, inner[:count], inner[count:])]
        stepped += [plain.number(0, self._like)] if peaks else []
        return (
            Fragment(emit, results, [chunk.is_mild()]).otherwise(Fragment(plain, stepped)).outputs
        )

    def _step(self, emit: Emitter, *inner: ir.Value) -> list[ir.Value]:
        recurrences, log_decay = self._bound(inner)
        assert log_decay is not None
        return _states_first([one_step(emit, recurrence, log_decay) for recurrence in recurrences])

    def finals(self, emit: Emitter) -> dict[ir.Value, ir.Value]:
        """The last value of each state, by its input to the body."""
        return {
            found.state.inner: aligned(emit, final, _only(self._matrix, found.labels), found.labels)
            for found, final in zip(self._states, self._results, strict=False)
        }

    def reads(self, emit: Emitter) -> dict[ir.Value, ir.Value]:
        """Each value of the body that reads a state, for all steps."""
        answers, found = iter(self._results[len(self._states) :]), {}
        add = functools.partial(emit.op, "Add")
        for state in self._states:
            width = state.sizes.get(VALUE, 1)
            for read in state.reads:
                parts = [self._joined(emit, next(answers)) for q in (read.before, read.after) if q]
                total = functools.reduce(add, parts)
                if read.scale:
                    total = emit.op("Mul", total, self._operands.rows(read.scale, VALUE, width))
                if read.rest:
                    total = add(total, self._operands.rows(read.rest, VALUE, width))
                labels = (TIME, *_only((*state.batch, VALUE), read.labels))
                found[read.value] = aligned(emit, total, labels, (TIME, *read.labels))
        return found


def _only(labels: Labels, known: Labels) -> Labels:
    """The labels, with None for the values of a state that is one column."""
    return tuple(label if label in known else None for label in labels)


def _states_first(results: list[list[ir.Value]]) -> list[ir.Value]:
    return [state for state, *_ in results] + [value for _, *rest in results for value in rest]
