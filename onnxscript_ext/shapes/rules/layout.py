"""Operators that rearrange, repeat, join or cut a tensor."""

from __future__ import annotations

import functools
import itertools

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, product
from onnxscript_ext.dims.expr import divide_exactly
from onnxscript_ext.dims.facts import Relation
from onnxscript_ext.shapes.op import Op, flat, replaced, rule
from onnxscript_ext.shapes.rules.sources import read_as_shape
from onnxscript_ext.shapes.typed_node import Shape, Undetermined
from onnxscript_ext.shapes.types import Dims, Type, constants, format_dims, is_small


def _rearranged(op: Op, shape: Dims) -> Type:
    """The first input's elements, in the same order, under another shape."""
    return op.tensor(shape, None if constants(shape) is None else op.input(0).data)


@rule("Reshape")
def reshape(op: Op) -> Type:
    target: Dims = op.contents(1) if op.has(1) else op.integers("shape")
    problem = f"the input cannot take the shape {format_dims(target)}"
    if target.count(-1) > 1 or any(op.inferencer.less_equal(size, -2) for size in target):
        op.fail(problem)
    source = None if op.input(0).shape is None else op.shape(0)
    literal_zero = op.integer("allowzero", 0)
    sizes = [
        _target_size(op, size, axis, source, literal_zero=bool(literal_zero))
        for axis, size in enumerate(target)
    ]
    if source is None:
        return op.tensor(sizes)

    total = product(source)
    if sizes.count(None) > 1:
        return op.tensor(sizes)
    others = product(size for size in sizes if size is not None)
    if None not in sizes:
        op.require(problem, (total, others))
    elif others != 0:
        axis = sizes.index(None)
        # If the others may be 0, the total says nothing of this size. For -1 the result is then
        # undefined, but onnxruntime leaves the zeros out of the division.
        copied = literal_zero or all(isinstance(s, int) or s in source for s in sizes if s)
        sure = op.facts.less_equal(1, others) or (target[axis] == -1 and copied)
        if sure or not op.inferencer.strict:
            sizes[axis] = quotient = total // others
            if divide_exactly(total, others) is None:
                op.require(problem, (quotient * others, total))
    return _rearranged(op, tuple(sizes))


def _target_size(
    op: Op, size: Dim | None, axis: int, source: Shape | None, *, literal_zero: bool
) -> Dim | None:
    """What an entry of Reshape's target stands for; None for -1, and if that is unknown."""
    if size is None or op.facts.equal(size, -1):
        return None
    copied = source[axis] if source is not None and axis < len(source) else None
    if not literal_zero and op.facts.equal(size, 0):
        if source is not None and copied is None:
            op.fail(f"the 0 at position {axis} of the shape has no axis to copy")
        return copied
    if isinstance(size, int) or size == copied:
        return size
    if not op.inferencer.strict:
        return None if op.facts.less_equal(size, 0) else size
    if not op.facts.less_equal(0, size):
        return None
    if literal_zero or op.facts.less_equal(1, size) or (source is not None and copied is None):
        return size
    if copied is None:
        return None
    zero_with_it = divide_exactly(copied, size) is not None
    return size if zero_with_it else op.facts.either(Relation(size - 1), size, copied)


@rule("Flatten")
def flatten(op: Op) -> Type:
    if op.input(0).shape is None:
        return op.tensor([None, None])
    shape, axis = op.shape(0), op.integer("axis", 1)
    axis = axis if axis == len(shape) else op.axis(axis, len(shape))
    return _rearranged(op, (product(shape[:axis]), product(shape[axis:])))


@rule("Squeeze")
def squeeze(op: Op) -> Type:
    shape, listed = op.shape(0), op.listed("axes", 1)
    if not listed:
        ones = [op.facts.equal(size, 1) for size in shape]
        # For an empty list, onnx squeezes nothing and onnxruntime everything.
        if None in ones or (listed is not None and any(ones)):
            raise Undetermined
        listed = tuple(axis for axis, one in enumerate(ones) if one)
    axes = [op.axis(axis, len(shape)) for axis in listed]
    for axis in axes:
        op.require(f"axis {axis} has size {shape[axis]}, not 1", (shape[axis], 1))
    return _rearranged(op, tuple(size for axis, size in enumerate(shape) if axis not in axes))


@rule("Unsqueeze")
def unsqueeze(op: Op) -> Type:
    shape = op.shape(0)
    if op.has(1) and constants(op.contents(1)) is None:
        return op.tensor([None] * (len(shape) + len(op.contents(1))))
    listed = op.listed("axes", 1)
    if listed is None:
        op.fail("the axes are missing")
    rank = len(shape) + len(listed)
    axes, kept = op.axes(listed, rank), iter(shape)
    return _rearranged(op, tuple(1 if axis in axes else next(kept) for axis in range(rank)))


@rule("Transpose")
def transpose(op: Op) -> Type:
    order = op.attribute("perm", ir.AttributeType.INTS)
    if op.input(0).shape is None and order is not None:
        return op.tensor([None] * len(order))
    shape = op.shape(0)
    order = list(reversed(range(len(shape))) if order is None else order)
    if sorted(order) != list(range(len(shape))):
        op.fail(f"{order} is no permutation of the input's axes")
    elements = op.elements(0) if op.input(0).data else None
    data = None if elements is None else flat(elements.transpose(order))
    return op.tensor([shape[axis] for axis in order], data)


