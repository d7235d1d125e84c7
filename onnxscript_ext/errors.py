"""What the package raises and warns."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


class Error(Exception):
    """The base of every error that this package raises on purpose."""


class ConversionError(Error):
    """A script cannot be turned into a model that means the same."""


class ShapeError(Error):
    """Types or shapes in a model cannot match, whatever its symbols stand for."""

    reason: str = ""
    """The cause in one sentence, without the node's place."""


class ModelWarning(UserWarning):
    """The model is usable, but may not be what its author or another tool expects."""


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


class TypeMismatch(Refusal, ShapeError):
    """Types or shapes that cannot match."""


class LimitReached(Refusal):
    """A refusal that no other way of converting the same code would avoid."""


class Declined(Exception):
    """A rewrite or a rule does not apply, for the reason in the message. Its caller catches it."""


def require(fact: _T | None, reason: str) -> _T:
    """The fact, unless it is None or False: then the rewrite is declined for this reason."""
    if fact is None or fact is False:
        raise Declined(reason)
    return fact
