"""Read the constants of a model, and tell which values a runtime computes when it loads it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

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
    attribute = next(iter(node.attributes.values()), None)
    return None if attribute is None else tensor_in(attribute.name, attribute)


def fixed_constant_of(value: ir.Value) -> ir.TensorProtocol | None:
    """The tensor that the value holds in every run. An input's default can be overridden."""
    return None if value.is_graph_input() else constant_of(value)


def tensor_in(name: str, attribute: ir.Attr) -> ir.TensorProtocol | None:
    """The tensor of a Constant node that is given ``attribute`` under this name.

    None for a reference, a sparse tensor, ``value_string`` and ``value_strings``.
    """
    if attribute.is_ref():
        return None
    if attribute.type == ir.AttributeType.TENSOR:
        tensor: ir.TensorProtocol = attribute.value  # `as_tensor` checks a protocol, slowly.
        return tensor
    dtype = _DTYPES.get(name.removesuffix("s"))
    return None if dtype is None else ir.Tensor(np.array(attribute.value, dtype))


def is_constant(node: ir.Node) -> bool:
    """Whether the node only holds a tensor."""
    return len(node.outputs) == 1 and constant_of(node.outputs[0]) is not None


class KnownAtLoad:
    """The values that follow from constants alone. Ask with ``value in known``.

    ``needs`` gives the values from which a runtime can compute a node when it loads the model, or
    None if it never does. Answers are remembered, so all questions together take linear time.
    """

    def __init__(self, needs: Callable[[ir.Node], Sequence[ir.Value] | None]) -> None:
        self._needs = needs
        self._answers: dict[ir.Node, bool] = {}

    def __contains__(self, value: ir.Value) -> bool:
        if (last := value.producer()) is None:
            return fixed_constant_of(value) is not None
        pending = [last]  # A chain of nodes may be longer than Python's stack.
        while pending:
            node = pending.pop()
            if node in self._answers:
                continue
            needed = self._needs(node)
            makers = (source.producer() for source in needed or ())
            if unasked := [m for m in makers if m is not None and m not in self._answers]:
                pending += [node, *unasked]
            else:
                self._answers[node] = needed is not None and all(v in self for v in needed)
        return self._answers[last]
