"""Resize by a whole factor along time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from onnxscript_ext.errors import require
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.streaming.clock import cut
from onnxscript_ext.transforms.streaming.frames import Padded
from onnxscript_ext.transforms.streaming.sites import Site, rule, unfolded
from onnxscript_ext.transforms.streaming.windows import window_input

_HALF = Fraction(1, 2)
_NOT_WHOLE = "it does not change the number of frames by a whole factor"
_ROUNDINGS: dict[str, Callable[[Fraction], int]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda place: math.ceil(place - _HALF),
    "round_prefer_ceil": lambda place: math.floor(place + _HALF),
}


@rule("Resize", sizes=[3])
def _resize(site: Site) -> Sequence[Any]:
    frames, clock = site.only_frames(), site.clock
    axis, rank = frames.axis, len(frames.shape)
    axes = [listed % rank for listed in site.attribute("axes", range(rank))]
    has_sizes = site.input(3) is not None and site.input_shape(3) != (0,)
    require(clock.timing.axes(site.shape) == [axis], "it stretches the whole sequence to one size")
    require(site.attribute("keep_aspect_ratio_policy", "stretch") == "stretch", _NOT_WHOLE)
    transform = site.attribute("coordinate_transformation_mode", "half_pixel")
    require(transform != "tf_crop_and_resize", "it crops by a share of the whole length")

    def resize(tensor: Tensor, factor: Fraction) -> Tensor:
        inputs = [tensor, *site.inputs[1:]]
        if has_sizes:
            count = size_of(tensor, axis) * factor.numerator // factor.denominator
            inputs[3] = [count if k == axis else clock.size(site.shape[k]) for k in axes]
        return site.run(inputs)

    old, new = frames.shape[axis], site.shape[axis]
    factor = Fraction(1) if old == new else clock.timing.rate(new) / unfolded(frames).rate
    if has_sizes:
        gap = new * factor.denominator - old * factor.numerator
        require(clock.timing.constant(gap) == 0, _NOT_WHOLE)
    elif axis in axes:
        scales = require(clock.tracer.known(site.inputs[2]), "its scales are not constant")
        require(float(scales[axes.index(axis)]) == factor, _NOT_WHOLE)
    if factor == 1:
        return [site.like(frames, resize(frames.tensor, factor), site.shape)]

    is_even = transform in ("asymmetric", "half_pixel", "pytorch_half_pixel")
    require(is_even, f"under `{transform}` a frame's place depends on the whole length")
    is_plain = not site.attribute("antialias") and not site.attribute("exclude_outside")
    require(is_plain, "it has `antialias` or `exclude_outside`")
    mode = site.attribute("mode", "nearest")
    if factor < 1:
        stride = factor.denominator
        require(factor.numerator == 1 and mode != "cubic", _NOT_WHOLE)
        require(transform != "pytorch_half_pixel", "it would treat a chunk of one frame specially")
        tensor, delay = window_input(clock, Padded(frames), stride, stride)
        return [clock.frames(resize(tensor, factor), site.shape, frames.rate * factor, delay)]

    require(factor.denominator == 1, _NOT_WHOLE)
    times, shift = factor.numerator, 0 if transform == "asymmetric" else _HALF
    places = [(phase + shift) / factor - shift for phase in range(times)]
    if mode == "nearest":
        rounded = _ROUNDINGS[site.attribute("nearest_mode", "round_prefer_floor")]
        places = [Fraction(rounded(place)) for place in places]
    # So many frames of the result wait for a later frame of the input.
    ahead = sum(place > 0 for place in places) + (times if mode == "cubic" else 0)
    context = 4 if mode == "cubic" else 2 if any(places) else 0
    padded = Padded(frames, context, context, "edge") if context else Padded(frames)
    tensor, delay = window_input(clock, padded, context + 1)
    tensor = cut(resize(tensor, factor), axis, context * times - ahead, ahead)
    return [clock.frames(tensor, site.shape, frames.rate * times, delay * times + ahead)]
