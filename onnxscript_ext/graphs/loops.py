"""Take Scan and Loop nodes apart and put them together, so that nothing else counts their values.

``LoopLayout`` says where each part lies in a list of values, types or tensors. ``LoopView`` pairs
up the values of one node and its body, and can be edited.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.graphs.outputs import own_outputs, take_over
from onnxscript_ext.graphs.walk import all_nodes, is_standard

FINISHED = "onnxscript_ext.optimized"
"""In the metadata of a loop's guard or fallback, which rewriting again must leave alone."""


Traversal = tuple[int, bool]
"""The axis along which a Scan reads or stacks, and whether it does so backwards."""


@dataclass(frozen=True)
class LoopLayout:
    """Where the parts of a Loop, or of a Scan of opset 9 or later, lie. Each is a slice.

    A node and its body list their inputs alike. Only a Loop has the parts in brackets, and only a
    Scan has scanned inputs::

        inputs           [control]    state    scanned
        body's outputs   [condition]  updated  rows
        node's outputs                finals   stacks

    For example, ``body.outputs[layout.rows]`` are the values that the loop stacks.
    """

    is_scan: bool
    state_count: int

    @classmethod
    def of_loop(cls, input_count: int) -> LoopLayout:
        """The layout of a Loop with so many inputs. Without state, it may list fewer than two."""
        return cls(False, max(input_count - 2, 0))

    @classmethod
    def of_scan(cls, input_count: int, scanned_count: int) -> LoopLayout | None:
        """The layout of a Scan with so many inputs. None if it cannot scan so many of them."""
        return cls(True, input_count - scanned_count) if 0 < scanned_count <= input_count else None

    @property
    def control(self) -> slice:
        """The node's trip count and condition, or the body's counter and condition."""
        return slice(0, 0 if self.is_scan else 2)

    @property
    def state(self) -> slice:
        return slice(self.control.stop, self.control.stop + self.state_count)

    @property
    def scanned(self) -> slice:
        return slice(self.state.stop, None)

    @property
    def condition(self) -> slice:
        return slice(0, 0 if self.is_scan else 1)

    @property
    def results(self) -> slice:
        """``updated`` and ``rows`` together: one output of the body for each of the node."""
        return slice(self.condition.stop, None)

    @property
    def updated(self) -> slice:
        return slice(self.condition.stop, self.condition.stop + self.state_count)

    @property
    def rows(self) -> slice:
        return slice(self.updated.stop, None)

    @property
    def finals(self) -> slice:
        return slice(0, self.state_count)

    @property
    def stacks(self) -> slice:
        return slice(self.state_count, None)


def layout_of(node: ir.Node) -> LoopLayout:
    """The layout of a Loop or Scan node. Raises ValueError if ``num_scan_inputs`` does not fit."""
    if node.op_type == "Loop":
        return LoopLayout.of_loop(len(node.inputs))
    layout = LoopLayout.of_scan(len(node.inputs), node.attributes.get_int("num_scan_inputs", 0))
    if layout is None:
        raise ValueError("num_scan_inputs is out of range")
    return layout


def limits_of(loop: ir.Node) -> tuple[ir.Value | None, ir.Value | None]:
    """The trip count and the condition of a Loop node, either of which may be left out."""
    trips, condition, *_ = *loop.inputs, None, None
    return trips, condition


def scan_attributes(scanned: Sequence[Traversal], stacked: Sequence[Traversal]) -> list[ir.Attr]:
    """The attributes of a Scan other than its body, without those that have their default."""
    attributes = [ir.AttrInt64("num_scan_inputs", len(scanned))]
    for side, traversals in (("input", scanned), ("output", stacked)):
        columns = zip(("axes", "directions"), zip(*traversals, strict=True), strict=False)
        attributes += [
            ir.AttrInt64s(f"scan_{side}_{name}", list(map(int, column)))
            for name, column in columns
            if any(column)
        ]
    return attributes


@dataclass
class StateValue:
    """A value carried from step to step."""

    initial: ir.Value
    inner: ir.Value
    updated: ir.Value
    final: ir.Value


@dataclass
class ScannedInput:
    """A tensor that a Scan reads one slice at a time."""

    outer: ir.Value
    inner: ir.Value
    axis: int = 0
    reverse: bool = False


@dataclass
class StackedOutput:
    """A value of each step, collected along an axis."""

    inner: ir.Value
    outer: ir.Value
    axis: int = 0
    reverse: bool = False


@dataclass
class Control:
    """What decides how often a Loop runs."""

    trips: ir.Value | None
    condition: ir.Value | None
    counter: ir.Value
    inner_condition: ir.Value
    updated_condition: ir.Value


@dataclass
class LoopView:
    """A Scan or Loop node, taken apart. ``control`` is None for a Scan."""

    node: ir.Node
    body: ir.Graph
    states: list[StateValue]
    scanned: list[ScannedInput]
    stacked: list[StackedOutput]
    control: Control | None


