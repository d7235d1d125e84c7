"""Normalisations, global pools and losses, written with simpler operators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.tensors.axes import squeeze, unsqueeze
from onnxscript_ext.tensors.operands import FLOAT, cast
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.transforms.grad.cotangents import (
    reshaped_like,
)
from onnxscript_ext.transforms.grad.rules.support import (
    along,
    as_dtype_of,
    attributes_of,
    inputs_of,
    op,
    total,
    where,
)
from onnxscript_ext.transforms.grad.table import Step, expansion

_SCALES_CHANNELS_SINCE = 21


def _mean(x: Any, axes: Sequence[int]) -> Any:
    return kernel("ReduceMean", x, list(axes), keepdims=1) if axes else x


def _standardized(x: Any, axes: Sequence[int], epsilon: float) -> tuple[Any, Any, Any]:
    """The tensor with a mean of 0 and a variance of 1, and the mean and variance that it had."""
    wide = cast(x, FLOAT) if x.dtype.itemsize < 4 else x
    mean = _mean(wide, axes)
    centered = wide - mean
    variance = _mean(centered * centered, axes)
    return as_dtype_of(centered / np.sqrt(variance + epsilon), x), mean, variance


def _from_axis(step: Step) -> range:
    axis = attributes_of(step)["axis"]
    return range(axis, 0 if axis < 0 else step.rank(step.inputs[0]))


def _per_channel(step: Step, vector: Any) -> Any:
    return along(as_dtype_of(vector, step.inputs[0]), 1, step.inputs[0])


def _spatial_axes(step: Step) -> list[int]:
    return list(range(2, step.rank(step.inputs[0])))


@expansion("LayerNormalization")
def _layer(step: Step) -> Any:
    (x, scale, bias), given = inputs_of(step, 3), attributes_of(step)
    y, mean, variance = _standardized(x, _from_axis(step), given["epsilon"])
    statistics = mean, 1 / np.sqrt(variance + given["epsilon"])
    stashed = [cast(value, ir.DataType(given["stash_type"])) for value in statistics]
    return y * scale if bias is None else y * scale + bias, *stashed


@expansion("RMSNormalization")
def _root_mean_square(step: Step) -> Any:
    x, scale = step.inputs
    wide = cast(x, FLOAT) if x.dtype.itemsize < 4 else x
    size = np.sqrt(_mean(wide * wide, _from_axis(step)) + attributes_of(step)["epsilon"])
    return as_dtype_of(wide / size, scale) * scale


@expansion("InstanceNormalization")
def _instance(step: Step) -> Any:
    x, scale, bias = step.inputs
    y = _standardized(x, _spatial_axes(step), attributes_of(step)["epsilon"])[0]
    return y * _per_channel(step, scale) + _per_channel(step, bias)


@expansion("GroupNormalization")
def _group(step: Step) -> Any:
    (x, scale, bias), given = step.inputs, attributes_of(step)
    batch, channels, *sizes = x.shape
    count = given["num_groups"]
    groups = layout.reshaped(x, [batch, count, channels // count * math.prod(sizes)])
    y = _standardized(groups, [2], given["epsilon"])[0]
    if step.call.opset < _SCALES_CHANNELS_SINCE:
        return reshaped_like(y * along(scale, 1, y) + along(bias, 1, y), x)
    return reshaped_like(y, x) * _per_channel(step, scale) + _per_channel(step, bias)


@expansion("BatchNormalization")
def _batch(step: Step) -> Any:
    x, given = step.inputs[0], attributes_of(step)
    scale, bias, mean, variance = (_per_channel(step, vector) for vector in step.inputs[1:])
    if not given.get("training_mode"):
        if len(step.call.node.outputs) > 1:
            raise step.refusal("it is training, in an opset before 14")
        return (x - mean) * (scale / np.sqrt(variance + given["epsilon"])) + bias
    y, *found = _standardized(x, [0, *_spatial_axes(step)], given["epsilon"])
    running = [
        old * given["momentum"] + as_dtype_of(layout.flattened(new), old) * (1 - given["momentum"])
        for old, new in zip(step.inputs[3:], found, strict=True)
    ]
    return y * scale + bias, *running


def _norm(x: Any, power: int, axes: Sequence[int]) -> Any:
    if power in (1, 2):
        return kernel(f"ReduceL{power}", x, list(axes), keepdims=1)
    return total(abs(x) ** power, list(axes), keepdims=True) ** (1 / power)


@expansion("LpNormalization")
def _unit_length(step: Step) -> Any:
    (x,), given = step.inputs, attributes_of(step)
    norm = _norm(x, given["p"], [given["axis"]])
    return where(norm == 0, 0, x / where(norm == 0, 1, norm))


@expansion("LRN")
def _local_response(step: Step) -> Any:
    (x,), given = step.inputs, attributes_of(step)
    size, channels = given["size"], size_of(x, 1)
    squares = op("Pad", x * x, [(size - 1) // 2, size // 2], None, [1])
    sums = sum(layout.sliced(squares, 1, start, start + channels) for start in range(size))
    return x * (given["bias"] + given["alpha"] / size * sums) ** -given["beta"]


@expansion("GlobalAveragePool")
def _global_average(step: Step) -> Any:
    return _mean(step.inputs[0], _spatial_axes(step))


@expansion("GlobalMaxPool")
def _global_max(step: Step) -> Any:
    return kernel("ReduceMax", step.inputs[0], _spatial_axes(step), keepdims=1)


@expansion("GlobalLpPool")
def _global_norm(step: Step) -> Any:
    return _norm(step.inputs[0], attributes_of(step)["p"], _spatial_axes(step))


@expansion("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(step: Step) -> Any:
    (scores, labels, weights), given = inputs_of(step, 3), attributes_of(step)
    if step.op_type == "SoftmaxCrossEntropyLoss":
        scores = apply("LogSoftmax", scores, axis=1)
    counts = labels != given["ignore_index"] if "ignore_index" in given else labels == labels
    labels = where(counts, labels)
    picked = squeeze(apply("GatherElements", scores, unsqueeze(labels, [1]), axis=1), [1])
    shares = as_dtype_of(counts, scores)
    if weights is not None:
        shares = shares * layout.taken(weights, labels)
    loss = where(counts, -picked) * shares
    if given["reduction"] != "none":
        loss = total(loss) / total(shares) if given["reduction"] == "mean" else total(loss)
    return loss, scores
