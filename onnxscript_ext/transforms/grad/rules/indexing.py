"""Gradients of the operators that read and write elements by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscript_ext.tensors.operands import INT64, cast
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Concrete, Tensor
from onnxscript_ext.transforms.grad.cotangents import (
    filled_like,
)
from onnxscript_ext.transforms.grad.positions import (
    added_at,
    added_to_places,
    moved_back,
    places_of,
)
from onnxscript_ext.transforms.grad.rules.support import (
    again,
    as_dtype_of,
    attributes_of,
    op,
    total,
    untaken,
    where,
)
from onnxscript_ext.transforms.grad.table import Step, rule


@rule("Gather")
def _gather(step: Step, g: Any) -> list[Any]:
    x, indices = step.inputs
    return [untaken(g, x, indices, attributes_of(step)["axis"])]


@rule("GatherElements")
def _gather_elements(step: Step, g: Any) -> list[Any]:
    x, indices = step.inputs
    return [added_at(x, indices, g, attributes_of(step)["axis"])]


@rule("GatherND Compress")
def _select(step: Step, g: Any) -> list[Any]:
    x, chosen = step.inputs
    return [moved_back(g, x, lambda places: again(step, places, chosen))]


@rule("TopK")
def _top_k(step: Step, g: Any, *_: Any) -> list[Any]:
    return [added_at(step.inputs[0], step.outputs[1], g, attributes_of(step)["axis"])]


@rule("Unique")
def _unique(step: Step, g: Any, *_: Any) -> list[Any]:
    """Of equal elements, the first gets the gradient."""
    (x,), axis = step.inputs, attributes_of(step).get("axis")
    firsts = again(step, x, outputs=2)[1]
    return [added_to_places(g, x, firsts) if axis is None else untaken(g, x, firsts, axis)]


@rule("OneHot", inputs=[2])
def _one_hot(step: Step, g: Any) -> list[Any]:
    indices, depth, _ = step.inputs
    is_on = again(step, indices, depth, Concrete(np.array([0, 1], np.float32))) > 0
    return [None, None, np.stack([total(where(is_on, 0, g)), total(where(is_on, g))])]


@rule("ScatterElements ScatterND")
def _scatter(step: Step, g: Any) -> list[Any]:
    (x, indices, updates), (y,) = step.inputs, step.outputs
    reduction = attributes_of(step).get("reduction", "none")

    def read(source: Any) -> Any:
        if step.op_type == "ScatterND":
            return apply("GatherND", source, indices)
        return apply("GatherElements", source, indices, axis=attributes_of(step)["axis"])

    def written(target: Any, values: Any, how: str) -> Any:
        given: dict[str, Any] = {**attributes_of(step), "reduction": how}
        return op(step.op_type, target, indices, values, **given)

    if reduction == "add":
        return [g, None, read(g)]
    if reduction == "none":
        of_updates = read(g)
        if updates.dims != () and not (step.op_type == "ScatterND" and _is_one_index(indices)):
            numbers = places_of(updates)  # Of several writes to one place, only one is seen.
            stands = read(written(filled_like(cast(x, INT64)), numbers, "none")) == numbers
            of_updates = where(stands, of_updates)
        return [written(g, filled_like(updates), "none"), None, of_updates]
    if reduction == "mul":
        is_zero = updates == 0
        factors, counts = where(is_zero, 1, updates), as_dtype_of(is_zero, g)
        others = read(g * written(x, factors, "mul")) / factors
        other_zeros = read(written(filled_like(x), counts, "add")) - counts
        return [written(g, updates, "mul"), None, where(other_zeros == 0, others)]
    if reduction not in ("max", "min"):
        raise step.refusal(f"its reduction is {reduction!r}")
    stays, wins = as_dtype_of(x == y, g), as_dtype_of(updates == read(y), g)
    share = g / written(stays, wins, "add")
    return [share * stays, None, read(share) * wins]


def _is_one_index(indices: Tensor) -> bool:
    return indices.dims is not None and all(size == 1 for size in indices.dims[:-1])


@rule("TensorScatter")
def _tensor_scatter(step: Step, g: Any) -> list[Any]:
    past, update, *where_to = step.inputs
    numbers = again(step, filled_like(cast(past, INT64), -1), places_of(update), *where_to)
    is_kept = numbers < 0
    return [
        where(is_kept, g),
        added_to_places(where(is_kept, 0, g), update, abs(numbers) * ~is_kept),
    ]
