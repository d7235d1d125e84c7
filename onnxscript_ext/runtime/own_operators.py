"""The operators that onnxruntime adds to ONNX's own domain."""

from __future__ import annotations

import functools

from onnxruntime.capi import onnxruntime_pybind11_state as native


def runtime_has(name: str, opset: int) -> bool:
    """Whether onnxruntime defines an operator of this name in the default domain, at that opset."""
    earlier = [version for version in _versions().get(name, ()) if version[0] <= opset]
    return bool(earlier) and not max(earlier)[1]


@functools.cache
def _versions() -> dict[str, list[tuple[int, bool]]]:
    """For each operator, the opset of each version, and whether that version removes it."""
    found: dict[str, list[tuple[int, bool]]] = {}
    for schema in native.get_all_operator_schema():
        if schema.domain == "":
            found.setdefault(schema.name, []).append((schema.since_version, schema.deprecated))
    return found