@rule("Expand")
def expand(op: Op) -> Type:
    shape = op.broadcast(op.shape(0), op.named(read_as_shape(op, 1)))
    elements = op.elements(0) if op.input(0).data and is_small(shape) else None
    if elements is None:
        return op.tensor(shape)
    return op.tensor(shape, flat(np.broadcast_to(elements, constants(shape) or ())))


@rule("Tile", since=6)
def tile(op: Op) -> Type:
    shape = op.shape(0)
    repeats = op.named(read_as_shape(op, 1) if op.input(1).data else [None] * len(shape))
    if len(repeats) != len(shape):
        op.fail(f"{len(repeats)} repeats do not fit rank {len(shape)}")
    tiled = tuple(size * count for size, count in zip(shape, repeats, strict=True))
    elements = op.elements(0) if op.input(0).data and is_small(tiled) else None
    counts = constants(repeats)
    if elements is None or counts is None:
        return op.tensor(tiled)
    return op.tensor(tiled, flat(np.tile(elements, counts)))


@rule("Concat")
def concat(op: Op) -> Type:
    indices = range(len(op.inputs))
    shapes = [op.shape(index) for index in indices if op.input(index).shape is not None]
    if not shapes:
        raise Undetermined
    if any(len(shape) != len(shapes[0]) for shape in shapes):
        op.fail("the ranks differ")
    axis = op.axis(op.integer("axis", 1 if op.version < 4 else None), len(shapes[0]))
    length = sum(shape[axis] for shape in shapes) if len(shapes) == len(indices) else None
    shape = tuple(
        length if k == axis else functools.reduce(op.same, sizes)
        for k, sizes in enumerate(zip(*shapes, strict=True))
    )
    if any(op.input(index).data for index in indices) and is_small(shape):
        parts = [part for index in indices if (part := op.elements(index)) is not None]
        if len(parts) == len(indices):
            return op.tensor(shape, flat(np.concatenate(parts, axis)))
    return op.tensor(shape)


@rule("Split", since=2)
def split(op: Op) -> list[Type]:
    shape, count = op.shape(0), len(op.node.outputs)
    axis = op.axis(op.integer("axis", 0), len(shape))
    sizes = _split_sizes(op, shape[axis], count)
    elements, numbers = op.elements(0) if op.input(0).data else None, constants(sizes)
    contents: list[Dims | None] = [None] * count
    if elements is not None and numbers is not None:
        cuts = list(itertools.accumulate(numbers))[:-1]
        contents = [flat(part) for part in np.split(elements, cuts, axis)]
    return [op.tensor(replaced(shape, axis, n), d) for n, d in zip(sizes, contents, strict=False)]


def _split_sizes(op: Op, total: Dim, count: int) -> Dims:
    sizes: Dims
    if op.has(1):
        sizes = read_as_shape(op, 1) if op.input(1).data else (None,) * count
    else:
        sizes = op.integers("split", [])
    if sizes:
        problem = f"an axis of {total} cannot be split into {count} parts of {format_dims(sizes)}"
        if len(sizes) != count or any(op.inferencer.less_equal(size, -1) for size in sizes):
            op.fail(problem)
        if None not in sizes:
            op.require(problem, (sum(op.named(sizes)), total))
        return sizes
    problem = f"an axis of {total} cannot be split into {count} parts"
    if count == 0 or op.integer("num_outputs", count) != count:
        op.fail("`num_outputs` is not the number of outputs")
    if not op.integer("num_outputs", 0):
        op.require(problem, (total % count, 0))
        return (total // count,) * count
    chunk = (total + count - 1) // count
    if op.facts.less_equal(total + 1, chunk * (count - 1)):
        op.fail(problem)
    return (*[chunk] * (count - 1), total - chunk * (count - 1))


@rule("Pad", since=2)
def pad(op: Op) -> Type:
    shape = op.shape(0)
    sizes: list[Dim | None] = list(shape)
    if op.has(3) and constants(op.input(3).data) is None:
        return op.tensor([None] * len(shape))
    axes = op.axes(op.numbers(3), len(shape)) if op.has(3) else range(len(shape))
    pads = op.input(1).data if op.has(1) else op.integers("pads")
    pads = (None,) * (2 * len(axes)) if pads is None else pads
    if len(pads) != 2 * len(axes):
        op.fail(f"{len(axes)} axes need {2 * len(axes)} pads, not {len(pads)}")
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        sizes[axis] = None if before is None or after is None else shape[axis] + before + after
        if op.inferencer.less_equal(sizes[axis], -1):
            op.fail(f"the pads remove more than all of axis {axis}")
    data, margins = op.input(0).data, constants(pads)
    if data and len(shape) == 1 and margins and min(margins) >= 0 and is_small(tuple(sizes)):
        fill = op.scalar(2) if op.has(2) else 0
        if op.string("mode", "constant") == "constant" and op.has(1):
            return op.tensor(sizes, (*[fill] * margins[0], *data, *[fill] * margins[1]))
    return op.tensor(sizes)


@rule("DepthToSpace SpaceToDepth")
def move_blocks(op: Op) -> Type:
    batch, channels, height, width = op.shape(0, 4)
    block = op.integer("blocksize")
    if block < 1:
        op.fail("`blocksize` must be positive")

    def divided(size: Dim, by: int) -> Dim:
        op.require(f"{size} is no multiple of {by}", (size % by, 0))
        return size // by

    if op.node.op_type == "DepthToSpace":
        return op.tensor([batch, divided(channels, block**2), height * block, width * block])
    return op.tensor([batch, channels * block**2, divided(height, block), divided(width, block)])
