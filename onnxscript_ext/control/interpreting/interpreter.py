"""The one interpreter: it carries out the nodes of any graph on tensors, eagerly or traced.

Each node goes through our own operator call, which gives it types, the model's opset and eager
mode. A transform is an interpreter with a hook. This one turns each Relu into a Tanh, at any
depth of bodies and local functions::

    def hook(call):
        return [apply("Tanh", *call.inputs)] if call.node.op_type == "Relu" else call.run()

    (y,) = Interpreter.of(model).with_hook(hook).run(model.graph, [x])

A hook may return values of its own kind, such as a tensor with its tangent. The interpreter hands
them on untouched, into bodies and local functions too. Weights arrive as plain tensors.
"""

from __future__ import annotations

import dataclasses
import inspect
import keyword
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import onnx
import onnx_ir as ir

from onnxscript_ext.builder.weights import tensor_key
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.graphs import walk
from onnxscript_ext.graphs.source_lines import origin_of
from onnxscript_ext.graphs.tensors import SMALL_BYTES
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.messages.cautions import warn
from onnxscript_ext.tensors.messages.locations import describe
from onnxscript_ext.tensors.operators import call_operator
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor, Traced

Bindings = Mapping[ir.Value, Any]
"""What each value of a graph stands for: a tensor, or a value of the hook's own kind."""

Hook = Callable[["NodeCall"], Sequence[Any]]
"""Carries out one node, and gives one result for each of its outputs."""

REPLAY = "onnxscript_ext.replay"
"""In the ``meta`` of a node that only transforms see: the function of its inputs that made it."""

_NOTHING: Bindings = MappingProxyType({})


@dataclass(frozen=True)
class NodeCall:
    """A node with the values of its inputs, as a hook gets it."""

    node: ir.Node
    inputs: list[Any]
    """None stands for an optional input that is left out."""
    interpreter: Interpreter
    bindings: Bindings
    """All that is in scope at the node."""

    @property
    def function(self) -> ir.Function | None:
        """The local function that the node calls, if it calls one."""
        return self.interpreter.functions.get(self.node.op_identifier())

    @property
    def opset(self) -> int:
        """The version of its domain that the node was written for."""
        domain, opsets = self.node.domain, self.interpreter.opsets
        written = opsets.get(domain) or opsets.get(domain or "ai.onnx")
        return written or engine().version_for(domain, None if domain == "" else 1)

    @property
    def attributes(self) -> dict[str, Any]:
        """The values of the attributes that the node sets. A body is a function of its inputs."""
        given = {name: self._value_of(held) for name, held in self.node.attributes.items()}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def captures(self) -> dict[ir.Value, Any]:
        """The outer values that the node's bodies read, in order of first use."""
        read = (value for body in walk.bodies(self.node) for value in walk.captures(body))
        return {value: _read(self.bindings, value) for value in read}

    def run(self, inputs: Sequence[Any] | None = None, /, **attributes: Any) -> list[Any]:
        """Carry out the node, with other inputs or attributes if they are given.

        The nodes of a local function and of the node's own bodies go to the hook in their turn.
        An operator takes and gives plain tensors, and so must its bodies. To carry more through a
        Scan, Loop or If, pass other inputs, and as the body a function that calls `run_body`.
        """
        node = self.node
        inputs = self.inputs if inputs is None else inputs
        if node.domain and (replay := node.meta.get(REPLAY)) is not None:
            return list(replay(inputs))
        if node.attributes:
            attributes = self.attributes | attributes
        if (function := self.function) is not None:
            return self.interpreter.call(function, inputs, attributes)[: len(node.outputs)]
        results = call_operator(
            node.domain, node.op_type, self.opset, inputs, attributes, outputs=len(node.outputs)
        )
        return list(results) if isinstance(results, tuple) else [results]

    def run_body(
        self, name: str, inputs: Sequence[Any] = (), captures: Bindings = _NOTHING
    ) -> list[Any]:
        """The outputs of the body in this attribute. ``captures`` replace what it captures."""
        body = self.node.attributes[name].as_graph()
        return self.interpreter.run(body, inputs, _layered(captures, self.bindings))

    def refusal(self, reason: str, *advice: str) -> Refusal:
        """An error about this node, which names the line or the node that it came from."""
        node, origin = self.node, origin_of(self.node)
        name = node.name or node.outputs[0].name
        place = f"at {describe(origin)}" if origin else f"the node `{name}`"
        return Refusal(reason, f"That {node.op_type} is {place}.", *advice)

    def _value_of(self, attribute: ir.Attr) -> Any:
        name = attribute.ref_attr_name
        if name is not None:
            if name not in self.interpreter.attributes:
                raise self.refusal(f"the attribute parameter `{name}` has no value here")
            return self.interpreter.attributes[name]
        if attribute.type == ir.AttributeType.GRAPH:
            return self.interpreter.as_function(attribute.value, self.bindings)
        return attribute.value


