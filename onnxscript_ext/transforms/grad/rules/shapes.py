"""Gradients of the operators that reshape, join, cut and pad tensors."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.axes import known_rank
from onnxscript_ext.operators.traits import VIEWS
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, integer, larger, size_of, smaller
from onnxscript_ext.transforms.grad.cotangents import (
    filled_like,
    is_same_shape,
    reshaped_like,
    sum_to,
)
from onnxscript_ext.transforms.grad.positions import moved_back
from onnxscript_ext.transforms.grad.rules.support import (
    again,
    attributes_of,
    inputs_of,
    known_list,
    op,
    total,
)
from onnxscript_ext.transforms.grad.table import Step, rule


@rule(" ".join(VIEWS))
def _view(step: Step, g: Any) -> list[Any]:
    x, axes = inputs_of(step, 2)
    opposite = {"Squeeze": "Unsqueeze", "Unsqueeze": "Squeeze"}.get(step.op_type)
    return [apply(opposite, g, axes) if opposite and known_list(axes) else reshaped_like(g, x)]


@rule("Transpose")
def _transpose(step: Step, g: Any) -> list[Any]:
    order = attributes_of(step).get("perm")
    return [apply("Transpose", g, perm=np.argsort(order).tolist() if order else None)]


@rule("Expand")
def _expand(step: Step, g: Any) -> list[Any]:
    return [sum_to(g, step.inputs[0])]


@rule("Tile")
def _tile(step: Step, g: Any) -> list[Any]:
    x, repeats = step.inputs
    sizes = [size for axis, n in enumerate(x.shape) for size in (integer(repeats[axis], ""), n)]
    return [total(layout.reshaped(g, sizes), list(range(0, len(sizes), 2)))]


@rule("Concat")
def _concat(step: Step, g: Any) -> list[Any]:
    axis = attributes_of(step)["axis"]
    ends = itertools.accumulate((size_of(x, axis) for x in step.inputs), initial=0)
    return [layout.sliced(g, axis, *bounds) for bounds in itertools.pairwise(ends)]


@rule("Split")
def _split(step: Step, *given: Any) -> list[Any]:
    parts = [filled_like(y) if g is None else g for g, y in zip(given, step.outputs, strict=True)]
    return [apply("Concat", *parts, axis=attributes_of(step)["axis"])]


@rule("Slice")
def _slice(step: Step, g: Any) -> list[Any]:
    x, starts, _, given_axes, given_steps = inputs_of(step, 5)
    count = size_of(starts, 0)
    axes = steps = None
    if isinstance(count, int) and x.dims is not None:
        axes = list(range(count)) if given_axes is None else known_list(given_axes)
        steps = [1] * count if given_steps is None else known_list(given_steps)
    if axes and steps == [-1] * count and is_same_shape(g.dims, x.dims):
        return [layout.flipped(g, axes)]
    if not axes or steps != [1] * count:
        return [moved_back(g, x, lambda places: again(step, places, *step.inputs[1:]))]
    rank = known_rank(x)
    pads: list[Number] = [0] * (2 * rank)
    for index, axis in enumerate(axis % rank for axis in axes):
        size = size_of(x, axis)
        pads[axis] = _clamped(integer(starts[index], "a start"), size)
        pads[rank + axis] = size - pads[axis] - size_of(g, axis)
    return [apply("Pad", g, pads)]


def _clamped(start: Number, size: Number) -> Number:
    """Where a slice with a positive step begins."""
    if isinstance(start, int):
        return larger(start + size, 0) if start < 0 else smaller(start, size) if start else 0
    return smaller(larger(start + size * (start < 0), 0), size)


@rule("Pad")
def _pad(step: Step, g: Any) -> list[Any]:
    x, pads, value, axes = inputs_of(step, 4)
    if attributes_of(step)["mode"] != "constant":
        return [moved_back(g, x, lambda places: again(step, places, pads, None, axes))]
    gradients = [again(step, g, -pads, None, axes), None]
    if value is not None and step.needs(2):
        border = again(step, filled_like(x), pads, filled_like(value, 1), axes)
        gradients.append(total(g * border))
    return gradients


@rule("Trilu ReverseSequence")
def _own_transpose(step: Step, g: Any) -> list[Any]:
    return [again(step, g, *step.inputs[1:])]


@rule("DepthToSpace SpaceToDepth")
def _blocks(step: Step, g: Any) -> list[Any]:
    size, is_crd = attributes_of(step)["blocksize"], attributes_of(step).get("mode") == "CRD"
    batch, channels, height, width = step.inputs[0].shape
    if step.op_type == "SpaceToDepth":
        return [op("DepthToSpace", g, blocksize=size, mode="CRD" if is_crd else "DCR")]
    blocks = layout.reshaped(g, [batch, channels // size**2, height, size, width, size])
    order = [0, 1, 3, 5, 2, 4] if is_crd else [0, 3, 5, 1, 2, 4]
    return [layout.transposed(blocks, order)]
