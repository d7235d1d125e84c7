"""Sequences and optionals."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, substitute, symbol
from onnxscript_ext.dims.expr import split_linear
from onnxscript_ext.shapes.control.fixed_point import LoopFacts
from onnxscript_ext.shapes.control.if_rule import body_of
from onnxscript_ext.shapes.findings import CannotRun
from onnxscript_ext.shapes.op import Op, replaced, rule
from onnxscript_ext.shapes.types import (
    MAX_CONTENTS,
    UNKNOWN,
    Dims,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    as_tensor,
    declared_type,
    dims_of,
    join,
    map_dims,
    without_shape,
)


def _sequence(op: Op) -> SequenceType:
    found = op.inputs[0]
    return found if isinstance(found, SequenceType) else SequenceType(None)


def _element(sequence: SequenceType) -> TensorType:
    return as_tensor(sequence.element)


def _sum(a: Dims | None, b: Dims | None) -> Dims | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(None if x is None or y is None else x + y for x, y in zip(a, b, strict=True))


def _of_items(items: Sequence[Type], dtype: ir.DataType | None = None) -> SequenceType:
    if not items:
        return SequenceType(TensorType(dtype, None), 0, ())
    shapes = [as_tensor(item).shape for item in items]
    kept = tuple(items) if len(items) <= MAX_CONTENTS else None
    element = functools.reduce(join, items)
    return SequenceType(element, len(items), kept, functools.reduce(_sum, shapes))


def _of_copies(element: Type, length: Dim | None) -> SequenceType:
    shape = as_tensor(element).shape
    totals = shape and tuple(None if n is None or length is None else n * length for n in shape)
    return SequenceType(element, length, None, totals)


def _position(op: Op, index: int, sequence: SequenceType, *, inserting: bool = False) -> int | None:
    """A constant position from the front, among items that are known one by one."""
    length = sequence.length
    last = length if inserting else -1
    position = op.scalar(index) if op.has(index) else last
    if not isinstance(position, int) or not isinstance(length, int):
        return None
    if not -length <= position < length + inserting:
        op.fail(f"position {position} is out of range for {length} items")
    return None if sequence.items is None else position + length * (position < 0)


@rule("SequenceEmpty")
def empty(op: Op) -> Type:
    return _of_items([], op.element_type(op.integer("dtype", 1)))


@rule("SequenceConstruct")
def construct(op: Op) -> Type:
    return _of_items([op.input(index) for index in range(len(op.inputs))])


@rule("SequenceLength")
def length(op: Op) -> Type:
    return op.tensor([], (_sequence(op).length,))


@rule("SequenceAt")
def item_at(op: Op) -> Type:
    sequence = _sequence(op)
    position = _position(op, 1, sequence)
    return _element(sequence) if position is None else (sequence.items or ())[position]


@rule("SequenceInsert")
def insert(op: Op) -> Type:
    sequence, item = _sequence(op), op.input(1)
    element = _element(sequence)
    if element.dtype and item.dtype and element.dtype != item.dtype:
        op.fail("the item's element type is not the sequence's")
    item = TensorType(item.dtype or element.dtype, item.shape, item.data)
    position = _position(op, 2, sequence, inserting=True)
    if position is not None or sequence.length == 0:
        items = sequence.items or ()
        return _of_items([*items[:position], item, *items[position:]])
    joined = join(TensorType(item.dtype, element.shape, element.data), item)
    length = None if sequence.length is None else sequence.length + 1
    return SequenceType(joined, length, None, _sum(sequence.totals, item.shape))


@rule("SequenceErase")
def erase(op: Op) -> Type:
    sequence = _sequence(op)
    position = _position(op, 1, sequence)
    if position is None:
        return _of_copies(_element(sequence), sequence.length and sequence.length - 1)
    items = sequence.items or ()
    return _of_items([*items[:position], *items[position + 1 :]], _element(sequence).dtype)


@rule("SplitToSequence")
def split(op: Op) -> Type:
    x = op.input(0)
    if x.shape is None or (op.has(1) and op.input(1).shape is None):
        return SequenceType(TensorType(x.dtype, None))
    shape = op.shape(0)
    axis = op.axis(op.integer("axis", 0), len(shape))
    total = shape[axis]

    def part(*size: Dim | None) -> TensorType:
        return TensorType(x.dtype, replaced(shape, axis, *size))

    if op.has(1) and op.input(1).rank != 0:
        sizes = op.input(1).data
        if sizes is None or None in sizes:
            parts = _of_copies(part(None), op.shape(1, 1)[0])
        elif any(op.inferencer.less_equal(size, -1) for size in sizes):
            op.fail("a size is negative")
        else:
            op.same(sum(op.named(sizes)), total, "the sum of the parts and the whole,")
            return _of_items([part(size) for size in sizes], x.dtype)
    else:
        chunk = op.scalar(1) if op.has(1) else 1
        if op.inferencer.less_equal(chunk, 0):
            op.fail("the size of a part must be positive")
        # The specification ignores `keepdims` if a size is given, but onnxruntime does not.
        if not op.integer("keepdims", 1):
            return _of_copies(part(), total) if chunk == 1 else SequenceType(without_shape(x))
        count = None if chunk is None else (total + chunk - 1) // chunk
        if chunk is not None and isinstance(count, int) and count <= MAX_CONTENTS:
            sizes = tuple(op.facts.minimum(chunk, total - k * chunk) for k in range(count))
            return _of_items([part(size) for size in sizes], x.dtype)
        even = chunk is not None and op.facts.equal(total % chunk, 0)
        parts = _of_copies(part(chunk if even else None), count)
    return SequenceType(
        parts.element, parts.length, None, replaced(parts.totals or (), axis, total)
    )


@rule("ConcatFromSequence")
def concatenate(op: Op) -> Type:
    sequence = _sequence(op)
    element = _element(sequence)
    if sequence.length == 0:
        op.fail("the sequence is empty")
    if element.shape is None:
        return TensorType(element.dtype, None)
    stacking = bool(op.integer("new_axis", 0))
    axis = op.axis(op.integer("axis"), len(element.shape) + stacking)
    shape = list(element.shape)
    for item in sequence.items or ():
        for k, size in enumerate(as_tensor(item).shape or ()):
            if size is not None and (stacking or k != axis):
                known = shape[k]
                shape[k] = size if known is None else op.same(known, size)
    if stacking:
        shape.insert(axis, sequence.length)
    else:
        totals = _of_copies(element, sequence.length).totals or ()
        shape[axis] = totals[axis]
        if shape[axis] is None and len(sequence.totals or ()) == len(shape):
            shape[axis] = (sequence.totals or ())[axis]
    return TensorType(element.dtype, tuple(shape))


@rule("SequenceMap")
def map_(op: Op) -> list[Type]:
    inferencer = op.inferencer
    body = body_of(op, "body", len(op.inputs), len(op.node.outputs))
    mark = inferencer.mark()
    count = _sequence(op).length
    inputs: list[Type] = []
    for index, type_ in enumerate(op.inputs):
        if isinstance(type_, SequenceType):
            if count is not None and type_.length is not None:
                count = op.same(count, type_.length, "the lengths")
            element = _element(type_)
            shape = element.shape and op.named(element.shape)
            inputs.append(TensorType(element.dtype, shape, element.data))
        else:
            inputs.append(op.input(index))
    outputs, failure = inferencer.infer_body(op.node, "body", body, inputs)
    if failure is not None and count != 0:
        raise CannotRun(failure)
    inferencer.loops[op.node] = LoopFacts(count, op.named([count])[0], inferencer.fresh("step"))
    sizes = {  # The symbols that stand for a size of the item at hand.
        str(size): (sequence, axis)
        for sequence, item in zip(op.inputs, inputs, strict=True)
        if isinstance(sequence, SequenceType)
        for axis, size in enumerate(dims_of(item))
        if inferencer.invented_since(mark, size)
    }
    return [_mapped(op, output, count, sizes, mark) for output in outputs]


def _mapped(
    op: Op, result: Type, count: Dim | None, sizes: dict[str, tuple[SequenceType, int]], mark: int
) -> SequenceType:
    """The results of a SequenceMap, whose sizes may follow those of ragged items."""
    outside = functools.partial(op.inferencer.outside, mark)

    def item(index: int) -> Type:
        own = {n: _size_at(s.items[index], axis) for n, (s, axis) in sizes.items() if s.items}
        known = {name: size for name, size in own.items() if size is not None}
        return outside(map_dims(result, lambda dim: substitute(dim, known)))

    def total(dim: Dim | None) -> Dim | None:
        summed: Dim = 0
        for name, (sequence, axis) in sizes.items():
            whole = dict(enumerate(sequence.totals or ())).get(axis)
            if dim is not None and whole is not None:
                factor, dim = split_linear(dim, symbol(name).terms[0][0][0])
                summed += factor * whole
        if dim is None or count is None or op.inferencer.invented_since(mark, summed + dim * count):
            return None
        return summed + dim * count

    if (
        isinstance(count, int)
        and count > 0
        and any(sequence.items for sequence, _ in sizes.values())
    ):
        with contextlib.suppress(ZeroDivisionError):
            return _of_items([item(index) for index in range(count)])
    return SequenceType(outside(result), count, None, tuple(map(total, dims_of(result))) or None)


def _size_at(item: Type, axis: int) -> Dim | None:
    return dict(enumerate(dims_of(item))).get(axis)


@rule("Optional")
def optional(op: Op) -> Type:
    if op.has(0):
        return OptionalType(op.inputs[0], present=True)
    declared = op.attribute("type", ir.AttributeType.TYPE_PROTO)
    if declared is None:
        op.fail("there is neither an input nor a `type`")
    element = declared_type(ir.Value(type=declared.type, shape=declared.shape))
    return OptionalType(element, present=False)


@rule("OptionalGetElement")
def get_element(op: Op) -> Type:
    given = op.inputs[0] if op.has(0) else op.fail("the input is missing")
    return (given.element if isinstance(given, OptionalType) else given) or UNKNOWN


@rule("OptionalHasElement")
def has_element(op: Op) -> Type:
    given = op.inputs[0] if op.has(0) else OptionalType(None, present=False)
    present = given.present if isinstance(given, OptionalType) else None
    return op.tensor([], None if present is None else (int(present),))
