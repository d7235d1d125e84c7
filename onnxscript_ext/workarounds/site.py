"""One node that may need a workaround: what is known round it, and the edits that cure it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.outputs import take_over
from onnxscript_ext.graphs.walk import detach
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.workarounds.sources import Sources, mark_as_barrier

_AXES_AS_INPUT_SINCE = 13


@dataclass(frozen=True)
class Root:
    """A main graph or a function's, with what is proved of its values and a supply of names."""

    graph: ir.Graph
    inferencer: Inferencer
    fresh_name: Callable[[str], str] = str
    """By default names may repeat, and the caller makes them unique afterwards."""


@dataclass(frozen=True)
class Site:
    """A node under examination. New nodes go in before it, annotated like their neighbours."""

    node: ir.Node
    root: Root
    opset: int
    sources: Sources
    type_of: Callable[[ir.Value | None], TensorType]
    """What is proved of a value, in whichever root it lies."""

    def operand(self, index: int) -> ir.Value | None:
        """An input of the node; None if it is left out."""
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    def emit(
        self,
        op_type: str,
        *inputs: ir.Value | None,
        like: ir.Value | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> ir.Value:
        """The output of a new node, which has the type and shape of ``like``."""
        assert self.node.graph is not None
        node = ir.node(op_type, inputs, attributes)
        node.meta.update(self.node.meta)  # Its line in the user's script.
        (output,) = node.outputs
        output.name = self.root.fresh_name(op_type.lower())
        if like is not None:
            output.type, output.shape = like.type, like.shape and like.shape.copy()
            self.root.inferencer.types[output] = self.type_of(like)
        self.node.graph.insert_before(self.node, node)
        node.name = self.node.name and f"{self.node.name}_{op_type}"
        return output

    def constant(self, array: np.ndarray | Sequence[int]) -> ir.Value:
        """The output of a new Constant node. A list of numbers becomes INT64."""
        tensor = ir.Tensor(array if isinstance(array, np.ndarray) else np.array(array, np.int64))
        value = self.emit("Constant", attributes={"value": tensor})
        return declare(value, tensor.dtype, tensor.shape.numpy())

    def on_axis(self, op_type: str, value: ir.Value, axis: int) -> ir.Value:
        """Add a Squeeze or an Unsqueeze of one axis, as this opset spells it."""
        if self.opset < _AXES_AS_INPUT_SINCE:
            return self.emit(op_type, value, attributes={"axes": [axis]})
        return self.emit(op_type, value, self.constant([axis]))

    def replace(self, value: ir.Value) -> bool:
        """Remove the node, whose one output the new value stands in for."""
        assert self.node.graph is not None
        (old,) = self.node.outputs
        self.root.inferencer.types[take_over(value, old)] = self.type_of(old)
        old.replace_all_uses_with(value, replace_graph_outputs=True)
        self.node.graph.remove(self.node)
        detach(self.node)
        return True

    def separate(self, index: int, *, has_axes: bool = False) -> bool:
        """Put a copy that onnxruntime does not remove between an operand and the node.

        Concat is such a copy, but takes no scalar. ``has_axes`` says that the operand is none.
        """
        value = self.node.inputs[index]
        assert value is not None
        known = self.type_of(value)
        if known.dtype and known.dtype > ir.DataType.BFLOAT16:  # Concat lacks the newer dtypes.
            order = {"perm": list(range(known.rank))} if known.rank else None
            copy = self.emit("Transpose", value, like=value, attributes=order)
        elif has_axes or known.rank:
            copy = self.emit("Concat", value, like=value, attributes={"axis": 0})
        else:
            rank = self.type_of(value).rank
            shape = declare(self.emit("Shape", value), ir.DataType.INT64, [rank])
            copy = self.emit("Reshape", value, shape, like=value)
        producer = copy.producer()
        assert producer is not None
        mark_as_barrier(producer)
        self.node.replace_input_with(index, copy)
        return True


def declare(value: ir.Value, dtype: ir.DataType | None, dims: Sequence[Any] | None) -> ir.Value:
    """The value, annotated as far as its element type and dimensions are known."""
    if dtype is not None:
        value.type, value.shape = ir.TensorType(dtype), None if dims is None else ir.Shape(dims)
    return value
