"""Computing an operator by the function that ONNX defines it as."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from onnxscript_ext.control.interpreting.interpreter import Interpreter
from onnxscript_ext.errors import Refusal
from onnxscript_ext.operators.attributes import make_attribute
from onnxscript_ext.operators.schemas import Schema
from onnxscript_ext.tensors.tensor import Tensor


def has_definition(schema: Schema) -> bool:
    """Whether ONNX defines the operator by a function."""
    native: Any = schema.native
    return bool(native.has_function or native.has_context_dependent_function)


def by_definition(
    interpreter: Interpreter,
    schema: Schema,
    inputs: Sequence[Tensor | None],
    attributes: Mapping[str, Any],
    outputs: int,
) -> list[Any]:
    """The first outputs of an operator that has a definition, computed by that."""
    native: Any = schema.native
    if native.has_function:
        proto = native.function_body
    else:
        node = onnx.helper.make_node(
            schema.name,
            ["" if x is None else f"input{index}" for index, x in enumerate(inputs)],
            [f"output{index}" for index in range(outputs)],
        )
        made = (make_attribute(k, v, schema.attributes[k].type) for k, v in attributes.items())
        node.attribute.extend(map(ir.serde.serialize_attribute, made))
        types = [_type_proto(x).SerializeToString() for x in inputs]
        text = native.get_context_dependent_function(node.SerializeToString(), types)
        proto = onnx.FunctionProto.FromString(text)
    if not proto.node:
        raise Refusal(f"ONNX does not define {schema.name} for these inputs")
    del proto.output[outputs:]
    defaults = {name: formal.default for name, formal in schema.attributes.items()}
    return interpreter.call(
        ir.serde.deserialize_function(proto), inputs, {**defaults, **attributes}
    )


def _type_proto(x: Tensor | None) -> onnx.TypeProto:
    if x is None or x.element is None:
        return onnx.TypeProto()
    sizes = [size if isinstance(size, int) else None for size in x.dims or ()]
    return onnx.helper.make_tensor_type_proto(x.element, None if x.dims is None else sizes)
