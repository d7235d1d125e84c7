"""The tensors that a model holds, whether as initializers or in Constant nodes."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.walk import is_standard

TO_THE_END = 2**63 - 1
"""A bound for Slice that lies past the end of any axis."""

_DTYPES = {"value_float": np.float32, "value_int": np.int64}


def constant_of(value: ir.Value) -> ir.TensorProtocol | None:
    """The tensor that the value holds. An input with a default counts as that default."""
    node = value.producer()
    if node is None:
        return value.const_value
    if not is_standard(node, "Constant"):
        return None
    name, attribute = next(iter(node.attributes.items()), ("", None))
    if attribute is None or attribute.is_ref():
        return None
    if attribute.type == ir.AttributeType.TENSOR:
        tensor: ir.TensorProtocol = attribute.value  # `as_tensor` checks a protocol, slowly.
        return tensor
    if name.removesuffix("s") in _DTYPES:
        return ir.Tensor(np.array(attribute.value, _DTYPES[name.removesuffix("s")]))
    return None


def is_constant(node: ir.Node) -> bool:
    """Whether the node only holds a tensor."""
    return len(node.outputs) == 1 and constant_of(node.outputs[0]) is not None
