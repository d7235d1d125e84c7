"""Following the axes of a result back to the axes of the operands, by giving each a label."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import onnx_ir as ir

from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.producers import input_of, operands
from onnxscript_ext.operators.equations import equation_labels
from onnxscript_ext.operators.traits import BROADCASTING, ELEMENTWISE, VIEWS
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.transforms.emitter import Emitter

Labels = tuple[Hashable, ...]
"""A name for each axis of a value. Axes with one name run together; one of size 1 has None."""

REARRANGEMENTS = VIEWS | {"Expand", "Gather", "Identity", "Transpose"}
"""With labels on the axes, the result of these is just their first operand.

A Gather counts only if it drops an axis of size 1, as ``x[:, 0]`` may.
"""

CONTRACTIONS = frozenset({"Einsum", "Gemm", "MatMul", "ReduceSum"})
"""These multiply their operands, and sum over the labels that the result lacks."""


def labelled(proofs: Proofs, value: ir.Value, names: Sequence[Hashable] | None = None) -> Labels:
    """These names for the value's axes, or new ones, with None for the axes of size 1."""
    shape = proofs.required_shape(value)
    names = [object() for _ in shape] if names is None else names
    return tuple(None if size == 1 else name for name, size in zip(names, shape, strict=True))


def present(labels: Labels) -> Labels:
    """The labels of the axes whose size is not 1."""
    return tuple(label for label in labels if label is not None)


def operand_labels(proofs: Proofs, node: ir.Node, result: Labels) -> list[tuple[ir.Value, Labels]]:
    """The operands that hold a node's data, with their labels. A summed axis gets a new label.

    Raises ``Declined`` for an operator that mixes axes in another way, and for axes that run
    together but are not proved to have one size.
    """
    require(proofs.is_plain(node, node.op_type), f"{node.op_type} is not a standard operator")
    names = _names(proofs, node, result)
    found = [(v, labelled(proofs, v, n)) for v, n in zip(operands(node), names, strict=False)]
    sizes = dict(zip(result, proofs.required_shape(node.outputs[0]), strict=True))
    for value, labels in found:
        for label, size in zip(labels, proofs.required_shape(value), strict=True):
            same = label is None or proofs.inferencer.equal(sizes.setdefault(label, size), size)
            require(same, f"{node.op_type} may broadcast an axis of `{value.name}`")
    return found


def _names(proofs: Proofs, node: ir.Node, result: Labels) -> Sequence[Sequence[Hashable]]:
    shapes = [proofs.required_shape(value) for value in operands(node)]
    ranks, kind = list(map(len, shapes)), node.op_type
    if kind in ELEMENTWISE or kind in BROADCASTING:
        return [_last(result, rank) for rank in ranks]
    if kind == "Expand":
        return [_last(result, ranks[0])]
    if kind == "Gather":
        sizes = {shapes[0][node.attributes.get_int("axis", 0)], *shapes[1]}
        require(sizes == {1}, "a Gather picks a part of it")
    if kind in VIEWS or kind == "Gather":
        kept = list(present(result))
        require(len(kept) == sum(size != 1 for size in shapes[0]), "a Reshape merges or cuts axes")
        return [[None if size == 1 else kept.pop(0) for size in shapes[0]]]
    if kind == "Transpose":
        order = list(node.attributes.get_ints("perm", range(ranks[0])[::-1]))
        return [[result[order.index(axis)] for axis in range(ranks[0])]]
    if kind == "ReduceSum":
        return [_before_sum(proofs, node, result, ranks[0])]
    if kind == "Einsum":
        return _of_equation(node.attributes.get_string("equation", ""), result, ranks)
    inner = object()
    if kind == "Gemm":
        require(ranks[0] == 2, "a Gemm's first input is no matrix")  # Opset 29 allows any rank.
        steps = [-1 if node.attributes.get_int(flag, 0) else 1 for flag in ("transA", "transB")]
        sides = (result[0], inner)[:: steps[0]], (inner, result[1])[:: steps[1]]
        return [*sides, *(_last(result, rank) for rank in ranks[2:])]
    if kind == "MatMul":
        batch = list(result)
        columns = [batch.pop()] if ranks[1] > 1 else []
        rows = [batch.pop()] if ranks[0] > 1 else []
        sides = (*batch, *rows, inner), (*batch, inner, *columns)
        return [_last(side, rank) for side, rank in zip(sides, ranks, strict=True)]
    raise Declined(f"it goes through {kind}")


def _last(labels: Labels, count: int) -> Labels:
    return labels[len(labels) - count :]


def summed_axes(proofs: Proofs, reduction: ir.Node) -> list[int]:
    """The axes that a reduction names. Raises ``Declined`` if it names none."""
    listed = reduction.attributes.get_ints("axes") or proofs.required_ints(input_of(reduction, 1))
    return list(require(listed or None, "a reduction names no axes"))


def _before_sum(proofs: Proofs, node: ir.Node, result: Labels, rank: int) -> list[Hashable]:
    axes = {axis % rank for axis in summed_axes(proofs, node)}
    if len(result) == rank:
        return [object() if axis in axes else result[axis] for axis in range(rank)]
    kept = iter(result)
    return [object() if axis in axes else next(kept) for axis in range(rank)]


def _of_equation(equation: str, result: Labels, ranks: list[int]) -> list[list[Hashable]]:
    letters, output = equation_labels(equation, ranks)
    names = dict(zip(output, result, strict=True))
    require(all(len(set(term)) == len(term) for term in letters), "an Einsum takes a diagonal")
    return [[names.setdefault(letter, object()) for letter in term] for term in letters]


def aligned(emit: Emitter, value: ir.Value, labels: Labels, wanted: Labels) -> ir.Value:
    """The value with its axes in the wanted order, and a size of 1 for the labels that it lacks."""
    if labels == tuple(label if label in labels else None for label in wanted):
        return value
    own = present(labels)
    value = emit.squeeze(value, [axis for axis, label in enumerate(labels) if label is None])
    order = sorted(range(len(own)), key=lambda axis: wanted.index(own[axis]))
    if order != sorted(order):
        value = emit.op("Transpose", value, perm=order)
    return emit.unsqueeze(value, [axis for axis, label in enumerate(wanted) if label not in own])
