"""Products of matrices, which may sum over any axis but time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxscript_ext.errors import require
from onnxscript_ext.operators.equations import equation_labels
from onnxscript_ext.transforms.streaming.frames import Frames
from onnxscript_ext.transforms.streaming.pairs import Pairs
from onnxscript_ext.transforms.streaming.rules import attention
from onnxscript_ext.transforms.streaming.rules.framewise import require_broadcast
from onnxscript_ext.transforms.streaming.sites import NEEDS_ALL, Site, rule


@rule("MatMul", "MatMulInteger", pairs=True)
def _matmul(site: Site) -> Sequence[Any]:
    left, right = site.inputs[:2]
    require(not any(isinstance(value, Frames | Pairs) for value in site.inputs[2:]), NEEDS_ALL)
    sums_right = isinstance(right, Frames) and right.axis == max(len(right.shape) - 2, 0)
    if isinstance(left, Pairs) and sums_right:
        return [attention.attended(site)]
    sums_left = isinstance(left, Frames) and left.axis_from_end == -1
    has_pairs = isinstance(left, Pairs) or isinstance(right, Pairs)
    require(not (sums_left or sums_right or has_pairs), NEEDS_ALL)
    if len(site.clock.timing.axes(site.shape)) > 1:
        return [attention.scores(site)]
    require_broadcast(site, (0, 1), skipped=2)
    return site.each_frame()


@rule("Gemm")
def _gemm(site: Site) -> Sequence[Any]:
    summed = 1 - site.attribute("transA", 0), site.attribute("transB", 0)
    for value, axis in zip(site.inputs, summed, strict=False):
        require(not isinstance(value, Frames) or value.axis != axis, NEEDS_ALL)
    return site.each_frame()


@rule("Einsum", pairs=True)
def _einsum(site: Site) -> Sequence[Any]:
    equation = site.attribute("equation")
    require("->" in equation, "its equation does not name the axes of the result")
    ranks = [len(site.input_shape(index)) for index in range(len(site.inputs))]
    terms, kept = equation_labels(equation, ranks)
    times = [
        term[value.axis]
        for term, value in zip(terms, site.inputs, strict=True)
        if isinstance(value, Frames)
    ]
    if any(isinstance(value, Pairs) for value in site.inputs):
        is_attention = len(terms) == 2 and isinstance(site.inputs[0], Pairs) and len(times) == 1
        query, key = terms[0][-2:] if is_attention else ("", "")
        require(times == [key] and key not in kept and query in kept, NEEDS_ALL)
        require(query not in terms[1], NEEDS_ALL)
        return [attention.attended(site)]
    require(set(times) <= set(kept), NEEDS_ALL)
    if len(set(times)) > 1:
        require(len(terms) == 2 and times == kept[-2:], attention.LAST_TWO)
        return [attention.scores(site)]
    for term, value in zip(terms, site.inputs, strict=True):
        is_paired = term.count(times[0]) == isinstance(value, Frames)
        require(is_paired, "it pairs the frames with an axis that is not the time axis")
    return site.each_frame()


@rule("RotaryEmbedding")
def _rotary(site: Site) -> Sequence[Any]:
    inputs = site.clock.aligned(site.inputs)
    frames, has_positions = inputs[0], site.input(3) is not None
    angles = inputs[3:] if has_positions else inputs[1:3]
    is_timed = isinstance(frames, Frames) and frames.axis_from_end == -2
    is_timed = is_timed and all(isinstance(v, Frames) and v.axis == 1 for v in angles)
    require(is_timed, "its positions do not follow the time axis")
    if has_positions:
        require(not any(isinstance(v, Frames) for v in inputs[1:3]), "its tables depend on time")
        inputs[3] = site.clock.masked(inputs[3])
    return site.each_frame(inputs)
