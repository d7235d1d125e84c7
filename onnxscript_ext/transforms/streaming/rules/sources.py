"""Operators that make a time axis from the length alone: positions, tables and constants."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.errors import require
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Concrete, Tensor
from onnxscript_ext.transforms.streaming.clock import scaled
from onnxscript_ext.transforms.streaming.frames import Frames
from onnxscript_ext.transforms.streaming.lengths import quotient
from onnxscript_ext.transforms.streaming.pairs import Block, Pairs
from onnxscript_ext.transforms.streaming.patterns import Pattern
from onnxscript_ext.transforms.streaming.rules import attention
from onnxscript_ext.transforms.streaming.sites import Site, rule

Ranges = Mapping[int, tuple[Dim, Dim, int]]
"""The start, end and step of a Slice, by axis."""

_NO_STREAM = "its result depends on the length of the whole sequence"


@rule("Range", sizes=[1])
def _range(site: Site) -> Sequence[Any]:
    (start, _, step), clock, (length,) = site.inputs, site.clock, site.shape
    rate, delay = clock.timing.rate(length), clock.timing.least_delay(length)
    counts = apply("Cast", clock.positions(rate, delay), to=start.element) * step + start
    first, stride = site.course(start), site.course(step)
    course = first and stride and dataclasses.replace(first, slope=stride.low)
    return [dataclasses.replace(clock.frames(counts, site.shape, rate, delay), course=course)]


@rule("ConstantOfShape", sizes=[0])
def _constant_of_shape(site: Site) -> Sequence[Any]:
    held = site.attribute("value")
    fill = np.zeros((), np.float32) if held is None else held.numpy().reshape(())
    return [_expanded(site, Concrete(fill))]


@rule("Expand", sizes=[1], pairs=True)
def _expand(site: Site) -> Sequence[Any]:
    return [_expanded(site, site.only_frames())]


@rule("Tile", sizes=[1])
def _tile(site: Site) -> Sequence[Any]:
    value, clock, given = site.only_frames(), site.clock, site.input_shape(0)
    counts = [
        require(quotient(*sizes), _NO_STREAM) for sizes in zip(site.shape, given, strict=True)
    ]
    for count, size in zip(counts, given, strict=True):
        require(count == 1 or not clock.timing.is_timed(size), "it repeats the whole sequence")
        require(size == 1 or not clock.timing.is_timed(count), _NO_STREAM)
    repeats = [1 if clock.timing.is_timed(count) else clock.size(count) for count in counts]
    if isinstance(value, Frames):
        shape = tuple(
            s if clock.timing.is_timed(c) else s * c for s, c in zip(given, counts, strict=True)
        )
        tiled = site.like(value, apply("Tile", value.tensor, repeats), shape)
        value = dataclasses.replace(tiled, course=value.course)
    else:
        value = apply("Tile", value, repeats)
    return [_expanded(site, value) if clock.timing.axes(counts) else value]


def _expanded(site: Site, value: Any) -> Frames | Pairs:
    clock, shape = site.clock, site.shape
    axes = clock.timing.axes(shape)
    require(bool(axes), _NO_STREAM)
    sizes = [1 if axis in axes else clock.size(dim) for axis, dim in enumerate(shape)]
    if len(axes) > 1:
        return attention.expanded(site, value, sizes[:-2])
    if isinstance(value, Frames):
        result = site.like(value, apply("Expand", value.tensor, sizes), shape)
        return dataclasses.replace(result, course=value.course)
    (axis,) = axes
    length = clock.timing.alone(shape[axis])
    rate, inner = clock.timing.rate(length), require(quotient(shape[axis], length), _NO_STREAM)
    sizes[axis] = scaled(clock.count, rate) * clock.size(inner)
    tensor, delay = apply("Expand", value, sizes), clock.timing.least_delay(length)
    return Frames(tensor, shape, axis, length, rate, delay, (1, inner), is_uniform=True)


def sliced(site: Site, tensor: Tensor, ranges: Ranges) -> Tensor:
    """The tensor cut along axes whose bounds do not depend on time."""
    if not ranges:
        return tensor
    bounds = [bound for found in ranges.values() for bound in found]
    require(not any(map(site.clock.timing.is_timed, bounds)), _NO_STREAM)
    starts, ends, steps = (
        list(map(site.clock.size, column)) for column in zip(*ranges.values(), strict=True)
    )
    return apply("Slice", tensor, starts, ends, list(ranges), steps)


def from_table(site: Site, ranges: Ranges) -> Frames | Pairs:
    """The first rows of a table, as many as there are frames. Past its end the run fails."""
    value, clock, shape = site.inputs[0], site.clock, site.shape
    axes = clock.timing.axes(shape)
    require(bool(axes), _NO_STREAM)
    others = {axis: found for axis, found in ranges.items() if axis not in axes}
    if len(axes) > 1:
        table = value.table if isinstance(value, Frames) else clock.tracer.known(value)
        is_corner = not others and all(found[::2] == (0, 1) for found in ranges.values())
        require(is_corner and axes == [len(shape) - 2, len(shape) - 1], _NO_STREAM)
        return _corner(require(table, _NO_STREAM))
    (axis,) = axes
    first, step = site.fixed(ranges[axis][0], "start"), ranges[axis][2]
    require(first >= 0 and step > 0, _NO_STREAM)
    rate, delay = clock.timing.rate(shape[axis]), clock.timing.least_delay(shape[axis])
    positions = clock.positions(rate, delay)
    rows = apply("Where", clock.inside(positions, shape[axis]), positions * step + first, 0)
    tensor = apply("Gather", sliced(site, value, others), rows, axis=axis)
    table = clock.tracer.known(value) if (first, step) == (0, 1) and not others else None
    return dataclasses.replace(clock.frames(tensor, shape, rate, delay), table=table)


def _corner(table: np.ndarray) -> Pairs:
    """``table[..., :T, :T]``, as models store a causal mask."""
    stored = Concrete(table, source=table)

    def compute(block: Block) -> Tensor:
        queries = apply("Reshape", block.query_positions, [-1])
        rows = apply("Gather", stored, block.within(queries), axis=-2)
        return apply("Gather", rows, block.within(block.key_positions), axis=-1)

    return Pairs(compute, Pattern.of_table(table))
