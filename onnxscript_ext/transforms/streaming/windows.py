"""The frames that a window which slides over a padded value reads in one call."""

from __future__ import annotations

from typing import Any

from onnxscript_ext.errors import require
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.streaming.clock import Clock, along, cut
from onnxscript_ext.transforms.streaming.frames import Frames, Padded


def window_input(
    clock: Clock, padded: Padded, span: int = 1, stride: int = 1
) -> tuple[Tensor, int]:
    """What a window of ``span`` frames reads, with no padding of its own, and its result's delay.

    The window fits the tensor exactly, once for each frame of the result.
    """
    frames, before = padded.frames, padded.before
    newest = span - 1 - before  # The last frame that the first window reads.
    if before and padded.mode in ("edge", "reflect"):
        newest = max(newest, before if padded.mode == "reflect" else 0)
    delay = max(0, (newest + frames.delay) // stride)
    history = delay * stride + before - frames.delay
    dropped = history - (span - stride)

    def read(source: Frames) -> Tensor:
        return cut(clock.with_history(source, history), frames.axis, 0, dropped)

    if padded.mode == "constant" and isinstance(padded.fill, int) and padded.fill == 0:
        # The state starts as zeros, which is the padding in front unless a warm-up overwrites it.
        is_clean = padded.after == 0 and (before <= 0 or frames.delay == 0)
        return read(frames if is_clean else clock.masked(frames)), delay
    positions = clock.positions(frames.rate, frames.delay, history, dropped)
    if padded.mode == "constant":
        inside = along(clock.inside(positions, frames.length), frames)
        return kernel("Where", inside, read(frames), padded.fill), delay
    if padded.mode == "parts":
        return _between_parts(clock, padded, read(frames), positions), delay
    return _with_own_frames(clock, padded, max(history, 0), positions), delay


def realized(clock: Clock, value: Any) -> Any:
    """Padded frames as plain ones. Any other value stays as it is."""
    if not isinstance(value, Padded):
        return value

    def make() -> Frames:
        tensor, delay = window_input(clock, value)
        return clock.frames(tensor, value.shape, value.frames.rate, delay)

    return clock.once(value, make)


def _between_parts(clock: Clock, padded: Padded, tensor: Tensor, positions: Tensor) -> Tensor:
    frames, (front, back) = padded.frames, padded.parts
    if front is not None:
        part = nearest_rows(front, positions + padded.before, frames.axis)
        tensor = kernel("Where", along(positions < 0, frames), part, tensor)
    if back is not None:
        past_end = positions - clock.end(frames.length)
        part = nearest_rows(back, past_end, frames.axis)
        tensor = kernel("Where", along(past_end >= 0, frames), part, tensor)
    return tensor


def _with_own_frames(clock: Clock, padded: Padded, history: int, positions: Tensor) -> Tensor:
    """Pad by repeating or mirroring the frames at each end."""
    frames, last = padded.frames, clock.end(padded.frames.length) - 1
    _, after = require(clock.timing.extremes(padded.after), "its padding grows with the sequence")
    history += 2 * max(after, 0)
    if padded.mode == "edge":
        sources = apply("Min", apply("Max", positions, 0), last)
    else:
        sources = last - abs(last - abs(positions))
    first = clock.start(frames.rate, frames.delay + history)
    return nearest_rows(clock.with_history(frames, history), sources - first, frames.axis)


def nearest_rows(tensor: Tensor, indices: Tensor, axis: int) -> Tensor:
    """These rows of the tensor, with the nearest for an index that lies outside it."""
    nearest = apply("Min", apply("Max", indices, 0), size_of(tensor, axis) - 1)
    return apply("Gather", tensor, nearest, axis=axis)
