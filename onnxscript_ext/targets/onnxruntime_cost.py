"""An estimate of how long nodes take in onnxruntime, on one thread of a CPU.

All figures are nanoseconds, fitted to the models of ``tests/support/loop_models.py``. Only their
ratios matter: the estimate ranks the ways to compute one loop.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from onnxscript_ext.dims.algebra import evaluate
from onnxscript_ext.graphs.loops import view_loop
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import bodies
from onnxscript_ext.operators.traits import VIEWS
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.types import Dims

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


Figures = npt.NDArray[np.float64]
"""One number for each case."""


class Estimate:
    """Estimates how long nodes take, in several cases at once. A case gives each symbol a value."""

    def __init__(
        self,
        inferencer: Inferencer,
        is_foldable: Callable[[ir.Value], bool],
        cases: Sequence[Mapping[str, int]],
    ) -> None:
        self._inferencer, self._is_foldable, self._cases = inferencer, is_foldable, cases
        self._zero = np.zeros(len(cases))
        self._sizes: dict[Dims, Figures] = {}

    def size(self, dims: Dims) -> Figures:
        """The number of elements in a shape. A size that is not known counts as 1."""
        if dims not in self._sizes:
            if len(dims) == 1 and dims[0] is not None:
                size = np.array([evaluate(dims[0], case) for case in self._cases], np.float64)
            else:
                size = math.prod(
                    (self.size((d,)) for d in dims if d is not None), start=self._zero + 1
                )
            self._sizes[dims] = size
        return self._sizes[dims]

    def time(self, nodes: Iterable[ir.Node]) -> Figures:
        """How long a model of these nodes takes."""
        return _CALL + self._time(nodes)

    def _shape(self, value: ir.Value) -> Dims:
        return self._inferencer.tensor_of(value).shape or ()

    def _elements(self, value: ir.Value) -> Figures:
        return self.size(self._shape(value))

    def _time(self, nodes: Iterable[ir.Node]) -> Figures:
        running = [n for n in nodes if not all(map(self._is_foldable, n.outputs))]
        return sum((_NODE + self._work(node) for node in running), self._zero)

    def _work(self, node: ir.Node) -> Figures:
        if node.op_type in _WITHOUT_WORK:
            return self._zero
        if (view := view_loop(node)) and view.scanned:
            first = view.scanned[0]
            steps = self.size(self._shape(first.outer)[first.axis :][:1])
            slices = _SLICE * (len(view.scanned) + len(view.stacked))
            ends = [part.outer for part in view.scanned] + [part.outer for part in view.stacked]
            return _SCAN + steps * (_STEP + slices + self._time(view.body)) + self._traffic(ends)
        if nested := [self._time(body) for body in bodies(node)]:
            return functools.reduce(np.maximum, nested)
        if node.op_type in _RECURRENT:
            return self._recurrent(node)
        inputs = operands(node)
        written = sum(map(self._elements, node.outputs), self._zero)
        if node.op_type in ("MatMul", "Gemm"):
            depth = self.size(self._shape(inputs[0])[-1:])
            work = _product(written * depth, self._elements(inputs[1]))
            return work + self._traffic([inputs[0], *node.outputs])
        if node.op_type in ("Gather", "Slice"):
            inputs = []  # They read no more than they write.
        per_element = _SLOW_ELEMENTS.get(node.op_type, _ELEMENT)
        return per_element * written + self._traffic([*inputs, *node.outputs])

    def _traffic(self, values: Iterable[ir.Value]) -> Figures:
        """What it costs that these tensors do not fit in the cache."""
        uncached = (size * (size > _CACHED_ELEMENTS) for size in map(self._elements, values))
        return _UNCACHED_ELEMENT / 2 * sum(uncached, self._zero)

    def _recurrent(self, node: ir.Node) -> Figures:
        data, weights, recurrent = map(self._shape, operands(node)[:3])
        if not len(data) == len(weights) == len(recurrent) == 3:
            return self._zero
        per_step, per_element = _RECURRENT[node.op_type]
        steps, rows = self.size(data[:1]), self.size(data[1:2])
        elements = steps * rows * self.size(weights[1:2])
        projection = _product(elements * self.size(weights[2:]), self.size(weights))
        step = per_step + _product(rows * self.size(recurrent), self.size(recurrent))
        spilled = 2 * _UNCACHED_ELEMENT * (elements > _CACHED_ELEMENTS)
        return projection + steps * step + elements * (per_element + spilled)


def _product(multiply_adds: Figures, weights: Figures) -> Figures:
    return np.maximum(_MULTIPLY_ADD * multiply_adds, _WEIGHT_READ * weights)
