"""Operators that pick elements, and the reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from onnxscript_ext.dims.algebra import Dim, product
from onnxscript_ext.dims.facts import Facts, Relation
from onnxscript_ext.operators.traits import REDUCTIONS
from onnxscript_ext.shapes.contents.floats import constant_floats
from onnxscript_ext.shapes.contents.integers import unless_overflowing
from onnxscript_ext.shapes.op import Op, flat, replaced, rule
from onnxscript_ext.shapes.typed_node import Undetermined
from onnxscript_ext.shapes.types import Dims, Type, constants

_FAR = 2**31 - 1  # Exporters write "to the end" as the largest 32-bit or 64-bit number.


@rule("Gather")
def gather(op: Op) -> Type:
    shape = op.shape(0, at_least=1)
    axis = op.axis(op.integer("axis", 0), len(shape))
    indices = op.input(1).data
    _check_indices(op, indices or (), shape[axis], axis)
    result = replaced(shape, axis, *op.shape(1))
    elements = op.elements(0) if op.input(0).data else None
    numbers = constants(indices)
    if elements is None or numbers is None:
        return op.tensor(result)
    return op.tensor(result, flat(elements.take(np.array(numbers, np.int64), axis)))


def _check_indices(op: Op, indices: Dims, size: Dim, axis: int) -> None:
    for index in indices:
        if isinstance(index, int) and op.facts.less_equal(size, max(index, -index - 1)):
            problem = f"index {index} is out of range for axis {axis}, of size {size}"
            op.fail(problem, is_certain=op.node.op_type == "Gather")


@rule("GatherElements")
def gather_elements(op: Op) -> Type:
    if op.input(0).shape is not None:
        shape = op.shape(0)
        axis = op.axis(op.integer("axis", 0), len(shape))
        _check_indices(op, op.input(1).data or (), shape[axis], axis)
        if len(op.shape(1, len(shape))) == 1:
            return gather(op)
    return op.tensor(op.shape(1))


@rule("Scatter ScatterElements ScatterND")
def scatter(op: Op) -> Type:
    """Give the result the data's shape, and follow the contents if it is a small vector.

    That is how exporters write ``sizes[k] = n``.
    """
    shape, places, updates = op.input(0).shape, constants(op.input(1).data), op.input(2).data
    elements = op.elements(0) if op.input(0).rank == 1 else None
    if elements is None or places is None or updates is None or len(places) != len(updates):
        return op.tensor(shape)
    _check_indices(op, places, len(elements), 0)
    is_distinct = len({place % len(elements) for place in places}) == len(places)
    if not is_distinct or op.string("reduction", "none") != "none":
        return op.tensor(shape)
    for place, update in zip(places, updates, strict=True):
        elements[place] = update
    return op.tensor(shape, flat(elements))


@rule("Slice")
def slice_(op: Op) -> Type:
    shape = op.shape(0)
    try:
        starts = op.contents(1) if op.has(1) else op.integers("starts")
        ends = op.contents(2) if op.has(2) else op.integers("ends")
        listed = op.listed("axes", 3)
        steps = op.contents(4) if op.has(4) else (1,) * len(starts)
    except Undetermined:
        return op.tensor([None] * len(shape))
    axes = op.axes(range(len(starts)) if listed is None else listed, len(shape))
    if not len(starts) == len(ends) == len(axes) == len(steps):
        op.fail("the starts, ends, axes and steps differ in number")
    if 0 in steps:
        op.fail("a step is 0")

    sizes: list[Dim | None] = list(shape)
    elements = op.elements(0) if op.input(0).data else None
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = sizes[axis] = _slice_length(op.facts, shape[axis], start, end, step)
        if elements is not None and all(isinstance(n, int) for n in (start, step, size)):
            first, stride, count, whole = constants((start, step, size, shape[axis])) or ()
            first = min(max(first + whole if first < 0 else first, 0), whole - 1)
            elements = elements.take(
                np.array([first + k * stride for k in range(count)], int), axis
            )
        else:
            elements = None
    return op.tensor(sizes, flat(elements))


@functools.lru_cache(maxsize=1024)
def _slice_length(
    facts: Facts, size: Dim, start: Dim | None, end: Dim | None, step: Dim | None
) -> Dim | None:
    if start is None or end is None or not isinstance(step, int):
        return None
    if step < 0 and end in (_FAR, 2**63 - 1):
        return None  # onnxruntime goes to the front, and the specification nowhere.
    span = _span(facts.assuming(Relation(size)), size, [start, end], [], forward=step > 0)
    return None if span is None else (span + abs(step) - 1) // abs(step)


def _span(
    facts: Facts, size: Dim, given: Sequence[Dim], counted: Sequence[Dim], *, forward: bool
) -> Dim | None:
    """The distance between two bounds, which move to ``counted`` once counted from the front."""
    if not given:
        start, end = counted
        if forward:
            return facts.maximum(facts.minimum(size, end, size - start, end - start), 0)
        start = facts.minimum(size - 1, facts.maximum(start, 0))
        return facts.maximum(facts.minimum(start + 1, start - end), 0)

    def span_from(facts: Facts, bound: Dim) -> Dim | None:
        return _span(facts, size, given[1:], [*counted, bound], forward=forward)

    bound = given[0]
    if isinstance(bound, int) and abs(bound) >= _FAR and not isinstance(size, int):
        return span_from(facts, size if bound > 0 else -1)
    from_front = facts.less_equal(0, bound)
    if from_front is not None:
        return span_from(facts, bound if from_front else size + bound)
    yes, no = facts.assuming(Relation(bound)), facts.assuming(Relation(-bound - 1))
    front, back = span_from(yes, bound), span_from(no, size + bound)
    return None if front is None or back is None else facts.merge(yes, front, no, back)


_REDUCERS: dict[str, Callable[[Op, tuple[Dim, ...]], Dim]] = {
    "ReduceProd": lambda op, elements: product(elements),
    "ReduceSum": lambda op, elements: sum(elements),
    "ReduceMax": lambda op, elements: op.facts.maximum(*elements),
    "ReduceMin": lambda op, elements: op.facts.minimum(*elements),
}


@rule(REDUCTIONS)
def reduce(op: Op) -> Type:
    keep = op.integer("keepdims", 1)
    if op.has(1) and constants(op.contents(1)) is None:
        rank = len(op.shape(0))
        if keep:
            return op.tensor(1 if size == 1 else None for size in op.shape(0))
        if len(op.contents(1)) > 1 or rank == 0:
            raise Undetermined  # An axis may be listed twice.
        return op.tensor([None] * (rank - 1))
    listed = op.listed("axes", 1)
    if not listed and op.integer("noop_with_empty_axes", 0):
        return op.tensor(op.shape(0))
    if not listed and not keep and op.input(0).shape is None:
        return op.tensor([])
    shape = op.shape(0)
    axes = [op.axis(axis, len(shape)) for axis in listed or range(len(shape))]
    result = [1 if k in axes else size for k, size in enumerate(shape) if keep or k not in axes]
    data, reducer = op.input(0).data, _REDUCERS.get(op.node.op_type)
    if reducer is None or not data or None in data or any(size != 1 for size in result):
        return op.tensor(result)
    return op.tensor(result, (unless_overflowing(reducer(op, op.named(data)), op.input(0).dtype),))


@rule("ArgMax ArgMin")
def arg_extreme(op: Op) -> Type:
    shape = op.shape(0)
    axis = op.axis(op.integer("axis", 0), len(shape))
    return op.tensor(replaced(shape, axis, *[1] * bool(op.integer("keepdims", 1))))


@rule("TopK")
def top_k(op: Op) -> list[Type]:
    shape = op.shape(0)
    axis = op.axis(op.integer("axis", -1), len(shape))
    count = op.scalar(1) if op.has(1) else op.integer("k")
    if op.inferencer.less_equal(count, shape[axis]) is False or op.inferencer.less_equal(count, -1):
        op.fail(f"cannot take {count} of {shape[axis]} elements")
    result = op.named(replaced(shape, axis, count))
    return op.tensors(result, result)


@rule("NonZero")
def non_zero(op: Op) -> Type:
    x = op.input(0)
    numbers = constants(x.data)
    if numbers is not None and x.rank == 1:
        found = tuple(index for index, number in enumerate(numbers) if number)
        return op.tensor([1, len(found)], found)
    return op.tensor([x.rank or None, None])  # For a scalar, onnxruntime gives 1 and onnx 0.


@rule("Compress")
def compress(op: Op) -> Type:
    if "axis" not in op.node.attributes:
        return op.tensor([None])
    shape = op.shape(0)
    return op.tensor(replaced(shape, op.axis(op.integer("axis"), len(shape)), None))


@rule("OneHot")
def one_hot(op: Op) -> Type:
    shape = op.shape(0)
    axis = op.axis(op.integer("axis", -1), len(shape) + 1)
    depth = op.scalar(1)
    floats = constant_floats(op.inferencer, op.node.inputs[1])
    if floats and math.isfinite(floats[0]):
        depth = int(floats[0])
    if op.inferencer.less_equal(depth, -1):
        op.fail(f"the depth {depth} is negative")
    return op.tensor([*shape[:axis], depth, *shape[axis:]])
