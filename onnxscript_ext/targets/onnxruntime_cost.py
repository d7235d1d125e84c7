"""An estimate of how long nodes take in onnxruntime, on one thread of a CPU.

All figures are nanoseconds, fitted to the models of ``tests/support/loop_models.py``. Only their
ratios matter: the estimate ranks the ways to compute one loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, evaluate
from onnxscript_ext.graphs.loops import view_loop
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import bodies
from onnxscript_ext.operators.traits import VIEWS
from onnxscript_ext.shapes.inferencer import Inferencer

_CALL = 10_000  # Nothing runs faster, so small differences do not count for much.
_NODE = 480
_SCAN = 9000
_STEP = 150
_SLICE = 100  # For each tensor that a Scan reads or stacks, at each step.
_ELEMENT = 0.18
_MULTIPLY_ADD = 0.024
_WEIGHT_READ = 0.08  # What bounds a product with few rows.
_CACHED_ELEMENTS = 2**15
_UNCACHED_ELEMENT = 0.17

_WITHOUT_WORK = VIEWS | {"Identity", "Shape", "Size"}
# For each step, and for each element of each gate. RNN's activation is not vectorised.
_RECURRENT = {"LSTM": (300, 0.9), "GRU": (300, 1.2), "RNN": (100, 14.0)}
_SLOW_ELEMENTS = {
    **dict.fromkeys(("Sigmoid", "Tanh", "Exp", "Log", "Erf", "Gelu"), 0.45),
    **dict.fromkeys(("Softmax", "LogSoftmax", "LayerNormalization"), 0.8),
    "Softplus": 14.0,
}


class Estimate:
    """Estimates how long nodes take, at given values of the symbols."""

    def __init__(
        self, inferencer: Inferencer, is_foldable: Callable[[ir.Value], bool], sizes: dict[str, int]
    ) -> None:
        self._inferencer, self._is_foldable, self._sizes = inferencer, is_foldable, sizes
        self._dims: dict[Dim | None, int] = {None: 1}

    def size(self, dims: Iterable[Dim | None]) -> int:
        """The number of elements in a shape."""
        return math.prod(map(self._dim, dims))

    def _dim(self, dim: Dim | None) -> int:
        if dim is not None and dim not in self._dims:
            self._dims[dim] = evaluate(dim, self._sizes)
        return self._dims[dim]

    def _shape(self, value: ir.Value) -> list[int]:
        return list(map(self._dim, self._inferencer.tensor_of(value).shape or ()))

    def time(self, nodes: Iterable[ir.Node]) -> float:
        """How long a model of these nodes takes."""
        return _CALL + self._time(nodes)

    def _time(self, nodes: Iterable[ir.Node]) -> float:
        running = [n for n in nodes if not all(map(self._is_foldable, n.outputs))]
        return sum(_NODE + self._work(node) for node in running)

    def _work(self, node: ir.Node) -> float:
        if node.op_type in _WITHOUT_WORK:
            return 0
        if (view := view_loop(node)) and view.scanned:
            first = view.scanned[0]
            steps = self.size(
                (self._inferencer.tensor_of(first.outer).shape or ())[first.axis :][:1]
            )
            slices = _SLICE * (len(view.scanned) + len(view.stacked))
            ends = [part.outer for part in view.scanned] + [part.outer for part in view.stacked]
            return _SCAN + steps * (_STEP + slices + self._time(view.body)) + self._traffic(ends)
        if nested := [self._time(body) for body in bodies(node)]:
            return max(nested)
        inputs = operands(node)
        sizes = [math.prod(self._shape(value)) for value in node.outputs]
        if node.op_type in _RECURRENT:
            return self._recurrent(node)
        if node.op_type in ("MatMul", "Gemm"):
            left = self._shape(inputs[0]) or [1]
            weights = math.prod(self._shape(inputs[1]))
            work = _product(sizes[0] * left[-1], weights)
            return work + self._traffic([inputs[0], *node.outputs])
        if node.op_type in ("Gather", "Slice"):
            inputs = []  # They read no more than they write.
        return _SLOW_ELEMENTS.get(node.op_type, _ELEMENT) * sum(sizes) + self._traffic(
            [*inputs, *node.outputs]
        )

    def _traffic(self, values: Iterable[ir.Value]) -> float:
        """What it costs that these tensors do not fit in the cache."""
        sizes = (math.prod(self._shape(value)) for value in values)
        return _UNCACHED_ELEMENT / 2 * sum(size for size in sizes if size > _CACHED_ELEMENTS)

    def _recurrent(self, node: ir.Node) -> float:
        data, weights, recurrent = (self._shape(value) for value in operands(node)[:3])
        if not len(data) == len(weights) == len(recurrent) == 3:
            return 0
        (steps, rows, _), (per_step, per_element) = data, _RECURRENT[node.op_type]
        elements = steps * rows * weights[1]
        projection = _product(elements * weights[2], math.prod(weights))
        step = per_step + _product(rows * math.prod(recurrent), math.prod(recurrent))
        spilled = 2 * _UNCACHED_ELEMENT * (elements > _CACHED_ELEMENTS)
        return projection + steps * step + elements * (per_element + spilled)


def _product(multiply_adds: int, weights: int) -> float:
    return max(_MULTIPLY_ADD * multiply_adds, _WEIGHT_READ * weights)
