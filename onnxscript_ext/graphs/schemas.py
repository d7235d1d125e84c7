"""ONNX's definition of a node's operator."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import onnx
import onnx_ir as ir


def schema_of(node: ir.Node, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    """None if ONNX does not define the operator at the imported version."""
    version = opset_version(opsets, node.domain)
    return None if version is None else _schema(node.op_type, version, node.domain)


def opset_version(opsets: Mapping[str, int], domain: str = "") -> int | None:
    """The imported version of a domain. ONNX's own domain has two spellings."""
    return opsets.get(domain) if domain else opsets.get("", opsets.get("ai.onnx"))


@functools.lru_cache(maxsize=4096)
def _schema(op_type: str, version: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except (onnx.defs.SchemaError, TypeError):  # TypeError: the version overflows a C int.
        return None
