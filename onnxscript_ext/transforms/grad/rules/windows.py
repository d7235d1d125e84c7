"""Gradients of convolutions and pools, which slide a window over the axes after the second."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api import layout
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.operands import INT64, cast
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, integer, larger, size_of
from onnxscript_ext.tensors.tensor import Concrete, Tensor
from onnxscript_ext.transforms.grad.cotangents import (
    filled_like,
    reshaped_like,
)
from onnxscript_ext.transforms.grad.positions import added_to_places, places_of
from onnxscript_ext.transforms.grad.rules.support import (
    again,
    along,
    as_dtype_of,
    attributes_of,
    identity,
    total,
    where,
)
from onnxscript_ext.transforms.grad.table import Step, rule


@dataclass(frozen=True)
class _Window:
    """How a window slides over a padded tensor. Each list has an item for each spatial axis."""

    kernel: list[Any]
    strides: list[int]
    dilations: list[int]
    before: list[Number]
    after: list[Number]

    @classmethod
    def of(cls, step: Step, kernel: Sequence[Any], large: Any, small: Any) -> _Window:
        """The window that has a place on ``large`` for each element of ``small``."""
        rank, attributes = len(kernel), attributes_of(step)
        strides, dilations = (
            list(attributes.get(k) or [1] * rank) for k in ("strides", "dilations")
        )
        mode = attributes.get("auto_pad", "NOTSET")
        pads = (mode != "VALID" and attributes.get("pads")) or [0] * 2 * rank
        if not mode.startswith("SAME") and "output_shape" not in attributes:
            return cls(list(kernel), strides, dilations, list(pads[:rank]), list(pads[rank:]))
        extra = attributes.get("output_padding") or [0] * rank
        halves = []
        for axis, (size, stride, dilation) in enumerate(
            zip(kernel, strides, dilations, strict=True)
        ):
            reach = (size - 1) * dilation + 1 + extra[axis]
            if "output_shape" not in attributes and isinstance(reach, int) and stride > reach + 1:
                raise step.refusal(
                    f"with a stride so far beyond its window, runtimes disagree on {mode}",
                    "Give it `pads`.",
                )
            if stride > 1 or "output_shape" in attributes:
                reach += (size_of(small, axis + 2) - 1) * stride + 1 - size_of(large, axis + 2)
            both = larger(reach - 1, 0)
            halves.append((both // 2, both - both // 2))
        less, more = map(list, zip(*halves, strict=True))
        ends = (less, more) if mode == "SAME_UPPER" else (more, less)
        return cls(list(kernel), strides, dilations, *ends)

    @property
    def axes(self) -> list[int]:
        return list(range(2, 2 + len(self.kernel)))

    def cropped(self, x: Any, sizes: Sequence[Number], starts: Sequence[Number] = ()) -> Any:
        """The part of these spatial sizes."""
        if not any(isinstance(n, Tensor) or n for n in starts) and _has_sizes(x, sizes):
            return x
        starts = list(starts) or [0] * len(sizes)
        return apply(
            "Slice", x, starts, [a + n for a, n in zip(starts, sizes, strict=True)], self.axes
        )

    def correlated(self, x: Any, weights: Any, group: int, *, swapped: bool = False) -> Any:
        """Conv. With strides and dilations swapped, it gives the gradient of the weights."""
        pads: Any = [*self.before, *self.after]
        if not all(isinstance(pad, int) for pad in pads):
            x, pads = apply("Pad", x, [0, 0, *self.before, 0, 0, *self.after]), None
        strides, dilations = (self.strides, self.dilations)[:: -1 if swapped else 1]
        return apply(
            "Conv", x, weights, group=group, pads=pads, strides=strides, dilations=dilations
        )

    def spread(self, g: Any, weights: Any, group: int, sizes: Sequence[Number]) -> Any:
        """The transpose of `correlated`, back to a tensor of these spatial sizes."""
        pads = [*self.before, *self.after]
        # Sizes that differ by less than a stride have as many windows, so make the largest.
        is_fixed = all(isinstance(pad, int) for pad in pads)
        wide = apply(
            "ConvTranspose",
            g,
            weights,
            group=group,
            strides=self.strides,
            dilations=self.dilations,
            pads=pads if is_fixed else None,
            output_padding=[n - 1 for n in self.strides],
        )
        return self.cropped(wide, sizes, () if is_fixed else self.before)

    def of_weights(self, large: Any, small: Any, group: int) -> Any:
        """The gradient of a Conv's weights, from its input and the cotangent of its output."""
        swap = [1, 0, *self.axes]
        if group == 1:
            samples = layout.transposed(large, swap)
        else:
            batch, channels, *sizes = (size_of(large, axis) for axis in range(len(swap)))
            groups = layout.reshaped(large, [batch, group, channels // group, *sizes])
            samples = layout.transposed(groups, [2, 1, 0, *(axis + 1 for axis in self.axes)])
            samples = layout.merged(samples, [1, 2, *[1] * len(sizes)])
        sums = self.correlated(samples, layout.transposed(small, swap), group, swapped=True)
        return layout.transposed(self.cropped(sums, self.kernel), swap)

    def sizes_of(self, x: Tensor) -> list[Number]:
        """The spatial sizes."""
        return [size_of(x, axis) for axis in self.axes]

    def unpooled(self, g: Any, x: Any) -> Any:
        """Each element of ``g`` added to all the places of its window."""
        planes = layout.reshaped(g, [size_of(g, 0) * size_of(g, 1), 1, *self.sizes_of(g)])
        ones = Concrete(np.ones([1, 1, *self.kernel], g.dtype.dtype))
        return reshaped_like(self.spread(planes, ones, 1, self.sizes_of(x)), x)


def _has_sizes(x: Tensor, sizes: Sequence[Number]) -> bool:
    wanted = tuple(map(layout.inferred, sizes))
    return x.dims is not None and None not in wanted and x.dims[2:] == wanted


@rule("Conv")
def _conv(step: Step, g: Any) -> list[Any]:
    x, weights, *_ = step.inputs
    window, group = _Window.of(step, weights.shape[2:], x, g), attributes_of(step)["group"]
    return [
        window.spread(g, weights, group, window.sizes_of(x)) if step.needs(0) else None,
        window.of_weights(x, g, group) if step.needs(1) else None,
        total(g, [0, *window.axes]),
    ]


@rule("ConvTranspose")
def _conv_transpose(step: Step, g: Any) -> list[Any]:
    x, weights, *_ = step.inputs
    window, group = _Window.of(step, weights.shape[2:], g, x), attributes_of(step)["group"]
    return [
        window.cropped(window.correlated(g, weights, group), window.sizes_of(x)),
        window.of_weights(g, x, group) if step.needs(1) else None,
        total(g, [0, *window.axes]),
    ]


def _pool_window(step: Step) -> _Window:
    given = attributes_of(step)
    # onnxruntime leaves the dilation out of the padding, and the specification does not.
    if given["auto_pad"].startswith("SAME") and max(given.get("dilations") or [1]) > 1:
        reason = f"with a dilated window, runtimes disagree on {given['auto_pad']}"
        raise step.refusal(reason, "Give it `pads`.")
    return _Window.of(step, given["kernel_shape"], step.inputs[0], step.output)


@rule("AveragePool")
def _average_pool(step: Step, g: Any) -> list[Any]:
    (x,), window = step.inputs, _pool_window(step)
    for k, axis in enumerate(window.axes):
        starts = layout.positions(size_of(g, axis)) * window.strides[k] - window.before[k]
        read = unsqueeze(starts, [1]) + np.arange(window.kernel[k]) * window.dilations[k]
        low, high = 0, size_of(x, axis)
        if attributes_of(step)["count_include_pad"]:
            low, high = -window.before[k], high + window.after[k]
        counts = total(as_dtype_of((read >= low) & (read < high), g), [1])
        g = g / along(np.maximum(counts, 1), k - len(window.axes), g)
    return [window.unpooled(g, x)]


@rule("LpPool")
def _lp_pool(step: Step, g: Any) -> list[Any]:
    (x,), (y,), power = step.inputs, step.outputs, attributes_of(step)["p"] - 1
    shares = _pool_window(step).unpooled(g / where(y == 0, 1, y) ** power, x)
    return [shares * np.sign(x) * abs(x) ** power]


@rule("MaxPool")
def _max_pool(step: Step, g: Any, *_: Any) -> list[Any]:
    """The first of the largest elements in a window gets its gradient."""
    (x,) = step.inputs
    _, places = again(step, x, outputs=2, storage_order=0)
    return [added_to_places(g, x, places)]


@rule("MaxUnpool")
def _max_unpool(step: Step, g: Any) -> list[Any]:
    """Windows that overlap may name one place twice, and then the last write stands."""
    x, indices, *_ = step.inputs
    flat, places, numbers = map(layout.flattened, (g, indices, places_of(x)))
    writers = apply("ScatterElements", filled_like(cast(flat, INT64)), places, numbers)
    stands = layout.taken(writers, places) == numbers
    return [reshaped_like(where(stands, layout.taken(flat, places)), x)]


@rule("Col2Im")
def _col2im(step: Step, g: Any) -> list[Any]:
    """The windows of ``g``, which a Conv with one filter for each place in the block reads."""
    x, _, block = step.inputs
    kernel = [integer(block[axis], "a size") for axis in range(len(block))]
    window, count = _Window.of(step, kernel, g, x), math.prod(kernel)
    planes = layout.reshaped(g, [size_of(g, 0) * size_of(g, 1), 1, *window.sizes_of(g)])
    filters = layout.reshaped(identity(count, g), [count, 1, *kernel])
    return [window.correlated(planes, filters, 1)]
