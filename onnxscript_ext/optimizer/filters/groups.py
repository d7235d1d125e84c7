"""Splitting a Scan's states into groups that can be solved each on its own."""

from __future__ import annotations

import functools
from collections.abc import Set

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import Declined, ShapeError, require
from onnxscript_ext.graphs.loops import StateValue
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.optimizer.filters.ahead import Ahead, input_free
from onnxscript_ext.optimizer.filters.linear_maps import linear_operands
from onnxscript_ext.optimizer.filters.reading import LinearGroup
from onnxscript_ext.optimizer.filters.solution import Filter
from onnxscript_ext.optimizer.schedule.schedule import GroupSolver
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.optimizer.schedule.timeline import Solution


def group_solvers(steps: Steps) -> list[GroupSolver]:
    """The ways to solve groups of this Scan's states. One walk shows that most have none."""
    if not steps.context.target.copies_weights:
        return []
    groups = _Groups(steps)
    solvers: list[GroupSolver] = [groups.ahead_only] if groups.ahead else []
    return [*solvers, groups.solve] if groups.linear and steps.context.target.guards else solvers


class _Groups:
    def __init__(self, steps: Steps) -> None:
        self._steps, context = steps, steps.context
        self._filters: dict[object, Filter | None] = {}
        self.ahead: Ahead | None = None
        states, values = input_free(steps)
        if states:
            try:
                self.ahead = Ahead(steps, states, values)
            except (Declined, ShapeError) as reason:
                context.declined("ahead", reason)
        self._tables = self.ahead.tables if self.ahead and self.ahead.settles else {}

        # The states that each value depends on, and those in which it is not linear.
        self._sources = {state.inner: {state.inner} for state in steps.view.states}
        bent: dict[ir.Value, set[ir.Value]] = {}
        for node in steps.nodes:
            read = [value for value in reads(node) if value not in self._tables]
            sources = set().union(*(self._sources.get(value, ()) for value in read))
            is_linear = sources and linear_operands(context, node, self._is_constant)
            curved = set().union(*(bent.get(value, ()) for value in read)) if is_linear else sources
            for output in node.outputs:
                self._sources[output], bent[output] = sources, curved
        self.linear = [
            state
            for state in steps.view.states
            if self._sources.get(state.updated) and state.inner not in bent.get(state.updated, ())
        ]
        """The states that may be part of a linear system."""

    def _is_constant(self, value: ir.Value) -> bool:
        return value in self._tables or self._steps.context.is_foldable(value)

    def ahead_only(self, unsolved: list[StateValue], given: Set[ir.Value]) -> list[Solution]:
        return [self.ahead] if self.ahead and self.ahead.states[0] in unsolved else []

    def solve(self, unsolved: list[StateValue], given: Set[ir.Value]) -> list[Solution]:
        """One system for all the linear states, or else one for each group that hangs together."""
        if first := self.ahead_only(unsolved, given):
            return first
        states = [state for state in self.linear if state in unsolved]
        if whole := self._filter(states, given):
            return [whole]
        found = (self._filter(group, given) for group in self._connected(states))
        return list(filter(None, found))

    def _connected(self, states: list[StateValue]) -> list[list[StateValue]]:
        groups: list[set[ir.Value]] = []
        for state in states:
            own = {state.inner} | self._sources[state.updated] & {s.inner for s in states}
            joined = functools.reduce(set.union, (g for g in groups if g & own), own)
            groups = [*(group for group in groups if not group & own), joined]
        return [[state for state in states if state.inner in group] for group in groups]

    def _filter(self, states: list[StateValue], given: Set[ir.Value]) -> Filter | None:
        if not states:
            return None
        try:
            group = LinearGroup(self._steps, states, given, self._tables)
        except Declined:  # A shape is not known.
            return None
        key = tuple(group.nodes), tuple(group.provides)
        if group.states and key not in self._filters:
            self._filters[key] = None
            try:
                known = (v in given or v not in self._steps.varying for v in group.inputs)
                require(all(known), "its inputs cannot be computed before it")
                with np.errstate(all="ignore"):
                    self._filters[key] = Filter(group)
            except (Declined, ShapeError, np.linalg.LinAlgError) as reason:
                self._steps.context.declined("filter", reason)
        return self._filters.get(key) if group.states else None
