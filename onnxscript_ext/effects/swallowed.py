"""Warning of a refusal that other code caught, as `np.array_equal` catches any error.

That code then takes a path that it would not take for an array, and the model records that path.
"""

from __future__ import annotations

import contextlib
import contextvars
import traceback
from collections.abc import Iterator
from typing import NamedTuple

from onnxscript_ext import errors
from onnxscript_ext.graphs.source_lines import Frames, lines_of
from onnxscript_ext.tensors.engines.engine import Engine, active_engine
from onnxscript_ext.tensors.messages.cautions import warn
from onnxscript_ext.tensors.messages.locations import current_frames, is_users


class Noted(NamedTuple):
    """A refusal, with where it arose."""

    error: BaseException
    engine: Engine | None
    frames: Frames

    @property
    def catcher(self) -> str | None:
        """The function that caught it, unless that is ours. A traceback ends at its handler."""
        frame, _ = next(traceback.walk_tb(self.error.__traceback__), (None, 0))
        if frame is None or str(frame.f_globals.get("__name__")).startswith("onnxscript_ext."):
            return None
        return frame.f_code.co_name


_noted: contextvars.ContextVar[list[Noted] | None] = contextvars.ContextVar("noted", default=None)


def noted() -> list[Noted]:
    """The refusals of this conversion or eager call so far."""
    found = _noted.get()
    return [] if found is None else found


def note(error: BaseException) -> None:
    """Remember an error that only a tensor causes, to see later who caught it."""
    noted().append(Noted(error, active_engine(), current_frames(None)))


@contextlib.contextmanager
def warning_of_swallowed() -> Iterator[None]:
    """Warn if the block succeeds because other code caught a refusal of the running engine's."""
    token, listening = _noted.set([]), errors.listener.set(note)
    try:
        yield
        for refusal in noted():
            if refusal.engine is active_engine() and refusal.catcher:
                warn(
                    f"`{refusal.catcher}` caught this refusal and went on: {refusal.error}",
                    "The result is that of its handler, which an array would not have reached.",
                    "Compute it with operators, or catch only the errors that you expect.",
                    at=next(filter(is_users, lines_of(refusal.frames)), None),
                )
    finally:
        errors.listener.reset(listening)
        _noted.reset(token)
