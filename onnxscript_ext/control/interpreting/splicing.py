"""Copying the nodes of an existing model into the model that is being built.

The model's own If, Loop and Scan nodes stay as they are, since they may do what a script may not,
such as give results of different ranks. Only an If whose condition is known is replaced by its arm.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext.builder.weights import tensor_key
from onnxscript_ext.control.interpreting.interpreter import Interpreter, NodeCall
from onnxscript_ext.control.interpreting.upgrades import NoEquivalent, upgraded
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.graphs import walk
from onnxscript_ext.operators.attributes import LARGEST_CONSTANT
from onnxscript_ext.operators.schemas import find_schema, opset_version
from onnxscript_ext.shapes.findings import describe_node
from onnxscript_ext.shapes.inferencer import attempt_model
from onnxscript_ext.shapes.types import TensorType, declared_type, without_shape
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Tensor, Traced


class CarriedMetadata(dict[str, str]):
    """The metadata of the models that a conversion has taken in. The first value of a key stays."""


class Splicer:
    """Adds a model that has no local functions to any number of conversions."""

    def __init__(self, model: ir.Model, name: str) -> None:
        self.model, self.name = model, name

    def splice(self, tracer: Tracer, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Add the model's nodes to the tracer's current scope, and give its outputs."""
        if (opset := opset_version(self.model.opset_imports) or 0) > tracer.plan.opset:
            tracer.require_opset(opset)
        for entry in self.model.metadata_props.items():
            tracer.state(CarriedMetadata).setdefault(*entry)
        weights = {}
        for value, (tensor, key) in self._weights.items():
            stored = tracer.builder.weights.value_for_tensor(key, tensor, value.name or "weight")
            weights[value] = Traced(
                stored, tracer.builder.inferencer.type_of(stored), tracer.builder.root
            )
        copy = NodeCopier(tracer, self.name)

        def hook(call: NodeCall) -> Sequence[Any]:
            first = call.node.outputs[0]
            return [weights[first]] if first in weights else copy.node(call)

        interpreter = Interpreter.of(self.model).with_hook(hook)
        return interpreter.run(self.model.graph, inputs, weights)

    def with_rank(self, output: Tensor, index: int) -> Tensor:
        """Give an output of unknown rank the rank that it has if the file is believed.

        That is not proved, so the new nodes fail if it is wrong.
        """
        is_tensor = isinstance(output, Tensor) and isinstance(output.type, TensorType)
        if not is_tensor or output.dims is not None:
            return output
        if not (rank := self._believed_ranks[index]):
            return output
        return apply("Reshape", output, apply("Reshape", apply("Shape", output), [rank]))

    @functools.cached_property
    def _believed_ranks(self) -> list[int | None]:
        inferencer, _ = attempt_model(self.model)
        return [inferencer.tensor_of(value).rank for value in self.model.graph.outputs]

    @functools.cached_property
    def _weights(self) -> dict[ir.Value, tuple[ir.TensorProtocol, Hashable]]:
        """The initializers and large Constants at every depth, each with what it is known by."""
        graphs = walk.all_graphs(self.model.graph)
        tensors = {v: v.const_value for graph in graphs for v in graph.initializers.values()}
        for node in walk.all_nodes(self.model.graph):
            held = (
                node.attributes.get_tensor("value") if walk.is_standard(node, "Constant") else None
            )
            if held is not None and held.size > LARGEST_CONSTANT:
                tensors[node.outputs[0]] = held
        return {v: (t, tensor_key(t, v.name)) for v, t in tensors.items() if t is not None}


