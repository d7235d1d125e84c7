"""One view of Scan and Loop, so that nothing else counts their inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.graphs.outputs import owned, take_over
from onnxscript_ext.graphs.walk import all_nodes, is_standard

FINISHED = "onnxscript_ext.optimized"
"""In the metadata of a loop's guard or fallback, which rewriting again must leave alone."""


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
        return (_view_scan if node.op_type == "Scan" else _view_loop)(node, attribute.as_graph())
    except (ValueError, TypeError):  # The node and its body disagree in length.
        return None


def _present(values: list[ir.Value | None]) -> list[ir.Value]:
    present = [value for value in values if value is not None]
    if len(present) != len(values):
        raise ValueError("an input is missing")
    return present


def _view_scan(node: ir.Node, body: ir.Graph) -> LoopView:
    inputs = _present(list(node.inputs))
    count = len(inputs) - node.attributes.get_int("num_scan_inputs", 0)
    if not 0 <= count < len(inputs):
        raise ValueError("num_scan_inputs is out of range")

    def layout(side: str, length: int) -> tuple[list[int], list[bool]]:
        axes = node.attributes.get_ints(f"scan_{side}_axes", [0] * length)
        directions = node.attributes.get_ints(f"scan_{side}_directions", [0] * length)
        return list(axes), [bool(direction) for direction in directions]

    carried = (inputs[:count], body.inputs[:count], body.outputs[:count], node.outputs[:count])
    read = (inputs[count:], body.inputs[count:], *layout("input", len(inputs) - count))
    kept = (
        body.outputs[count:],
        node.outputs[count:],
        *layout("output", len(node.outputs) - count),
    )
    return LoopView(
        node,
        body,
        [StateValue(*parts) for parts in zip(*carried, strict=True)],
        [ScannedInput(*parts) for parts in zip(*read, strict=True)],
        [StackedOutput(*parts) for parts in zip(*kept, strict=True)],
        None,
    )


def _view_loop(node: ir.Node, body: ir.Graph) -> LoopView:
    trips, condition = (*node.inputs, None, None)[:2]
    initial = _present(list(node.inputs[2:]))
    counter, inner_condition, *inner = body.inputs
    updated_condition, *results = body.outputs
    count = len(initial)
    carried = (initial, inner, results[:count], node.outputs[:count])
    return LoopView(
        node,
        body,
        [StateValue(*parts) for parts in zip(*carried, strict=True)],
        [],
        [
            StackedOutput(*parts)
            for parts in zip(results[count:], node.outputs[count:], strict=True)
        ],
        Control(trips, condition, counter, inner_condition, updated_condition),
    )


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
        attributes.append(ir.AttrInt64("num_scan_inputs", len(view.scanned)))
        attributes += _layout("input", view.scanned) + _layout("output", view.stacked)
    else:
        inputs[:0] = control.trips, control.condition
        inner[:0] = control.counter, control.inner_condition
        results.insert(0, control.updated_condition)
    body.inputs[:] = inner
    body.outputs[:] = []
    body.outputs.extend(owned(body, results))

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
    outputs = iter(zip(body.outputs[control is not None :], after, strict=True))
    for state in view.states:
        state.updated, state.final = next(outputs)
    for stacked in view.stacked:
        stacked.inner, stacked.outer = next(outputs)
    if control is not None:
        control.updated_condition = body.outputs[0]
    return new


def _layout(side: str, parts: Sequence[ScannedInput | StackedOutput]) -> list[ir.Attr]:
    lists = {"axes": [p.axis for p in parts], "directions": [int(p.reverse) for p in parts]}
    return [ir.AttrInt64s(f"scan_{side}_{name}", ints) for name, ints in lists.items() if any(ints)]


def is_loop(node: ir.Node) -> bool:
    """Whether the node is a Scan or a Loop."""
    return is_standard(node, "Scan", "Loop")


def holds_loop(graph: ir.Graph) -> bool:
    """Whether the graph has a Scan or a Loop at any depth."""
    return any(map(is_loop, all_nodes(graph)))
