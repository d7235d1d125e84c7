"""Eager mode: each operator runs at once on onnxruntime's kernel, in a cached session."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext.builder.scopes import Builder
from onnxscript_ext.builder.weights import Array
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.constants import tensor_in
from onnxscript_ext.operators.versions import DEFAULT_OPSET
from onnxscript_ext.runtime.kernels import InputKind, kernel_for
from onnxscript_ext.runtime.sessions import RunError
from onnxscript_ext.shapes.types import (
    Dims,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    declared_type,
    innermost,
)
from onnxscript_ext.tensors.engines.engine import Engine, active_engine
from onnxscript_ext.tensors.tensor import Concrete, Tensor
from onnxscript_ext.workarounds.aborts import REASONS, would_abort
from onnxscript_ext.workarounds.driver import with_right_kernels


class Eager(Engine):
    """The engine of one call of a script from Python."""

    def version_for(self, domain: str, version: int | None) -> int:
        return DEFAULT_OPSET if version is None else version

    def shape_of_empty(self, tensor: Concrete) -> Dims:
        return tuple(tensor.value.shape)

    def known(self, tensor: Tensor) -> Array | None:
        value = concrete(tensor).value
        return value if isinstance(value, np.ndarray) else None

    def run(
        self,
        operator: tuple[str, str, int],
        inputs: Sequence[Tensor | None],
        attributes: Sequence[ir.Attr],
        outputs: int,
    ) -> list[Tensor]:
        name = operator[1]
        if name == "Constant" and len(attributes) == 1 and attributes[0].name != "sparse_value":
            return [Concrete(_constant(attributes[0]))]
        feeds = {}
        kinds: list[InputKind] = []
        for index, tensor in enumerate(inputs):
            if tensor is None:
                kinds.append(None)
                continue
            value = feeds[f"{index}"] = concrete(tensor).value
            kinds.append((tensor.element, value.ndim) if tensor.element else _outline(tensor))
        try:
            if name in REASONS and not operator[0] and would_abort(name, feeds):
                raise RunError(REASONS[name])
            kernel = kernel_for(operator, tuple(kinds), attributes, outputs, with_right_kernels)
            results = kernel.run(feeds)
        except RunError as error:
            _check_types(operator, inputs, attributes, outputs)
            given = ", ".join("None" if tensor is None else str(tensor.type) for tensor in inputs)
            raise Refusal(f"{name}({given}) cannot run", str(error).strip()) from None
        if outputs == 1 and type(results[0]) is np.ndarray and name != "Optional":
            return [Concrete(results[0])]
        if name == "Optional":
            content = inputs[0] if inputs else None
            return [_optional(content, attributes)]
        return [
            Concrete.sequence(result, _sequence_element(inputs, attributes))
            if isinstance(result, list)
            else Concrete(result)
            for result in results
        ]


_OUTSIDE_ANY_SCRIPT = Eager()


def engine() -> Engine:
    """The engine that this thread's operators go to."""
    return active_engine() or _OUTSIDE_ANY_SCRIPT


def concrete(tensor: Tensor) -> Concrete:
    """The tensor, which in eager mode must have its value at hand."""
    if not isinstance(tensor, Concrete):
        raise Refusal("a tensor of a conversion is used after it, or from another thread")
    return tensor


def _check_types(
    operator: tuple[str, str, int],
    inputs: Sequence[Tensor | None],
    attributes: Sequence[ir.Attr],
    outputs: int,
) -> None:
    """Raise what a conversion would, which says more than onnxruntime does."""
    domain, name, version = operator
    builder = Builder(version if domain == "" else DEFAULT_OPSET)
    values = [None if tensor is None else builder.input("", tensor.type) for tensor in inputs]
    builder.emit(domain, name, values, attributes, outputs)


def _constant(attribute: ir.Attr) -> Array:
    if (tensor := tensor_in(attribute.name, attribute)) is None:
        return np.array(attribute.value, object)  # `value_string` or `value_strings`.
    array: Array = tensor.numpy()
    return np.char.decode(array).astype(object) if array.dtype.kind == "S" else array


def _optional(content: Tensor | None, attributes: Sequence[ir.Attr]) -> Concrete:
    if content is not None:
        return Concrete.optional(concrete(content), content.type)
    declared = attributes[0].value
    return Concrete.optional(None, declared_type(ir.Value(type=declared.type)))


def _sequence_element(inputs: Sequence[Tensor | None], attributes: Sequence[ir.Attr]) -> Any:
    """The dtype of a sequence that an operator made, should it be empty."""
    if not inputs or inputs[0] is None:
        return ir.DataType(attributes[0].value) if attributes else ir.DataType.FLOAT
    return innermost(inputs[0].type).dtype


def _outline(tensor: Tensor) -> bytes:
    """The type of a sequence or optional, without its sizes."""

    def proto(known: Type | None) -> onnx.TypeProto:
        if isinstance(known, SequenceType):
            return onnx.helper.make_sequence_type_proto(proto(known.element))
        if isinstance(known, OptionalType):
            return onnx.helper.make_optional_type_proto(proto(known.element))
        dtype = known.dtype if isinstance(known, TensorType) else None
        return onnx.helper.make_tensor_type_proto(dtype or ir.DataType.FLOAT, None)

    return bytes(proto(tensor.type).SerializeToString())
