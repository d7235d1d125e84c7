"""Shares of a loop's weights that are worked out once, after the backward loop.

Adding to a weight's cotangent at each step costs as much as the weight is large. For these nodes
the loop only stacks the cotangent of the output, and one product, sum or scatter follows it.
"""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.control.interpreting.interpreter import Bindings, Interpreter, NodeCall
from onnxscript_ext.graphs import walk
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad.cotangents import as_rows, sum_to
from onnxscript_ext.transforms.grad.positions import added_to_places, places_of

_READS = ("Gather", "GatherElements", "GatherND", "Slice")


@dataclass(frozen=True)
class Postponed:
    """An input of a node of a loop's body, which is the same at each step."""

    node: ir.Node
    index: int

    @property
    def weight(self) -> ir.Value:
        value = self.node.inputs[self.index]
        assert value is not None
        return value

    @property
    def _is_product(self) -> bool:
        return self.node.op_type in ("MatMul", "Gemm") and self.index < 2

    def is_possible(self, proofs: Proofs, outer_symbols: set[str]) -> bool:
        """Whether there is a way for this node, and what it needs can be stacked."""
        node, index = self.node, self.index
        if not walk.is_standard(node, "Add", "Sub", "MatMul", "Gemm", *_READS):
            return False
        stacked = [node.outputs[0]]
        if self._is_product:
            if proofs.type_of(self.weight).rank != 2 or (node.op_type, index) == ("Gemm", 0):
                return False
            stacked += filter(None, [node.inputs[1 - index]])
        return all(proofs.is_steady(value, outer_symbols) for value in stacked)

    def partner(self, interpreter: Interpreter, values: Bindings) -> Tensor | None:
        """What must be stacked beside the output's cotangent."""
        inputs = [None if value is None else values[value] for value in self.node.inputs]
        if self.node.op_type in _READS:
            call = NodeCall(self.node, inputs, interpreter, values)
            read: Tensor = call.run([places_of(values[self.weight]), *inputs[1:]])[0]
            return read
        return inputs[1 - self.index] if self._is_product else None

    def share(self, weight: Tensor, cotangents: Tensor, partners: Tensor | None) -> Tensor:
        """The weight's share of all the steps, from the two stacks."""
        op_type, attributes = self.node.op_type, self.node.attributes
        if partners is None:
            total = sum_to(cotangents, weight)
            factor = -1 if (op_type, self.index) == ("Sub", 1) else attributes.get_float("beta", 1)
            return total if factor == 1 else total * factor
        if op_type in _READS:
            return added_to_places(cotangents, weight, partners)
        if attributes.get_int("transA", 0):
            partners = move_axis(partners, -1, -2)
        if self.index == 0 and len(partners.dims or ()) > 2:
            partners, cotangents = move_axis(partners, -1, -2), move_axis(cotangents, -1, -2)
        factors = [as_rows(partners), as_rows(cotangents)]
        if attributes.get_int("transB", 0) != 0 or self.index == 0:
            factors.reverse()
        return apply("Gemm", *factors, transA=1, alpha=attributes.get_float("alpha"))
