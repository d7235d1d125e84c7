"""Remembering what nested loops found out, so that retracing them is not exponential."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Hashable, Iterator
from typing import Any


class RememberedState:
    """The loops that are being traced, and what each loop inside them found the last time."""

    def __init__(self) -> None:
        self.second_chances = 0
        self.peeled = 0
        self._open: list[tuple[Hashable, collections.Counter[Hashable]]] = []
        self._findings: dict[Hashable, Any] = {}

    @contextlib.contextmanager
    def of_loop(self, site: Hashable, findings: Any) -> Iterator[Any]:
        """Trace a loop. Gives the findings from the same point of an earlier outer trial."""
        key: Hashable = site
        if self._open:
            outer, visits = self._open[-1]
            visits[site] += 1
            key = (outer, site, visits[site])
        self._open.append((key, collections.Counter()))
        try:
            yield self._findings.get(key)
            self._findings[key] = findings
        finally:
            self._open.pop()
            if not self._open:
                self._findings.clear()

    def begin(self) -> None:
        """Start another trial of the innermost loop."""
        self._open[-1][1].clear()
