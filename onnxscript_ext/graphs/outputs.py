"""Outputs: each of a body comes from a node of its own, and a new one stands in for an old."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir


def own_outputs(body: ir.Graph) -> list[ir.Node]:
    """Put an Identity before each output that is an input, an outer value or a repeat.

    Without it onnxruntime refuses the model, or returns wrong numbers. Returns the new nodes.
    """
    count = len(body)
    for index, value in enumerate(owned(body, body.outputs)):
        if value is not body.outputs[index]:
            body.outputs[index] = value
    return list(body)[count:] if len(body) > count else []


def owned(body: ir.Graph, results: Iterable[ir.Value]) -> list[ir.Value]:
    """The results, each made by a node of its own in the body. Appends the copies this takes."""
    found: dict[ir.Value, None] = {}
    for value in results:
        producer = value.producer()
        if producer is None or producer.graph is not body or value in found:
            body.append(copy := copy_of(value))
            value = copy.outputs[0]
        found[value] = None
    return list(found)


def copy_of(value: ir.Value) -> ir.Node:
    """An Identity node whose output has the name, type and shape of ``value``."""
    shape = None if value.shape is None else value.shape.copy()
    output = ir.Value(name=value.name, type=value.type, shape=shape)
    return ir.Node("", "Identity", [value], outputs=[output])


def take_over(heir: ir.Value, value: ir.Value) -> ir.Value:
    """``heir``, with the name and annotation of a value that it replaces."""
    heir.name, heir.type, heir.shape = value.name, value.type, value.shape
    heir.doc_string = value.doc_string
    heir.metadata_props.update(value.metadata_props)
    return heir
