"""Writing a linear system as matrix products over blocks of steps."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, maximum, product
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.optimizer.filters.systems import System, lift, whitening
from onnxscript_ext.transforms.emitter import Emitter, scan_of
from onnxscript_ext.transforms.size_sources import axis_size

_HEADROOM = 1e12  # Weights nearer to the subnormal numbers would make some, which are slow.
_SLOW_DECAY = 0.99
_HEAD_BLOCK = 128
_MAX_BLOCKED_CARRY = 16


def reshaped(
    emit: Emitter, value: ir.Value, target: Sequence[int], shape: Sequence[Dim]
) -> ir.Value:
    """A Reshape of a tensor that is not empty, whose result is known to have this shape."""
    if emit.proofs.shape_of(value) == tuple(shape):
        return value
    return _typed(emit, emit.op("Reshape", value, target), shape)


def _typed(emit: Emitter, value: ir.Value, shape: Sequence[Dim]) -> ir.Value:
    emit.proofs.set_shape(value, value, shape)
    return value


class BlockTables:
    """A system's tables. A block's outputs are linear in its inputs and in the state before it.

    Those states follow a linear system too, with a step for each block. If it is small, it runs in
    blocks as well. First steps that have coefficients of their own make up the ``head``.
    """

    def __init__(
        self, context: Context, systems: list[System], modes: int, dtype: np.dtype, whiten: bool
    ) -> None:
        self.modes, self.dtype = modes, dtype
        self.basis = whitening(systems[-1]) if whiten else None
        *head, self.system = [s.in_basis(*self.basis) for s in systems] if self.basis else systems
        self.lanes, m, n = self.system.B.shape
        p = self.system.C.shape[-1]
        self.is_blocked_twice = self.lanes == 1 and n <= _MAX_BLOCKED_CARRY
        # A block costs m * p for each of its steps, against a carry that it shares among them.
        best = math.sqrt((4096 if self.is_blocked_twice else 1024 + n * n / modes) / (m * p))
        self.length = int(np.clip(2 ** round(math.log2(best)), 4, 64))
        count = max(int(_HEAD_BLOCK / math.sqrt(m * p)), 1)
        powers = self.length * n * n // modes * (not head)
        block = (n + self.length * m) * (n + self.length * p)
        first = math.ceil(len(head) / count) * (n + count * m) * (n + count * p)
        carried = (16 if n <= 8 else 8) * self.is_blocked_twice
        self.weights = self.lanes * (block + first + carried * n * (carried + 2) * n)
        """About how many elements of the tables a run reads, however short it is."""
        self.bytes = (self.weights + self.lanes * powers) * dtype.itemsize
        context.require_room(self.bytes)
        self.head = [lift(head[k : k + count]) for k in range(0, len(head), count)]
        self.levels = [lift([self.system] * self.length)]
        if carried:
            self.levels.append(lift([self.levels[0].carry()] * carried))

    @functools.cached_property
    def powers(self) -> np.ndarray:
        """``A`` to the powers from 0 to a block's length less 1, as ``compact`` gives them."""
        power, found = self.system.carry().B, []
        for _ in range(self.length):
            found.append(self.compact(power))
            power = power @ self.system.A
        return np.stack(found)

    def compact(self, matrix: np.ndarray) -> np.ndarray:
        """A transition, without its zeros between modes.

        Row k then holds the factors for the state rolled by k parts.
        """
        if self.modes == 1:
            return matrix
        places = np.arange(matrix.shape[-1])
        shifts = range(0, len(places), self.modes)
        return np.stack([matrix[:, np.roll(places, -shift), places] for shift in shifts], 1)


