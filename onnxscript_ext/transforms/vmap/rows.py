"""Reading one row for each sample, without first making the whole of what is read.

A loop may read ``X[i]`` at each step. If ``X`` were copied or computed each time, its time would
grow with the square of the steps.
"""

from __future__ import annotations

from collections import ChainMap
from typing import Any

from onnxscript_ext.control.interpreting.interpreter import NodeCall
from onnxscript_ext.errors import require
from onnxscript_ext.graphs import walk
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.tensors.operands import INT64
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.stacking import stack_tensors
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.vmap.values import Deferred, Mapped, PaddedStack, stacked


class OpenMaps(list[None]):
    """Has an item for each `vmap` that is tracing its function. `grad` then reads row by row."""


def with_padding(call: NodeCall) -> NodeCall:
    """The call with the padded form of each deferred value, or declined if one has none."""
    reason = "it reads a sequence, or a size that depends on the sample"
    read = {value: call.bindings[value] for value in walk.reads(call.node)}
    padded = {
        v: require(held.padded, reason) for v, held in read.items() if isinstance(held, Deferred)
    }
    if not padded:
        return call
    inputs = [value and padded.get(value, read[value]) for value in call.node.inputs]
    outer: Any = call.bindings
    return NodeCall(call.node, inputs, call.interpreter, ChainMap(padded, outer))


def read_row(call: NodeCall, proofs: Proofs, count: Tensor) -> Mapped | None:
    """The result of a Gather of one row, from a padded stack or from a gathered tensor."""
    node = call.node
    if not walk.is_standard(node, "Gather") or call.attributes.get("axis", 0):
        return None
    held, index = call.inputs
    is_indirect = isinstance(held, PaddedStack) or (isinstance(held, Mapped) and held.source)
    if not is_indirect or proofs.shape_of(node.inputs[1]) != ():
        return None
    row = apply("Cast", stacked(index, count), to=INT64)
    if isinstance(held, Mapped) and held.source:
        whole, owners = held.source
        return Mapped(apply("GatherND", whole, stack_tensors([owners, row], 1)))
    is_valid = (row >= -held.lengths) & (row < held.lengths)
    row = apply("Where", row < 0, row + held.lengths, row)
    row = apply("Where", is_valid, row, TO_THE_END)  # Fail as one sample would.
    return Mapped(apply("GatherND", held.stack, stack_tensors([row, held.owners], 1)))
