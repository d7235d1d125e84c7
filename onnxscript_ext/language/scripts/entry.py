"""Running a conversion, and running it again when its plan changes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

from onnxscript_ext.effects.aliases import Aliases
from onnxscript_ext.effects.leftovers import put_back
from onnxscript_ext.effects.snapshots import Outside
from onnxscript_ext.effects.swallowed import warning_of_swallowed
from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.collector import collector_paused
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.language.interop.onnxscript import routing
from onnxscript_ext.language.statements.variables import UnboundVariables
from onnxscript_ext.tensors.engines.engine import running
from onnxscript_ext.tensors.engines.tracer import Plan, Restart, Tracer, until_plan_holds
from onnxscript_ext.tensors.messages.cautions import warning_afterwards
from onnxscript_ext.tensors.messages.locations import located
from onnxscript_ext.tensors.run_time_numbers import unroll_for_arrays

if TYPE_CHECKING:
    from onnxscript_ext.effects.snapshots import Snapshot
    from onnxscript_ext.language.scripts.definition import Definition

T = TypeVar("T")


@warning_afterwards()
def convert(
    plan: Plan, work: Callable[[Tracer], T], script: Definition, earlier: Snapshot | None = None
) -> T:
    """Do ``work`` with a new tracer, as often as it takes for the plan to hold.

    ``earlier`` is Python's state from before an attempt that failed.
    """
    arrays, unbound = plan.large_arrays, UnboundVariables()

    def attempt(tracer: Tracer) -> T:
        nonlocal earlier, unbound
        unbound = tracer.state(UnboundVariables)
        if earlier is not None:
            earlier.rewind()
        arrays.forget_inside()
        earlier = tracer.state(Outside).snapshot = script.snapshot(arrays)
        arrays.mark_outside()
        with _leaving_as_found(earlier, tracer, script.place):
            with running(tracer), routing(), collector_paused():
                try:
                    result = warning_of_swallowed()(work)(tracer)
                except Exception:
                    unroll_for_arrays(tracer)  # What failed on a tensor may work on an array.
                    raise
            tracer.state(Aliases).check_unchanged()
        return result

    try:
        return until_plan_holds(plan, attempt)
    except Exception as error:
        failure = located(error, script.place, unbound)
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