@dataclass(frozen=True)
class Interpreter:
    """Carries out the graphs of one model or function, with the running engine."""

    opsets: Mapping[str, int]
    """The versions that the nodes were written for. Without one, that of the running script."""
    functions: Mapping[ir.OperatorIdentifier, ir.Function] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Inside a function, the value of each attribute parameter, or None if it is not set."""
    hook: Hook = NodeCall.run

    @classmethod
    def of(cls, model: ir.Model) -> Interpreter:
        """The interpreter for this model's graphs."""
        return cls(model.opset_imports, model.functions)

    def with_hook(self, hook: Hook) -> Interpreter:
        """The same interpreter, with ``hook`` to carry out each node."""
        return dataclasses.replace(self, hook=hook)

    def run(
        self, graph: ir.Graph, inputs: Sequence[Any], captures: Bindings = _NOTHING
    ) -> list[Any]:
        """The graph's outputs. The arguments are those of `evaluate`."""
        bindings = self.evaluate(graph, inputs, captures)
        return [_read(bindings, value) for value in graph.outputs]

    def evaluate(
        self, graph: ir.Graph, inputs: Sequence[Any], captures: Bindings = _NOTHING
    ) -> Bindings:
        """Carry out the graph, and give all its values, as a backward pass needs them.

        Args:
            graph: A main graph, a body, or the graph of a function.
            inputs: A value for each input that is not also an initializer.
            captures: The outer values that the graph reads. An initializer among them is replaced.
        """
        formals = _parameters(graph)
        if len(inputs) != len(formals):
            raise Refusal(
                f"the graph `{graph.name}` takes {len(formals)} inputs, not {len(inputs)}"
            )
        own = dict(zip(formals, inputs, strict=True))
        for value in graph.initializers.values():
            if value not in captures and value.const_value is not None:
                own[value] = _weight(value.name or "weight", value.const_value)
        return self.carry_out(graph, _layered(own, captures))

    def carry_out(self, nodes: Iterable[ir.Node], known: Bindings) -> Bindings:
        """Carry out some nodes, in order, and give their values along with the known ones."""
        own: dict[ir.Value, Any] = {}
        bindings = _layered(own, known)
        for node in nodes:
            given = [None if value is None else _read(bindings, value) for value in node.inputs]
            call = NodeCall(node, given, self, bindings)
            results = self.hook(call)
            if len(results) != len(node.outputs):
                raise call.refusal(
                    f"{node.op_type} has {len(node.outputs)} outputs, but gives {len(results)}"
                )
            for value, result in zip(node.outputs, results, strict=True):
                own[value] = result
                if isinstance(result, Traced) and not result.ir_value.name:
                    result.ir_value.name = value.name or None
        return bindings

    def call(
        self, function: ir.Function, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        """The outputs of a local function. Inputs that are left off the end are None."""
        defaults = {name: attribute.value for name, attribute in function.attributes.items()}
        inner = dataclasses.replace(
            self,
            opsets={**self.opsets, **function.opset_imports},
            attributes={**defaults, **attributes},
        )
        return inner.run(function.graph, [*inputs, *[None] * (len(function.inputs) - len(inputs))])

    def as_function(self, graph: ir.Graph, captures: Bindings = _NOTHING) -> Callable[..., Any]:
        """The graph as a Python function, which returns one output bare and several as a tuple."""
        formals = _parameters(graph)

        def function(*args: Any) -> Any:
            for value, arg in zip(formals, args, strict=False):
                _check_dtype(value, arg)
            outputs = self.run(graph, args, captures)
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        names = [str(value.name) for value in formals]
        usable = {name for name in names if name.isidentifier() and not keyword.iskeyword(name)}
        if len(usable) < len(names):  # Also where a traced body has one name twice.
            names = [f"input{index}" for index in range(len(formals))]
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        function.__name__ = graph.name or "body"
        return function


def _parameters(graph: ir.Graph) -> list[ir.Value]:
    return [value for value in graph.inputs if not value.is_initializer()]


def _layered(inner: Any, outer: Any) -> Bindings:
    """``inner`` over ``outer``, with no copy of either."""
    return inner if outer is _NOTHING else ChainMap(inner, outer)


def _read(bindings: Bindings, value: ir.Value) -> Any:
    try:
        return bindings[value]
    except KeyError:
        raise Refusal(
            f"a graph reads `{value.name}`, which it does not define", "Make it an input."
        ) from None


def _check_dtype(formal: ir.Value, given: Any) -> None:
    """Refuse a tensor whose dtype is not the one that the graph declares."""
    declared = formal.dtype if isinstance(formal.type, ir.TensorType) else None
    is_settled = isinstance(given, Tensor) and given.kind is Kind.TENSOR and given.element
    if is_settled and declared and given.element != declared:
        raise TypeMismatch(f"`{formal.name}` is annotated as {declared.name}, but is {given.type}")


def _weight(name: str, tensor: ir.TensorProtocol) -> Tensor:
    current = engine()
    if (
        isinstance(current, Tracer)
        and isinstance(tensor, ir.ExternalTensor)
        and tensor.nbytes > SMALL_BYTES
    ):
        weights = current.builder.weights
        return current.tensor_for(weights.value_for_tensor(tensor_key(tensor, name), tensor, name))
    array = tensor.numpy()
    if isinstance(current, Tracer):
        array = current.weight_names.adopt(name, array)
    return Concrete(array, source=array)


def _depends_on_opset(node: ir.Node) -> bool:
    """Whether the node is valid at two opsets, and gives other results at each."""
    if walk.is_standard(node, "Softmax", "LogSoftmax", "Hardmax"):
        return node.attributes.get_int("axis") != -1
    if walk.is_standard(node, "DFT"):
        return "axis" not in node.attributes and not any(node.inputs[2:])
    is_unset = "coordinate_transformation_mode" not in node.attributes
    return walk.is_standard(node, "RoiAlign") and is_unset


def graph_as_function(graph: onnx.GraphProto | ir.Graph) -> Callable[..., Any]:
    """A graph as a function of its inputs. With no opset of its own, it has the script's."""
    loaded = graph if isinstance(graph, ir.Graph) else ir.serde.deserialize_graph(graph)
    if "" not in loaded.opset_imports:
        unsure = filter(_depends_on_opset, walk.all_nodes(loaded))
        for name in dict.fromkeys(node.op_type for node in unsure):
            warn(
                f"the graph `{loaded.name}` does not say its opset, and the meaning of its {name} "
                "depends on that; it is read at the opset of the script",
                "If it comes from a model, pass the whole model, which has its opset.",
            )
    held = (a for node in walk.all_nodes(loaded) for a in node.attributes.values())
    unset = dict.fromkeys(attribute.ref_attr_name for attribute in held if attribute.ref_attr_name)
    for name in unset:
        warn(
            f"the graph `{loaded.name}` refers to the attribute `{name}` of a function, which "
            "nothing sets here; its operators take their own defaults",
            "Pass the function itself, or write the value in the graph.",
        )
    return Interpreter(loaded.opset_imports, attributes=unset).as_function(loaded)
