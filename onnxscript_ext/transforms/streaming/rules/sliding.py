"""Convolutions, pools and the STFT: windows that slide along the time axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscript_ext.dims.algebra import maximum
from onnxscript_ext.errors import require
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Concrete, Tensor
from onnxscript_ext.transforms.streaming.clock import along
from onnxscript_ext.transforms.streaming.frames import Frames, Padded
from onnxscript_ext.transforms.streaming.sites import NEEDS_ALL, Site, rule, unfolded
from onnxscript_ext.transforms.streaming.windows import realized, window_input

_FIRST_SPATIAL = 2


@dataclass(frozen=True)
class _Window:
    """A node's window along one of its spatial axes."""

    size: int
    stride: int
    dilation: int

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1


def _windows(site: Site) -> list[_Window]:
    sizes = site.attribute("kernel_shape") or site.input_shape(1)[_FIRST_SPATIAL:]
    ones = [1] * len(sizes)
    columns = sizes, site.attribute("strides", ones), site.attribute("dilations", ones)
    return [_Window(site.fixed(k, "kernel"), s, d) for k, s, d in zip(*columns, strict=True)]


def _pads(site: Site, windows: Sequence[_Window]) -> list[Any]:
    """The node's padding as numbers. That behind the last frame may be a formula."""
    mode = site.attribute("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        zeros = [0] * (2 * len(windows))
        return zeros if mode == "VALID" else list(site.attribute("pads", zeros))
    is_transposed = site.node.op_type == "ConvTranspose"
    # onnxruntime and the specification disagree on these.
    require(all(window.dilation == 1 for window in windows), "it is dilated and has `auto_pad`")
    require(not any(site.attribute("output_padding", ())), "it has `auto_pad` and output padding")
    fronts, backs = [], []
    sizes = zip(site.input_shape(0)[_FIRST_SPATIAL:], site.shape[_FIRST_SPATIAL:], strict=True)
    for window, (given, result) in zip(windows, sizes, strict=True):
        require(window.span >= window.stride, "it has `auto_pad` and a stride beyond its kernel")
        short, long = (given, result) if is_transposed else (result, given)
        total = maximum((short - 1) * window.stride + window.span - long, 0)
        half = total // 2 if mode == "SAME_UPPER" else total - total // 2
        fronts.append(site.fixed(half, "padding in front"))
        back = site.clock.timing.constant(total - half)
        backs.append(total - half if back is None else back)
    return [*fronts, *backs]


def _time_is_batch(site: Site) -> Sequence[Any] | None:
    """The results, if the node does not slide along time."""
    value = site.only_frames()
    axis = (value.frames if isinstance(value, Padded) else value).axis
    is_pool = site.node.op_type.endswith("Pool")
    require(not site.is_used(1), "it gives positions that count through the whole sequence")
    require(axis != 1 or is_pool, NEEDS_ALL)
    if axis >= _FIRST_SPATIAL:
        return None
    return site.each_frame([realized(site.clock, value), *site.inputs[1:]])


@rule("Conv", "AveragePool", "LpPool", "MaxPool", padded=True)
def _sliding(site: Site) -> Sequence[Any]:
    if (results := _time_is_batch(site)) is not None:
        return results
    value, clock, windows = site.inputs[0], site.clock, _windows(site)
    index = (value.frames if isinstance(value, Padded) else value).axis - _FIRST_SPATIAL
    window, pads = windows[index], _pads(site, windows)
    before, after = pads[index], pads[len(windows) + index]
    pads[index] = pads[len(windows) + index] = 0
    overhang = window.stride - 1 if site.attribute("ceil_mode") else 0
    has_padding = before != 0 or after + overhang != 0
    if has_padding or not isinstance(value, Padded):
        frames = unfolded(realized(clock, value))
        is_filled = has_padding and site.node.op_type == "MaxPool"
        fill = _lowest(frames.tensor) if is_filled else 0
        value = Padded(frames, before, after + overhang, fill=fill)
    tensor, delay = window_input(clock, value, window.span, window.stride)
    result, *rest = site.call.run([tensor, *site.inputs[1:]], pads=pads, auto_pad="NOTSET")
    if site.node.op_type == "AveragePool" and has_padding:
        includes_pads = site.attribute("count_include_pad")
        if overhang or not includes_pads:
            counted = (0, before + after) if includes_pads else (before, before)
            result = result / _share_counted(site, value.frames, window, delay, *counted)
    rate = value.frames.rate / window.stride
    return [clock.frames(result, site.shape, rate, delay), *[None] * len(rest)]


def _lowest(like: Tensor) -> Tensor:
    dtype = like.dtype.dtype
    return Concrete(np.array(np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf, dtype))


def _share_counted(
    site: Site, frames: Frames, window: _Window, delay: int, first: int, extra: int
) -> Tensor:
    """The share of each window that an average counts: from ``first`` to ``extra`` past the end."""
    clock = site.clock
    starts = clock.positions(frames.rate / window.stride, delay) * window.stride
    read = unsqueeze(starts, [1]) + np.arange(0, window.span, window.dilation, dtype=np.int64)
    counted = apply(
        "Cast", clock.inside(read, frames.length + extra, first), to=frames.tensor.element
    )
    return along(apply("ReduceMean", counted, [1], keepdims=0), frames)


@rule("ConvTranspose")
def _transposed(site: Site) -> Sequence[Any]:
    if (results := _time_is_batch(site)) is not None:
        return results
    require(site.attribute("output_shape") is None, "it fixes the length of its result")
    frames, clock, windows = unfolded(site.inputs[0]), site.clock, _windows(site)
    index = frames.axis - _FIRST_SPATIAL
    window, pads = windows[index], _pads(site, windows)
    extras = list(site.attribute("output_padding", [0] * len(windows)))
    delay = frames.delay * window.stride + pads[index]
    history = (window.span - 1) // window.stride
    # Keep what the chunk's frames complete: the earlier frames only add their overlap to that.
    pads[index] = history * window.stride
    pads[len(windows) + index] = max(window.span - window.stride, 0)
    extras[index] = max(window.stride - window.span, 0)
    inputs = [clock.with_history(clock.masked(frames), history), *site.inputs[1:]]
    (tensor,) = site.call.run(inputs, pads=pads, output_padding=extras, auto_pad="NOTSET")
    return [clock.frames(tensor, site.shape, frames.rate * window.stride, delay)]


@rule("STFT", padded=True)
def _short_time_fourier(site: Site) -> Sequence[Any]:
    value = site.only_frames()
    padded = value if isinstance(value, Padded) else Padded(value)
    if padded.frames.axis == 0:
        return site.each_frame([realized(site.clock, value), *site.inputs[1:]])
    stride = site.fixed((site.sizes(1) or [])[0], "step")
    span = site.fixed((site.sizes(3) or site.input_shape(2))[0], "frame length")
    tensor, delay = window_input(site.clock, padded, span, stride)
    (result,) = site.call.run([tensor, *site.inputs[1:]])
    return [site.clock.frames(result, site.shape, unfolded(padded.frames).rate / stride, delay)]
