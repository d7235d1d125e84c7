"""Guessing the body of a loop from one step in the middle. ``matching.py`` proves the guess."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxscript_ext.graphs.constants import fixed_constant_of
from onnxscript_ext.graphs.equality import node_key
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import has_body, is_standard
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.transforms.rolling.rows import Series, StepOrder

_MAX_DELAY = 4
"""How many steps back a step may read."""
_MAX_ENTRY = 4096
"""The most numbers that a table may hold for one step."""


@dataclass
class Template:
    """The nodes of one step, which stand for those of all."""

    step: int
    nodes: list[ir.Node]
    rows: dict[ir.Value, Series]
    states: dict[ir.Value, ir.Value]
    """Each value that the step has from earlier ones, and what the next step has in its place."""
    tables: list[ir.Value] = field(default_factory=list)
    """The constants that differ from step to step, such as a folded ``positions[t]``."""


def table_key(value: ir.Value) -> Hashable:
    """A key that is equal for small float constants that could be rows of one table."""
    tensor = fixed_constant_of(value)
    if tensor is None or not tensor.dtype.is_floating_point() or tensor.size > _MAX_ENTRY:
        return value
    return tensor.dtype, tensor.shape.numpy()


def guess_template(proofs: Proofs, timeline: StepOrder, step: int) -> Template:
    """The nodes of a step that the steps beside it have too."""
    roles = _Roles(proofs, timeline)
    nodes = [
        node
        for node in timeline.nodes[step]
        if all(roles.moved(node.outputs[0], by) is not None for by in (-1, 1))
    ]
    nodes = _closed(nodes, roles, step)
    late = _preparations(nodes, timeline, step)
    earlier = (roles.moved(node.outputs[0], -1) for node in late)
    opening = [node for value in earlier if value and (node := value.producer())]
    nodes = opening + [node for node in nodes if node not in late]

    made = {value for node in nodes for value in node.outputs}
    template = Template(step, nodes, {}, {})
    pending = [value for node in nodes for value in operands(node)]
    for value in pending:
        if value in made or value in template.states or value not in timeline.step_of:
            continue
        if value in timeline.rows and timeline.step_of[value] == step:
            template.rows[value] = timeline.rows[value].series
        elif timeline.step_of[value] < step and (updated := roles.moved(value, 1)):
            template.states[value] = updated
            pending.append(updated)
        else:
            return Template(step, [], {}, {})
    for node in nodes:
        beside = (roles.moved(node.outputs[0], by) for by in (-1, 1))
        for other in (other for value in beside if value and (other := value.producer())):
            for value in operands(node):
                is_entry = table_key(value) is not value and value not in template.tables
                if is_entry and value not in other.inputs:
                    template.tables.append(value)
    return template


class _Roles:
    """Pairs the values of different steps that are computed in the same way."""

    def __init__(self, proofs: Proofs, timeline: StepOrder) -> None:
        self._proofs, self.timeline = proofs, timeline
        self._numbers: dict[Hashable, int] = {}
        self._roles: dict[ir.Value, Hashable] = {}
        self._players: dict[int, dict[Hashable, ir.Value]] = {}

    def moved(self, value: ir.Value, by: int) -> ir.Value | None:
        """The value that has the same role so many steps later."""
        step = self.timeline.step_of[value]
        if value in self.timeline.rows:
            return self.timeline.row(self.timeline.rows[value].series, step + by)
        self._of_step(step)
        return self._of_step(step + by).get(self._roles.get(value))

    def _of_step(self, step: int) -> dict[Hashable, ir.Value]:
        if step not in self._players:
            players = self._players[step] = {}
            seen: Counter[int] = Counter()
            for node in self.timeline.nodes[step]:
                if has_body(node) or not self._proofs.is_pure(node):
                    continue
                key = node_key(node, {value: self._alias(value, step) for value in operands(node)})
                number = self._numbers.setdefault(key, len(self._numbers))
                seen[number] += 1  # Nodes that differ only in the state they read go by order.
                for index, value in enumerate(node.outputs):
                    self._roles[value] = role = number, seen[number], index
                    players[role] = value
        return self._players[step]

    def _alias(self, value: ir.Value, step: int) -> Hashable:
        delay = step - self.timeline.step_of.get(value, step + 1)
        if not 0 <= delay <= _MAX_DELAY:
            return table_key(value)
        if value in self.timeline.rows:
            return self.timeline.rows[value].series, delay
        return delay or self._roles.get(value, value)


def _closed(nodes: list[ir.Node], roles: _Roles, step: int) -> list[ir.Node]:
    """The nodes that need nothing of any step but rows and each other's results."""
    timeline = roles.timeline

    def is_given(value: ir.Value, made: set[ir.Value]) -> bool:
        if value not in timeline.step_of or value in timeline.rows:
            return True
        return roles.moved(value, step - timeline.step_of[value]) in made

    while True:
        made = {value for node in nodes for value in node.outputs}
        kept = [node for node in nodes if all(is_given(v, made) for v in operands(node))]
        if len(kept) == len(nodes):
            return kept
        nodes = kept


def _preparations(nodes: list[ir.Node], timeline: StepOrder, step: int) -> list[ir.Node]:
    """The nodes that the next step begins with, such as ``h @ U``.

    They read no row of that step, so the timeline has them in this one. Left here, they would make
    the product the state, and no cell would be recognised.
    """
    found: dict[ir.Node | None, None] = {}
    for node in nodes:
        varying = {value for value in operands(node) if value in timeline.step_of}
        if any(timeline.step_of[value] < step or value in timeline.rows for value in varying):
            continue
        is_shared = any(len(value.consumers()) > 1 for value in varying)
        starts = len(varying) == 1 and (is_shared or is_standard(node, "Conv", "Gemm", "MatMul"))
        if starts or any(value.producer() in found for value in varying):
            found[node] = None

    def only_prepares(users: Iterable[ir.Node]) -> bool:
        steps = (timeline.step_of.get(user.outputs[0]) for user in users if user not in found)
        return all(later == step + 1 for later in steps)

    for node in reversed(nodes):
        if not all(only_prepares(v.consumers()) and not v.is_graph_output() for v in node.outputs):
            found.pop(node, None)
    return [node for node in nodes if node in found]
