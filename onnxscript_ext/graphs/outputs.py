"""The rule that every output of a body comes from a node of its own."""

from __future__ import annotations

import onnx_ir as ir


def own_outputs(body: ir.Graph) -> list[ir.Node]:
    """Put an Identity before each output that is an input, an outer value or a repeat.

    Without it onnxruntime refuses the model, or returns wrong numbers. Returns the new nodes.
    """
    seen: set[ir.Value] = set()
    added = []
    for index, value in enumerate(body.outputs):
        producer = value.producer()
        if producer is None or producer.graph is not body or value in seen:
            added.append(copy_of(value))
            body.append(added[-1])
            body.outputs[index] = added[-1].outputs[0]
        seen.add(value)
    return added


def copy_of(value: ir.Value) -> ir.Node:
    """An Identity node whose output has the name, type and shape of ``value``."""
    shape = None if value.shape is None else value.shape.copy()
    output = ir.Value(name=value.name, type=value.type, shape=shape)
    return ir.Node("", "Identity", [value], outputs=[output])