class BlockWriter:
    """Emits the blocks. A state is ``[lanes, rows, n]``, and inputs are ``[lanes, rows, T, m]``.

    With one lane, that axis is left out.
    """

    def __init__(self, emit: Emitter, tables: BlockTables) -> None:
        self._emit, self._tables = emit, tables
        self._time = 1 + (tables.lanes > 1)
        self._shape = emit.proofs.required_shape

    def run(self, state: ir.Value, inputs: ir.Value) -> tuple[ir.Value | None, ir.Value]:
        """The last state, unless the system has a head, and the outputs over time."""
        emit, tables, time = self._emit, self._tables, self._time
        *lead, length, _ = self._shape(inputs)
        p = tables.system.C.shape[-1]
        count = axis_size(emit, inputs, time)
        if tables.basis:
            state = self._times(state, tables.basis[0])
        final = None
        if tables.head:
            outputs = self._after_head(state, inputs, count)
        else:
            blocks = self._blocks(0, inputs, count)
            starts, outputs = self._level(0, state, blocks)
            final = self._last_state(blocks, starts, count)
        outputs = emit.op("Reshape", outputs, [*[0] * time, -1, p])
        _typed(emit, outputs, (*lead, length + tables.length, p))
        return final, _typed(
            emit, emit.op("Slice", outputs, [0], count, [time]), (*lead, length, p)
        )

    def _table(self, array: np.ndarray, dtype: np.dtype | None = None) -> ir.Value:
        rounded = array.astype(dtype or self._tables.dtype)
        require(bool(np.isfinite(rounded).all()), "its powers overflow")
        rounded[np.abs(rounded) < np.finfo(rounded.dtype).tiny * _HEADROOM] = 0
        return self._emit.constant(rounded)

    def _lane_table(self, array: np.ndarray, dtype: np.dtype | None = None) -> ir.Value:
        return self._table(array if self._time == 2 else array[0], dtype)

    def _times(self, value: ir.Value, matrix: np.ndarray) -> ir.Value:
        emit, shape = self._emit, self._shape(value)
        if len(shape) < 4:
            return emit.op("MatMul", value, self._lane_table(matrix))
        rows = (shape[0], product(shape[1:3]), shape[3])  # One product a lane, not one a row.
        result = self._times(reshaped(emit, value, [0, -1, matrix.shape[1]], rows), matrix)
        target = emit.concat(
            [emit.op("Slice", emit.op("Shape", value), [0], [3]), emit.value([-1])], 0
        )
        return _typed(emit, emit.op("Reshape", result, target), (*shape[:3], matrix.shape[-1]))

    def _pads(self, steps: int, others: int) -> list[int]:
        """A vector as Pad takes it, with ``steps`` for the end of the time axis.

        Arithmetic on such vectors spares a Concat, and on a short sequence each node shows.
        """
        return [*[others] * (2 * self._time + 2), steps, others]

    def _blocks(self, level: int, inputs: ir.Value, count: ir.Value) -> ir.Value:
        """The inputs in blocks. The last is never full, so that the last state lies within it."""
        emit, flat = self._emit, self._tables.levels[level].B.shape[1]
        *lead, length, width = self._shape(inputs)
        size = flat // int(width)  # type: ignore[arg-type]
        number = length // size + 1
        pads = emit.op("Sub", self._pads(size, 0), emit.op("Mod", count, self._pads(size, 1)))
        padded = _typed(emit, emit.op("Pad", inputs, pads), (*lead, number * size, width))
        return reshaped(emit, padded, [*[0] * self._time, -1, flat], (*lead, number, flat))

    def _level(self, level: int, state: ir.Value, blocks: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The state before each block, and the outputs in blocks."""
        emit, time, (A, B, C, D) = self._emit, self._time, self._tables.levels[level]
        *lead, number, _ = self._shape(blocks)
        added = self._times(blocks, B)
        if level + 1 < len(self._tables.levels):
            count = axis_size(emit, added, time)
            _, starts = self._level(level + 1, state, self._blocks(level + 1, added, count))
            starts = emit.op("Reshape", starts, [*[0] * time, -1, A.shape[-1]])
            _typed(emit, starts, (*lead, number + 1, A.shape[-1]))
            starts = _typed(emit, emit.op("Slice", starts, [0], count, [time]), self._shape(added))
        else:
            starts = self._carry(A, state, added)
        both = emit.concat([starts, blocks], -1)
        return starts, self._times(both, np.concatenate([C, D], 1))

    def _carry(self, matrix: np.ndarray, state: ir.Value, added: ir.Value) -> ir.Value:
        """The state before each block, by a Scan."""
        emit, tables = self._emit, self._tables
        # What barely decays would gather the rounding of the matrix, block after block.
        is_slow = np.abs(np.linalg.eigvals(matrix)).max() > _SLOW_DECAY
        dtype = np.dtype(np.float64) if is_slow else tables.dtype
        factors = self._lane_table(tables.compact(matrix), dtype)

        def cast(value: ir.Value, to: np.dtype) -> ir.Value:
            needless = dtype == tables.dtype
            return value if needless else emit.op("Cast", value, to=ir.DataType.from_numpy(to))

        rolls = self._rolls(factors)

        def step(body: Emitter, s: ir.Value, x: ir.Value) -> list[ir.Value]:
            if self._time == tables.modes == 1:
                return [body.op("Gemm", s, factors, x), s]
            return [body.op("Add", self._advance(body, s, rolls), x), s]

        stack = emit.move_axis(cast(added, dtype), self._time, 0)
        _, starts = scan_of(emit, step, [cast(state, dtype)], [stack])
        starts = emit.move_axis(cast(starts, tables.dtype), 0, self._time)
        return _typed(emit, starts, self._shape(added))

    def _rolls(self, factors: ir.Value) -> list[ir.Value]:
        """A compact transition, taken apart for ``_advance``."""
        parts = self._tables.system.A.shape[-1] // self._tables.modes
        if self._tables.modes == 1:
            return [factors]
        return [self._emit.cut(factors, -2, k, k + 1) for k in range(parts)]

    def _advance(self, emit: Emitter, state: ir.Value, rolls: list[ir.Value]) -> ir.Value:
        modes = self._tables.modes
        if modes == 1:
            return emit.op("MatMul", state, rolls[0])
        result = emit.op("Mul", state, rolls[0])
        for k, factor in enumerate(rolls[1:], 1):
            ends = (k * modes, len(rolls) * modes), (0, k * modes)
            rolled = emit.concat([emit.cut(state, -1, *end) for end in ends], -1)
            result = emit.op("Add", result, emit.op("Mul", rolled, factor))
        return result

    def _last_state(self, blocks: ir.Value, starts: ir.Value, count: ir.Value) -> ir.Value:
        emit, tables, time = self._emit, self._tables, self._time
        m, gains = tables.system.B.shape[1], tables.levels[0].B
        rest = emit.op("Mod", count, [tables.length])
        powers = self._table(tables.powers if time == 2 else tables.powers[:, 0])
        power = emit.op("Gather", powers, emit.squeeze(rest, [0]))
        start, block = (emit.op("Gather", value, -1, axis=time) for value in (starts, blocks))
        # Rolled to the block's end, the last steps add just what they would add to a whole block.
        split = emit.op("Mul", rest, [m]) if m > 1 else rest
        ends = (split, [TO_THE_END]), ([0], split)
        rolled = emit.concat([emit.op("Slice", block, *end, [-1]) for end in ends], -1)
        added = self._times(_typed(emit, rolled, self._shape(block)), gains)
        final = emit.op("Add", self._advance(emit, start, self._rolls(power)), added)
        return self._times(final, tables.basis[1]) if tables.basis else final

    def _after_head(self, state: ir.Value, inputs: ir.Value, count: ir.Value) -> ir.Value:
        """The outputs of the head and of the blocks after it, flat and with steps to spare."""
        emit, time, tables = self._emit, self._time, self._tables
        (*lead, length, _), m = self._shape(inputs), tables.system.B.shape[1]
        p, size = tables.system.C.shape[-1], sum(part.B.shape[1] for part in tables.head) // m
        # One Pad makes whole blocks of the steps after the head, and at least one.
        block, number = tables.length, maximum(length - size - 1, 0) // tables.length + 1
        total, missing = size + number * block, emit.op("Sub", self._pads(size + block, 0), count)
        pads = emit.op("Max", missing, emit.op("Mod", missing, self._pads(block, 1)))
        padded = _typed(emit, emit.op("Pad", inputs, pads), (*lead, total, m))
        flat = reshaped(emit, padded, [*[0] * time, -1], (*lead, total * m))
        outputs, start = [], 0
        for A, B, C, D in tables.head:
            part = emit.op("Slice", flat, [start], [start := start + B.shape[1]], [-1])
            both = emit.concat([state, _typed(emit, part, (*lead, B.shape[1]))], -1)
            outputs.append(self._times(both, np.concatenate([C, D], 1)))
            state = self._times(both, np.concatenate([A, B], 1))
        later = emit.op("Slice", flat, [start], [TO_THE_END], [-1])
        blocks = reshaped(emit, later, [*[0] * time, -1, block * m], (*lead, number, block * m))
        _, results = self._level(0, state, blocks)
        outputs.append(reshaped(emit, results, [*[0] * time, -1], (*lead, number * block * p)))
        return emit.concat(outputs, -1)
