"""Operators that put the same elements on other axes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from onnxscript_ext.dims.algebra import Dim, product
from onnxscript_ext.errors import require
from onnxscript_ext.operators.traits import VIEWS
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.streaming.frames import Frames, Padded, Shape, resized
from onnxscript_ext.transforms.streaming.lengths import quotient
from onnxscript_ext.transforms.streaming.pairs import Pairs
from onnxscript_ext.transforms.streaming.rules import attention
from onnxscript_ext.transforms.streaming.sites import Site, rule, unfolded
from onnxscript_ext.transforms.streaming.windows import realized

_MIXES = "it mixes the time axis with another, so that a frame's place depends on the whole length"


@rule("Transpose", padded=True)
def _transpose(site: Site) -> Sequence[Any]:
    return [_rearranged(site, lambda frames, shape: site.run([frames.tensor]))]


def _rearranged(site: Site, arrange: Callable[[Frames, Shape], Tensor]) -> Frames | Padded:
    """The result of a node that keeps the time axis whole. Padding stays to be made."""
    value = site.inputs[0]
    if isinstance(value, Padded) and value.mode != "parts":
        frames, (axis,) = value.frames, site.clock.timing.axes(site.shape)
        shape = resized(site.shape, axis, frames.length)
        return dataclasses.replace(value, frames=site.like(frames, arrange(frames, shape), shape))
    frames = realized(site.clock, value)
    result = site.like(frames, arrange(frames, site.shape), site.shape)
    return dataclasses.replace(result, course=frames.course)


@rule(*VIEWS, sizes=[1], padded=True, pairs=True)
def _view(site: Site) -> Sequence[Any]:
    value, clock, shape = site.only_frames(), site.clock, site.shape
    if isinstance(value, Pairs):
        return [attention.view(site)]
    axes = clock.timing.axes(shape)
    require(isinstance(value, Frames | Padded) and len(axes) == 1, _MIXES)
    if site.node.op_type in ("Squeeze", "Unsqueeze") and site.input(1) is not None:
        return [_rearranged(site, lambda f, _: site.run([f.tensor, site.inputs[1]]))]
    if isinstance(value, Padded):
        axis = value.frames.axis
        if product(value.shape[:axis]) == product(shape[: axes[0]]) and (
            value.shape[axis] == shape[axes[0]]
        ):
            return [_rearranged(site, lambda f, whole: clock.reshape(f.tensor, whole))]
    frames = realized(clock, value)
    if frames.is_uniform and frames.is_folded:  # Any order of its folds is as good as another.
        tensor = clock.reshape(frames.tensor, shape)
        require(shape[axes[0] + 1 :] == frames.shape[frames.axis + 1 :], _MIXES)
        return [site.like(frames, tensor, shape)]
    return [_regrouped(site, frames, shape, axes[0])]


def _regrouped(site: Site, frames: Frames, shape: Shape, axis: int) -> Frames:
    """In memory the value is ``[outer, time, inner]``, and so must the result be."""
    clock = site.clock
    outer = product(frames.shape[: frames.axis]) * frames.folds[0]
    inner = product(frames.shape[frames.axis + 1 :]) * frames.folds[1]
    new_inner = product(shape[axis + 1 :])
    before = require(quotient(outer, product(shape[:axis])), _MIXES)
    split, joined = quotient(inner, new_inner), quotient(new_inner, inner)
    if before == 1 and (ratio := _ratio(inner, new_inner, split, joined)) is not None:
        frames = clock.delayed(frames, frames.delay + -frames.delay % ratio.denominator)
        tensor = clock.reshape(frames.tensor, shape)
        result = clock.frames(tensor, shape, frames.rate * ratio, int(frames.delay * ratio))
        return dataclasses.replace(result, course=frames.course if ratio == 1 else None)
    folds = before, require(split, _MIXES)
    tensor = clock.reshape(frames.tensor, shape)
    return Frames(tensor, shape, axis, frames.length, frames.rate, frames.delay, folds)


def _ratio(old: Dim, new: Dim, split: Dim | None, joined: Dim | None) -> Fraction | None:
    """How many frames of size ``new`` each of size ``old`` makes, if that is a number."""
    if isinstance(old, int) and isinstance(new, int):
        return Fraction(old, new)
    if isinstance(split, int):
        return Fraction(split)
    return Fraction(1, joined) if isinstance(joined, int) else None


@rule("DepthToSpace")
def _depth_to_space(site: Site) -> Sequence[Any]:
    frames = site.inputs[0]
    require(frames.axis != 1, _MIXES)
    if frames.axis == 0:
        return site.each_frame()
    factor, (tensor,) = site.attribute("blocksize"), site.call.run([unfolded(frames).tensor])
    return [site.clock.frames(tensor, site.shape, frames.rate * factor, frames.delay * factor)]


@rule("CastLike")
def _cast_like(site: Site) -> Sequence[Any]:
    value, element = site.inputs[0], site.whole.tensor_of(site.node.outputs[0]).dtype
    if not isinstance(value, Frames):
        return [apply("Cast", value, to=element)]
    return [site.like(value, apply("Cast", value.tensor, to=element), site.shape)]
