"""Graphs that were made elsewhere, as Python functions that carry out their nodes.

Going through our own operator calls gives them types, our opset, and eager mode.
"""

from __future__ import annotations

import inspect
import keyword
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import onnx
import onnx_ir as ir

from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.walk import all_nodes, is_standard
from onnxscript_ext.language.scripts.annotations import Declared, check_dtypes
from onnxscript_ext.shapes.types import declared_type
from onnxscript_ext.tensors.cautions import warn
from onnxscript_ext.tensors.eager import engine
from onnxscript_ext.tensors.operators import call_operator
from onnxscript_ext.tensors.tensor import Concrete, Traced
from onnxscript_ext.tensors.tracer import Tracer

Values = MutableMapping[ir.Value, Any]
FunctionFinder = Callable[[ir.Node], Callable[..., Any] | None]


class Replay:
    """Carries out the nodes of one function or graph, and of their bodies."""

    def __init__(
        self,
        opsets: Mapping[str, int],
        attributes: Mapping[str, Any],
        callees: FunctionFinder = lambda node: None,
    ) -> None:
        self._opsets = opsets
        self._attributes = attributes
        self._callees = callees

    def run(self, graph: ir.Graph, values: Values) -> Any:
        """The graph's outputs, given the values of its inputs and of all that it captures."""
        for value in graph.initializers.values():
            if value not in values and value.const_value is not None:
                values[value] = _weight(value.name or "weight", value.const_value)
        for node in graph:
            results = self._node(node, values)
            outputs = results if isinstance(results, tuple) else (results,)
            for value, result in zip(node.outputs, outputs, strict=True):
                values[value] = result
                if isinstance(result, Traced) and not result.ir_value.name:
                    result.ir_value.name = value.name or None
        returned = tuple(_read(values, value) for value in graph.outputs)
        return returned[0] if len(returned) == 1 else returned

    def body(self, graph: ir.Graph, outer: Values) -> Callable[..., Any]:
        """The graph as a function of its inputs."""
        inputs = [value for value in graph.inputs if not value.is_initializer()]

        def call(*args: Any) -> Any:
            if len(args) != len(inputs):
                raise Refusal(
                    f"the graph `{graph.name}` takes {len(inputs)} inputs, not {len(args)}"
                )
            for value, arg in zip(inputs, args, strict=True):
                check_dtypes(Declared(declared_type(value)), arg, (value.name,))
            return self.run(graph, ChainMap(dict(zip(inputs, args, strict=True)), outer))

        names = [str(value.name) for value in inputs]
        if not all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
            names = [f"input{index}" for index in range(len(inputs))]
        formals = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        call.__signature__ = inspect.Signature(formals)  # type: ignore[attr-defined]
        call.__name__ = graph.name or "body"
        return call

    def _node(self, node: ir.Node, values: Values) -> Any:
        inputs = [None if value is None else _read(values, value) for value in node.inputs]
        attributes = {name: self._attribute(a, values) for name, a in node.attributes.items()}
        function = self._callees(node)
        if function is not None:
            return function(inputs, attributes)
        domain = "" if node.domain == "ai.onnx" else node.domain
        version = self._opsets.get(domain) or engine().version_for(
            domain, None if domain == "" else 1
        )
        return call_operator(
            domain, node.op_type, version, inputs, attributes, outputs=len(node.outputs)
        )

    def _attribute(self, attribute: ir.Attr, values: Values) -> Any:
        if attribute.ref_attr_name is not None:
            return self._attributes.get(attribute.ref_attr_name)
        if attribute.type == ir.AttributeType.GRAPH:
            return self.body(attribute.value, values)
        return attribute.value


def _read(values: Values, value: ir.Value) -> Any:
    if value not in values:
        raise Refusal(
            f"a graph reads `{value.name}`, which it does not define", "Make it an input."
        )
    return values[value]


def _weight(name: str, tensor: ir.TensorProtocol) -> Concrete:
    array = tensor.numpy()
    current = engine()
    if isinstance(current, Tracer):
        array = current.weight_names.adopt(name, array)
    return Concrete(array, source=array)


def _depends_on_opset(node: ir.Node) -> bool:
    """Whether the node is valid at two opsets, and gives other results at each."""
    if is_standard(node, "Softmax", "LogSoftmax", "Hardmax"):
        return node.attributes.get_int("axis") != -1
    if is_standard(node, "DFT"):
        return "axis" not in node.attributes and not any(node.inputs[2:])
    return is_standard(node, "RoiAlign") and "coordinate_transformation_mode" not in node.attributes


def graph_as_function(graph: onnx.GraphProto | ir.Graph) -> Callable[..., Any]:
    """A graph as a function of its inputs. Its operators are taken to be of the model's opset."""
    loaded = graph if isinstance(graph, ir.Graph) else ir.serde.deserialize_graph(graph)
    if "" not in loaded.opset_imports:
        for name in dict.fromkeys(n.op_type for n in all_nodes(loaded) if _depends_on_opset(n)):
            warn(
                f"the graph `{loaded.name}` does not say its opset, and the meaning of its {name} "
                "depends on that; it is read at the opset of the script",
                "If it comes from a model, call the script that `to_source(model)` writes, or the "
                "graph of `load(path)`, which has its opset.",
            )
    return Replay(loaded.opset_imports, {}).body(loaded, {})
