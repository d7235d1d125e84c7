"""Patterns that are right with onnxruntime's optimisations off, but not in a default session.

Each function looks at one node, cures it if need be, and says whether it did.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.constants import constant_of
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.workarounds.site import Site, declare
from onnxscript_ext.workarounds.sources import is_barrier

_FLOAT, _FLOAT16 = ir.DataType.FLOAT, ir.DataType.FLOAT16
_BOUNDS_AS_INPUTS_SINCE = 10
_NEGATIVE_AXES_SINCE = 11

# The readers with which an operator is merged, if onnxruntime thinks that it has no others.
_MERGED_WITH = {
    "Conv": ("Add", "BatchNormalization", "Mul"),
    "Div": ("Mul",),
    "Gemm": ("Sum", "Transpose"),
    "Pad": ("AveragePool", "Conv", "MaxPool"),
    "Relu": ("Clip",),
    "Transpose": ("Gemm",),
}


def transposed_matrix_times_vector(site: Site) -> bool:
    """Cure the product of a transposed matrix and a vector.

    MatMul absorbs a Transpose on its left, and then ignores it if a vector is on its right.
    """
    matrix, vector = site.node.inputs
    assert matrix is not None and vector is not None
    left, right = site.type_of(matrix), site.type_of(vector)
    if right.rank not in (1, None) or left.rank == 1 or (left.dtype and left.dtype.is_integer()):
        return False
    if not site.sources.may_be_transposed(matrix):
        return False
    if right.rank is None or (left.rank is None and site.opset < _NEGATIVE_AXES_SINCE):
        return site.separate(0, has_axes=True)

    maker = matrix.producer()
    if left.rank == 2 and maker is not None and _swaps_two_axes(maker):
        site.replace(site.emit("MatMul", vector, maker.inputs[0]))
        if maker.graph is not None and not matrix.uses() and not matrix.is_graph_output():
            maker.graph.remove(maker, safe=True)
        return True
    column = _declare_as_column(site.on_axis("Unsqueeze", vector, 1), vector)
    product = _declare_as_column(site.emit("MatMul", matrix, column), site.node.outputs[0])
    return site.replace(site.on_axis("Squeeze", product, (left.rank or 0) - 1))


def _swaps_two_axes(node: ir.Node) -> bool:
    order = node.attributes.get("perm")
    return is_standard(node, "Transpose") and (order is None or list(order.value or ()) == [1, 0])


def _declare_as_column(column: ir.Value, flat: ir.Value) -> ir.Value:
    return declare(column, flat.dtype, None if flat.shape is None else [*flat.shape, 1])


def nearly_neutral_double(site: Site) -> bool:
    """Keep ``x + 1e-300`` and ``x * (1 + 1e-9)`` in float64.

    onnxruntime removes an operation whose constant is 0 or 1 once it is rounded to float32.
    """
    op_type, (x, constant) = site.node.op_type, site.node.inputs
    if site.type_of(x).dtype != ir.DataType.DOUBLE:
        return False
    neutral = int(op_type in ("Mul", "Div"))

    def is_near(value: ir.Value | None) -> bool:
        numbers = (array.item() for array in site.sources.literals(value) if array.size == 1)
        return any(n != neutral and abs(n) < 2 and np.float32(n) == neutral for n in numbers)

    if op_type in ("Add", "Mul") and is_near(x):
        x, constant = constant, x
    if not is_near(constant):
        return False
    if op_type != "Add":
        constant = site.emit("Neg", constant, like=constant)
    if not neutral:
        return site.replace(site.emit("Sum", x, constant))
    negated = site.emit(op_type, x, constant, like=site.node.outputs[0])
    return site.replace(site.emit("Neg", negated))


def product_with_reciprocal(site: Site) -> bool:
    """Keep onnxruntime from turning ``x * (1 / d)`` into ``x / d`` where that does harm.

    That is wrong for integers, and drops the axes of the 1. It also forgets that ``x`` is read, so
    the model does not load if another rewrite then removes the node that makes ``x``.
    """
    sources, cured = site.sources, False
    for index, other in enumerate(reversed(site.node.inputs)):
        for quotient in sources.makers(site.operand(index), "Div"):
            one, divisor = map(site.type_of, quotient.inputs)
            if one.scalar != 1 and not sources.may_be(quotient.inputs[0], 1):
                continue
            is_float = one.dtype is not None and one.dtype.is_floating_point()
            keeps_rank = one.rank is not None and one.rank <= (divisor.rank or 0)
            if not is_float or not keeps_rank or _may_be_removed(other, site):
                cured = site.separate(index)
                break
    return cured


def padding_of_removed_node(site: Site) -> bool:
    """Keep a Pad apart from a Conv or a pool, if the node before the Pad may be removed.

    When onnxruntime merges them, it forgets that the Pad's input is read.
    """
    pads = site.sources.makers(site.operand(0), "Pad")
    return any(_may_be_removed(pad.inputs[0], site) for pad in pads) and site.separate(0)


def _may_be_removed(value: ir.Value | None, site: Site) -> bool:
    """Whether the maker of the value may be dropped, or merged with one of its other readers."""
    assert value is not None
    maker = value.producer()
    if maker is None:
        return bool(site.sources.makers(value))  # An argument that a caller computes.
    if maker.op_type == "If" or not is_standard(maker):
        return True
    readers = value.consumers()
    if any(not is_standard(reader) or reader.op_type == "Identity" for reader in readers):
        return True
    op_type = "Conv" if _may_join_conv(maker, site) else maker.op_type
    if op_type in _MERGED_WITH:
        partners = [reader for reader in readers if reader.op_type in _MERGED_WITH[op_type]]
        if op_type == "Conv":
            partners = [n for n in partners if any(v and constant_of(v) for v in n.inputs)]
        if value.is_graph_output() or (partners and len(readers) > 1):
            return True
    if maker.op_type in ("Cast", "CastLike"):
        before, after = site.type_of(maker.inputs[0]).dtype, site.type_of(value).dtype
        return before is None or after in (before, None)
    return maker.op_type != "Transpose" and any(site.sources.copied_by(maker))


def _may_join_conv(node: ir.Node, site: Site) -> bool:
    """Whether the node ends a chain of scales and shifts that may be merged into a Conv."""
    merged = _MERGED_WITH["Conv"]
    if node.op_type not in merged or not any(v and constant_of(v) for v in node.inputs[1:]):
        return False
    return bool(site.sources.makers(node.inputs[0], "Conv", also=" ".join(merged)))


def gelu_with_shared_half(site: Site) -> bool:
    """Keep a GELU from being fused if its ``0.5 * x`` has another reader.

    onnxruntime would make one node of ``0.5 * x * (1 + tanh(...))``, and the model would not load.
    """
    sources = site.sources

    def is_half(node: ir.Node) -> bool:
        return is_standard(node, "Mul") and any(sources.may_be(v, 0.5) for v in node.inputs)

    def is_shared(half: ir.Node) -> bool:
        # Equal nodes are merged first, so a second `0.5 * x` counts too.
        factors = [value for value in half.inputs if value and not sources.may_be(value, 0.5)]
        twins = {node for value in factors for node in value.consumers() if is_half(node)}
        (result,) = half.outputs
        return len(twins) > 1 or result.is_graph_output() or result.consumers() != (site.node,)

    for index, other in enumerate(reversed(site.node.inputs)):
        sums = sources.makers(site.operand(index), "Add")
        is_gate = any(sources.makers(term, "Tanh") for node in sums for term in node.inputs)
        if is_gate and any(is_half(n) and is_shared(n) for n in sources.makers(other, "Mul")):
            return site.separate(index)
    return False


def clip_after_relu(site: Site) -> bool:
    """Keep a Relu apart from the Clip after it, for the types on which merging them fails.

    Relu is merged into a Clip, by code that raises unless the lower bound is a short float.
    """
    if site.operand(1) is None or site.type_of(site.operand(0)).dtype in (_FLOAT, _FLOAT16):
        return False
    return bool(site.sources.makers(site.operand(0), "Relu")) and site.separate(0)


def reshaped_shape(site: Site) -> bool:
    """Keep a Reshape apart from another that makes its shape or its axes.

    onnxruntime would merge the two as if they were a chain.
    """
    makers = site.sources.makers(site.operand(1), "Reshape", also="Squeeze Unsqueeze")
    return bool(makers) and site.separate(1)


def shape_of_decided_branch(site: Site) -> bool:
    """Give the results of an If on a constant one reader each, if one of them is measured.

    In a body, onnxruntime puts the arm in the If's place and loses count of its readers. When it
    then folds the Shape, it removes the arm too, and the run fails.
    """
    sources, cured = site.sources, False
    for branch in sources.makers(site.operand(0), "If"):
        if not sources.may_be_constant(branch.inputs[0]):
            continue
        for result in branch.outputs:
            uses = list(result.uses())
            if site.type_of(result).rank and not all(is_barrier(use.node) for use in uses):
                copy = replace(site, node=_after(branch)).emit("Identity", result, like=result)
                for user, index in uses:
                    user.replace_input_with(index, copy)
                cured = replace(site, node=_after(branch)).separate(0)
    return cured


def _after(node: ir.Node) -> ir.Node:
    """The next node of the graph. There is one, as this one has a reader."""
    assert node.graph is not None
    return node.graph[list(node.graph).index(node) + 1]


def dequantized_outer_weight(site: Site) -> bool:
    """Give a body its own copy of a quantised weight of an outer graph that it multiplies by.

    onnxruntime merges the product with the DequantizeLinear, and then looks for the weight only in
    the body. It folds the copy when it loads the model, and so still merges the two.
    """
    node = site.node
    if not any(
        is_standard(use.node, "Gemm", "MatMul") and use.idx for use in node.outputs[0].uses()
    ):
        return False
    homes = [{weight.graph for weight in site.sources.weights(value)} for value in node.inputs]
    outer = [index for index, graphs in enumerate(homes) if graphs - {node.graph}]
    for index in outer if homes[0] else ():
        site.separate(index)
    return bool(homes[0] and outer)


def expansion_to_nothing(site: Site) -> bool:
    """Empty an axis with a Slice before an Expand takes it from 1 to 0.

    onnxruntime removes an Expand that does only that.
    """
    data, result = site.type_of(site.operand(0)), site.type_of(site.node.outputs[0])
    if data.shape is None or result.shape is None or data.rank != result.rank:
        return False
    pairs = zip(data.shape, result.shape, strict=True)
    axes = [axis for axis, (old, new) in enumerate(pairs) if new == 0 and old != 0]
    if not axes:
        return False
    bounds = {"starts": [0] * len(axes), "ends": [0] * len(axes), "axes": axes}
    if site.opset < _BOUNDS_AS_INPUTS_SINCE:
        empty = site.emit("Slice", site.operand(0), attributes=bounds)
    else:
        empty = site.emit("Slice", site.operand(0), *map(site.constant, bounds.values()))
    sizes = [0 if axis in axes else None for axis in range(len(data.shape))]
    site.node.replace_input_with(0, declare(empty, data.dtype, sizes))
    return True


def gather_of_range(site: Site) -> bool:
    """Keep a Gather apart from a Range whose bounds or step may be negative.

    Gather at a Range becomes a Slice, in which a negative bound means something else.
    """
    for maker in site.sources.makers(site.operand(1), "Range"):
        start, limit, step = (site.type_of(value).scalar for value in maker.inputs)
        at_most = site.root.inferencer.less_equal
        if not (at_most(0, start) and at_most(0, limit) and at_most(1, step)):
            return site.separate(1, has_axes=True)
    return False


def transposed_pad_with_axes(site: Site) -> bool:
    """Give amounts for all axes to a Pad that has ``axes`` and reads a transposed tensor.

    A Transpose is moved through Pad as if the amounts were for all axes, in order.
    """
    data, axes = site.operand(0), site.operand(3)
    if data is None or axes is None or not site.sources.may_be_transposed(data):
        return False
    # Scatter the amounts into a table with a column for each axis, which works for any rank.
    rank = site.emit("Shape", site.emit("Shape", data))
    size = site.emit("Concat", site.constant([2]), rank, attributes={"axis": 0})
    zero = ir.Tensor(np.zeros(1, np.int64))
    table = site.emit("ConstantOfShape", size, attributes={"value": zero})
    columns = site.emit("Expand", axes, site.constant([2, 1]))
    amounts = site.emit("Reshape", site.operand(1), site.constant([2, -1]))
    table = site.emit("ScatterElements", table, columns, amounts, attributes={"axis": 1})
    site.node.replace_input_with(1, site.emit("Reshape", table, site.constant([-1])))
    site.node.resize_inputs(2 if site.operand(2) is None else 3)
    return True
