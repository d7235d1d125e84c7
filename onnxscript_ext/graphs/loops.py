"""One view of Scan and Loop, so that nothing else counts their inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.graphs.walk import is_standard


@dataclass
class State:
    """A value carried from step to step."""

    initial: ir.Value
    inner: ir.Value
    updated: ir.Value
    final: ir.Value


@dataclass
class Scanned:
    """A tensor that a Scan reads one slice at a time."""

    outer: ir.Value
    inner: ir.Value
    axis: int = 0
    reverse: bool = False


@dataclass
class Stacked:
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
    states: list[State]
    scanned: list[Scanned]
    stacked: list[Stacked]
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
        [State(*parts) for parts in zip(*carried, strict=True)],
        [Scanned(*parts) for parts in zip(*read, strict=True)],
        [Stacked(*parts) for parts in zip(*kept, strict=True)],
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
        [State(*parts) for parts in zip(*carried, strict=True)],
        [],
        [Stacked(*parts) for parts in zip(results[count:], node.outputs[count:], strict=True)],
        Control(trips, condition, counter, inner_condition, updated_condition),
    )
