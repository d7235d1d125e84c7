"""ONNX's definition of a node's operator."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import onnx
import onnx_ir as ir

TENSOR_TYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType}
"""The element types, by the names that schemas give to tensors of them."""

PLAIN_ATTRIBUTES = [ir.AttributeType[k + s] for k in ("INT", "FLOAT", "STRING") for s in ("", "S")]
"""The kinds of attribute that hold numbers or text."""

NEWEST_STUDIED_OPSET = 29
"""The rules of inference and of the passes are written for ONNX's schemas up to this opset."""

# A miss raises, and so is not cached: a schema can be registered later.
_get_schema = functools.lru_cache(maxsize=4096)(onnx.defs.get_schema)


def schema_of(node: ir.Node, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    """None if ONNX does not define the operator at the imported version."""
    version = opset_version(opsets, node.domain)
    return None if version is None else lookup_schema(node.domain, node.op_type, version)


def is_studied(schema: onnx.defs.OpSchema | None) -> bool:
    """False for a later version of an operator, which may mean something that no rule knows of."""
    return schema is None or bool(schema.domain) or schema.since_version <= NEWEST_STUDIED_OPSET


def opset_version(opsets: Mapping[str, int], domain: str = "") -> int | None:
    """The imported version of a domain. ONNX's own domain has two spellings."""
    return opsets.get(domain) if domain else opsets.get("", opsets.get("ai.onnx"))


def lookup_schema(domain: str, op_type: str, version: int) -> onnx.defs.OpSchema | None:
    """The schema in force at that version of the domain."""
    try:
        return _get_schema(op_type, version, domain)
    except (onnx.defs.SchemaError, TypeError):  # TypeError: the version overflows a C int.
        return None
