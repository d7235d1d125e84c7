"""What the converter needs of an operator's schema, read once."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from onnxscript_ext.operators.definitions import TENSOR_TYPES, lookup_schema

_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic
_SINGLE = onnx.defs.OpSchema.FormalParameterOption.Single


@dataclass(frozen=True, slots=True)
class Formal:
    """An input or output. All that share a ``variable`` have one type."""

    name: str
    variable: str | None
    dtypes: frozenset[ir.DataType]
    takes_sequence: bool
    required: bool


@dataclass(frozen=True, slots=True)
class FormalAttribute:
    type: ir.AttributeType
    default: Any
    required: bool


@dataclass(frozen=True, slots=True)
class Schema:
    """One version of an operator."""

    name: str
    since: int
    inputs: tuple[Formal, ...]
    variadic: bool
    attributes: dict[str, FormalAttribute]
    outputs: tuple[Formal, ...]
    min_outputs: int
    max_outputs: int
    has_bodies: bool

    def input(self, index: int) -> Formal:
        """The formal input that takes the argument at ``index``."""
        return self.inputs[min(index, len(self.inputs) - 1)]


def find_schema(domain: str, name: str, version: int) -> Schema | None:
    """The operator as that version of the domain defines it, if it does."""
    schema = lookup_schema(domain, name, version)
    return None if schema is None else _read(schema)


def first_version(name: str, after: int) -> int | None:
    """The first opset later than ``after`` that has this standard operator."""
    versions = range(after + 1, onnx.defs.onnx_opset_version() + 1)
    return next((version for version in versions if find_schema("", name, version)), None)


def operator_names(domain: str) -> list[str]:
    """Every operator that the domain has at some version."""
    return sorted({s.name for s in onnx.defs.get_all_schemas() if s.domain == domain})


@functools.lru_cache(maxsize=4096)
def _read(schema: onnx.defs.OpSchema) -> Schema:
    attributes = {
        key: FormalAttribute(
            ir.AttributeType[str(a.type).rpartition(".")[2]], _default(a.default_value), a.required
        )
        for key, a in schema.attributes.items()
    }
    return Schema(
        schema.name,
        schema.since_version,
        tuple(map(_formal, schema.inputs)),
        bool(schema.inputs) and schema.inputs[-1].option == _VARIADIC,
        attributes,
        tuple(map(_formal, schema.outputs)),
        max(schema.min_output, 1),
        schema.max_output,
        any(a.type == ir.AttributeType.GRAPH for a in attributes.values()),
    )


def _formal(parameter: Any) -> Formal:
    shared = parameter.is_homogeneous and "(" not in parameter.type_str
    return Formal(
        parameter.name,
        parameter.type_str if shared else None,
        frozenset(TENSOR_TYPES[text] for text in parameter.types if text in TENSOR_TYPES),
        any(text.startswith("seq(") for text in parameter.types),
        parameter.option == _SINGLE,
    )


def _default(attribute: onnx.AttributeProto) -> Any:
    """The default as onnxscript's opset classes spell it."""
    if attribute.type == onnx.AttributeProto.UNDEFINED:
        return None
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return tuple(item.decode() if isinstance(item, bytes) else item for item in value)
    return value.decode() if isinstance(value, bytes) else value
