"""Convolutions, pools, resampling and transforms of signals."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, product
from onnxscript_ext.dims.facts import Relation
from onnxscript_ext.shapes.contents.floats import constant_floats
from onnxscript_ext.shapes.contents.integers import truncated_quotient
from onnxscript_ext.shapes.fallback import ask_onnx
from onnxscript_ext.shapes.op import Op, replaced, rule
from onnxscript_ext.shapes.rules.sources import read_as_shape
from onnxscript_ext.shapes.typed_node import Shape, Undetermined
from onnxscript_ext.shapes.types import Dims, Type


class _Window(NamedTuple):
    """How a kernel moves along one axis."""

    size: Dim
    reach: Dim
    stride: int
    dilation: int
    before: int
    after: int


def _windows(op: Op, sizes: Shape, kernel: Shape) -> Iterator[_Window]:
    rank = len(sizes)
    strides = op.integers("strides", []) or (1,) * rank
    dilations = op.integers("dilations", []) or (1,) * rank
    padded = op.string("auto_pad", "NOTSET") in ("NOTSET", "")
    pads = (padded and op.integers("pads", [])) or (0,) * (2 * rank)
    if not len(kernel) == len(strides) == len(dilations) == rank or len(pads) != 2 * rank:
        op.fail(f"the kernel, strides, dilations and pads do not fit {rank} spatial axes")
    if any(op.facts.less_equal(number, 0) for number in (*kernel, *strides, *dilations)):
        op.fail("the kernel, strides and dilations must be positive")
    for k, size in enumerate(sizes):
        reach = (kernel[k] - 1) * dilations[k] + 1
        yield _Window(size, reach, strides[k], dilations[k], pads[k], pads[rank + k])


def _pads_to_same(op: Op) -> bool:
    return op.string("auto_pad", "NOTSET").startswith("SAME")


def _positions(op: Op, window: _Window, *, pooling: bool, round_up: bool = False) -> Dim:
    size, reach, stride, _, before, after = window
    if _pads_to_same(op):
        return (size + stride - 1) // stride
    room = size + before + after - reach
    count = (room + round_up * (stride - 1)) // stride + 1
    if pooling and not round_up and (op.inferencer.strict or isinstance(room, int)):
        # For a pool over less than its window, onnx and onnxruntime round toward zero.
        steps = truncated_quotient(op.facts.assuming(Relation(size - 1)), room, stride)
        count = count if steps is None else steps + 1
    if round_up:  # The last window must start before the end of the input.
        starts = (size + before + stride - 1) // stride
        count = op.facts.maximum(count - 1, op.facts.minimum(count, starts))
    if op.facts.less_equal(count, -1 if pooling else 0):
        op.fail(f"a window of {reach} does not fit in a size of {size}")
    return count


@rule("Conv ConvInteger QLinearConv DeformConv")
def convolution(op: Op) -> Type:
    batch, channels, *sizes = op.shape(0, at_least=3)
    index = 3 if op.node.op_type == "QLinearConv" else 1
    weights = op.shape_or_unknown(index, len(sizes) + 2)
    op.same(channels, weights[1] * op.integer("group", 1), "the channels of input and weights,")
    windows = _windows(op, tuple(sizes), op.integers("kernel_shape", []) or weights[2:])
    return op.tensor([batch, weights[0], *(_positions(op, w, pooling=False) for w in windows)])


@rule("ConvTranspose")
def transposed_convolution(op: Op) -> Type:
    batch, channels, *sizes = op.shape(0, at_least=3)
    weights = op.shape(1, len(sizes) + 2)
    op.same(channels, weights[0], "the channels of input and weights,")
    windows = list(_windows(op, tuple(sizes), op.integers("kernel_shape", []) or weights[2:]))
    extras = op.integers("output_padding", []) or (0,) * len(sizes)
    given = op.integers("output_shape", [])
    if len(extras) != len(sizes) or len(given) not in (0, len(sizes), len(sizes) + 2):
        op.fail(f"`output_padding` or `output_shape` does not fit {len(sizes)} spatial axes")

    def spread(window: _Window, extra: int) -> Dim | None:
        size = (window.size - 1) * window.stride + window.reach + extra
        if not _pads_to_same(op):
            return size - window.before - window.after
        # Where the kernel is shorter than the stride, runtimes differ.
        same = window.size * window.stride
        fits = op.facts.less_equal(same, size)
        return same if fits or (fits is None and not op.inferencer.strict) else None

    result: Dims = given[-len(sizes) :] or tuple(map(spread, windows, extras))
    if any(op.inferencer.less_equal(size, -1) for size in result):
        op.fail("the pads remove more than the whole result")
    return op.tensor([batch, weights[1] * op.integer("group", 1), *result])


@rule("LpPool", since=2)
@rule("MaxPool AveragePool")
def pool(op: Op) -> list[Type]:
    batch, channels, *sizes = op.shape(0, at_least=3)
    round_up = bool(op.integer("ceil_mode", 0))
    counts = [
        # onnxruntime leaves the dilation out when it pads to the same size.
        None
        if _pads_to_same(op) and window.dilation > 1
        else _positions(op, window, pooling=True, round_up=round_up)
        for window in _windows(op, tuple(sizes), op.integers("kernel_shape"))
    ]
    shape = op.named([batch, channels, *counts])
    return op.tensors(shape, shape)


@rule("MaxUnpool")
def unpool(op: Op) -> Type:
    if op.has(2):
        return op.tensor(read_as_shape(op, 2))
    batch, channels, *sizes = op.shape(0, at_least=3)
    windows = _windows(op, tuple(sizes), op.integers("kernel_shape"))
    spread = [(w.size - 1) * w.stride + w.reach - w.before - w.after for w in windows]
    return op.tensor([batch, channels, *spread])


@rule("Resize Upsample", since=7)
def resize(op: Op) -> Type | list[Type]:
    shape = op.shape(0)
    axes = op.axes(op.integers("axes", range(len(shape))), len(shape))
    result: list[Dim | None] = [None if k in axes else size for k, size in enumerate(shape)]
    scales_at = 2 if op.node.op_type == "Resize" and op.version >= 11 else 1
    wanted: Dims | None = None
    if op.has(3) and op.input(3).shape != (0,):
        if op.string("keep_aspect_ratio_policy", "stretch") != "stretch":
            return ask_onnx(op)
        wanted = op.input(3).data and read_as_shape(op, 3)
    # By the specification a crop's region scales the result; not so in runtimes.
    elif op.string("coordinate_transformation_mode", "") != "tf_crop_and_resize":
        scales = op.attribute("scales", ir.AttributeType.FLOATS)  # Until opset 9.
        if op.has(scales_at):
            scales = constant_floats(op.inferencer, op.node.inputs[scales_at])
        if scales is not None:
            if len(scales) != len(axes):
                op.fail(f"{len(scales)} scales do not fit {len(axes)} axes")
            wanted = tuple(_scaled(op, shape[k], s) for k, s in zip(axes, scales, strict=True))
    if wanted and len(wanted) != len(axes):
        op.fail(f"{len(wanted)} sizes do not fit {len(axes)} axes")
    for axis, size in zip(axes, wanted or (), strict=False):
        result[axis] = size
    return op.tensor(result)


def _scaled(op: Op, size: Dim, scale: float) -> Dim | None:
    """``floor(size * scale)``, where it does not matter whether float32 or float64 computes it."""
    if not 0 < scale < 2**31:
        op.fail(f"the scale {scale} is out of range")
    if isinstance(size, int):
        exact = math.floor(size * scale)
        return exact if exact == math.floor(np.float32(size) * np.float32(scale)) else None
    meant = Fraction(scale).limit_denominator(64)
    if 0 <= Fraction(scale) - meant <= meant / 2**24:
        return size * meant.numerator // meant.denominator
    return None


@rule("Col2Im")
def columns_to_image(op: Op) -> Type:
    batch, stacked, _ = op.shape(0, 3)
    block = product(op.named(read_as_shape(op, 2)))
    return op.tensor([batch, stacked // block if block else None, *read_as_shape(op, 1)])


@rule("AffineGrid")
def affine_grid(op: Op) -> Type:
    size = read_as_shape(op, 1)
    if len(size) not in (4, 5):
        op.fail("the size must have 4 or 5 entries")
    return op.tensor([size[0], *size[2:], len(size) - 2])


@rule("CenterCropPad")
def center_crop_pad(op: Op) -> Type:
    shape, sizes = op.shape(0), read_as_shape(op, 1)
    axes = op.axes(op.integers("axes", range(len(shape))), len(shape))
    if len(sizes) != len(axes):
        op.fail(f"{len(sizes)} sizes do not fit {len(axes)} axes")
    wanted = dict(zip(axes, sizes, strict=True))
    return op.tensor(wanted.get(axis, size) for axis, size in enumerate(shape))


@rule("BlackmanWindow HammingWindow HannWindow")
def window_function(op: Op) -> Type:
    dtype = op.element_type(op.integer("output_datatype", 1))
    return op.tensor([read_as_shape(op, 0)[0] if op.input(0).data else None], dtype=dtype)


@rule("STFT")
def short_time_fourier_transform(op: Op) -> Type:
    batch, samples, *_ = op.shape(0, 2, 3)
    step = op.scalar(1)
    if op.has(2) and op.input(2).shape is not None:
        length: Dim | None = op.shape(2, 1)[0]
    else:
        length = op.scalar(3) if op.has(3) else None
    if op.inferencer.less_equal(step, 0):
        op.fail("the step must be positive")
    if length is None:
        return op.tensor([batch, None, None, 2])
    if op.facts.less_equal(samples + 1, length):
        op.fail(f"a frame of {length} does not fit in {samples} samples")
    frames = None if step is None else (samples - length) // step + 1
    return op.tensor([batch, frames, length // 2 + 1 if op.integer("onesided", 1) else length, 2])


@rule("DFT")
def fourier_transform(op: Op) -> Type:
    shape = op.shape(0, at_least=2)
    axis = op.scalar(2) if op.has(2) else op.integer("axis", 1 if op.version < 20 else -2)
    if not isinstance(axis, int):
        raise Undetermined
    axis = op.axis(axis, len(shape))
    one_sided, inverse = op.integer("onesided", 0), op.integer("inverse", 0)
    to_real = bool(one_sided and inverse)
    length = op.scalar(1) if op.has(1) else 2 * (shape[axis] - 1) if to_real else shape[axis]
    if op.inferencer.less_equal(length, -1):
        op.fail(f"the length {length} is negative")
    if one_sided and not inverse and length is not None:
        length = length // 2 + 1
    return op.tensor([*replaced(shape, axis, length)[:-1], 1 if to_real else 2])