class NodeCopier:
    """Copies nodes as they are, with their bodies, for one call of a model."""

    def __init__(self, tracer: Tracer, name: str) -> None:
        self._tracer, self._builder, self._name = tracer, tracer.builder, name
        self._scope = tracer.builder.scope
        self._origin = tracer.here()

    def node(self, call: NodeCall) -> Sequence[Any]:
        node, written = call.node, call.opset
        if walk.is_standard(node, "If") and (taken := self._decision(call.inputs[0])) is not None:
            return call.run_body("then_branch" if taken else "else_branch")
        domain = "" if walk.is_standard(node) else node.domain
        used = self._version_for(domain, written)
        emit = functools.partial(self._emit, call, domain)
        if is_same_operator(domain, node.op_type, written, used):
            return emit(node.op_type, call.inputs, list(node.attributes.values()))
        try:
            if domain:
                raise NoEquivalent
            return upgraded(node, call.inputs, written, used, emit)
        except NoEquivalent:
            raise Refusal(
                f"the {describe_node(node)} of `{self._name}` is written for {domain or 'opset'} "
                f"{written}, and cannot be given the same meaning at version {used}",
                f"Use version {written} in the script and in all that it calls, or export "
                f"`{self._name}` again at version {used}.",
            ) from None

    def _decision(self, condition: Tensor) -> bool | None:
        known = self._tracer.known(condition)
        return bool(known.item()) if known is not None and known.size == 1 else None

    def _version_for(self, domain: str, written: int) -> int:
        """The version of the domain in the new model, which rises if that changes no node."""
        used = self._builder.opsets.setdefault(domain, written)
        if domain and written > used:
            earlier = {node.op_type for node in self._builder.made if node.domain == domain}
            if all(is_same_operator(domain, name, used, written) for name in earlier):
                used = self._builder.opsets[domain] = written
        return used

    def _emit(
        self,
        call: NodeCall,
        domain: str,
        op_type: str,
        inputs: Sequence[Tensor | None],
        attributes: Sequence[ir.Attr],
    ) -> list[Tensor | None]:
        old, tracer = call.node, self._tracer
        has_body = walk.has_body(old)
        outputs = [
            # Naming an output that is left out would ask for it; but a Loop's must have a name.
            ir.Value(name=(value.name or None) if has_body else value.name, type=value.type)
            for value in old.outputs
        ]
        node = ir.Node(
            domain,
            op_type,
            [None if tensor is None else tracer.value_of(tensor) for tensor in inputs],
            [self._attribute(call, attribute) for attribute in attributes],
            outputs=outputs,
            name=old.name or None,
            doc_string=old.doc_string,
        )
        failure = self._builder.inferencer.infer_nodes([self._builder.add(node, self._origin)])
        # A node in one of the model's bodies may be one that never runs for these inputs.
        if failure is not None and self._builder.scope is self._scope:
            raise TypeMismatch(
                failure.reason, f"That is the {describe_node(failure.node)} of `{self._name}`."
            )
        return [None if value.name == "" else tracer.tensor_for(value) for value in outputs]

    def _attribute(self, call: NodeCall, attribute: ir.Attr) -> ir.Attr:
        if attribute.type == ir.AttributeType.GRAPH:
            return ir.AttrGraph(attribute.name, self._body(call, attribute.value))
        if attribute.type == ir.AttributeType.GRAPHS:
            return ir.AttrGraphs(attribute.name, [self._body(call, g) for g in attribute.value])
        return attribute

    def _body(self, call: NodeCall, body: ir.Graph) -> ir.Graph:
        """A copy that assumes no shapes of its inputs. The rule of its node then finds them."""
        tracer, builder = self._tracer, self._builder
        with builder.inside(builder.new_scope()) as scope:
            formals = [value for value in body.inputs if not value.is_initializer()]
            inputs = [tracer.input(v.name or "", without_shape(declared_type(v))) for v in formals]
            results = call.interpreter.run(body, inputs, call.bindings)
            outputs = [tracer.value_of(result) for result in results]
        for new, old in zip(scope.inputs, formals, strict=True):
            new.type = old.type
        return builder.close(scope, body.name or "body", scope.inputs, outputs)


def is_same_operator(domain: str, name: str, one: int, other: int) -> bool:
    """Whether two versions of a domain define the operator alike.

    The operators that onnxruntime adds to the standard domain have one version.
    """
    if one == other:
        return True
    first, second = find_schema(domain, name, one), find_schema(domain, name, other)
    return domain == "" if first is None else second is not None and first.since == second.since
