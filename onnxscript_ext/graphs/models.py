"""Converting a model between onnx's protobuf and onnx_ir's objects."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

import onnx
import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.disguises import disguised, restore
from onnxscript_ext.graphs.tensors import embedded, tensor_slots
from onnxscript_ext.graphs.validate import check_structure
from onnxscript_ext.graphs.walk import bodies

Model = TypeVar("Model", onnx.ModelProto, ir.Model)

# onnx_ir logs what `check_structure` then raises. Without a handler, Python prints that too.
logging.getLogger("onnx_ir.serde").addHandler(logging.NullHandler())


def same_kind(result: ir.Model, original: Model) -> Model:
    """``result`` as a ModelProto if ``original`` is one."""
    if isinstance(original, onnx.ModelProto):
        return to_proto(result)
    return result


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """The checked, sorted IR of a model. Its tensors still belong to ``proto``."""
    if proto.training_info:
        raise Error("the model's training_info would be lost; clear that field first")
    proto = disguised(proto)
    try:
        model = ir.serde.deserialize_model(proto)
    except Exception as error:  # onnx_ir lets through whatever a damaged field causes.
        is_valid = isinstance(_root(error), NotImplementedError)
        problem = "cannot be read" if is_valid else "is damaged"
        raise Error(f"the model {problem}: {_root_cause(error)}") from None
    _leave_unnamed(model.graph, proto.graph.node)
    for function in proto.functions:
        _leave_unnamed(model.functions[_identifier(function)], function.node)
    check_structure(model)
    return model


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model, without the ``value_info`` in which onnx_ir repeats each initializer's type."""
    try:
        proto = ir.serde.serialize_model(model)
    except ir.serde.SerdeError as error:
        raise Error(f"cannot serialise the model: {_root_cause(error)}") from None
    for graph in proto_graphs(proto):
        stored = {tensor.name for tensor in graph.initializer}
        kept = [v for v in graph.value_info if v.name not in stored or v.metadata_props]
        if len(kept) < len(graph.value_info):
            del graph.value_info[:]
            graph.value_info.extend(kept)
    _restore_omitted_outputs(proto)
    restore(proto)
    return proto


def to_whole_proto(model: ir.Model) -> onnx.ModelProto:
    """`to_proto` with the external weights read in. It changes the model's tensors to do that."""
    for tensor, replace in tensor_slots(model):
        replace(embedded(tensor))
    return to_proto(model)


def proto_graphs(proto: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    """The main graph, and the bodies at every depth in it and in local functions."""
    yield proto.graph
    pending = [proto.graph.node, *(function.node for function in proto.functions)]
    while pending:
        for node in pending.pop():
            for body in _proto_bodies(node):
                yield body
                pending.append(body.node)


def _proto_bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH and not attribute.ref_attr_name:
            yield attribute.g
        elif attribute.type == onnx.AttributeProto.GRAPHS:
            yield from attribute.graphs


def _identifier(function: onnx.FunctionProto) -> ir.OperatorIdentifier:
    return function.domain, function.name, function.overload


def _leave_unnamed(nodes: Iterable[ir.Node], protos: Iterable[onnx.NodeProto]) -> None:
    """Undo the names that onnx_ir invents for nodes, which would only make the file larger."""
    for node, proto in zip(nodes, protos, strict=False):
        node.name = proto.name
        for body, body_proto in zip(bodies(node), _proto_bodies(proto), strict=False):
            _leave_unnamed(body, body_proto.node)


def _restore_omitted_outputs(proto: onnx.ModelProto) -> None:
    """Pad the outputs of each call to the number that its function has.

    onnx_ir drops a last output of "", but onnxruntime wants a call to list them all.
    """
    counts = {_identifier(function): len(function.output) for function in proto.functions}
    for holder in (*proto_graphs(proto), *proto.functions) if counts else ():
        for node in holder.node:
            count = counts.get((node.domain, node.op_type, node.overload), 0)
            node.output.extend([""] * (count - len(node.output)))


def _root(error: BaseException) -> BaseException:
    return error if error.__cause__ is None else _root(error.__cause__)


def _root_cause(error: BaseException) -> str:
    error = _root(error)
    text = f"{error} is not defined" if isinstance(error, KeyError) else str(error)
    return text.split(". ")[0].partition("\n")[0]
