"""Making a model compute in a wider float type, to see what rounding does to it."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.constants import constant_of
from onnxscript_ext.graphs.tensors import tensor_slots
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, defined_values, is_standard


def widen(model: ir.Model, narrow: ir.DataType, wide: ir.DataType) -> None:
    """Put one type in the place of another, all through a model that has no local functions."""
    for node in all_nodes(model.graph):
        if is_standard(node, "Constant") and {"value_float", "value_floats"} & {*node.attributes}:
            tensor = constant_of(node.outputs[0])
            node.attributes.clear()
            node.attributes.add(ir.Attr("value", ir.AttributeType.TENSOR, tensor))
        elif is_standard(node, "ConstantOfShape") and not node.attributes:
            node.attributes.add(ir.AttrTensor("value", ir.tensor(np.zeros(1, np.float32))))
        for key in attributes_naming(node, narrow):
            node.attributes.add(ir.AttrInt64(key, wide))
    for tensor, replace in tensor_slots(model):
        if tensor.dtype == narrow:
            replace(ir.tensor(tensor.numpy().astype(wide.numpy()), name=tensor.name))
    for graph in all_graphs(model.graph):
        for value in defined_values(graph):
            if value.dtype == narrow and isinstance(value.type, ir.TensorType):
                value.type = ir.TensorType(wide)


def widened(feed: Any, narrow: ir.DataType, wide: ir.DataType) -> Any:
    """A value for an input of a model that `widen` has changed."""
    is_narrow = isinstance(feed, np.ndarray) and feed.dtype == narrow.numpy()
    return feed.astype(wide.numpy()) if is_narrow else feed


def attributes_naming(node: ir.Node, dtype: ir.DataType) -> list[str]:
    """The attributes by which a node asks for results of this type."""
    typed = (node.attributes.get(key) for key in ("to", "dtype"))
    return [a.name for a in typed if a and a.type == ir.AttributeType.INT and a.value == dtype]
