"""Control flow as functions, which need no source and so work anywhere."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, overload

from onnxscript_ext import trees
from onnxscript_ext.control.conditions import choose
from onnxscript_ext.control.entry import works_eagerly
from onnxscript_ext.control.graph_attributes import GraphArgument, as_function
from onnxscript_ext.control.loops.lengths import active_steps, masked
from onnxscript_ext.control.loops.loop import BareLoop
from onnxscript_ext.control.loops.loop_state import State, enters_and_leaves
from onnxscript_ext.control.loops.scan import Scan
from onnxscript_ext.control.sharing import share_first_state, share_last_state
from onnxscript_ext.control.state_types import AnyBody, S
from onnxscript_ext.effects.stacking import stack_list
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.tensors.known import MAX_UNROLL, check_unrolling
from onnxscript_ext.tensors.operands import operand, settle_dtype
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import integer
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.tensors.tensor import ARRAY_KINDS, Tensor


# fmt: off
@overload
def scan(
    step: Callable[[S, Any], tuple[S, Any]], init: S, xs: Any = None, *, length: Any = None,
    axis: int = 0, reverse: bool = False, lengths: Any = None, allow_empty: bool = False,
) -> tuple[S, Any]: ...
@overload
def scan(
    step: AnyBody, init: Any, xs: Any = None, *, length: Any = None,
    axis: int = 0, reverse: bool = False, lengths: Any = None, allow_empty: bool = False,
) -> tuple[Any, Any]: ...
# fmt: on
@works_eagerly
def scan(
    step: Any,
    init: Any,
    xs: Any = None,
    *,
    length: Any = None,
    axis: int = 0,
    reverse: bool = False,
    lengths: Any = None,
    allow_empty: bool = False,
) -> tuple[Any, Any]:
    """Carry a state through the slices of ``xs``, as one Scan. Returns ``(state, ys)``.

    It does what this does, where ``state``, ``xs`` and ``y`` may each be any nesting of tuples,
    lists, dicts, named tuples and dataclasses, or None::

        state, ys = init, []
        for x in xs:
            state, y = step(state, x)
            ys.append(y)
        return state, stack(ys)

    Args:
        step: A function from ``(state, x)`` to ``(state, y)``. The state keeps its type.
        init: The first state. A number or a smaller shape is broadcast to what ``step`` returns.
        xs: The tensors to slice, all of one length along ``axis``.
        length: The number of steps, if ``xs`` is None. Otherwise it must be that of ``xs``.
        axis: The time axis, of ``xs`` and of ``ys``.
        reverse: Go from the last slice to the first. ``ys`` stays in the order of ``xs``.
        lengths: One length for each sample, along the first axis of the state and of ``y``.
            Past its length a sample keeps its state, and its outputs are zero.
        allow_empty: Give ``init`` and empty stacks for zero steps, where a bare Scan fails.
    """
    body = GraphArgument(step, "the step of `scan`", 2, "a state and a slice")
    axis, layout = _python(axis, "axis", int), (0, _python(reverse, "reverse", bool))
    # Scan can take another axis, but onnxruntime then crashes the process on an empty batch.
    inputs = [
        (trees.flat_name(path), move_axis(operand(leaf), axis, 0), layout)
        for path, leaf in trees.leaves(xs, (body.parameters[1],))
        if leaf is not None
    ]
    if length is not None:
        inputs.append(("step", _step_numbers(length), layout))
    if lengths is not None:
        active = active_steps(lengths, inputs[0][1] if inputs else None)
        inputs.append(("active", active, layout))
    for name, tensor, _ in inputs:
        if tensor.dims == ():
            raise TypeMismatch(
                f"`{name}` in `xs` is a scalar", "A list there is a nesting; use np.array."
            )
    if not inputs:
        raise Refusal(
            "`scan` has no tensor in `xs` to take its steps from",
            "Give the number of steps as `length=`, or use `while_loop`.",
        )

    last_step: list[Any] = [None, None]

    def advance(state: State, slices: list[Tensor]) -> tuple[State, Any]:
        result = body.function(state["state"], trees.with_present(xs, slices))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise Refusal(
                f"the step of `scan` must return (state, y), but returns {trees.outline(result)}",
                "With no output, return (state, None).",
            )
        new, y = result
        last_step[:] = (state, slices), new
        if lengths is None:
            return {"state": new}, y
        return masked(slices[-1], state["state"], new, y)

    bare = Scan(
        body.name,
        advance,
        (body.function,),
        inputs,
        lambda count: [layout] * count,
        broadcasts=True,
        allow_empty=allow_empty,
        is_masked=lengths is not None,
    )
    final, ys = bare.run({"state": init})
    share_last_state(final["state"], (init, xs), *last_step)
    return final["state"], trees.map_leaves(lambda y: y if y is None else move_axis(y, 0, axis), ys)


def _step_numbers(length: Any) -> Tensor:
    """An input for a Scan to count its steps by. The Scan checks it against the other inputs."""
    count = integer(length, "`length`")
    if isinstance(count, int) and count < 0:
        raise Refusal(f"`length` cannot be negative, but is {count}")
    return apply("Range", 0, count, 1)


def _python(value: Any, name: str, kind: type) -> Any:
    if not isinstance(value, int | Tensor) and not hasattr(value, "__index__"):
        raise Refusal(
            f"`{name}` must be {'an integer' if kind is int else 'a bool'}, but is {value!r}"
        )
    return kind(value)


@overload
def while_loop(
    test: Callable[[S], Any], step: Callable[[S], S], init: S, *, max_steps: Any = None
) -> S: ...
@overload
def while_loop(test: AnyBody, step: AnyBody, init: Any, *, max_steps: Any = None) -> Any: ...
@works_eagerly
def while_loop(test: Any, step: Any, init: Any, *, max_steps: Any = None) -> Any:
    """Apply ``step`` while ``test`` holds, as one Loop. The state may grow, and be any nesting.

    It does what this does, for at most ``max_steps`` steps if that is given::

        state = init
        while test(state):
            state = step(state)
        return state
    """
    holds = GraphArgument(test, "the test of `while_loop`", 1, "the state").function
    body = GraphArgument(step, "the step of `while_loop`", 1, "the state")

    last_step: list[Any] = [None, None]

    def advance(counter: Tensor, going: Tensor, state: State) -> tuple[Any, State, list[Any]]:
        new = body.function(state["state"])
        trees.aligned(state["state"], new, ("state",), enters_and_leaves)
        last_step[:] = state, new
        return holds(new), {"state": new}, []

    limit = None if max_steps is None else integer(max_steps, "`max_steps`")
    loop = BareLoop(body.name, advance, (holds, body.function), limit, holds(init), stacks=False)
    final = loop.run({"state": init})[0]["state"]
    share_last_state(final, init, *last_step)
    share_first_state(final, init)
    return final


@overload
def cond(
    predicate: Any, then: Callable[..., S], otherwise: Callable[..., S], *operands: Any
) -> S: ...
@overload
def cond(predicate: Any, then: AnyBody, otherwise: AnyBody, *operands: Any) -> Any: ...
@works_eagerly
def cond(predicate: Any, then: Any, otherwise: Any, *operands: Any) -> Any:
    """``then(*operands) if predicate else otherwise(*operands)``, as one If."""
    arms = tuple(as_function(arm, "a branch of `cond`") for arm in (then, otherwise))
    first, second = (functools.partial(arm, *operands) for arm in arms)
    return choose(predicate, first, second, (first, second))


@works_eagerly
def stack(values: Iterable[Any], axis: int = 0) -> Any:
    """Join tensors of one shape along a new axis, like ``np.stack``.

    The list may be one that a loop over tensors appended to.
    """
    stacked = stack_list(values, _python(axis, "axis", int))
    return stacked if stacked.kind in ARRAY_KINDS else settle_dtype(stacked)


def unroll(steps: Iterable[Any]) -> list[Any]:
    """Have a ``for`` over ``steps`` copy its body for each, in place of one Loop."""
    remaining = iter(steps)
    items = list(itertools.islice(remaining, MAX_UNROLL + 1))
    check_unrolling(len(items))
    return [*items, *remaining]
