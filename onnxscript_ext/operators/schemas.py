"""ONNX's definitions of operators, read once into plain records.

This is the only reader of `onnx.defs`, whose objects are slow to ask.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

TENSOR_TYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType}
"""The element types, by the names that schemas give to tensors of them."""

PLAIN_ATTRIBUTES = [ir.AttributeType[k + s] for k in ("INT", "FLOAT", "STRING") for s in ("", "S")]
"""The kinds of attribute that hold numbers or text."""

NEWEST_STUDIED_OPSET = 29
"""The rules of inference and of the passes are written for ONNX's schemas up to this opset."""

NEWEST_OPSET = onnx.defs.onnx_opset_version()
"""The newest opset that the installed onnx defines."""

_Option = onnx.defs.OpSchema.FormalParameterOption


@dataclass(frozen=True, slots=True)
class Formal:
    """An input or output of an operator. All that share a ``variable`` have one type."""

    name: str
    variable: str | None
    types: tuple[str, ...]
    """What it may be, as ONNX spells it: "tensor(float)", "seq(tensor(int64))"."""
    dtypes: frozenset[ir.DataType]
    """The element types that it may have as a plain tensor."""
    takes_sequence: bool
    required: bool
    optional: bool
    """Whether it may be left out. A variadic one is neither required nor optional."""


@dataclass(frozen=True, slots=True)
class FormalAttribute:
    """An attribute of an operator. Its default is None if it has none."""

    type: ir.AttributeType
    default: Any
    required: bool


@dataclass(frozen=True, slots=True, eq=False)
class Schema:
    """One version of an operator. Two of one operator are the same version if ``since`` is."""

    domain: str
    name: str
    since: int
    inputs: tuple[Formal, ...]
    variadic: bool
    """Whether the last input may be repeated."""
    min_inputs: int
    max_inputs: int
    attributes: dict[str, FormalAttribute]
    outputs: tuple[Formal, ...]
    min_outputs: int
    max_outputs: int
    has_bodies: bool
    native: onnx.defs.OpSchema
    """What this was read from, to hand to onnx's own shape inference."""

    def input(self, index: int) -> Formal:
        """The formal input that takes the argument at ``index``."""
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Formal:
        """The formal output that gives the result at ``index``."""
        return self.outputs[min(index, len(self.outputs) - 1)]


def find_schema(domain: str, name: str, version: int) -> Schema | None:
    """The operator as that version of the domain defines it, if it does."""
    try:
        return _read(domain, name, version)
    except (onnx.defs.SchemaError, TypeError):  # TypeError: the version overflows a C int.
        return None


def schema_of(node: ir.Node, opsets: Mapping[str, int]) -> Schema | None:
    """The node's operator at the imported version, if ONNX defines it there."""
    version = opset_version(opsets, node.domain)
    return None if version is None else find_schema(node.domain, node.op_type, version)


def is_studied(schema: Schema | None) -> bool:
    """Whether rules apply. A later version of an operator may mean what no rule knows of."""
    return schema is None or bool(schema.domain) or schema.since <= NEWEST_STUDIED_OPSET


def opset_version(opsets: Mapping[str, int], domain: str = "") -> int | None:
    """The imported version of a domain. ONNX's own domain has two spellings."""
    return opsets.get(domain) if domain else opsets.get("", opsets.get("ai.onnx"))


def first_version(name: str, after: int) -> int | None:
    """The first opset later than ``after`` that has this standard operator."""
    versions = range(after + 1, NEWEST_OPSET + 1)
    return next((version for version in versions if find_schema("", name, version)), None)


def operator_names(domain: str) -> list[str]:
    """Every operator that the domain has at some version."""
    return sorted({s.name for s in onnx.defs.get_all_schemas() if s.domain == domain})


# A miss raises, and so is not cached: a schema can be registered later.
@functools.lru_cache(maxsize=4096)
def _read(domain: str, name: str, version: int) -> Schema:
    native = onnx.defs.get_schema(name, version, domain)
    allowed = {c.type_param_str: tuple(c.allowed_type_strs) for c in native.type_constraints}
    attributes = {
        key: FormalAttribute(_attribute_type(a), _default(a.default_value), a.required)
        for key, a in native.attributes.items()
    }
    return Schema(
        domain=native.domain,
        name=native.name,
        since=native.since_version,
        inputs=tuple(_formal(parameter, allowed) for parameter in native.inputs),
        variadic=any(parameter.option == _Option.Variadic for parameter in native.inputs),
        min_inputs=native.min_input,
        max_inputs=native.max_input,
        attributes=attributes,
        outputs=tuple(_formal(parameter, allowed) for parameter in native.outputs),
        min_outputs=native.min_output,
        max_outputs=native.max_output,
        has_bodies=any(a.type == ir.AttributeType.GRAPH for a in attributes.values()),
        native=native,
    )


def _formal(parameter: Any, allowed: Mapping[str, tuple[str, ...]]) -> Formal:
    spelt = parameter.type_str  # A type, or a variable that stands for several.
    types = allowed.get(spelt, (spelt,))
    return Formal(
        name=parameter.name,
        variable=spelt if parameter.is_homogeneous and "(" not in spelt else None,
        types=types,
        dtypes=frozenset(TENSOR_TYPES[text] for text in types if text in TENSOR_TYPES),
        takes_sequence=any(text.startswith("seq(") for text in types),
        required=parameter.option == _Option.Single,
        optional=parameter.option == _Option.Optional,
    )


def _attribute_type(attribute: Any) -> ir.AttributeType:
    return ir.AttributeType(int(attribute.type))


def _default(attribute: onnx.AttributeProto) -> Any:
    """The default as onnxscript's opset classes spell it."""
    if attribute.type == onnx.AttributeProto.UNDEFINED:
        return None
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return tuple(item.decode() if isinstance(item, bytes) else item for item in value)
    return value.decode() if isinstance(value, bytes) else value
