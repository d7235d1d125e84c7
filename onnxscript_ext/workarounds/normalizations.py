"""Patterns that a default session wrongly takes for a layer normalisation of the last axis.

Each public function looks at one node, cures it if need be, and says whether it did.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.workarounds.site import Site


def near_layer_normalization(site: Site) -> bool:
    """Keep what only resembles a layer normalisation from being fused into one.

    ``d / sqrt(mean(d ** p) + e)`` becomes a layer normalisation, with too few checks.
    """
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
    if (shape is None or len(shape) == 1) and not _has_scale_then_bias(site):
        return False
    means = [mean]
    for difference in sources.makers(deviation, "Sub"):
        if sources.makers(difference.inputs[0], "ReduceMean"):
            return False
        means += sources.makers(difference.inputs[1], "ReduceMean")
    return all(_keeps_axes(node) or site.type_of(node.outputs[0]).rank == 0 for node in means)


def _keeps_axes(reduction: ir.Node) -> bool:
    keepdims = reduction.attributes.get("keepdims")
    return keepdims is None or keepdims.value == 1


def _has_scale_then_bias(site: Site) -> bool:
    """Whether a normalised vector ``n`` is used as in ``n * vector + vector``, or is not scaled.

    onnxruntime takes the last operand of one axis for the scale, which may be ``n`` itself.
    """
    value = site.node.outputs[0]
    is_reciprocal = site.sources.may_be(site.operand(0), 1)
    for step, op_type in enumerate(["Mul"] * is_reciprocal + ["Mul", "Add"]):
        readers = value.consumers()
        if value.is_graph_output() or not all(map(is_standard, readers)):
            return False  # A caller or a callee may go on with it.
        if any(any(site.sources.copied_by(reader)) for reader in readers):
            return False
        if all(reader.op_type != op_type for reader in readers):
            return True
        if len(readers) > 1:
            return False
        first, second = readers[0].inputs
        is_in_order = first is value and site.type_of(second).rank == site.type_of(value).rank
        if not is_in_order and step >= is_reciprocal:
            return False
        value = readers[0].outputs[0]
    return True


def normalization_of_sum(site: Site) -> bool:
    """Keep a LayerNormalization over several axes apart from the Add before it.

    LayerNormalization absorbs an Add, and then normalises the last axis alone.
    """
    axis, rank = site.node.attributes.get("axis"), site.type_of(site.operand(0)).rank
    if axis is None or axis.value in (-1, (rank or 0) - 1):
        return False
    if site.type_of(site.operand(1)).rank not in (1, None):
        return False
    return bool(site.sources.makers(site.operand(0), "Add")) and site.separate(0, has_axes=True)
