"""Keeping `except` and `with` from swallowing an error that no run of the program would raise."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from onnxscript_ext.effects import swallowed
from onnxscript_ext.effects.watch import was_traced_anyway
from onnxscript_ext.errors import Error, Refusal
from onnxscript_ext.language.statements.variables import UnboundVariables
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.run_time_numbers import RunTimeNumbers
from onnxscript_ext.tensors.tensor import Tensor


class _Hidden(BaseException):
    """Carries an error, as its cause, past the user's context managers."""


def _is_fatal(error: BaseException | None, in_helper: bool) -> bool:
    tracer = active_engine()
    if isinstance(error, NameError) and isinstance(tracer, Tracer):
        return any(f"'{variable}'" in str(error) for variable in tracer.state(UnboundVariables))
    if error is None or was_traced_anyway(error):
        return error is not None
    if in_helper and _is_refusal(error) and not isinstance(error, Refusal):
        swallowed.note(error)  # A helper may catch a refusal, which then warns.
    return _is_refusal(error) and not in_helper


def _is_refusal(error: BaseException) -> bool:
    """Whether the error arose only because a tensor is not an array or a number."""
    if isinstance(error, AttributeError) and isinstance(error.obj, Tensor):
        return any(hasattr(kind, error.name or "") for kind in (np.ndarray, int, float, list))
    return isinstance(error, Error)


def fatal(in_helper: bool) -> Any:
    """What the first `except` of every `try` passes on."""
    return BaseException if _is_fatal(sys.exception(), in_helper) else ()


def trying() -> None:
    """Note that a `try` begins, which is a reason to unroll the loops around it.

    A handler may be waiting for an error that only Python's own numbers raise.
    """
    tracer = active_engine()
    if isinstance(tracer, Tracer):
        tracer.state(RunTimeNumbers).python_only += 1


@contextlib.contextmanager
def hiding(in_helper: bool) -> Iterator[None]:
    """Hide a fatal error from the user's context managers. It is the last item of a `with`."""
    try:
        yield
    except Exception as error:
        if _is_fatal(error, in_helper):
            raise _Hidden from error
        raise


@contextlib.contextmanager
def revealing() -> Iterator[None]:
    """Raise the error that `hiding` hid. This is the first item of every `with`."""
    try:
        yield
    except _Hidden as hidden:
        raise hidden.__cause__ or hidden from None
