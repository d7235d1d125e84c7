"""Keeping Python's cyclic collector out of work on a large graph."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Turn Python's cyclic collector off for a while.

    Work on a graph makes many objects and frees few, so collecting would only scan them again.
    """
    if not gc.isenabled():  # By the user, or by other such work, which will resume it.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
