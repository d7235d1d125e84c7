"""How a user asks for a session to be set up."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnxruntime

from onnxscript_ext.errors import Error
from onnxscript_ext.spelling import offer


@dataclass(frozen=True)
class Settings:
    """The options of ``compile`` that are for the session. They are checked when they are given."""

    threads: int | None = None
    providers: Sequence[Any] | None = None
    """As onnxruntime takes them: each is a name, or a name with a dict of options."""
    session_options: Any = None

    def __post_init__(self) -> None:
        if self.threads is not None:
            _check_threads(self.threads)
        if self.providers is not None:
            _check_providers(self.providers)
        if self.session_options is None:
            return
        if not isinstance(self.session_options, onnxruntime.SessionOptions):
            raise Error(
                "`session_options` must be an onnxruntime.SessionOptions, "
                f"but is {self.session_options!r:.60}"
            )
        if self.threads is not None:  # The options cannot be copied, and are not ours to change.
            raise Error(
                "`threads` and `session_options` are both given; "
                "set `intra_op_num_threads` in the options instead"
            )


def _check_threads(threads: Any) -> None:
    is_whole = hasattr(threads, "__index__") and not isinstance(threads, bool)
    if not is_whole or operator.index(threads) < 1:
        raise Error(f"`threads` must be a whole number from 1, but is {threads!r:.60}")


def _check_providers(providers: Any) -> None:
    """Refuse a provider that is not installed, for which onnxruntime would use the CPU."""
    if not isinstance(providers, list | tuple) or not providers:
        raise Error(
            f'`providers` must be a list such as ["CPUExecutionProvider"], but is {providers!r:.60}'
        )
    available = onnxruntime.get_available_providers()
    for provider in providers:
        name = provider[0] if isinstance(provider, tuple) and provider else provider
        if name not in available:
            advice = offer(str(name), available, "providers")
            raise Error(f"this onnxruntime has no provider {name!r:.60}; {advice}")
