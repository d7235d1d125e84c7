"""Turning what a builder holds into a model or a function."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from onnxscript_ext.builder.local_functions import LocalFunctions, only_symbols
from onnxscript_ext.builder.scopes import Builder
from onnxscript_ext.graphs.names import NameSupply, keep_bodies_apart, make_names_unique
from onnxscript_ext.graphs.tensors import embedded
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, defined_values, detach
from onnxscript_ext.operators.versions import PLAIN_INITIALIZERS_SINCE
from onnxscript_ext.workarounds.driver import apply_workarounds
from onnxscript_ext.workarounds.site import Root

_FUNCTION_TYPES_SINCE = 10  # The first IR version in which a function's values can have types.


def finish_model(
    builder: Builder,
    functions: LocalFunctions,
    name: str,
    outputs: Sequence[tuple[str, ir.Value]],
) -> ir.Model:
    """The model, typed throughout, with weights as initializers of its main graph."""
    graph, weights = _close_root(builder, name, outputs)
    for weight in weights:
        graph.register_initializer(weight)
    builder.inferencer.annotate(graph)
    local = functions.finish(graph)
    _tidy(builder, graph, local)
    keep_bodies_apart(graph, [function.graph for function in local])
    for function in local:
        graph.opset_imports.update(function.opset_imports)
    standard = onnx.helper.make_opsetid("", builder.opsets[""])
    ir_version = max(
        onnx.helper.find_min_ir_version_for([standard], ignore_unknown=True),
        _FUNCTION_TYPES_SINCE if local else PLAIN_INITIALIZERS_SINCE,
    )
    return ir.Model(graph, ir_version=ir_version, producer_name="onnxscript_ext", functions=local)


def finish_function(
    builder: Builder,
    domain: str,
    name: str,
    outputs: Sequence[tuple[str, ir.Value]],
    attributes: Sequence[ir.Attr],
) -> ir.Function:
    """A function that stands alone: it holds its weights, and none of its caller's symbols."""
    graph, weights = _close_root(builder, name, outputs)
    for weight in weights:
        assert weight.const_value is not None
        attribute = ir.AttrTensor("value", embedded(weight.const_value))
        constant = ir.Node("", "Constant", [], [attribute], outputs=[ir.Value(name=weight.name)])
        builder.inferencer.types[constant.outputs[0]] = builder.inferencer.type_of(weight)
        graph.insert_before(graph[0], constant)
        weight.replace_all_uses_with(constant.outputs[0])
    types = builder.inferencer.types
    for inner in all_graphs(graph):
        for value in defined_values(inner):
            types[value] = only_symbols(builder.inferencer.type_of(value), frozenset())
    builder.inferencer.annotate(graph)
    _tidy(builder, graph, ())
    return ir.Function(domain, name, graph=graph, attributes=attributes)


def _close_root(
    builder: Builder, name: str, outputs: Sequence[tuple[str, ir.Value]]
) -> tuple[ir.Graph, list[ir.Value]]:
    """The root graph and the weights that it reads, all of whose outer names are distinct."""
    builder.weights.check_unchanged()
    graph = builder.close(builder.root, name, builder.root.inputs, [value for _, value in outputs])
    weights = builder.captures[graph]
    names = NameSupply()
    for value in graph.inputs:
        value.name = names.take(value.name or "input")
    for (wanted, _), value in zip(outputs, graph.outputs, strict=True):
        value.name = names.take(f"{wanted}_out" if wanted in names else wanted)
    for value in weights:
        value.name = names.take(value.name or "weight")
    return graph, weights


def _tidy(builder: Builder, main: ir.Graph, functions: Sequence[ir.Function]) -> None:
    """Work round onnxruntime's faults, and settle names and imports."""
    graphs = [main, *(function.graph for function in functions)]
    kept: set[ir.Node] = set()
    for graph in graphs:
        nodes = list(all_nodes(graph))
        kept.update(nodes)
        domains = sorted({""} | {node.domain for node in nodes})
        graph.opset_imports.clear()
        graph.opset_imports.update({domain: builder.opsets[domain] for domain in domains})
    for node in builder.made:
        if node not in kept:
            detach(node)  # The nodes of discarded trials must not count as users.
    roots = [Root(graph, builder.inferencer) for graph in graphs]
    apply_workarounds(roots, {function.identifier(): function for function in functions})
    for graph in graphs:
        make_names_unique(graph)
