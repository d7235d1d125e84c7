"""Operators that carry a state from frame to frame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.loops import layout_of
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.tensors.operators import apply, call_operator
from onnxscript_ext.tensors.sizes import larger, smaller
from onnxscript_ext.tensors.tensor import Concrete, Tensor
from onnxscript_ext.transforms.streaming.clock import Clock, cut, scaled
from onnxscript_ext.transforms.streaming.frames import Frames, Shape, resized
from onnxscript_ext.transforms.streaming.sites import Site, rule, unfolded

_BACKWARDS = "it runs backwards in time, so it needs the whole future"
_FINAL = (
    "its last state is used, which is not known until the sequence ends; the stream carries that "
    "state itself, so leave it out, as with from_onnx(model, outputs=[...])"
)

Run = Callable[[list[Tensor], list[Tensor]], tuple[list[Tensor], list[Tensor]]]
"""From the states and some frames of each input, the last states and the stacked results."""


@rule("CumSum")
def _cumulative_sum(site: Site) -> Sequence[Any]:
    frames, clock = site.only_frames(), site.clock
    axis = frames.axis
    if site.axes(1, len(frames.shape), ()) != [axis]:
        return site.each_frame()
    require(not site.attribute("reverse"), _BACKWARDS)
    terms = clock.masked(frames) if unfolded(frames).delay else frames
    total, update = clock.state("sum", frames.tensor.element, resized(frames.shape, axis, 1))
    # Adding in the order of the whole gives its rounding too.
    sums = apply("CumSum", apply("Concat", total, terms.tensor, axis=axis), axis)
    update(cut(sums, axis, -1))
    tensor = cut(sums, axis, 0, 1) if site.attribute("exclusive") else cut(sums, axis, 1)
    return [clock.frames(tensor, site.shape, frames.rate, frames.delay)]


@rule("RNN", "GRU", "LSTM")
def _recurrent_layer(site: Site) -> Sequence[Any]:
    frames, kind, time_axis = site.inputs[0], site.node.op_type, site.attribute("layout", 0)
    require(isinstance(frames, Frames), "its input has no time axis")
    require(site.input(4) is None, "it is given the lengths of whole sequences")
    require(not any(isinstance(site.input(k), Frames) for k in (1, 2, 3, 7)), "its weights vary")
    if frames.axis == 1 - time_axis:  # Time is its batch.
        return site.each_frame()
    require(frames.axis == time_axis, "it combines all frames, so it needs the whole future")
    require(site.attribute("direction", "forward") == "forward", _BACKWARDS)
    require(not site.is_used(1) and not site.is_used(2), _FINAL)
    count, site_inputs = 2 if kind == "LSTM" else 1, [site.input(k) for k in range(8)]
    site.only_frames()

    def run(states: list[Tensor], parts: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        inputs = [*parts, *site_inputs[1:5], *states, *site.inputs[7:]]
        opset, attributes = site.call.opset, site.call.attributes
        stacked, *finals = call_operator("", kind, opset, inputs, attributes, outputs=1 + count)
        return finals, [stacked]

    shape = site.shape[:time_axis] + site.shape[time_axis + 1 :]
    starts = [
        (None if site.number(start) == 0 else start, frames.tensor, shape)
        for start in site_inputs[5 : 5 + count]
    ]
    (tensor,) = _carried(site.clock, run, starts, [unfolded(frames)], [time_axis])
    result = site.clock.frames(tensor, site.shape, frames.rate, frames.delay)
    return [result, *[None] * (len(site.node.outputs) - 1)]


@rule("Scan")
def _scan(site: Site) -> Sequence[Any]:
    layout, clock = layout_of(site.node), site.clock
    initial, scanned = site.inputs[layout.state], site.inputs[layout.scanned]
    stacks = site.node.outputs[layout.stacks]
    is_over_time = all(isinstance(start, Tensor) for start in initial) and all(
        isinstance(value, Frames) and value.axis == axis % len(value.shape)
        for value, axis in zip(
            scanned, site.attribute("scan_input_axes", [0] * len(scanned)), strict=True
        )
    )
    require(is_over_time, "it loops over another axis than time")
    for side in ("input", "output"):
        require(not any(site.attribute(f"scan_{side}_directions", ())), _BACKWARDS)
    require(not any(map(site.is_used, range(len(initial)))), _FINAL)
    # The body may index with its rows, so none may come from outside the sequence.
    streams = [unfolded(frames) for frames in clock.aligned(scanned)]
    streams = [clock.masked(f) if f.tensor.dtype.kind in "iu" else f for f in streams]

    def run(states: list[Tensor], parts: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = site.call.run([*states, *parts])
        return results[layout.finals], results[layout.stacks]

    starts = [(start, start, site.input_shape(index)) for index, start in enumerate(initial)]
    axes = site.attribute("scan_output_axes", [0] * len(stacks))
    rate, delay = streams[0].rate, streams[0].delay
    results = [
        clock.frames(tensor, site.shape_of(value), rate, delay)
        for tensor, value in zip(_carried(clock, run, starts, streams, axes), stacks, strict=True)
    ]
    return [*[None] * len(initial), *results]


def _carried(
    clock: Clock,
    run: Run,
    starts: Sequence[tuple[Tensor | None, Tensor, Shape]],
    streams: Sequence[Frames],
    axes: Sequence[int],
) -> list[Tensor]:
    """Run a recurrence over one chunk, and give its results, which are stacked along ``axes``.

    ``starts`` has each state's first value or None for zeros, a tensor of its dtype, and its shape.
    The warm-up must leave no trace, so a run begins at the first real frame, from those values.
    """
    rate, delay = streams[0].rate, streams[0].delay
    first, count = clock.start(rate, delay), scaled(clock.count, rate)
    carried = [clock.state("recurrence", like.element, shape) for _, like, shape in starts]

    def restarted(states: Sequence[Tensor], offset: int) -> list[Tensor]:
        return [
            state
            if start is None and not delay
            else kernel("Where", first <= -offset, _or_zero(start, state), state)
            for state, (start, _, _) in zip(states, starts, strict=True)
        ]

    def parts(begin: Any, end: Any) -> list[Tensor]:
        return [apply("Slice", f.tensor, [begin], [end], [f.axis]) for f in streams]

    states = restarted([state for state, _ in carried], 0)
    if not delay or (isinstance(count, int) and delay % count == 0):
        states, results = run(states, [frames.tensor for frames in streams])
    elif isinstance(count, int):  # The sequence can begin at only one place in a chunk.
        split = delay % count
        states, heads = run(states, parts(0, split))
        states, tails = run(restarted(states, split), parts(split, count))
        results = [
            apply("Concat", head, tail, axis=axis)
            for head, tail, axis in zip(heads, tails, axes, strict=True)
        ]
    else:  # One frame always runs, because onnxruntime's GRU aborts on none.
        skipped = smaller(larger(-first, 0), count - 1)
        states, tails = run(states, parts(skipped, count))
        rows = apply("Max", apply("Range", 0, count, 1) - skipped, 0)
        results = [
            apply("Gather", tail, rows, axis=axis) for tail, axis in zip(tails, axes, strict=True)
        ]
    for (_, update), state in zip(carried, states, strict=True):
        update(state)
    return results


def _or_zero(start: Tensor | None, like: Tensor) -> Tensor:
    return Concrete(np.zeros((), like.dtype.dtype)) if start is None else start
