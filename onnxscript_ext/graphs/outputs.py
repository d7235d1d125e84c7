"""Give each output of a body a node of its own, and let a new value stand in for an old one."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import onnx_ir as ir

from onnxscript_ext.graphs.annotations import QUANTIZATION_NOTE


def owned(
    results: Iterable[ir.Value], nodes: Iterable[ir.Node], copy: Callable[[ir.Value], ir.Value]
) -> list[ir.Value]:
    """Return the results, each made by one of ``nodes`` or by ``copy``, and none listed twice.

    ``copy`` adds an Identity after the nodes, and returns its output. onnxruntime refuses a body,
    or returns wrong numbers, if an output is an input, an outer value or a repeat. A Constant
    needs no copy: onnxruntime makes it an initializer, and returns that correctly.
    """
    inside = set(nodes)
    found: dict[ir.Value, None] = {}
    for value in results:
        is_own = value.producer() in inside and value not in found
        found[value if is_own else copy(value)] = None
    return list(found)


def own_outputs(body: ir.Graph, results: Iterable[ir.Value] | None = None) -> list[ir.Node]:
    """Make the body return ``results``, or its present outputs, as ``owned`` values.

    Returns the Identity nodes that this appended.
    """
    copies: list[ir.Node] = []

    def copy(value: ir.Value) -> ir.Value:
        copies.append(copy_of(value))
        return copies[-1].outputs[0]

    outputs = owned(body.outputs if results is None else results, body, copy)
    body.extend(copies)
    body.outputs.clear()
    body.outputs.extend(outputs)
    return copies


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
    if QUANTIZATION_NOTE in value.meta:
        heir.meta[QUANTIZATION_NOTE] = value.meta[QUANTIZATION_NOTE]
    return heir
