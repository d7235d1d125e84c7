"""Totals that remember which operators they come from."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from onnxscript_ext.dims.algebra import Dim, less_equal, maximum
from onnxscript_ext.reports.profiling.sums import add_all


@dataclasses.dataclass(frozen=True)
class Share:
    """One column's total for some nodes, and its parts by operator."""

    total: Dim = 0
    parts: Mapping[str, Dim] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of(operator: str, count: Dim | None) -> Share:
        return Share() if count is None else Share(count, {operator: count})

    @staticmethod
    def sum(shares: Iterable[Share]) -> Share:
        totals, parts = [], defaultdict(list)
        for share in shares:
            totals.append(share.total)
            for operator, count in share.parts.items():
                parts[operator].append(count)
        return Share(add_all(totals), {name: add_all(counts) for name, counts in parts.items()})

    def dearer(self, other: Share) -> Share:
        """The larger of two shares. If that depends on the sizes, each part is the larger one."""
        if less_equal(other.total, self.total):
            return self
        if less_equal(self.total, other.total):
            return other
        names = {**self.parts, **other.parts}
        parts = {name: maximum(self.parts.get(name, 0), other.parts.get(name, 0)) for name in names}
        return Share(maximum(self.total, other.total), parts)


@dataclasses.dataclass(frozen=True)
class Tally:
    """The counts of some nodes."""

    macs: Share = Share()
    written: Share = Share()
    parameters: int = 0

    @staticmethod
    def sum(tallies: list[Tally]) -> Tally:
        return Tally(
            Share.sum(tally.macs for tally in tallies),
            Share.sum(tally.written for tally in tallies),
            sum(tally.parameters for tally in tallies),
        )

    def dearer(self, other: Tally) -> Tally:
        """The cost of running one or the other. The model holds the weights of both."""
        macs, written = self.macs.dearer(other.macs), self.written.dearer(other.written)
        return Tally(macs, written, self.parameters + other.parameters)

    def counts(self) -> dict[str, Any]:
        return {
            "macs": self.macs.total,
            "parameters": self.parameters,
            "activation_bytes": self.written.total,
        }
