"""Operators that treat each frame by itself, unless they work along the time axis."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from onnxscript_ext.errors import Declined, require
from onnxscript_ext.operators.traits import BROADCASTING, ELEMENTWISE, REDUCTIONS, names
from onnxscript_ext.operators.versions import DFT_AXIS_IS_INPUT_SINCE
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.streaming.courses import Course, course_after
from onnxscript_ext.transforms.streaming.frames import Frames, TotalSize
from onnxscript_ext.transforms.streaming.rules import attention, indexing
from onnxscript_ext.transforms.streaming.sites import NEEDS_ALL, Site, rule


@rule(*ELEMENTWISE, *BROADCASTING, "PRelu", pairs=True)
def _elementwise(site: Site) -> Sequence[Any]:
    if len(site.clock.timing.axes(site.shape)) > 1:
        return [attention.elementwise(site)]
    inputs = list(site.inputs)
    require_broadcast(site, range(len(inputs)))
    if site.node.op_type in ("Div", "Mod") and isinstance(divisor := inputs[1], Frames):
        inputs = site.clock.aligned(inputs)
        if divisor.tensor.dtype.kind in "iu":  # A 0 outside the sequence would stop the run.
            inputs[1] = site.clock.masked(inputs[1], 1)
    (result,) = site.each_frame(inputs)
    return [dataclasses.replace(result, course=_course(site))]


def require_broadcast(site: Site, indices: Iterable[int], skipped: int = 0) -> None:
    """Refuse an input without time that is not broadcast along the time axis.

    The last ``skipped`` axes are not broadcast.
    """
    given = {index: site.inputs[index] for index in indices}
    axes = {value.axis_from_end for value in given.values() if isinstance(value, Frames)}
    for index, value in given.items():
        shape = site.input_shape(index) if isinstance(value, Tensor) else ()
        for size in (shape[axis] for axis in axes if -len(shape) <= axis < -skipped):
            reason = f"it pairs the frames with an axis of size {size}, which is not the time axis"
            require(size == 1, reason)


def _course(site: Site) -> Course | None:
    """The course of the result, if its inputs are positions and constants."""
    if not all(value.course for value in site.inputs if isinstance(value, Frames)):
        return None
    courses = [site.course(value) for value in site.inputs[:2] if value is not None]
    known = [course for course in courses if course is not None]
    if len(known) < len(courses) or site.input(2) is not None:
        return None
    return course_after(site.node.op_type, known, site.whole.tensor_of(site.node.outputs[0]).dtype)


@rule("Clip", sizes=[2], pairs=True)
def _clip(site: Site) -> Sequence[Any]:
    is_to_the_end = isinstance(site.input(2), TotalSize)
    return [indexing.kept_inside(site)] if is_to_the_end else _elementwise(site)


def _one_axis(default: int) -> Callable[[Site, int], Iterable[int]]:
    return lambda site, rank: [site.attribute("axis", default) % rank]


def _from_axis(site: Site, rank: int) -> Iterable[int]:
    return range(site.attribute("axis", -1) % rank, rank)


def _reduced(site: Site, rank: int) -> Iterable[int]:
    return site.axes(1, rank, () if site.attribute("noop_with_empty_axes") else range(rank))


def _batch_norm(site: Site, rank: int) -> Iterable[int]:
    return range(rank) if site.attribute("training_mode") else [1]


def _fourier(site: Site, rank: int) -> Iterable[int]:
    default = site.attribute("axis", 1 if site.call.opset < DFT_AXIS_IS_INPUT_SINCE else -2)
    return [*site.axes(2, rank, [default]), rank - 1]


def _quantized(site: Site, rank: int) -> Iterable[int]:
    return [site.attribute("axis", 1) % rank] if site.input_shape(1) not in ((), (1,)) else []


_MIXED_AXES: dict[str, Callable[[Site, int], Iterable[int]]] = {
    **dict.fromkeys(REDUCTIONS, _reduced),
    **dict.fromkeys(names("ArgMax ArgMin Split"), _one_axis(0)),
    **dict.fromkeys(names("Hardmax LogSoftmax LpNormalization TopK"), _one_axis(-1)),
    **dict.fromkeys(names("LayerNormalization RMSNormalization"), _from_axis),
    **dict.fromkeys(names("QuantizeLinear DequantizeLinear"), _quantized),
    **dict.fromkeys(
        names(
            """GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization
            InstanceNormalization"""
        ),
        lambda site, rank: range(1, rank),
    ),
    "BatchNormalization": _batch_norm,
    "DFT": _fourier,
    "DynamicQuantizeLinear": lambda site, rank: range(rank),
    "LRN": lambda site, rank: [1],
    "MeanVarianceNormalization": lambda site, rank: [
        axis % rank for axis in site.attribute("axes", (0, 2, 3))
    ],
    "OneHot": lambda site, rank: [],
}
"""For each operator, the axes of its first input along which elements meet."""


@rule(*_MIXED_AXES)
def _across_other_axes(site: Site) -> Sequence[Any]:
    frames = site.only_frames()
    if frames.axis in _MIXED_AXES[site.node.op_type](site, len(frames.shape)):
        is_split = site.node.op_type == "Split"
        raise Declined("it cuts the sequence into parts" if is_split else NEEDS_ALL)
    return site.each_frame()


@rule("Softmax", pairs=True)
def _softmax(site: Site) -> Sequence[Any]:
    value = site.inputs[0]
    if not isinstance(value, Frames):
        return [attention.softmax(site)]
    require(site.attribute("axis", -1) % len(value.shape) != value.axis, NEEDS_ALL)
    return site.each_frame()
