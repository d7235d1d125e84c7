"""Conversion errors before they are given the user's line."""

from __future__ import annotations

import contextvars
from collections.abc import Callable

from onnxscript_ext.errors import ConversionError, ShapeError

listener: contextvars.ContextVar[Callable[[Refusal], None] | None]
listener = contextvars.ContextVar("listener", default=None)
"""Is told of each refusal as it is made, because other code may catch it."""


class Refusal(ConversionError):
    """What cannot be converted and what to write instead. The entry point adds the line."""

    def __init__(self, reason: str, *advice: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.advice = list(advice)
        if tell := listener.get():
            tell(self)


class Mismatch(Refusal, ShapeError):
    """Types or shapes that cannot match."""


class LimitReached(Refusal):
    """A refusal that no other way of converting the same code would avoid."""
