"""The `lengths` of a `scan`: past its own, a sample keeps its state and gives zeros."""

from __future__ import annotations

import functools
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.control.loops.loop_state import State, enters_and_leaves
from onnxscript_ext.dims.algebra import equal
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.graphs.dataflow import dependents
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operands import (
    BOOL,
    INT64,
    NUMERIC,
    cast,
    is_float,
    operand,
    settle_dtype,
    unify,
)
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import size_of, zeros
from onnxscript_ext.tensors.tensor import Tensor, Traced


class NeedsBatchAxis(Refusal):
    """Refuses a scalar state that `lengths` cannot give a batch axis.

    Only a trace shows this, so eager mode passes it on from its rehearsal.
    """


def active_steps(lengths: Any, example: Tensor | None) -> Tensor:
    """[time, batch]: whether each step is within each sample's length."""
    limits = settle_dtype(lengths)
    if is_float(limits.element) or (limits.dims is not None and len(limits.dims) != 1):
        raise TypeMismatch(f"`lengths` must hold one integer for each sample, but is {limits.type}")
    limits = cast(limits, INT64)
    steps = apply("ReduceMax", limits, keepdims=0) if example is None else size_of(example, 0)
    return apply("Less", apply("Unsqueeze", apply("Range", 0, steps, 1), [1]), limits)


def masked(active: Tensor, old: Any, new: Any, y: Any) -> tuple[State, Any]:
    """The step's results for the active samples; the old state and zeros for the others."""

    @functools.cache
    def mask(rank: int) -> Tensor:
        return apply("Unsqueeze", active, list(range(1, rank))) if rank > 1 else active

    def select(path: trees.Path, chosen: Any, other: Any) -> Any:
        if not isinstance(chosen, NUMERIC):
            return chosen
        a = settle_dtype(chosen) if other is None else operand(chosen)
        if a.dims is None or (other is None and a.element is None):
            raise Refusal(
                f"with `lengths`, {trees.quoted(path)} needs a known dtype and rank",
                "Give the inputs types, and the initial state its full shape.",
            )
        sizes = [*a.dims[:1], *(active.dims or ())]
        if len(sizes) == 2 and None not in sizes and equal(*sizes) is False:
            raise TypeMismatch(
                f"`lengths` is for {sizes[1]} samples, but {trees.quoted(path)} is {a.type}",
                "With `lengths`, the first axis of the state and of the outputs is the batch.",
            )
        (a, b), kind = unify(
            (a, zeros(a.element or INT64, []) if other is None else operand(other))
        )
        if a.element != b.element:
            return a  # The loop reports it, by the name of this part of the state.
        on = mask(len(a.dims or ()))
        picked = (on & a) | (~on & b) if a.element == BOOL else apply("Where", on, a, b)
        return picked.of_kind(kind)

    results = trees.aligned(old, new, ("state",), enters_and_leaves)
    pairs = list(zip(trees.leaves(old, ("state",)), results, strict=True))
    scalars = [_is_scalar(result) for (_, leaf), result in pairs if _is_scalar(leaf)]

    def keep(path: trees.Path, leaf: Any, result: Any) -> Any:
        if _is_scalar(leaf) and _is_scalar(result):
            if not all(scalars):
                return result  # Another part is about to be broadcast, and this one may follow.
            if isinstance(leaf, Traced):
                _check_can_be_batched(path, leaf)
        return select(path, result, leaf)

    kept = [keep(path, leaf, result) for (path, leaf), result in pairs]
    outputs = [select(path, leaf, None) for path, leaf in trees.leaves(y, ("y",))]
    return {"state": trees.refilled(old, kept)}, trees.refilled(y, outputs)


def _is_scalar(leaf: Any) -> bool:
    return isinstance(leaf, NUMERIC) and operand(leaf).dims == ()


def _check_can_be_batched(path: trees.Path, scalar: Traced) -> None:
    """Refuse a scalar state that meets a matrix.

    A scalar state gets a batch axis, which beside a matrix would line up with the columns.
    """
    derived = dependents(scalar.scope.nodes, [scalar.ir_value])
    inferencer = current_tracer().builder.inferencer
    if any((inferencer.tensor_of(value).rank or 0) > 1 for value in derived):
        raise NeedsBatchAxis(
            f"with `lengths`, {trees.quoted(path)} needs a batch axis, but stays a scalar",
            "Start it with one value for each sample, or pass a step's number in `xs`.",
        )
