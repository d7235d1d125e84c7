"""Advice on a name that was not found."""

from __future__ import annotations

import difflib
from collections.abc import Collection


def offer(name: str, known: Collection[str], what: str) -> str:
    """The known name that was probably meant, or else all of them. ``what`` is their plural."""
    close = difflib.get_close_matches(name, sorted(known), n=1)
    close = [other for other in sorted(known) if other.lower() == name.lower()] or close
    if close:
        return f"did you mean {close[0]!r}?"
    return f"the {what} are {', '.join(sorted(known))}" if known else f"there are no {what}"
