"""Replace calls of local functions by copies of their nodes.

onnx_ir has an inliner, but it fails on a graph that is passed as an attribute, and it loses
a default behind a reference attribute.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.copying import Copier
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.outputs import copy_of, owned
from onnxscript_ext.graphs.validate import MAX_CALL_DEPTH
from onnxscript_ext.graphs.walk import all_nodes, detach
from onnxscript_ext.operators.schemas import schema_of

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
    expansion = _Expansion(model, keep)
    model.graph = expansion.root(model.graph)
    for key, old in list(model.functions.items()):
        del model.functions[key]
        if key in keep:
            model.functions[key] = ir.Function(*key, graph=expansion.root(old.graph), attributes=())


def expand_in_main_graph(model: ir.Model, chosen: Collection[ir.OperatorIdentifier]) -> None:
    """Expand the calls of some functions in place. All else stays, the functions too."""
    expansion = _Expansion(model, set(model.functions).difference(chosen))
    for node in list(all_nodes(model.graph)):
        if node.op_identifier() in chosen:
            expansion.replace(node, model.opset_imports)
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


class _Expansion:
    """The functions to expand in one model, and how much has been copied out of them."""

    def __init__(self, model: ir.Model, keep: Collection[ir.OperatorIdentifier]) -> None:
        self.functions = {key: f for key, f in model.functions.items() if key not in keep}
        self.opsets = common_opsets(model)
        self.copied = 0
        self.depth = 0

    def root(self, graph: ir.Graph) -> ir.Graph:
        """A copy of a main graph or a function's body, with its calls expanded."""
        copy = _Frame(self, graph.opset_imports).graph(graph)
        copy.opset_imports.update(self.opsets)
        make_names_unique(copy)
        return copy

    def replace(self, call: ir.Node, opsets: Mapping[str, int]) -> None:
        """Expand one call in its graph."""
        graph, frame = call.graph, _Frame(self, opsets)
        assert graph is not None
        graph.insert_before(call, frame.nodes([call]))
        for old in call.outputs:
            new = frame.result(old)
            new.doc_string = old.doc_string
            new.metadata_props.update(old.metadata_props)
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        graph.remove(call)
        detach(call)


class _Frame(Copier):
    """Copies the nodes of one call, or of a root graph, and expands the calls among them."""

    def __init__(
        self, expansion: _Expansion, opsets: Mapping[str, int], *, is_call: bool = False
    ) -> None:
        super().__init__({})
        self._expansion = expansion
        self._opsets = opsets
        self._is_call = is_call
        self._given: dict[str, tuple[ir.Attr, _Frame]] = {}
        """Each attribute of the call, with the frame whose values a graph in it may capture."""

    def nodes(
        self, nodes: Iterable[ir.Node], calls: tuple[ExpandedCall, ...] = ()
    ) -> list[ir.Node]:
        expansion = self._expansion
        if expansion.depth > MAX_CALL_DEPTH:
            raise Error(f"function calls and bodies are nested more than {MAX_CALL_DEPTH} deep")
        expansion.depth += 1
        copies = [copy for node in nodes for copy in self._expanded(node, calls)]
        expansion.depth -= 1
        return copies

    def attributes(self, node: ir.Node) -> list[ir.Attr]:
        return [home.attribute(name, a) for name, (a, home) in self._resolved(node).items()]

    def _resolved(self, node: ir.Node) -> dict[str, tuple[ir.Attr, _Frame]]:
        found = {}
        for name, attribute in node.attributes.items():
            if not attribute.is_ref():
                found[name] = attribute, self
            elif attribute.ref_attr_name in self._given:
                found[name] = self._given[attribute.ref_attr_name]
        return found

    def _expanded(self, node: ir.Node, calls: tuple[ExpandedCall, ...]) -> list[ir.Node]:
        expansion = self._expansion
        expansion.copied += self._is_call
        if expansion.copied > MAX_EXPANDED_NODES:
            raise Error(f"the model's functions expand to over {MAX_EXPANDED_NODES:,} nodes")
        written, imported = schema_of(node, self._opsets), schema_of(node, expansion.opsets)
        function = expansion.functions.get(node.op_identifier())
        if function is not None and written is None:
            return self._call(
                node, function, (*calls, ExpandedCall(function.name, node.name or ""))
            )
        if written and (imported is None or written.since != imported.since):
            raise Error(f"a function imports another version of {node.op_type} than the model")
        copy = self.node(node)
        copy.meta[_KEY] = calls
        return [copy]

    def _call(
        self, node: ir.Node, function: ir.Function, calls: tuple[ExpandedCall, ...]
    ) -> list[ir.Node]:
        frame = _Frame(self._expansion, function.opset_imports, is_call=True)
        arguments = zip(function.inputs, map(self.read, node.inputs), strict=False)
        frame.renamed.update((formal, value) for formal, value in arguments if value is not None)
        frame.omitted.update(formal for formal in function.inputs if formal not in frame.renamed)
        defaults = {n: (a, frame) for n, a in function.attributes.items() if a.value is not None}
        frame._given = {**defaults, **self._resolved(node)}
        nodes = frame.nodes(function, calls)

        def copy(value: ir.Value) -> ir.Value:
            nodes.append(identity := copy_of(value))
            identity.name, identity.meta[_KEY] = "", calls
            return identity.outputs[0]

        results = owned(map(frame.result, function.outputs[: len(node.outputs)]), nodes, copy)
        for outer, result in zip(node.outputs, results, strict=False):
            result.name = outer.name or result.name
            if outer.type is not None:
                result.type, result.shape = outer.type, outer.shape
            self.renamed[outer] = result
        return nodes
