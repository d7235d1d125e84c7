"""The ``Solution`` for a linear group: its values laid out in lanes, run in blocks, and tried."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, evaluate, product
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.producers import original
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.optimizer.filters.blocks import BlockTables, BlockWriter, reshaped
from onnxscript_ext.optimizer.filters.linear_maps import batch_of, row_shape
from onnxscript_ext.optimizer.filters.reading import LinearGroup
from onnxscript_ext.optimizer.filters.trials import Trial, run_steps, type_over_time
from onnxscript_ext.optimizer.schedule.timeline import Timeline
from onnxscript_ext.shapes.proofs import Shape
from onnxscript_ext.transforms.emitter import Emitter

_MAX_RADIUS = 1 + 1e-4  # A pole on the unit circle may be rounded to lie beyond it.
_TRIAL_STEPS, _TRIAL_ELEMENTS = 2500, 2**21
_MAX_LOSS = 2
_ALLOWED_ERROR = {"float32": 4e-6, "float64": 1e-10}
_NODES_OF_BLOCKS, _NODES_OF_STATE = 40, 8
"""The blocks, and each state's way into them, take about as long as so many nodes of the body."""

_ELEMENTS_OF_NODE = 4096
"""Reading so many elements takes about as long as one more node."""


class Filter:
    """Solves a linear system with constant coefficients by matrix products over blocks of steps."""

    rule = "filter"

    def __init__(self, group: LinearGroup) -> None:
        self._group, self.states, self.provides = group, group.states, group.provides
        context, first = group.steps.context, group.states[0].inner
        self._lanes = lanes = group.lanes()
        matrix = lanes.systems[-1].A
        is_simple = matrix.shape[-1] == 1 or bool((matrix == np.eye(matrix.shape[-1])).all())
        is_simple &= len(lanes.systems) == 1
        require(not is_simple, "it is an average or a sum, which `blocks` and CumSum do")
        radius = float(np.abs(np.linalg.eigvals(matrix)).max())
        require(radius <= _MAX_RADIUS, "it has a pole outside the unit circle")
        self._batch = batch_of(context.required_shape(first))
        self._dtype = require(context.type_of(first).dtype, "its type is not known").numpy()
        self._choose_tables()
        context.tables[self] = self._tables.bytes
        self.name = (
            f"{', '.join(f'`{state.inner.name}`' for state in self.states)} proved linear, in "
            f"blocks of {self._tables.length} steps, guarded against short and non-finite inputs"
        )

    def _choose_tables(self) -> None:
        """Take the basis that is nearest to float64 on trial signals, if that is near enough."""
        lanes, group, proofs = self._lanes, self._group, self._group.steps.context
        states, stacks = self._signals()
        tables = {
            value: table[np.minimum(np.arange(self._trial_steps), len(table) - 1)]
            for value, table in group.tables.items()
        }
        arguments = group.steps, states, stacks | tables, group.outputs, group.trial_sizes
        exact = run_steps(*arguments, in_float64=True)
        before = self._errors(run_steps(*arguments), exact)
        allowed = np.maximum(_MAX_LOSS * before, _ALLOWED_ERROR[self._dtype.name])
        tried = []
        for whiten in (False, True)[: 1 + (lanes.modes == 1)]:
            self._tables = BlockTables(proofs, lanes.systems, lanes.modes, self._dtype, whiten)
            trial = Trial(proofs)
            initial = [trial.given(array, proofs.type_of(v)) for v, array in states.items()]
            wholes = [trial.given(a, type_over_time(proofs, v, len(a))) for v, a in stacks.items()]
            length = trial.emit.value(self._trial_steps)
            results = trial.results(
                self._write(trial.emit, initial, wholes, length, self._trial_steps)
            )
            errors = self._errors(results, exact)
            if (errors <= allowed).all():
                tried.append((errors.max(), self._tables))
                if errors.max() <= _ALLOWED_ERROR[self._dtype.name] / 4:
                    break
        require(bool(tried), "in blocks it would be less accurate")
        self._tables = min(tried, key=lambda pair: pair[0])[1]

    @property
    def _trial_steps(self) -> int:
        steps = max(_TRIAL_ELEMENTS // self._lanes.states.size, 4 * len(self._lanes.systems), 100)
        return min(_TRIAL_STEPS, steps) | 1

    def _signals(self) -> tuple[dict[ir.Value, np.ndarray], dict[ir.Value, np.ndarray]]:
        """First states, and noise on an offset for the inputs."""
        group, random = self._group, np.random.default_rng(0)

        def noise(value: ir.Value, *lead: int) -> np.ndarray:
            dims = group.steps.context.required_shape(value)
            shape = (*lead, *(evaluate(dim, group.trial_sizes) for dim in dims))
            return np.asarray(random.normal(0.5, 1, shape) * (1 if lead else 0.01), self._dtype)

        stacks = {value: noise(value, self._trial_steps) for value in group.inputs}
        require(bool(stacks), "it reads no input")
        return {state.inner: noise(state.inner) for state in self.states}, stacks

    def _errors(self, results: list[np.ndarray], exact: list[np.ndarray]) -> np.ndarray:
        """The relative error of all the last states together, and of each output."""
        count = len(self.states)
        got, want = (
            [np.concatenate([a.ravel() for a in arrays[:count]]), *arrays[count:]]
            for arrays in (results, exact)
        )
        pairs = zip(got, want, strict=True)
        return np.array([np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in pairs])

    def _too_few_steps(self) -> int:
        """Up to how many steps the loop is faster, at a batch of 1."""
        nodes, shape_of = self._group.nodes, self._group.steps.context.required_shape
        read = sum(max(math.prod(row_shape(shape_of(v))) for v in reads(node)) for node in nodes)
        setup = _NODES_OF_BLOCKS + _NODES_OF_STATE * len(self.states)
        setup += self._tables.weights // _ELEMENTS_OF_NODE
        return int(setup // (len(nodes) + 1 + read // _ELEMENTS_OF_NODE))

    def emit(self, timeline: Timeline) -> None:
        emit, steps, group = timeline.emit, timeline.steps, self._group
        inferencer = steps.context.inferencer
        if too_few := self._too_few_steps():
            long = inferencer.less_equal(too_few + 1, steps.length)
            timeline.demand(long, "Less", (too_few,), (steps.length,))
        sizes = self._batch if too_few else (steps.length, *self._batch)
        timeline.demand(inferencer.less_equal(1, product(sizes)), "Less", (0,), sizes)
        wholes = [timeline.get(value) for value in group.inputs]
        initial = [state.initial for state in self.states]
        doubtful = [value for value in initial if steps.context.uniform(value) != 0]
        if len(doubtful) > 1 and all(steps.context.type_of(v).rank == 1 for v in doubtful):
            doubtful = [emit.concat(doubtful, 0)]  # The blocks join such vectors too.
        # In a block, a NaN would reach the steps before it, and would never leave a delay line.
        energies = [emit.op("ReduceSumSquare", v, keepdims=0) for v in (*wholes, *doubtful)]
        energy = emit.op("Sum", *energies) if len(energies) > 1 else energies[0]
        timeline.conditions.append(emit.op("Less", energy, emit.number(math.inf, wholes[0])))
        wholes = [timeline.oriented(whole, False) for whole in wholes]
        length = steps.size_sources.size(emit, steps.length)
        results = self._write(emit, initial, wholes, length, steps.length)
        for state, final in zip(self.states, results, strict=False):
            timeline.finals[state.inner] = final
        outputs = dict(zip(group.outputs, results[len(self.states) :], strict=True))
        for value in self.provides:
            timeline.put(value, timeline.oriented(outputs[original(value)], False))

    def _write(
        self,
        emit: Emitter,
        initial: list[ir.Value],
        wholes: list[ir.Value],
        count: ir.Value,
        length: Dim,
    ) -> list[ir.Value]:
        """The last states, and then the outputs over time."""
        lanes, group, shape_of = self._lanes, self._group, emit.proofs.required_shape
        layout = _Layout(emit, initial[0], shape_of(self.states[0].inner), self._tables.lanes)
        state = layout.into_lanes(initial, [shape_of(s.inner) for s in self.states], lanes.states)
        shapes = [shape_of(value) for value in group.inputs]
        if lanes.reads_one:
            ones = emit.op("Expand", emit.number(1, initial[0]), emit.unsqueeze(count, [0]))
            wholes, shapes = [*wholes, ones], [*shapes, ()]
        inputs = layout.into_lanes(wholes, shapes, lanes.inputs, length)
        final, stacked = BlockWriter(emit, self._tables).run(state, inputs)
        outputs = layout.from_lanes(stacked, [*map(shape_of, group.outputs)], lanes.outputs, length)
        known = dict(zip(group.outputs, outputs, strict=True))
        updates = [original(state.updated) for state in self.states]
        if final is None or all(value in known for value in updates):
            return [*(emit.op("Gather", known[value], -1) for value in updates), *outputs]
        return [*layout.from_lanes(final, [*map(shape_of, updates)], lanes.states), *outputs]


class _Layout:
    """Moves values of the body, with or without a first axis of time, into lanes and back.

    On the way they are ``[time, rows, elements]``. Lanes that share their tables count as rows.
    """

    def __init__(self, emit: Emitter, example: ir.Value, shape: Shape, lanes: int) -> None:
        self._emit, self._lanes, self._batch = emit, lanes, batch_of(shape)
        self._rows = product(self._batch)
        axes = [axis for axis, dim in enumerate(shape) if not isinstance(dim, int)]
        self._sizes = [emit.op("Gather", emit.op("Shape", example), axes)] if axes else []

    def into_lanes(
        self, values: list[ir.Value], shapes: list[Shape], places: np.ndarray, *time: Dim
    ) -> ir.Value:
        emit, keep, rows = self._emit, [0] * len(time), self._rows
        size = sum(math.prod(row_shape(shape)) for shape in shapes)
        joined = self._joined(values, shapes, *time)
        if (places < 0).any():
            joined = emit.op("Pad", joined, [0] * (2 * len(time) + 3) + [1])
            places, size = places % (size + 1), size + 1
        joined = self._picked(joined, places.ravel(), size)
        count, width = places.shape
        if self._lanes == 1:
            joined = reshaped(emit, joined, [*keep, -1, width], (*time, rows * count, width))
        else:
            joined = reshaped(emit, joined, [*keep, 0, count, width], (*time, rows, count, width))
        return self._turned(joined)

    def _are_many_vectors(self, shapes: list[Shape], *time: Dim) -> bool:
        """Whether three nodes for all beat one for each, as for the delays of a cascade."""
        are_vectors = len(self._batch) == 1 and all(shape == self._batch for shape in shapes)
        return are_vectors and not time and len(shapes) > 3 and self._emit.proofs.opset >= 18

    def _joined(self, values: list[ir.Value], shapes: list[Shape], *time: Dim) -> ir.Value:
        emit, keep, rows, flat = self._emit, [0] * len(time), self._rows, []
        if self._are_many_vectors(shapes, *time):
            stack = reshaped(emit, emit.concat(values, 0), [len(values), -1], (len(values), rows))
            return self._transposed(stack, [1, 0])
        for value, shape in zip(values, shapes, strict=True):
            width = math.prod(row_shape(shape))
            value = self._transposed(value, _batch_first(shape, len(time)))
            own = product(batch_of(shape))
            value = reshaped(emit, value, [*keep, -1, width], (*time, own, width))
            if own != rows:
                count = emit.op("ReduceProd", *self._sizes)
                value = emit.op("Expand", value, emit.concat([count, emit.value([1])], 0))
                emit.proofs.set_shape(value, value, (*time, rows, width))
            flat.append(value)
        return emit.concat(flat, -1)

    def from_lanes(
        self, value: ir.Value, shapes: list[Shape], places: np.ndarray, *time: Dim
    ) -> list[ir.Value]:
        emit, keep = self._emit, [0] * len(time)
        widths = [math.prod(row_shape(shape)) for shape in shapes]
        if not widths:
            return []
        flat = self._turned(value)
        flat = reshaped(emit, flat, [*keep, -1, places.size], (*time, self._rows, places.size))
        flat = self._picked(flat, np.argsort(places.ravel())[-sum(widths) :], places.size)
        if self._are_many_vectors(shapes, *time):
            count, turned = len(shapes), self._transposed(flat, [1, 0])
            joined = reshaped(emit, turned, [-1], (count * self._rows,))
            return emit.outputs_of("Split", [joined], {"num_outputs": count}, count)
        results, start = [], 0
        for shape, width in zip(shapes, widths, strict=True):
            order = _batch_first(shape, len(time))
            wanted = [(*time, *shape)[axis] for axis in order]
            fixed = [dim for dim in shape if isinstance(dim, int)]
            if not fixed and len(self._batch) == 1:
                part = emit.op("Gather", flat, start, axis=-1) if len(widths) > 1 else None
                part = part or emit.squeeze(flat, [-1])
            elif len(self._batch) < 2:
                part = emit.cut(flat, -1, start, start + width)
                part = reshaped(emit, part, [*keep, *[0] * len(self._batch), *fixed], wanted)
            else:
                sizes = [*map(emit.value, [keep] * len(time)), *self._sizes]
                target = emit.concat([*sizes, *map(emit.value, [fixed] * bool(fixed))], 0)
                part = emit.op("Reshape", emit.cut(flat, -1, start, start + width), target)
                emit.proofs.set_shape(part, part, wanted)
            results.append(self._transposed(part, np.argsort(order).tolist()))
            start += width
        return results

    def _picked(self, flat: ir.Value, places: np.ndarray, size: int) -> ir.Value:
        if np.array_equal(places, np.arange(size)):
            return flat
        emit, lead = self._emit, self._emit.proofs.required_shape(flat)[:-1]
        run = math.gcd(size, len(places), *(np.flatnonzero(np.diff(places) != 1) + 1).tolist())
        run = math.gcd(run, *places[::run].tolist())
        if run == 1:
            return emit.op("Gather", flat, places.tolist(), axis=-1)
        # Gather copies a run of elements about as fast as a single one.
        runs = reshaped(emit, flat, [*[0] * len(lead), -1, run], (*lead, size // run, run))
        picked = emit.op("Gather", runs, (places[::run] // run).tolist(), axis=-2)
        return reshaped(emit, picked, [*[0] * len(lead), -1], (*lead, len(places)))

    def _turned(self, value: ir.Value) -> ir.Value:
        """Reverse the axes before the last."""
        rank = len(self._emit.proofs.required_shape(value))
        return self._transposed(value, [*range(rank - 2, -1, -1), rank - 1])

    def _transposed(self, value: ir.Value, order: Sequence[int]) -> ir.Value:
        is_idle = list(order) == sorted(order)
        return value if is_idle else self._emit.op("Transpose", value, perm=list(order))


def _batch_first(shape: Shape, lead: int) -> list[int]:
    """The order of axes that puts the batch right after so many leading ones."""
    axes = sorted(range(len(shape)), key=lambda axis: isinstance(shape[axis], int))
    return [*range(lead), *(lead + axis for axis in axes)]
