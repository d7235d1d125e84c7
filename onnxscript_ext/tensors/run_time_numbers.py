"""Noting where a Python number that became a tensor may no longer act as Python's would.

A loop over a Python range becomes one Loop node, and its numbers become tensors. The loop reads
these notes to decide whether it must be unrolled after all.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable

import onnx_ir as ir

from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.tensors.engines.tracer import Tracer


class RunTimeNumbers:
    """What one conversion has done with numbers that are known only at run time."""

    def __init__(self) -> None:
        self.range_loops: dict[ir.Value, Hashable] = {}
        """The loop over a Python range that made a value."""
        self.array_loops: list[Hashable] = []
        """The loops that made a tensor of an array which would stay NumPy's if Python ran them."""
        self.python_only = 0
        """Counts what works on Python's numbers, but may not on those of a Loop."""
        self.maybe_whole = 0
        """Counts the floats beside integers that could be whole constants in an unrolled loop."""
        self.attempts = 0
        """How many of the loops that are being traced could be unrolled instead."""
        self.divided: dict[ir.Value, str] = {}
        """The results of a `/` or `%` between numbers, which on tensors could be another."""


def unroll_maker_of(tracer: Tracer, value: ir.Value) -> None:
    """Start the conversion again with a loop unrolled, if the value might then be known."""
    range_loops = tracer.state(RunTimeNumbers).range_loops
    pending, seen = collections.deque([value] if range_loops else []), {value}
    while pending:
        current = pending.popleft()
        if current in range_loops:
            tracer.unroll(range_loops[current])
        node = current.producer()
        if node is not None and node.op_type not in ("Shape", "Size"):
            fresh = [source for source in reads(node) if source not in seen]
            seen.update(fresh)
            pending += fresh


def unroll_for_arrays(tracer: Tracer) -> None:
    """Start the conversion again with a loop unrolled, if an array then stays NumPy's."""
    for site in tracer.state(RunTimeNumbers).array_loops:
        tracer.unroll(site)
