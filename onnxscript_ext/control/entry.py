"""Entering eager mode from ordinary Python, and the place where the language plugs in."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.control.interpreting.interpreter import graph_as_function
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.swallowed import warning_of_swallowed
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.tensors.engines.eager import Eager, concrete
from onnxscript_ext.tensors.engines.engine import active_engine, running
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.known import explain_unbound
from onnxscript_ext.tensors.messages.cautions import warning_afterwards
from onnxscript_ext.tensors.messages.locations import is_users, located
from onnxscript_ext.tensors.operands import NUMERIC, settle_dtype
from onnxscript_ext.tensors.tensor import Tensor

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class Frontend:
    """What the language adds to calls. It sets these when it is imported.

    Until then, functions are called as they are, and only NumPy's arrays are taken for tensors.
    """

    translate: Callable[[Any], Any] = lambda function: function
    """Gives the converted form of a Python function, or our counterpart of another library's."""
    routing: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    """While this is open, another library's operator calls go to the running engine."""
    unwrap: Callable[[Any], Any] = lambda argument: argument
    """Gives the array in a tensor of another library's."""
    wrap_like: Callable[[Any, Sequence[Any]], Any] = lambda result, arguments: result
    """Gives a result in the kind of tensors that the arguments were."""


FRONTEND = Frontend()


def callee(function: Any) -> Any:
    """What to call in place of ``function``, which may be any callable or a graph."""
    if isinstance(function, Tensor):
        tracer = active_engine()
        if isinstance(tracer, Tracer):
            explain_unbound(tracer, function, "called")
        raise Refusal(f"a tensor, {function.type}, is called as if it were a graph or function")
    if isinstance(function, onnx.GraphProto | ir.Graph):
        return graph_as_function(function)
    return FRONTEND.translate(function)


def run_eagerly(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    definition: SourceLine | None = None,
) -> Any:
    """Call the function with tensors in place of arrays, and give arrays back."""
    try:
        with warning_afterwards(), running(Eager()), FRONTEND.routing(), warning_of_swallowed():
            given = trees.flat((args, kwargs))
            inner_args, inner_kwargs = _as_tensors((args, kwargs))
            result = as_arrays(function(*inner_args, **inner_kwargs))
    except Refusal as error:
        place = SourceLine.of(sys._getframe(2))
        failure = located(error, definition if definition and is_users(definition) else place, {})
    else:
        return FRONTEND.wrap_like(result, given)
    raise failure


def works_eagerly(function: Callable[P, T]) -> Callable[P, T]:
    """Let a function of tensors be called with NumPy arrays, outside any script."""

    @functools.wraps(function)
    def enter(*args: P.args, **kwargs: P.kwargs) -> Any:
        if active_engine() is None:
            return run_eagerly(function, args, kwargs)
        return function(*args, **kwargs)

    return enter


def _as_tensors(value: Any) -> Any:
    """The arguments with tensors for arrays. A dataclass stays itself, as it may hold weights."""
    parts = None if trees.is_record(value) else trees.children(value)
    if parts is not None:
        return trees.rebuilt(value, [_as_tensors(part) for _, part in parts])
    value = FRONTEND.unwrap(value)
    return settle_dtype(value) if isinstance(value, np.ndarray | np.generic) else value


@functools.singledispatch
def as_arrays(value: Any) -> Any:
    """The result of an eager call, with arrays for tensors."""
    parts = trees.children(value)
    if parts is not None:
        items = [as_arrays(part) for _, part in parts]
        return items if isinstance(value, TrackedList) else trees.rebuilt(value, items)
    return concrete(settle_dtype(value)).value if isinstance(value, NUMERIC) else value
