"""The values that exist only to compute a shape."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from onnxscript_ext.graphs.loops import view_loop
from onnxscript_ext.graphs.walk import (
    all_graphs,
    bodies,
    defined_values,
    has_body,
    is_standard,
    root_graphs,
)

_READ_AS_SHAPE: dict[str, tuple[int, ...]] = {
    "AffineGrid": (1,),
    "BlackmanWindow": (0,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "DFT": (1, 2),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "Loop": (0,),
    "MaxUnpool": (2,),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "SplitToSequence": (1,),
    "Squeeze": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Unsqueeze": (1,),
    "Upsample": (1,),
}


def shape_tensors(model: ir.Model) -> list[ir.Value]:
    """The values whose contents are only ever used to compute shapes, in the model's order.

    The walk goes back from each input that is read as a shape, through bodies and calls, and stops
    at Shape and Size. A value that also reaches an output as data is left out.
    """
    graphs = [graph for root in root_graphs(model) for graph in all_graphs(root)]
    sources: dict[ir.Value, list[ir.Value | None]] = {}
    read_as_shape: list[ir.Value | None] = []
    for node in (node for graph in graphs for node in graph):
        read_as_shape += [value for k, value in enumerate(node.inputs) if reads_as_shape(node, k)]
        for value, origins in _flows(node, model):
            sources.setdefault(value, []).extend(origins)

    def reached(start: list[ir.Value | None]) -> set[ir.Value]:
        found = set()
        while start:
            if (value := start.pop()) is not None and value not in found:
                found.add(value)
                start += sources.get(value, ())
        return found

    only_shapes = reached(read_as_shape) - reached(list(model.graph.outputs))
    return [value for graph in graphs for value in defined_values(graph) if value in only_shapes]


def reads_as_shape(node: ir.Node, index: int) -> bool:
    """Whether the contents of that input only decide the shape or the extent of the result."""
    if not is_standard(node):
        return False
    axes = node.op_type.startswith("Reduce") and index == 1
    return axes or index in _READ_AS_SHAPE.get(node.op_type, ())


def _flows(node: ir.Node, model: ir.Model) -> Iterator[tuple[ir.Value, Sequence[ir.Value | None]]]:
    """Each value that the node defines, with those from which its contents come."""
    if is_standard(node, "Shape", "Size"):
        return
    data = [value for index, value in enumerate(node.inputs) if not reads_as_shape(node, index)]
    function = model.functions.get(node.op_identifier())
    if (loop := view_loop(node)) is not None:
        going = [loop.control.condition, loop.control.updated_condition] if loop.control else []
        for state in loop.states:
            yield state.inner, [state.initial, state.updated]
            yield state.final, [state.inner, *going]
        yield from ((scanned.inner, [scanned.outer]) for scanned in loop.scanned)
        yield from ((stacked.outer, [stacked.inner, *going]) for stacked in loop.stacked)
    elif is_standard(node, "If"):
        for body in bodies(node):
            for outer, inner in zip(node.outputs, body.outputs, strict=False):
                yield outer, [inner, *data]
    elif function is not None and not has_body(node):
        yield from zip(function.inputs, ([value] for value in node.inputs), strict=False)
        yield from zip(node.outputs, ([value] for value in function.outputs), strict=False)
    else:
        inner_outputs = [value for body in bodies(node) for value in body.outputs]
        called = [] if function is None else list(function.outputs)
        yield from ((value, [*data, *inner_outputs, *called]) for value in node.outputs)
        yield from ((value, data) for body in bodies(node) for value in body.inputs)
