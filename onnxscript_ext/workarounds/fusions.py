"""Patterns that are right with onnxruntime's optimisations off, but not in a default session.

Each function looks at one node, cures it if need be, and says whether it did.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.workarounds.site import Site, declare

_FLOAT, _FLOAT16 = ir.DataType.FLOAT, ir.DataType.FLOAT16
_NEGATIVE_AXES_SINCE = 11


def transposed_matrix_times_vector(site: Site) -> bool:
    """MatMul absorbs a Transpose on its left, and then ignores it if a vector is on its right."""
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


def product_with_reciprocal(site: Site) -> bool:
    """``x * (1 / d)`` becomes ``x / d``.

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


def _may_be_removed(value: ir.Value | None, site: Site) -> bool:
    """Whether the maker of the value may be dropped, or merged into one of its other readers."""
    assert value is not None
    maker = value.producer()
    if maker is None:
        return bool(site.sources.makers(value))  # An argument that a caller computes.
    if is_standard(maker, "Cast", "CastLike"):
        before, after = site.type_of(maker.inputs[0]).dtype, site.type_of(value).dtype
        return before is None or after in (before, None)
    if is_standard(maker, "Conv", "Div", "Gemm", "Pad", "Relu", "Transpose"):
        if len(value.uses()) > 1 or value.is_graph_output():
            return True
        if maker.op_type == "Transpose":
            return False
    is_expanded = maker.op_type == "If" or not is_standard(maker)
    return is_expanded or any(site.sources.copied_by(maker))


def clip_after_relu(site: Site) -> bool:
    """Relu is merged into a Clip, by code that raises unless the lower bound is a short float."""
    if site.operand(1) is None or site.type_of(site.operand(0)).dtype in (_FLOAT, _FLOAT16):
        return False
    return bool(site.sources.makers(site.operand(0), "Relu")) and site.separate(0)


def reshaped_shape(site: Site) -> bool:
    """A chain of Reshapes is merged even where one makes the shape or the axes of the next."""
    makers = site.sources.makers(site.operand(1), "Reshape", also="Squeeze Unsqueeze")
    return bool(makers) and site.separate(1)


def gather_of_range(site: Site) -> bool:
    """Gather at a Range becomes a Slice, in which a negative bound means something else."""
    for maker in site.sources.makers(site.operand(1), "Range"):
        start, limit, step = (site.type_of(value).scalar for value in maker.inputs)
        at_most = site.root.inferencer.less_equal
        if not (at_most(0, start) and at_most(0, limit) and at_most(1, step)):
            return site.separate(1, has_axes=True)
    return False


def near_layer_normalization(site: Site) -> bool:
    """``d / sqrt(mean(d ** p) + e)`` becomes a layer normalisation, with too few checks."""
    makers = site.sources.makers
    for index in (1, 0):
        patterns = [
            (total, mean, power)
            for root in makers(site.operand(index), "Sqrt")
            for total in makers(root.inputs[0], "Add")
            for term in total.inputs
            for mean in makers(term, "ReduceMean")
            for power in makers(mean.inputs[0], "Pow")
        ]
        if any(index == 0 or not _is_normalization(site, *nodes) for nodes in patterns):
            return site.separate(index)
    return False


def _is_normalization(site: Site, total: ir.Node, mean: ir.Node, power: ir.Node) -> bool:
    """Whether the nodes compute what the fused operator does."""
    sources, (deviation, exponent) = site.sources, power.inputs
    exponents, shape = sources.literals(exponent), site.type_of(deviation).shape
    if not exponents or any(np.any(array != 2) for array in exponents):
        return False
    if shape is not None:
        ranks = [site.type_of(value).rank or 0 for value in (*total.inputs, exponent)]
        if max(ranks) > len(shape) or shape[-1:] == (1,):  # Broadcasting enlarges the result.
            return False
    means = [mean]
    for difference in sources.makers(deviation, "Sub"):
        if sources.makers(difference.inputs[0], "ReduceMean"):
            return False
        means += sources.makers(difference.inputs[1], "ReduceMean")
        is_residual = bool(sources.makers(difference.inputs[0], "Add"))
        if is_residual and _count_axes(site, mean) != 1:  # See `normalization_of_sum`.
            return False
    return all(_keeps_axes(node) or site.type_of(node.outputs[0]).rank == 0 for node in means)


def _keeps_axes(reduction: ir.Node) -> bool:
    keepdims = reduction.attributes.get("keepdims")
    return keepdims is None or keepdims.value == 1


def _count_axes(site: Site, reduction: ir.Node) -> object:
    if (axes := reduction.attributes.get("axes")) is not None:
        return len(axes.value or ())
    return (site.type_of(reduction.inputs[-1]).shape or [None])[0]


def normalization_of_sum(site: Site) -> bool:
    """LayerNormalization absorbs an Add, and then normalises the last axis alone."""
    axis, rank = site.node.attributes.get("axis"), site.type_of(site.operand(0)).rank
    if axis is None or axis.value in (-1, (rank or 0) - 1):
        return False
    if site.type_of(site.operand(1)).rank not in (1, None):
        return False
    return bool(site.sources.makers(site.operand(0), "Add")) and site.separate(0, has_axes=True)


def transposed_pad_with_axes(site: Site) -> bool:
    """A Transpose is moved through Pad as if the amounts were for all axes, in order."""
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
