"""Replacing calls of local functions by their nodes.

onnx_ir has an inliner, but it fails on a graph that is passed as an attribute, and it loses
a default behind a reference attribute.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.outputs import copy_of
from onnxscript_ext.graphs.validate import MAX_CALL_DEPTH
from onnxscript_ext.graphs.walk import all_nodes, detach, reads
from onnxscript_ext.operators.definitions import schema_of

MAX_EXPANDED_NODES = 200_000
"""Nodes copied out of functions. A few that each call the next twice would make billions."""

_KEY = "onnxscript_ext.calls"


@dataclass(frozen=True, eq=False)
class ExpandedCall:
    """One call that was expanded."""

    function: str
    name: str


def calls_around(node: ir.Node) -> tuple[ExpandedCall, ...]:
    """The expanded calls that put the node in its graph, outermost first."""
    calls: tuple[ExpandedCall, ...] = node.meta.get(_KEY, ())
    return calls


def expand_calls(model: ir.Model, keep: Collection[ir.OperatorIdentifier] = ()) -> None:
    """Expand every call in a working copy, but for those of the functions in ``keep``."""
    if all(key in keep for key in model.functions):
        return
    expander = _Expander(model, keep)
    model.graph = expander.root(model.graph)
    for key, old in list(model.functions.items()):
        del model.functions[key]
        if key in keep:
            model.functions[key] = ir.Function(*key, graph=expander.root(old.graph), attributes=())


def expand_in_main_graph(model: ir.Model, chosen: Collection[ir.OperatorIdentifier]) -> None:
    """Expand the calls of some functions in place. All else stays, the functions too."""
    expander = _Expander(model, set(model.functions).difference(chosen))
    for node in list(all_nodes(model.graph)):
        if node.op_identifier() in chosen:
            expander.replace(node, model.opset_imports)
    opsets = common_opsets(model)
    for node in all_nodes(model.graph):
        if node.domain in opsets:
            model.opset_imports.setdefault(node.domain, opsets[node.domain])
    make_names_unique(model.graph)


def common_opsets(model: ir.Model) -> dict[str, int]:
    """The versions that hold once calls are expanded."""
    opsets = dict(model.opset_imports)
    for function in model.functions.values():
        opsets = {**function.opset_imports, **opsets}
    return opsets


@dataclass
class _Frame:
    """What the values and reference attributes of one call stand for."""

    opsets: Mapping[str, int]
    values: dict[ir.Value, ir.Value | None] = field(default_factory=dict)
    attributes: dict[str, tuple[ir.Attr, _Frame]] = field(default_factory=dict)
    """Each with the frame in which it was written, whose values a graph may capture."""
    is_call: bool = False

    def resolved(self, node: ir.Node) -> dict[str, tuple[ir.Attr, _Frame]]:
        found = {}
        for name, attribute in node.attributes.items():
            if not attribute.is_ref():
                found[name] = attribute, self
            elif attribute.ref_attr_name in self.attributes:
                found[name] = self.attributes[attribute.ref_attr_name]
        return found

    def define(self, value: ir.Value) -> ir.Value:
        copy = self.values[value] = ir.Value(
            name=value.name, type=value.type, shape=value.shape, const_value=value.const_value
        )
        return copy


class _Expander:
    def __init__(self, model: ir.Model, keep: Collection[ir.OperatorIdentifier]) -> None:
        self._functions = {key: f for key, f in model.functions.items() if key not in keep}
        self._opsets = common_opsets(model)
        self._copied = 0

    def root(self, graph: ir.Graph) -> ir.Graph:
        copy = self._graph(graph, _Frame(graph.opset_imports), 0)
        copy.opset_imports.update(self._opsets)
        make_names_unique(copy)
        return copy

    def replace(self, call: ir.Node, opsets: Mapping[str, int]) -> None:
        graph, frame = call.graph, _Frame(opsets, {value: value for value in reads(call)})
        assert graph is not None
        graph.insert_before(call, self._node(call, frame, (), 0))
        for old in call.outputs:
            new = _present(frame.values[old], old)
            new.doc_string = old.doc_string
            new.metadata_props.update(old.metadata_props)
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        graph.remove(call)
        detach(call)

    def _graph(self, graph: ir.Graph, frame: _Frame, depth: int) -> ir.Graph:
        if depth > MAX_CALL_DEPTH:
            raise Error(f"function calls and bodies are nested more than {MAX_CALL_DEPTH} deep")
        inputs = [frame.define(value) for value in graph.inputs]
        initializers = [
            inputs[graph.inputs.index(value)] if value.is_graph_input() else frame.define(value)
            for value in graph.initializers.values()
        ]
        nodes = [copy for node in graph for copy in self._node(node, frame, (), depth)]
        outputs = [_present(frame.values[value], value) for value in graph.outputs]
        return ir.Graph(inputs, outputs, nodes=nodes, initializers=initializers, name=graph.name)

    def _node(
        self, node: ir.Node, frame: _Frame, calls: tuple[ExpandedCall, ...], depth: int
    ) -> list[ir.Node]:
        self._copied += frame.is_call
        if self._copied > MAX_EXPANDED_NODES:
            raise Error(f"the model's functions expand to over {MAX_EXPANDED_NODES:,} nodes")
        inputs = [None if value is None else frame.values[value] for value in node.inputs]
        function = self._functions.get(node.op_identifier())
        if function is not None and schema_of(node, frame.opsets) is None:
            return self._call(node, function, inputs, frame, calls, depth)

        written, imported = schema_of(node, frame.opsets), schema_of(node, self._opsets)
        if written and (imported is None or written.since_version != imported.since_version):
            raise Error(f"a function imports another version of {node.op_type} than the model")
        attributes = [
            self._attribute(name, attribute, home, depth)
            for name, (attribute, home) in frame.resolved(node).items()
        ]
        copy = ir.Node(
            node.domain,
            node.op_type,
            inputs,
            attributes,
            overload=node.overload,
            outputs=[frame.define(value) for value in node.outputs],
            name=node.name or "",
            metadata_props=dict(node.metadata_props),
        )
        copy.meta.update(node.meta)
        copy.meta[_KEY] = calls
        return [copy]

    def _attribute(self, name: str, attribute: ir.Attr, frame: _Frame, depth: int) -> ir.Attr:
        value = attribute.value
        if attribute.type == ir.AttributeType.GRAPH:
            value = self._graph(value, frame, depth + 1)
        elif attribute.type == ir.AttributeType.GRAPHS:
            value = [self._graph(graph, frame, depth + 1) for graph in value]
        return ir.Attr(name, attribute.type, value)

    def _call(
        self,
        node: ir.Node,
        function: ir.Function,
        inputs: list[ir.Value | None],
        caller: _Frame,
        calls: tuple[ExpandedCall, ...],
        depth: int,
    ) -> list[ir.Node]:
        frame = _Frame(function.opset_imports, dict.fromkeys(function.inputs), is_call=True)
        frame.values.update(zip(function.inputs, inputs, strict=False))
        defaults = {n: (a, frame) for n, a in function.attributes.items() if a.value is not None}
        frame.attributes = {**defaults, **caller.resolved(node)}
        calls = (*calls, ExpandedCall(function.name, node.name or ""))
        nodes = [copy for inner in function for copy in self._node(inner, frame, calls, depth + 1)]

        unclaimed = {value for copy in nodes for value in copy.outputs}
        for outer, inner in zip(node.outputs, function.outputs, strict=False):
            result = _present(frame.values[inner], inner)
            if result in unclaimed:
                unclaimed.remove(result)
            else:
                nodes.append(identity := copy_of(result))
                identity.name, identity.meta[_KEY] = "", calls
                result = identity.outputs[0]
            result.name = outer.name or result.name
            if outer.type is not None:
                result.type, result.shape = outer.type, outer.shape
            caller.values[outer] = result
        return nodes


def _present(value: ir.Value | None, original: ir.Value) -> ir.Value:
    if value is None:
        raise Error(f"a function returns its input {original.name!r}, which a call leaves out")
    return value
