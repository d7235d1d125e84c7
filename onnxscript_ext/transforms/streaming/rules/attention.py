"""Scores and masks, which have an axis of queries and one of keys, and the Attention operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.tensors.axes import shape_part
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, size_of
from onnxscript_ext.tensors.tensor import Concrete, Tensor
from onnxscript_ext.transforms.streaming import patterns
from onnxscript_ext.transforms.streaming.frames import Frames
from onnxscript_ext.transforms.streaming.pairs import NOT_CAUSAL, Block, Pairs
from onnxscript_ext.transforms.streaming.patterns import UNKNOWN, Band, Pattern
from onnxscript_ext.transforms.streaming.sites import NEEDS_ALL, Site, rule

_BOOL = ir.DataType.BOOL
LAST_TWO = "it pairs every frame with every other, and not on its last two axes"


def require_square(site: Site) -> None:
    """Refuse a result whose time axes are not the last two, or differ in length."""
    shape, timing = site.shape, site.clock.timing
    require(timing.axes(shape) == [len(shape) - 2, len(shape) - 1], LAST_TWO)
    require(timing.constant(shape[-1] - shape[-2]) == 0, "it has not one key for each query")


def _pattern(site: Site, value: Any) -> Pattern:
    if isinstance(value, Pairs):
        return value.pattern
    if isinstance(value, Frames) and value.course and (ramp := value.course.ramp):
        return Pattern.ramp(*ramp, of_keys=value.axis_from_end == -1)
    number = site.number(value)
    return UNKNOWN if number is None else Pattern.constant(number)


def _made_of(values: Sequence[Any], compute: Callable[[Block], Tensor], pattern: Pattern) -> Pairs:
    """The recipe for a result that broadcasts these values."""
    queries: list[Frames] = []
    keys: list[Frames] = []
    for value in values:
        if isinstance(value, Pairs):
            queries += value.queries
            keys += value.keys
        elif isinstance(value, Frames):
            (keys if value.axis_from_end == -1 else queries).append(value)
    return Pairs(compute, pattern, tuple(dict.fromkeys(queries)), tuple(dict.fromkeys(keys)))


def elementwise(site: Site) -> Pairs:
    require_square(site)
    for index, value in enumerate(site.inputs):
        if isinstance(value, Tensor):
            is_broadcast = set(site.input_shape(index)[-2:]) <= {1}
            require(is_broadcast, "it pairs the frames with an axis that is not the time axis")
    element = site.whole.tensor_of(site.node.outputs[0]).dtype
    operands = [_pattern(site, value) for value in site.inputs]
    return _made_of(
        site.inputs,
        lambda block: site.run(list(map(block.operand, site.inputs))),
        patterns.combined(site.node.op_type, operands, element),
    )


def expanded(site: Site, value: Any, leading: Sequence[Number]) -> Pairs:
    require_square(site)

    def compute(block: Block) -> Tensor:
        counts = size_of(block.query_positions, 0), size_of(block.key_positions, 0)
        return apply("Expand", block.operand(value), [*leading, *counts])

    return _made_of([value], compute, _pattern(site, value))


def view(site: Site) -> Pairs:
    require_square(site)
    pairs, leading = site.inputs[0], list(map(site.clock.size, site.shape[:-2]))

    def compute(block: Block) -> Tensor:
        tensor = block.of(pairs)
        sizes = shape_part(tensor, -2)
        return apply(
            "Reshape", tensor, apply("Concat", leading, sizes, axis=0) if leading else sizes
        )

    return _made_of([pairs], compute, pairs.pattern)


@rule("Trilu", pairs=True)
def _triangle(site: Site) -> Sequence[Any]:
    pairs = site.only_frames()
    if isinstance(pairs, Frames):
        require(pairs.axis_from_end < -2, "it treats a frame by its distance from the first")
        return site.each_frame()
    diagonal = site.fixed((site.sizes(1) or [0])[0], "diagonal")

    def is_kept(distance: Any) -> Any:
        return distance <= -diagonal if site.attribute("upper", 1) else distance >= -diagonal

    def compute(block: Block) -> Tensor:
        tensor = block.of(pairs)
        zero = Concrete(np.zeros((), tensor.dtype.dtype))
        kept: Tensor = kernel("Where", is_kept(block.distances), tensor, zero)
        return kept

    kept = Pattern(lambda distance: is_kept(distance).astype(np.float64), abs(diagonal))
    pattern = patterns.combined("Where", [kept, pairs.pattern, Pattern.constant(0)], None)
    return [_made_of([pairs], compute, pattern)]


def _weights(scores: Pattern) -> Pattern:
    """The pattern of a Softmax over the keys, which must be causal."""
    weights = patterns.after_softmax(scores)
    require(Band.of(weights).ahead is not None, NOT_CAUSAL)
    # Else the first or the last query could see no key, and would then attend to all alike.
    require(bool(weights.at(np.zeros(1, int))[0] != 0), "its mask hides a frame from itself")
    return weights


def softmax(site: Site) -> Pairs:
    (scores,), rank = site.inputs, len(site.shape)
    require(site.attribute("axis", -1) % rank == rank - 1, NEEDS_ALL)

    def compute(block: Block) -> Tensor:
        return site.run([apply("Where", block.real_keys, block.of(scores), -np.inf)])

    return _made_of([scores], compute, _weights(scores.pattern))


def scores(site: Site) -> Pairs:
    """The product of queries and keys."""
    require_square(site)
    queries, keys = site.inputs

    def compute(block: Block) -> Tensor:
        return site.run([block.as_queries(queries), block.as_keys(keys)])

    return Pairs(compute, UNKNOWN, (queries,), (keys,))


def attended(site: Site) -> Frames:
    """The product of weights and values, which sums over the keys."""
    weights, values = site.inputs
    block = Block(site.clock, Band.of(weights.pattern), weights.queries, [values, *weights.keys])
    real = apply("Where", block.real_keys, block.of(weights), 0)
    (tensor,) = site.call.run([real, block.as_keys(values)])
    return site.clock.frames(tensor, site.shape, block.rate, block.delay)


@rule("Attention", pairs=True)
def _attention(site: Site) -> Sequence[Any]:
    queries, keys, values = site.inputs[:3]
    mask, back = site.input(3), site.attribute("left_window_size", -1)
    ahead = 0 if site.attribute("is_causal") else site.attribute("right_window_size", -1)
    has_more = any(value is not None for value in site.inputs[4:])
    require(not has_more and not any(map(site.is_used, (1, 2, 3))), "it has a cache of its own")
    streams = [value for value in site.inputs[:3] if isinstance(value, Frames)]
    require(all(frames.axis_from_end == -2 for frames in streams), LAST_TWO)
    if len(streams) == 1 and streams[0] is queries and mask is None and max(back, ahead) < 0:
        return site.each_frame()
    require(len(streams) == 3, NEEDS_ALL)
    is_square = site.clock.timing.constant(queries.length - keys.length) == 0
    require(is_square, "it has not one key for each query")
    is_boolean = mask is not None and site.whole.tensor_of(site.node.inputs[3]).dtype == _BOOL
    pattern = Pattern.constant(0) if mask is None else _pattern(site, mask)
    if is_boolean:
        pattern = pattern.mapped(np.log)
    if max(back, ahead) >= 0:
        pattern = patterns.combined("Add", [pattern, Pattern.window(back, ahead)], None)
    read = _made_of([mask], lambda block: block.operand(mask), pattern)
    band = Band.of(_weights(pattern))
    block = Block(site.clock, band, [queries, *read.queries], [keys, values, *read.keys])
    distances = block.distances
    visible = apply("And", block.real_keys, distances >= -require(band.ahead, NOT_CAUSAL))
    if back >= 0:
        visible = apply("And", visible, distances <= back)
    if is_boolean:
        visible = apply("And", visible, block.of(read))
    elif mask is not None:
        visible = apply("Where", visible, block.of(read), -np.inf)
    inputs = [block.as_queries(queries), block.as_keys(keys), block.as_keys(values), visible]
    # The operator would count positions from the start of the chunk, so the mask does its work.
    unbounded = {name: -1 for name in site.node.attributes if name.endswith("_window_size")}
    tensor, *rest = site.call.run(inputs, is_causal=0, **unbounded)
    return [site.clock.frames(tensor, site.shape, block.rate, block.delay), *[None] * len(rest)]
