"""Gradients of Resize, GridSample and AffineGrid."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api import layout
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.operands import INT64, cast
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, size_of
from onnxscript_ext.tensors.tensor import Concrete
from onnxscript_ext.transforms.grad.cotangents import (
    filled_like,
    is_same_shape,
)
from onnxscript_ext.transforms.grad.rules.support import (
    again,
    as_dtype_of,
    attributes_of,
    identity,
    inputs_of,
    known_list,
    op,
    spread_like,
    where,
)
from onnxscript_ext.transforms.grad.table import Step, expansion, rule

_CUBIC = -0.75


@rule("Resize", inputs=[0])
def _resize(step: Step, g: Any) -> list[Any]:
    """Each axis is multiplied by a matrix, which is found by resizing the identity."""
    (x, roi, scales, sizes), given = inputs_of(step, 4), attributes_of(step)
    if given.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise step.refusal("it keeps the aspect ratio", "Give it the sizes themselves.")
    rank = step.rank(x)
    axes = [axis % rank for axis in given.get("axes", range(rank))]
    crops = given["coordinate_transformation_mode"] == "tf_crop_and_resize"
    has_sizes = sizes is not None and sizes.dims != (0,)
    factors = None if has_sizes else known_list(scales)
    for index, axis in enumerate(axes):
        is_kept = (
            is_same_shape([x.dims[axis]], [g.dims[axis]])
            if has_sizes
            else factors and factors[index] == 1
        )
        if is_kept and not crops:
            continue
        # The probe has two rows, since onnxruntime only copies if no size changes.
        size = size_of(x, axis)
        probe = unsqueeze(identity(size, g), [1, 2])
        arguments: list[Any] = [None, None, None]
        if crops:
            ends = layout.taken(roi, [index, index + len(axes)])
            bounds = as_dtype_of(Concrete(np.array([[0, 0, 0], [1, 1, 1]])), roi)
            arguments[0] = layout.flattened(layout.joined([bounds, unsqueeze(ends, [1])], 1))
        if has_sizes:
            arguments[2] = [size, 1, 2, size_of(g, axis)]
        else:
            arguments[1] = apply("Concat", [1.0, 1.0, 2.0], layout.taken(scales, [index]), axis=0)
        matrix = again(step, probe, *arguments, axes=None, extrapolation_value=0.0)[:, 0, 0]
        g = np.moveaxis(np.moveaxis(g, axis, -1) @ matrix.T, -1, axis)
    return [g]


@rule("AffineGrid")
def _affine_grid(step: Step, g: Any) -> list[Any]:
    """Each point of the grid is the matrix times the point that the identity gives."""
    theta, size = step.inputs
    count = len(size) - 2
    unmoved = spread_like(Concrete(np.eye(count, count + 1, dtype=g.dtype.dtype)), theta)
    points, g = (layout.merged(x, [1, count, 1]) for x in (again(step, unmoved, size), g))
    return [g.mT @ op("Pad", points, [0, 1], 1, [2])]


@expansion("GridSample")
def _grid_sample(step: Step) -> Any:
    """A weighted sum of the neighbours of each point, which are read by their flat index."""
    (x, grid), given = step.inputs, attributes_of(step)
    batch, channels, *sizes = x.shape
    points = layout.merged(as_dtype_of(grid, x), [1, len(sizes), 1])
    rows = layout.merged(x, [1, 1, len(sizes)])
    result: Any = 0
    taps = [_taps(points[:, :, -1 - axis], size, given) for axis, size in enumerate(sizes)]
    for corner in itertools.product(*taps):
        place: Any = 0
        weight: Any = 1
        for (index, share), size in zip(corner, sizes, strict=True):
            place, weight = place * size + index, weight * share
        places = apply("Expand", unsqueeze(cast(place, INT64), [1]), [1, channels, 1])
        result = result + apply("GatherElements", rows, places, axis=2) * unsqueeze(weight, [1])
    return layout.reshaped(result, [batch, channels, *grid.shape[1:-1]])


def _taps(coordinate: Any, size: Number, given: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Along one axis, the index and the weight of each neighbour."""
    mode, padding = given["mode"].removeprefix("bi"), given["padding_mode"]
    margin = 0 if given["align_corners"] else 0.5
    length = size - 1 + 2 * margin
    position = (coordinate + 1) * 0.5 * length - margin

    def inside(place: Any) -> Any:
        if padding == "reflection":
            period = np.maximum(as_dtype_of(place * 0 + 2 * length, place), 1)
            place = length - abs(np.mod(place + margin, period) - length) - margin
        return where(place <= 0, 0, where(place >= size - 1, place * 0 + (size - 1), place))

    if mode == "nearest":
        weighted = [(np.rint(position), filled_like(position, 1))]
    else:
        below = np.floor(position)
        t = position - below
        weights = {0: 1 - t, 1: t}
        if mode == "cubic":
            weights = {-1: _far(t + 1), 0: _near(t), 1: _near(1 - t), 2: _far(2 - t)}
        weighted = [(below + offset, weight) for offset, weight in weights.items()]
    if padding == "zeros":
        weighted = [(at, where((at >= 0) & (at < size), weight)) for at, weight in weighted]
    return [(cast(inside(at), INT64), weight) for at, weight in weighted]


def _near(distance: Any) -> Any:
    return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1


def _far(distance: Any) -> Any:
    return _CUBIC * (((distance - 5) * distance + 8) * distance - 4)
