"""Calling a function on all samples, during a conversion: its arguments, axes and results."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.control.graph_attributes import as_function
from onnxscript_ext.control.interpreting.tracing import trace
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.tensors.axes import reshape_to_parts, shape_part
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operands import NUMERIC, operand
from onnxscript_ext.tensors.rows import row_type
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.tensors.tensor import Kind, Tensor
from onnxscript_ext.transforms.vmap.batcher import Batcher
from onnxscript_ext.transforms.vmap.rows import OpenMaps
from onnxscript_ext.transforms.vmap.values import Deferred, Mapped, stacked, varies


def map_samples(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    on_fallback: Callable[[ir.Node, str], None] = lambda node, reason: None,
) -> Any:
    """What ``vmap(function, in_axes, out_axes)(*args, **kwargs)`` gives.

    ``on_fallback`` is told of each node that runs sample by sample, and why.
    """
    function = as_function(function, "the function of `vmap`")
    given = [*trees.leaves(tuple(args), ("args",)), *trees.leaves(kwargs, ("kwargs",))]
    axes = [*axes_of(in_axes, tuple(args)), *axes_of(0, kwargs)]
    batches = {
        index: _samples_first(path, leaf, axis)
        for index, ((path, leaf), axis) in enumerate(zip(given, axes, strict=True))
        if axis is not None and isinstance(leaf, NUMERIC)
    }
    tensors = _of_one_length({given[index][0]: batch for index, batch in batches.items()})
    kinds = {index: batch.kind for index, batch in batches.items()}
    one_sample = functools.partial(_call_on_sample, function, (tuple(args), kwargs), kinds)
    open_maps = current_tracer().state(OpenMaps)
    open_maps.append(None)
    try:
        traced = trace(one_sample, [row_type(tensor) for tensor in tensors])
    finally:
        open_maps.pop()

    count = shape_part(tensors[0], 0, 1)
    batcher = Batcher(traced.proofs, count)
    interpreter = traced.interpreter.with_hook(batcher)
    outputs = interpreter.run(traced.graph, list(map(Mapped, tensors)), traced.captures)
    for node, reason in batcher.fallbacks.items():
        on_fallback(node, reason)
    places = zip(
        trees.leaves(traced.result, ("result",)),
        axes_of(out_axes, traced.result, "out_axes"),
        strict=True,
    )
    wanted = [(path, axis) for (path, leaf), axis in places if leaf is not None]
    return traced.nested(
        _result(output, *place, count) for output, place in zip(outputs, wanted, strict=True)
    )


def axes_of(axes: Any, tree: Any, name: str = "in_axes") -> Iterator[int | None]:
    """An axis for each leaf of ``tree``. One axis may stand for a whole part of the nesting."""
    if axes is None or (isinstance(axes, numbers.Integral) and not isinstance(axes, bool)):
        yield from [None if axes is None else int(axes)] * len(trees.flat(tree))
        return
    if trees.children(axes) is None:
        raise Refusal(f"`{name}` holds integers and None, but is given {axes!r}")
    parts = trees.matched(tree, axes)
    if parts is None:
        what = "arguments" if name == "in_axes" else "result"
        raise Refusal(
            f"`{name}` has {axes!r} where the {what} can be described as {trees.outline(tree)}",
            f"Give one axis for all, or nest the axes as the {what}.",
        )
    for _, part, inner in parts:
        yield from axes_of(inner, part, name)


def _samples_first(path: trees.Path, leaf: Any, axis: int) -> Tensor:
    tensor = operand(leaf) if isinstance(leaf, Tensor | np.ndarray) else None
    dims = None if tensor is None else tensor.dims
    is_tensor = tensor is not None and isinstance(tensor.type, TensorType)
    if tensor is None or not is_tensor or (dims is not None and not -len(dims) <= axis < len(dims)):
        raise TypeMismatch(
            f"`vmap` is to map axis {axis} of {trees.quoted(path)}, "
            f"which is {trees.outline(leaf if tensor is None else tensor)}",
            "Give it None in `in_axes` if all samples share it. A list is a nesting; use np.array.",
        )
    return move_axis(tensor, axis, 0)


def _of_one_length(batches: dict[trees.Path, Tensor]) -> list[Tensor]:
    """The tensors, such that the model fails if their numbers of samples differ.

    Otherwise a single sample would be broadcast.
    """
    if not batches:
        raise Refusal("`vmap` has no argument to map", "Give at least one an axis in `in_axes`.")
    sizes = {path: tensor.dims[0] if tensor.dims else None for path, tensor in batches.items()}
    fixed = {size: path for path, size in sizes.items() if isinstance(size, int)}
    if len(fixed) > 1:
        listed = " and ".join(f"{trees.quoted(path)} has {size}" for size, path in fixed.items())
        raise TypeMismatch(f"the arguments of `vmap` differ in their number of samples: {listed}")
    first = next(iter(fixed.values() or sizes))
    tensors = {path: tensor.of_kind(Kind.TENSOR) for path, tensor in batches.items()}
    return [
        tensor
        if path == first or (sizes[path] is not None and sizes[path] == sizes[first])
        else reshape_to_parts(tensor, [shape_part(tensors[first], 0, 1), shape_part(tensor, 1)])
        for path, tensor in tensors.items()
    ]


def _call_on_sample(
    function: Callable[..., Any], given: Any, kinds: dict[int, Kind], rows: list[Tensor]
) -> Any:
    """Call the function with rows for its mapped arguments. Those of an array are arrays too."""
    leaves = trees.flat(given)
    for (index, kind), row in zip(kinds.items(), rows, strict=True):
        leaves[index] = row.of_kind(kind)
    args, kwargs = trees.refilled(given, leaves)
    return function(*args, **kwargs)


def _result(value: Any, path: trees.Path, axis: int | None, count: Tensor) -> Any:
    subject = "the result" if len(path) == 1 else trees.quoted(path)
    if isinstance(value, Deferred) and value.cause is not None:
        raise value.cause.refusal(
            f"`vmap` cannot stack {subject}, which may be ragged: its shape depends on the sample",
            "Give it a fixed shape: mask with np.where, or take a window as x[i + np.arange(n)].",
        )
    if axis is None:
        if varies(value):
            raise Refusal(f"`out_axes` is None for {subject}, but that depends on the sample")
        return value
    if isinstance(value, Deferred) or not (varies(value) or isinstance(value.type, TensorType)):
        raise Refusal(f"`vmap` stacks tensors, but {subject} is a sequence or an optional")
    return move_axis(stacked(value, count), 0, axis)
