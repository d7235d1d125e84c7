"""The last steps of every model that is made for a runtime."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.annotations import declare_shape
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, defined_values, is_standard
from onnxscript_ext.targets.fitting import Fitting, drop_unused_imports
from onnxscript_ext.targets.opsets import convert_opset, expand_newer_operators
from onnxscript_ext.targets.target import Target


def fit(model: ir.Model, target: Target, opset: int | None) -> ir.Model:
    """A copy of an export in the runtime's form, with its loops not optimised."""
    fitting = Fitting(model.clone(), target)
    if not target.guards:
        fitting.simplify()
    finish(fitting, opset)
    return fitting.model


def finish(fitting: Fitting, opset: int | None) -> None:
    """Apply the runtime's lowerings, convert to the opset, and refuse what the runtime lacks."""
    model, target = fitting.model, fitting.target
    if opset is not None:
        expand_newer_operators(fitting, opset)
    for lower in target.lowerings:
        lower(fitting)
    for node in filter(is_standard, all_nodes(model.graph)):
        if reason := target.lacks.get(node.op_type):
            raise fitting.refusal(node, reason)
    if opset is not None:
        convert_opset(fitting, opset)
    if not target.functions:
        fitting.remove_unused()
        _name_all_nodes(model.graph)
        fitting.proofs().inferencer.annotate(model.graph)
        if target.names_own_sizes:
            _blank_derived_sizes(model.graph)
        drop_unused_imports(model)


def _blank_derived_sizes(graph: ir.Graph) -> None:
    """Keep only numbers and the inputs' own sizes in the declared shapes."""
    given = {size for value in graph.inputs for size in value.shape or ()}
    for value in (value for inner in all_graphs(graph) for value in defined_values(inner)):
        if value.shape is not None:
            sizes = (n if isinstance(n, int) or n in given else None for n in value.shape)
            declare_shape(value, sizes)


def _name_all_nodes(graph: ir.Graph) -> None:
    """Some runtimes call a node without a name after its operator, and then find two alike."""
    for node in all_nodes(graph):
        node.name = node.name or node.op_type
    make_names_unique(graph)
