"""Operators that pick or assign elements by index."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from onnxscript_ext.errors import require
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.tensors.axes import squeeze
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.streaming.clock import along
from onnxscript_ext.transforms.streaming.courses import Course
from onnxscript_ext.transforms.streaming.frames import Frames
from onnxscript_ext.transforms.streaming.sites import NEEDS_TOTAL, Site, rule, unfolded
from onnxscript_ext.transforms.streaming.windows import nearest_rows

_ANYWHERE = "it picks frames from anywhere in the sequence"


@rule("Gather")
def _gather(site: Site) -> Sequence[Any]:
    data, indices = site.inputs
    if not isinstance(data, Frames):  # An index from outside the sequence could be out of range.
        return site.each_frame([data, site.clock.masked(indices)])
    if site.attribute("axis", 0) % len(data.shape) == data.axis:
        is_fixed = not isinstance(indices, Frames)
        return [(_first_frame if is_fixed else _nearby_frames)(site, data, indices)]
    site.only_frames()
    return site.each_frame()


def _first_frame(site: Site, data: Frames, indices: Tensor) -> Tensor:
    """``x[0]``, which the first call has and the state then keeps."""
    clock, place = site.clock, site.number(indices)
    is_at_hand = place is not None and (data.is_uniform or (place == 0 and data.delay == 0))
    require(is_at_hand, _ANYWHERE)
    first = site.run([unfolded(data).tensor, indices * 0])
    if data.is_uniform:
        return first
    kept, update = clock.state("first", first.element, site.shape)
    frame: Tensor = kernel("Where", clock.position == 0, first, kept)
    update(frame)
    return frame


@rule("ScatterND")
def _assign_frame(site: Site) -> Sequence[Any]:
    """``y[3] = value``."""
    frames, (_, indices, value), clock = unfolded(site.only_frames()), site.inputs, site.clock
    place, is_plain = site.number(indices), site.attribute("reduction", "none") == "none"
    is_one_frame = frames.axis == 0 and set(site.input_shape(1)) == {1} and is_plain
    require(is_one_frame and place is not None and place >= 0, "it changes more than one frame")
    is_there = along(clock.positions(frames.rate, frames.delay) == place, frames)
    row = apply("Reshape", value, [1, *map(clock.size, frames.shape[1:])])
    changed = kernel("Where", is_there, row, frames.tensor)
    return [clock.frames(changed, site.shape, frames.rate, frames.delay)]


@rule("GatherND")
def _gather_nd(site: Site) -> Sequence[Any]:
    data, indices = site.inputs
    picks_rows = site.input_shape(1)[-1] == 1 and not site.attribute("batch_dims")
    require(picks_rows and isinstance(indices, Frames), _ANYWHERE)
    if not isinstance(data, Frames):
        return site.each_frame([data, site.clock.masked(indices)])
    require(data.axis == 0, _ANYWHERE)
    rows = squeeze(indices.tensor, [-1])
    rows_only = dataclasses.replace(indices, tensor=rows, shape=indices.shape[:-1])
    return [_nearby_frames(site, data, rows_only)]


def _nearby_frames(site: Site, data: Frames, indices: Any) -> Frames:
    """Frames at indices that keep pace with the sequence, as in framing and interpolation."""
    clock = site.clock
    course: Course = require(indices.course if isinstance(indices, Frames) else None, _ANYWHERE)
    require(course.is_natural and course.slope * indices.rate == unfolded(data).rate, _ANYWHERE)
    indices = clock.delayed(unfolded(indices), course.delay_behind(data.delay))
    history = max(math.ceil(course.slope * indices.delay - course.low) - data.delay, 0)
    first = clock.start(data.rate, data.delay + history)
    rows = apply("Cast", indices.tensor, to=first.element) - first
    tensor = nearest_rows(clock.with_history(data, history), rows, data.axis)
    return clock.frames(tensor, site.shape, indices.rate, indices.delay)


def kept_inside(site: Site) -> Frames:
    """A Clip of indices to the last frame of the sequence."""
    (frames, least, _), clock = site.inputs, site.clock
    course: Course = require(frames.course if isinstance(frames, Frames) else None, NEEDS_TOTAL)
    (last,) = site.sizes(2) or []
    keeps_pace = course.slope * frames.rate == clock.timing.rate(last + 1)
    require(least is None and keeps_pace and frames.tensor.dtype.kind == "i", NEEDS_TOTAL)
    # No index may come out before it is certain whether the end cuts it.
    frames = clock.delayed(frames, course.delay_behind(clock.timing.least_delay(last + 1)))
    bound = apply("Cast", clock.end(last), to=frames.tensor.element)
    result = site.like(frames, apply("Min", frames.tensor, bound), site.shape)
    gap = last * course.slope.denominator - (frames.length - 1) * course.slope.numerator
    lowest, _ = require(clock.timing.extremes(gap), NEEDS_TOTAL)
    low = min(course.low, Fraction(lowest, course.slope.denominator))
    course = dataclasses.replace(course, low=low, is_clipped=course.is_natural)
    return dataclasses.replace(result, course=course)


@rule("GatherElements")
def _gather_elements(site: Site) -> Sequence[Any]:
    data, indices = site.clock.aligned(site.inputs)
    is_paired = isinstance(data, Frames) and isinstance(indices, Frames)
    is_paired = is_paired and data.axis == indices.axis
    is_across = is_paired and site.attribute("axis", 0) % len(data.shape) != data.axis
    require(is_across, _ANYWHERE)
    return site.each_frame([data, site.clock.masked(indices)])
