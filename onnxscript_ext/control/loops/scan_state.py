"""The state of a Scan, which keeps its shape. One that starts smaller is broadcast."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.control.loops.loop_state import (
    LoopState,
    Slot,
    State,
    check_unchanged,
    enters_and_leaves,
)
from onnxscript_ext.control.rehearsal import actual_dims
from onnxscript_ext.dims.algebra import equal
from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.graphs.walk import bodies
from onnxscript_ext.shapes.types import Dims, TensorType, as_tensor
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operands import NUMERIC, adapt_like, is_float, operand, settle_dtype
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import compute_shape
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor, Traced


class ScanState(LoopState):
    """The state of a Scan, whose shapes must be the same at every step.

    ``broadcasts`` lets a tensor start smaller, as a number always may.
    """

    def __init__(
        self,
        tracer: Tracer,
        state: State,
        broadcasts: bool,
        first_step: Callable[[], State],
        inputs: list[Tensor],
    ) -> None:
        super().__init__(tracer, state)
        self._broadcasts = broadcasts
        self._floats = [tensor for tensor in inputs if is_float(tensor.element)][:1]
        self._first_step = first_step
        self._after_first_step: dict[trees.Path, Any] = {}
        self._probed: set[trees.Path] = set()

    def _vary(self, slot: Slot, axes: list[int] | None) -> None:
        """Do nothing, because no size of a Scan's state may vary."""

    def _loosen(self, trial: Any, error: TypeMismatch) -> bool:
        numbers = [s for s in self.slots.values() if s.given.kind is not Kind.TENSOR]
        if self._floats:  # A number that meets no tensor at first, as in op.Tanh(h), may be one.
            like = settle_dtype(self._floats.pop())
            fractions = [slot for slot in numbers if is_float(slot.start.element)]
            if sum(self._promote(slot, like) for slot in fractions):
                return True
        for slot in [slot for slot in numbers if slot.given.dims == ()][:1]:
            error.advice.append(
                f"`{trees.label(slot.path)}` starts as a scalar. If the step cannot broadcast "
                "it, give the initial state its full shape."
            )
        return False

    def _fit_shape(self, slot: Slot, result: Tensor) -> bool:
        start, end = slot.start.dims, result.dims
        is_number = slot.given.kind is not Kind.TENSOR
        may_grow = (is_number or self._broadcasts) and slot.path not in self._probed
        if start is None or start == end:
            return True
        if end is None:
            wider = self._in_one_arm(result, start)
            if wider is not None and may_grow:
                return self._expand(slot, wider)
            if wider is not None:
                raise self._reshaped(slot, wider)
            return not (may_grow and is_number and self._broadcasts) or self._expand(slot, result)
        if may_grow and _is_smaller(start, end):
            return self._expand(slot, result)
        if len(start) != len(end) or any(map(_differ, start, end)):
            raise self._reshaped(slot, result)
        return True

    def _reshaped(self, slot: Slot, result: Tensor) -> TypeMismatch:
        """The error for a step that changes the state's shape, with the line that did."""
        error = _changes_shape(slot.path, slot.start, result)
        same_rank = len(slot.start.dims or ()) == len(result.dims or ())
        aspect = operator.attrgetter("shape" if same_rank else "rank")
        lines = self._where_it_changed(result, lambda known: aspect(as_tensor(known)))
        error.advice[:0] = [
            f"`{trees.label(slot.path)}` became {result.type} at {x}" for x in lines
        ]
        return error

    def _in_one_arm(self, result: Tensor, start: Dims) -> Tensor | None:
        """If the rank is unknown because only some paths broadcast the state, what they make it."""
        pending = [result.ir_value] if isinstance(result, Traced) else []
        seen = set(pending)
        while pending:
            unranked = pending.pop()
            node = unranked.producer()
            is_if = node is not None and node.op_type == "If"
            arms = (
                [body.outputs[unranked.index() or 0] for body in bodies(node)]
                if node and is_if
                else []
            )
            for value in arms or (node.inputs if node else ()):
                if value is None or value in seen:
                    continue
                seen.add(value)
                tensor = self.tracer.tensor_for(value)
                if tensor.dims is None:
                    pending.append(value)
                elif arms and len(tensor.dims) > len(start):
                    return tensor
        return None

    def _expand(self, slot: Slot, result: Tensor) -> bool:
        """Broadcast the start. If no value in scope has the sizes, a step outside shows them."""
        shape: Any = compute_shape(self.tracer, result.type)
        start = slot.start
        if shape is None:
            if not self._after_first_step:
                self._after_first_step = dict(trees.leaves(self._first_step()))
            example = settle_dtype(self._after_first_step[slot.path])
            start = start if slot.given.kind is Kind.TENSOR else adapt_like(slot.given, example)
            shape = apply("Shape", example)
            self._probed.add(slot.path)
        expanded = apply("Expand", start.of_kind(Kind.TENSOR), shape).of_kind(start.kind)
        slot.given = slot.start = expanded
        slot.assumed = TensorType(expanded.element, expanded.dims)
        return False


def fitted(state: State, after: State, may_grow: Callable[[Tensor], bool]) -> State:
    """In eager mode, the state with the types that a step gives it; itself if it has them."""

    def fit(path: trees.Path, leaf: Any, result: Any) -> Any:
        if not isinstance(leaf, NUMERIC) or not isinstance(result, NUMERIC):
            check_unchanged(path, leaf, result)
            return leaf
        given = start = operand(leaf)
        end = operand(result)
        if start.kind is not Kind.TENSOR and end.kind is Kind.TENSOR:
            start = adapt_like(start, end)
        if end.kind is Kind.TENSOR and start.element != end.element:
            raise TypeMismatch(enters_and_leaves(trees.label(path), str(start.type), str(end.type)))
        shape: Any = actual_dims(end)
        if shape is not None and start.dims != shape and all(isinstance(n, int) for n in shape):
            if not (may_grow(given) and _is_smaller(start.dims or (), shape)):
                raise _changes_shape(path, start, end)
            start = Concrete(np.broadcast_to(np.asarray(start), shape).copy(), start.kind)
        return leaf if start is given else start

    before = list(trees.leaves(state))
    results = trees.aligned(state, after, (), enters_and_leaves)
    new = [fit(path, leaf, result) for (path, leaf), result in zip(before, results, strict=True)]
    unchanged = all(a is b for a, (_, b) in zip(new, before, strict=True))
    return state if unchanged else trees.refilled(state, new)


def _differ(a: Any, b: Any) -> bool:
    return a is not None and b is not None and equal(a, b) is False


def _is_smaller(small: Dims, large: Dims) -> bool:
    """Whether broadcasting can make the one shape the other, and has to."""
    pairs = list(zip(reversed(small), reversed(large), strict=False))
    fits = len(small) <= len(large) and not any(a != 1 and _differ(a, b) for a, b in pairs)
    return fits and (len(small) < len(large) or any(a == 1 and b != 1 for a, b in pairs))


def _changes_shape(path: trees.Path, start: Tensor, result: Tensor) -> TypeMismatch:
    return TypeMismatch(
        enters_and_leaves(trees.label(path), str(start.type), str(result.type)),
        "The state of a Scan keeps its shape: give the initial state the one that a step returns.",
        "For a state that grows, use `while_loop` or a `for` statement.",
    )