def view_loop(node: ir.Node) -> LoopView | None:
    """Take apart a Loop, or a Scan of opset 9 or later.

    None for any other node, and for one that is malformed or has a reference attribute.
    """
    if not is_standard(node, "Scan", "Loop") or any(a.is_ref() for a in node.attributes.values()):
        return None
    attribute = node.attributes.get("body")
    if attribute is None or attribute.type != ir.AttributeType.GRAPH:
        return None
    try:
        return _view(node, attribute.as_graph())
    except (ValueError, TypeError):  # The node and its body disagree in length.
        return None


def _view(node: ir.Node, body: ir.Graph) -> LoopView:
    at = layout_of(node)
    initial, sources = _present(node.inputs[at.state]), _present(node.inputs[at.scanned])
    rows = body.outputs[at.rows]
    carried = initial, body.inputs[at.state], body.outputs[at.updated], node.outputs[at.finals]
    read = sources, body.inputs[at.scanned], *_traversals(node, "input", len(sources))
    kept = rows, node.outputs[at.stacks], *_traversals(node, "output", len(rows))
    control = None
    if not at.is_scan:
        (counter, going), (goes_on,) = body.inputs[at.control], body.outputs[at.condition]
        control = Control(*limits_of(node), counter, going, goes_on)
    return LoopView(
        node,
        body,
        [StateValue(*parts) for parts in zip(*carried, strict=True)],
        [ScannedInput(*parts) for parts in zip(*read, strict=True)],
        [StackedOutput(*parts) for parts in zip(*kept, strict=True)],
        control,
    )


def _present(values: Sequence[ir.Value | None]) -> list[ir.Value]:
    present = [value for value in values if value is not None]
    if len(present) != len(values):
        raise ValueError("an input is missing")
    return present


def _traversals(node: ir.Node, side: str, count: int) -> tuple[list[int], list[bool]]:
    axes = node.attributes.get_ints(f"scan_{side}_axes", [0] * count)
    directions = node.attributes.get_ints(f"scan_{side}_directions", [0] * count)
    return list(axes), [bool(direction) for direction in directions]


def rebuild_loop(view: LoopView) -> ir.Node:
    """Put a node that matches the edited view in the place of ``view.node``, and return it.

    Edit the lists of the view, and the nodes of its body, first. The body's inputs and outputs are
    set from the lists. For a new entry, give fresh values as ``inner`` input and as ``final`` or
    ``outer`` output. A dropped output must have no users left. Kept outputs are replaced by new
    values of the same name and type, which the view then holds, as it does the new node. Body
    outputs that need an Identity get one, so call ``make_names_unique`` before saving.
    """
    old, body, control = view.node, view.body, view.control
    inputs: list[ir.Value | None] = [state.initial for state in view.states]
    inputs += [scanned.outer for scanned in view.scanned]
    inner = [state.inner for state in view.states] + [part.inner for part in view.scanned]
    results = [state.updated for state in view.states] + [part.inner for part in view.stacked]
    attributes = [ir.AttrGraph("body", body)]
    if control is None:
        attributes += scan_attributes(
            [(part.axis, part.reverse) for part in view.scanned],
            [(part.axis, part.reverse) for part in view.stacked],
        )
    else:
        inputs[:0] = control.trips, control.condition
        inner[:0] = control.counter, control.inner_condition
        results.insert(0, control.updated_condition)
    body.inputs[:] = inner
    own_outputs(body, results)

    before = [state.final for state in view.states] + [part.outer for part in view.stacked]
    after = [
        value if value.producer() is None else take_over(ir.Value(), value) for value in before
    ]
    kind = "Scan" if control is None else "Loop"
    new = ir.Node("", kind, inputs, attributes, outputs=after, name=old.name)
    new.doc_string = old.doc_string
    new.metadata_props.update(old.metadata_props)
    new.meta.update(old.meta)
    if old.graph is not None:
        old.graph.insert_before(old, new)
        old.graph.remove(old)
    old.resize_inputs(0)
    for value, twin in zip(before, after, strict=True):
        if twin is not value:
            value.replace_all_uses_with(twin, replace_graph_outputs=True)

    view.node = new
    outputs = iter(
        zip(body.outputs[LoopLayout(control is None, len(view.states)).results], after, strict=True)
    )
    for state in view.states:
        state.updated, state.final = next(outputs)
    for stacked in view.stacked:
        stacked.inner, stacked.outer = next(outputs)
    if control is not None:
        control.updated_condition = body.outputs[0]
    return new


def is_loop(node: ir.Node) -> bool:
    """Whether the node is a Scan or a Loop."""
    return is_standard(node, "Scan", "Loop")


def holds_loop(graph: ir.Graph) -> bool:
    """Whether the graph has a Scan or a Loop at any depth."""
    return any(map(is_loop, all_nodes(graph)))
