"""Entering the language from ordinary Python: an eager call, or a conversion."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from onnxscript_ext import _later as language
from onnxscript_ext import trees
from onnxscript_ext.effects.aliases import Aliases
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.leftovers import put_back
from onnxscript_ext.effects.snapshots import Outside
from onnxscript_ext.errors import Error, Refusal
from onnxscript_ext.graphs.collector import collector_paused
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.language.statements.swallowed import warning_of_swallowed
from onnxscript_ext.language.statements.variables import UnboundVariables
from onnxscript_ext.tensors.cautions import warning_afterwards
from onnxscript_ext.tensors.eager import Eager, concrete
from onnxscript_ext.tensors.engines import active_engine, running
from onnxscript_ext.tensors.locations import is_users, located
from onnxscript_ext.tensors.operands import NUMERIC, settle_dtype
from onnxscript_ext.tensors.tracer import Plan, Restart, Tracer

if TYPE_CHECKING:
    from onnxscript_ext.effects.snapshots import Snapshot
    from onnxscript_ext.language.scripts.definition import Definition

P = ParamSpec("P")
T = TypeVar("T")


@warning_afterwards()
def convert(
    plan: Plan, work: Callable[[Tracer], T], script: Definition, earlier: Snapshot | None = None
) -> T:
    """Do ``work`` with a new tracer, as often as it takes for the plan to hold.

    ``earlier`` is Python's state from before an attempt that failed.
    """
    arrays = plan.large_arrays
    while True:
        tracer = Tracer(plan, sys._getframe())
        try:
            if earlier is not None:
                earlier.rewind()
            arrays.forget_inside()
            earlier = tracer.state(Outside).snapshot = script.snapshot(arrays)
            arrays.mark_outside()
            with _leaving_as_found(earlier, tracer, script.place):
                with running(tracer), language.bridge.routing(), collector_paused():
                    result = warning_of_swallowed()(work)(tracer)
                tracer.state(Aliases).check_unchanged()
            return result
        except Restart:
            continue
        except Exception as error:
            failure = located(error, script.place, tracer.state(UnboundVariables))
            cause = None if isinstance(error, Error | NameError | RecursionError) else error
        raise failure from cause


@contextlib.contextmanager
def _leaving_as_found(start: Snapshot, tracer: Tracer, definition: SourceLine) -> Iterator[None]:
    """Put the user's objects back after an attempt, unless another attempt is to follow."""
    try:
        yield
    except Restart:
        raise
    except BaseException as error:
        if tracer.plan.large_arrays.restore() and isinstance(error, Exception):
            raise Restart from None  # The change may be what caused the error.
        start.undo()
        raise
    if tracer.plan.large_arrays.restore():
        raise Restart
    put_back(start, tracer, definition)


def run_eagerly(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    definition: SourceLine | None = None,
) -> Any:
    """Call with tensors in place of arrays, and give arrays back."""
    bridge = language.bridge
    try:
        with warning_afterwards(), running(Eager()), bridge.routing(), warning_of_swallowed():
            given = trees.flat((args, kwargs))
            inner_args, inner_kwargs = trees.refilled((args, kwargs), map(_as_tensor, given))
            result = _as_arrays(function(*inner_args, **inner_kwargs))
    except Refusal as error:
        caller = sys._getframe(2)
        place = SourceLine(caller.f_code.co_filename, caller.f_lineno, caller.f_code.co_name)
        failure = located(error, definition if definition and is_users(definition) else place, {})
    else:
        return bridge.like_arguments(result, given)
    raise failure


def works_eagerly(function: Callable[P, T]) -> Callable[P, T]:
    """Let a function of the language be called with NumPy arrays, outside any script."""

    @functools.wraps(function)
    def enter(*args: P.args, **kwargs: P.kwargs) -> Any:
        if active_engine() is None:
            return run_eagerly(function, args, kwargs)
        return function(*args, **kwargs)

    return enter


def _as_tensor(value: Any) -> Any:
    value = language.bridge.plain_array(value)
    return settle_dtype(value) if isinstance(value, np.ndarray | np.generic) else value


def _as_arrays(value: Any) -> Any:
    parts = trees.children(value)
    if parts is not None:
        items = [_as_arrays(part) for _, part in parts]
        return items if isinstance(value, TrackedList) else trees.rebuilt(value, items)
    return concrete(settle_dtype(value)).value if isinstance(value, NUMERIC) else value
