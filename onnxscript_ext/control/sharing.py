"""What the last state of `scan` or `while_loop` would share memory with, if it were NumPy's."""

from __future__ import annotations

from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.tensors.tensor import Traced
from onnxscript_ext.tensors.views import as_any_part, may_overlap


def share_last_state(final: Any, given: Any, entering: Any, leaving: Any) -> None:
    """Note what each part of the state after a loop may be a view of.

    The loop was ``given`` some tensors, and a traced step made the state ``leaving`` of those that
    were ``entering``. What it only hands on may, some steps later, be any of those given.
    """
    results = dict(trees.leaves(leaving))
    for path, value in trees.leaves(final):
        result = results.get(path)
        if isinstance(value, Traced):
            is_handed_on = any(may_overlap(result, part) for part in trees.flat(entering))
            as_any_part(value, value, result, *(trees.flat(given) if is_handed_on else ()))


def share_first_state(final: Any, init: Any) -> None:
    """Note that the state after a loop that may run no step may be the first."""
    starts = dict(trees.leaves(init))
    for path, value in trees.leaves(final):
        if isinstance(value, Traced):
            as_any_part(value, value, starts.get(path))
