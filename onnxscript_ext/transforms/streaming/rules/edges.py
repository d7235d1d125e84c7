"""Operators that add frames at the ends of the sequence, or take some away."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import scalar
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.streaming.clock import along
from onnxscript_ext.transforms.streaming.frames import Frames, Head, Padded, resized
from onnxscript_ext.transforms.streaming.rules import sources
from onnxscript_ext.transforms.streaming.sites import Site, rule, unfolded
from onnxscript_ext.transforms.streaming.windows import realized, window_input


@rule("Pad", sizes=[1])
def _pad(site: Site) -> Sequence[Any]:
    frames, clock = site.only_frames(), site.clock
    require(isinstance(frames, Frames), "its padding depends on the length of the whole sequence")
    rank, amounts = len(frames.shape), site.sizes(1) or []
    axes = site.axes(3, rank, range(rank))
    pads: list[Dim] = [0] * (2 * rank)
    for index, axis in enumerate(axes):
        pads[axis], pads[rank + axis] = amounts[index], amounts[len(axes) + index]
    before, after = site.fixed(pads[frames.axis], "padding in front"), pads[rank + frames.axis]
    pads[frames.axis] = pads[rank + frames.axis] = 0
    mode, fill = site.attribute("mode", "constant"), site.input(2)
    if any(pad != 0 for pad in pads):
        (tensor,) = site.call.run([frames.tensor, list(map(clock.size, pads)), fill])
        shape = resized(site.shape, frames.axis, frames.shape[frames.axis])
        frames = site.like(frames, tensor, shape)
    if before == 0 and after == 0:
        return [frames]
    require(mode != "wrap", "it puts the end of the sequence in front")
    least, _ = require(clock.timing.extremes(after), "its padding grows with the sequence")
    require(mode == "constant" or min(before, least) >= 0, "it crops and mirrors at once")
    fill = 0 if fill is None or site.number(fill) == 0 else scalar(fill, "the padding")
    return [Padded(unfolded(frames), before, after, mode, fill)]


@rule("Concat")
def _concat(site: Site) -> Sequence[Any]:
    if isinstance(site.inputs[0], Head):
        return [_behind_head(site)]
    places = [index for index, value in enumerate(site.inputs) if isinstance(value, Frames)]
    frames, axis = site.inputs[places[0]], site.attribute("axis") % len(site.shape)
    if frames.axis != axis:
        is_alike = all(isinstance(v, Frames) and v.axis == frames.axis for v in site.inputs)
        require(is_alike, "not all its inputs have the time axis")
        return site.each_frame()
    require(len(places) == 1, "it puts one sequence behind the end of another")

    def joined(indices: range) -> tuple[Tensor | None, int]:
        size = sum(site.fixed(site.input_shape(k)[axis], "part's length") for k in indices)
        parts = [site.inputs[index] for index in indices]
        return apply("Concat", *parts, axis=axis) if size else None, size

    front, before = joined(range(places[0]))
    back, after = joined(range(places[0] + 1, len(site.inputs)))
    return [Padded(unfolded(frames), before, after, "parts", parts=(front, back))]


def _behind_head(site: Site) -> Frames:
    """The first frames of one value and then all of another, as in a pre-emphasis filter."""
    (head, rest), clock = site.inputs, site.clock
    axis = site.attribute("axis") % len(site.shape)
    is_along_time = isinstance(rest, Frames) and axis == rest.axis == head.frames.axis
    require(is_along_time, "it joins the first frames to something other than a sequence")
    front, back = clock.aligned([head.frames, realized(clock, Padded(unfolded(rest), head.count))])
    is_head = along(clock.positions(back.rate, back.delay) < head.count, back)
    return site.like(back, kernel("Where", is_head, front.tensor, back.tensor), site.shape)


def _is_put_in_front(site: Site) -> bool:
    result = site.node.outputs[0]
    return not result.is_graph_output() and all(
        is_standard(node, "Shape")
        or (is_standard(node, "Concat") and index == 0 and len(node.inputs) == 2)
        for node, index in result.uses()
    )


@rule("Slice", sizes=[1, 2], padded=True)
def _slice(site: Site) -> Sequence[Any]:
    given, clock, rank = site.only_frames(), site.clock, len(site.shape)
    value, timed = realized(clock, given), clock.timing.axes(site.shape)
    if isinstance(value, Frames):
        cuts_time = value.axis in site.axes(
            3, rank, range(site.fixed(site.input_shape(1)[0], "rank"))
        )
        if not cuts_time and all(isinstance(bound, Tensor) for bound in site.inputs[1:3]):
            return site.each_frame([value, *site.inputs[1:]])
    starts, ends = site.sizes(1) or [], site.sizes(2) or []
    axes, steps = site.axes(3, rank, range(len(starts))), site.sizes(4) or [1] * len(starts)
    ranges = {
        axis: (start, end, site.fixed(step, "step"))
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    if not isinstance(value, Frames) or len(timed) > 1:
        return [sources.from_table(site, ranges)]

    start, _, step = ranges.pop(value.axis, (0, 0, 1))
    require(step > 0, "it reverses time")
    first = site.fixed(start, "start")
    require(first >= 0, "it counts from the end of the sequence")
    if not timed and (first, step) == (0, 1) and not ranges and _is_put_in_front(site):
        return [Head(unfolded(value), site.fixed(site.shape[value.axis], "length"))]
    require(timed == [value.axis], "it keeps only the first frames, so its result is no stream")
    # Cutting off padding that was never made costs no delay.
    is_unmade = isinstance(given, Padded) and given.mode == "constant"
    padded = given if is_unmade else Padded(unfolded(value))
    padded = dataclasses.replace(padded, before=padded.before - first)
    tensor, delay = window_input(clock, padded, 1, step)
    if step > 1:
        ranges[value.axis] = 0, TO_THE_END, step
    return [
        clock.frames(sources.sliced(site, tensor, ranges), site.shape, value.rate / step, delay)
    ]
