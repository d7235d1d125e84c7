"""Leaving the user's objects as an export found them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onnxscript_ext.effects.snapshots import Outside, Snapshot, holds_traced
from onnxscript_ext.graphs.source_lines import SourceLine, lines_of
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.messages.cautions import warn
from onnxscript_ext.tensors.messages.locations import is_users

_FROZEN = "The model computes what this one call would, and keeps no state between its runs."
_ADVICE = "Take the state as a parameter and return its new value, or change it outside the script."


def put_back(start: Snapshot, tracer: Tracer, definition: SourceLine) -> None:
    """Undo what a conversion did to Python's state, and warn that the model will not do it.

    A script that only filled a cache or a log with Python values has overwritten nothing, so
    then all that stays.
    """
    start.drop_cached_tensors()
    changes = start.changes()
    if all(change.added is not None and not holds_traced(change.added) for change in changes):
        return
    for change in changes:
        if isinstance(change.owner, np.ndarray):
            tracer.builder.weights.copy_from(change.owner)
    start.undo()
    changed_at = tracer.state(Outside).changed_at
    for change in changes:
        is_stuck = isinstance(change.owner, Iterator)
        lines = filter(is_users, lines_of(changed_at.get(id(change.owner), ())))
        warn(
            f"{change.name} is changed by the script, but not by the model",
            _FROZEN,
            "An iterator cannot be put back." if is_stuck else "The export has put it back.",
            _ADVICE,
            at=next(lines, definition),
        )
