"""The interpreter's hook that carries out each node of a function on all samples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext.control.interpreting.interpreter import NodeCall
from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs import walk
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.tensors.axes import shape_part
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import zeros
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.vmap.branches import batch_if
from onnxscript_ext.transforms.vmap.call import BatchedCall
from onnxscript_ext.transforms.vmap.fallback import PerSample, is_random, run_unchanged
from onnxscript_ext.transforms.vmap.loops import batch_loop, batch_scan
from onnxscript_ext.transforms.vmap.merged import run_merged
from onnxscript_ext.transforms.vmap.rows import read_row, with_padding
from onnxscript_ext.transforms.vmap.rules import batch
from onnxscript_ext.transforms.vmap.values import Mapped, PaddedStack, stacked, tensor_of, varies

_CONTROL_FLOW = {"If": batch_if, "Loop": batch_loop, "Scan": batch_scan}
_DRAW_FOR_EACH_ELEMENT = ("Bernoulli", "Dropout", "RandomNormalLike", "RandomUniformLike")

OWN_RULES: dict[tuple[str, str], Callable[[NodeCall, Tensor], Sequence[Any]]] = {}
"""For the nodes that another transform makes, by domain and operator. Each is given the count."""


class Batcher:
    """Carries out nodes on shared and mapped values.

    Args:
        proofs: Knows the types that the graph has for one sample.
        count: The number of samples, in a tensor of shape [1].
    """

    def __init__(self, proofs: Proofs, count: Tensor) -> None:
        self._proofs, self._count = proofs, count
        self.fallbacks: dict[ir.Node, str] = {}
        """The nodes that run sample by sample, each with the reason."""

    def __call__(self, call: NodeCall) -> Sequence[Any]:
        node = call.node
        read = [*call.inputs, *call.captures.values()]
        draws = is_random(node, self._proofs)
        if not draws and not any(map(varies, read)):
            return run_unchanged(call)
        try:
            return self._all_at_once(with_padding(call), draws)
        except Declined as reason:
            if any(isinstance(value, PaddedStack) for value in read):
                raise  # The If or Loop that took the padded form must do without it.
            for body in walk.bodies(node):
                for inner in walk.all_nodes(body):
                    self.fallbacks.pop(inner, None)
            self.fallbacks[node] = str(reason)
        return PerSample(call, self._proofs).run(self._count)

    def _all_at_once(self, call: NodeCall, draws: bool) -> Sequence[Any]:
        node = call.node
        if row := read_row(call, self._proofs, self._count):
            return [row]
        require(
            not any(isinstance(value, PaddedStack) for value in call.inputs), "it reads ragged rows"
        )
        if own := OWN_RULES.get((node.domain, node.op_type)):
            return own(call, self._count)
        if walk.is_standard(node, *_CONTROL_FLOW):
            return _CONTROL_FLOW[node.op_type](call, self._proofs, self._count)
        return self._draw(call) if draws else self._operator(call)

    def _operator(self, call: NodeCall) -> Sequence[Any]:
        if walk.is_standard(call.node, "Shape", "Size"):
            return [_measure(call)]
        require(not walk.has_body(call.node), "it has no batching rule")
        tensors, mapped = list(map(tensor_of, call.inputs)), list(map(varies, call.inputs))
        batched = BatchedCall(call.node, call.opset, tensors, mapped, call.attributes)
        return run_merged(call, batched, self._proofs) or list(map(Mapped, batch(batched)))

    def _draw(self, call: NodeCall) -> Sequence[Any]:
        """Each sample gets random numbers of its own, as it would in a Python loop."""
        node = call.node
        if walk.is_standard(node, "RandomNormal", "RandomUniform"):
            attributes = call.attributes
            like = stacked(zeros(ir.DataType.FLOAT, list(attributes.pop("shape"))), self._count)
            return [Mapped(apply(f"{node.op_type}Like", like, **attributes))]
        require(walk.is_standard(node, *_DRAW_FOR_EACH_ELEMENT), "it has no batching rule")
        first, *others = call.inputs
        require(not any(map(varies, others)), "only its first input may vary")
        return list(map(Mapped, call.run([stacked(first, self._count), *others])))


def _measure(call: NodeCall) -> Tensor:
    """The Shape or Size of a mapped value, which all samples share."""
    held = call.inputs[0]
    shape = shape_part(held.source[0] if held.source else held.tensor, 1)
    if call.node.op_type == "Size":
        return apply("ReduceProd", shape, keepdims=0)
    if held.merged is not None and (held.tensor.dims or (0, 0))[1] == 1:
        shape = apply("Concat", [1], shape_part(held.merged, 1), axis=0)
    bounds = call.attributes
    if not bounds:
        return shape
    return apply("Slice", shape, [bounds.get("start", 0)], [bounds.get("end", TO_THE_END)])
