"""What is known about the steps of one Scan: how many, how large, and what can be batched."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from onnxscript_ext.dims.algebra import evaluate, product
from onnxscript_ext.errors import Declined, ShapeError, require
from onnxscript_ext.graphs.loops import LoopView
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import defined_values, reads
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.shapes.proofs import Shape
from onnxscript_ext.simplifier.evaluation import NUMPY_TYPES
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.size_sources import SizeSources
from onnxscript_ext.transforms.vmap.call import BatchedCall
from onnxscript_ext.transforms.vmap.rules import batch

NARROW = 4
"""A value is narrow if it is at most this many times the largest that a step reads or stacks."""


def on_all_steps(
    emit: Emitter, node: ir.Node, over_time: Mapping[ir.Value, ir.Value]
) -> list[ir.Value]:
    """A node's outputs over time, given those of its inputs that vary. Raises ``Declined``."""
    mapped = [value in over_time for value in node.inputs]

    def call(*tensors: Tensor | None) -> Sequence[Tensor]:
        return batch(BatchedCall(node, emit.proofs.opset, tensors, mapped))

    return emit.compute(call, *(value and over_time.get(value, value) for value in node.inputs))


class Steps:
    """A Scan along first axes, whose body holds no invariant work."""

    def __init__(self, context: Context, view: LoopView) -> None:
        self.context, self.view = context, view
        self.nodes = list(view.body)
        self.varying = set(defined_values(view.body))
        outer = reads(view.node)
        self.size_sources = SizeSources(context, [*(part.outer for part in view.scanned), *outer])
        self._outer_symbols = context.symbols(outer)
        shapes = [context.required_shape(part.outer) for part in view.scanned]
        require(all(shapes), "it scans a scalar")
        self.length = shapes[0][0]
        self.reverse = view.scanned[0].reverse
        """Whether tensors over time hold the last step first."""
        ends = [part.inner for part in view.scanned] + [part.inner for part in view.stacked]
        self._end_sizes = [product(context.required_shape(v)) for v in ends if self.is_steady(v)]
        self._obstacles: dict[ir.Node, str] = {}
        self._narrow: dict[Shape, bool] = {}

    def is_steady(self, value: ir.Value) -> bool:
        return self.context.is_steady(value, self._outer_symbols)

    def is_narrow(self, shape: Shape) -> bool:
        """Whether a value for all steps takes about the memory that the loop needs anyway."""
        if shape not in self._narrow:
            names = sorted(self._outer_symbols)
            grown = [names, [], *([name] for name in names)]
            trials = [{name: 2**12 if name in big else 1 for name in names} for big in grown]
            self._narrow[shape] = all(self._is_narrow_at(shape, sizes) for sizes in trials)
        return self._narrow[shape]

    def _is_narrow_at(self, shape: Shape, sizes: dict[str, int]) -> bool:
        ends = [evaluate(size, sizes) for size in self._end_sizes]
        return evaluate(product(shape), sizes) <= NARROW * max(ends, default=0)

    def obstacle(self, node: ir.Node) -> str:
        """Why the node cannot run on all steps at once. Empty if it can."""
        if node not in self._obstacles:
            emit = Emitter(self.context)
            try:
                self._try_batching(node, emit)
                self._obstacles[node] = ""
            except (Declined, ShapeError) as reason:
                self._obstacles[node] = str(reason)
            emit.keep([])
        return self._obstacles[node]

    def _try_batching(self, node: ir.Node, emit: Emitter) -> None:
        require(self.context.is_pure(node), "it is random or unknown")
        values = [*operands(node), *node.outputs]
        require(all(map(self.is_steady, values)), "its shapes are not known to stay the same")
        # Expand lacks bfloat16, Scan cannot cut 4-bit numbers, and Gather garbles rows of strings.
        usual = all(self.context.type_of(value).dtype in NUMPY_TYPES for value in values)
        require(usual, "onnxruntime cannot batch its element type")
        stand_ins = {value: ir.Value() for value in operands(node) if value in self.varying}
        for value, stand_in in stand_ins.items():
            self.context.set_shape(
                stand_in, value, (self.length, *self.context.required_shape(value))
            )
        if stand_ins or node.op_type != "Identity":
            on_all_steps(emit, node, stand_ins)

    def can_batch(self, node: ir.Node, wide: bool) -> bool:
        """Whether the node can run on all steps at once; with ``wide``, at any width."""
        if self.obstacle(node):
            return False
        values = [value for value in (*operands(node), *node.outputs) if value in self.varying]
        return all(
            self.is_narrow(shape) or (wide and self.size_sources.knows(shape))
            for shape in map(self.context.required_shape, values)
        )

    def closure(self, given: Iterable[ir.Value], wide: bool) -> set[ir.Value]:
        """The given values, and all that batched nodes can compute from them."""
        known = set(given)
        for node in self.nodes:
            ready = all(value in known or value not in self.varying for value in reads(node))
            if ready and self.can_batch(node, wide):
                known.update(node.outputs)
        return known
