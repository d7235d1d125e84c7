"""Replace a node by its result, where that is known and adds next to no bytes."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.tensors import SMALL_BYTES
from onnxscript_ext.shapes.types import INTEGER_RANGES
from onnxscript_ext.simplifier.evaluation import (
    NotComputable,
    bytes_of,
    evaluate,
    static_shape,
    why_not_foldable,
)
from onnxscript_ext.simplifier.sweep import Replacement, Rule
from onnxscript_ext.simplifier.workspace import Workspace, is_used

ALLOWANCE = 256
"""The most bytes of constants that one rewrite may add beyond those that it frees."""

_BOUNDED_BY_INPUT = ("Compress", "NonZero", "Unique")


def fits(
    added: int, operands: Iterable[ir.Value | None], users: set[ir.Node], work: Workspace
) -> bool:
    """Whether adding so many bytes is paid for by the constants that only ``users`` read."""
    for value in dict.fromkeys(operands):
        if added <= ALLOWANCE:
            break
        if value is not None and (tensor := work.tensor_of(value)) is not None:
            is_private = not value.is_graph_output() and users.issuperset(value.consumers())
            added -= tensor.nbytes * is_private
    return added <= ALLOWANCE


def _known_contents(node: ir.Node, work: Workspace) -> Replacement:
    """Fold sizes and conditions that inference knows, though their inputs are not constant."""
    arrays = {value: _contents(value, work) for value in node.outputs}
    known = {v: array for v, array in arrays.items() if array is not None and is_used(v)}
    if not known:
        return None
    if not fits(sum(array.nbytes for array in known.values()), node.inputs, {node}, work):
        return None
    if all(value in known or not is_used(value) for value in node.outputs):
        return [work.constant(known[v]) if v in known else None for v in node.outputs]
    for value, array in known.items():  # The node stays, for its other outputs.
        if value.uses() and not value.is_graph_output():
            work.note("fold-known", node, value.name or "")
            value.replace_all_uses_with(work.constant(array))
    return None


def _contents(value: ir.Value, work: Workspace) -> np.ndarray | None:
    known = work.type_of(value)
    if known.dtype is None or known.shape is None or (known.data is None and 0 not in known.shape):
        return None
    if (shape := static_shape(value, work)) is None or known.dtype == ir.DataType.STRING:
        return None
    if 0 in shape:
        return np.zeros(shape, known.dtype.numpy()) if max(shape) < 2**31 else None
    possible = INTEGER_RANGES.get(known.dtype, ())
    if not all(isinstance(element, int) and element in possible for element in known.data or ()):
        return None
    return np.array(known.data, known.dtype.numpy()).reshape(shape)


def _fold(node: ir.Node, work: Workspace) -> Replacement:
    operands = [value for value in node.inputs if value is not None]
    if not operands or not all(value.is_initializer() for value in operands):
        return None
    try:
        if reason := why_not_foldable(node, work):
            raise NotComputable(reason)
        inputs = [_operand(value, work) for value in operands]
        used = [index for index, value in enumerate(node.outputs) if is_used(value)]
        sizes = [_planned_bytes(node, index, inputs, work) for index in used]
        if None in sizes:
            raise NotComputable("the size of its result is not known")
        _check_growth(sum(filter(None, sizes)), node, work)
        results = {index: evaluate(node, index, inputs, work) for index in used}
        _check_growth(sum(tensor.nbytes for tensor in results.values()), node, work)
    except NotComputable as error:
        work.decline("fold-constant", node, str(error))
        return None
    return [work.constant(results[i]) if i in results else None for i in range(len(node.outputs))]


def _operand(value: ir.Value, work: Workspace) -> ir.TensorProtocol:
    if (tensor := work.tensor_of(value)) is not None:
        return tensor
    if value.is_graph_input():
        raise NotComputable(f"{value.name!r} is also an input, so callers can override it")
    if value.const_value is not None and value.const_value.dtype == ir.DataType.STRING:
        raise NotComputable("strings are never folded")
    raise NotComputable(f"the external data of {value.name!r} is out of reach; use `load`")


def _planned_bytes(
    node: ir.Node, index: int, inputs: list[ir.TensorProtocol], work: Workspace
) -> int | None:
    """The size of an output. 0 if only computing it will tell, and that is sure to be cheap."""
    if (size := bytes_of(node.outputs[index], work)) is not None:
        return size
    if any(tensor.nbytes > SMALL_BYTES for tensor in inputs):
        return None
    if node.op_type == "Range" and all(tensor.size == 1 for tensor in inputs):
        start, limit, delta = (float(tensor.numpy().item()) for tensor in inputs)
        return 0 if abs(limit - start) < abs(delta) * ALLOWANCE else None
    return 0 if node.op_type in _BOUNDED_BY_INPUT else None


def _check_growth(added: int, node: ir.Node, work: Workspace) -> None:
    if not fits(added, node.inputs, {node}, work):
        raise NotComputable(f"its result of {added} bytes would make the model larger")


RULES = (Rule("fold-known", (), _known_contents), Rule("fold-constant", (), _fold))
