"""Fitting the call of an operator to the opset of the model."""

from __future__ import annotations

import difflib
from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal
from onnxscript_ext.operators import versions
from onnxscript_ext.operators.attributes import make_attribute
from onnxscript_ext.operators.schemas import Schema, find_schema, first_version, operator_names
from onnxscript_ext.runtime.own_operators import runtime_has
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.tensor import Concrete, Tensor

OLDEST_OWN_OPSET = 13
"""What we emit for Python's syntax is written for this opset and later ones."""

_DOMAINS_WITH_SCHEMAS = ("", "ai.onnx.ml")


def apply_settled(name: str, *inputs: Tensor | list[int], **attributes: Any) -> Tensor:
    """Apply a standard operator to tensors whose dtypes are settled, and to lists of axes.

    This is for the code that settles dtypes and stacks lists, on which `operators.apply` is built.
    """
    current = engine()
    used = current.version_for("", None)
    written = max(used, OLDEST_OWN_OPSET)
    schema, given = find_schema("", name, written), list(inputs)
    if schema is None:
        check_exists("", name, None, written)
    assert schema is not None
    if written != used:
        schema, given, attributes = adapt_call(schema, written, used, given, attributes)
    tensors = [
        Concrete(np.array(value, np.int64), source=value) if isinstance(value, list) else value
        for value in given
    ]
    made = [make_attribute(k, value, schema.attributes[k].type) for k, value in attributes.items()]
    return current.run(("", name, used), tensors, made, 1)[0]


def check_exists(domain: str, name: str, version: int | None, written: int) -> None:
    """Refuse an operator with no schema, unless onnx has none for its whole domain.

    The user may also call one that onnxruntime adds to the default domain.
    """
    if domain not in _DOMAINS_WITH_SCHEMAS:
        return
    if domain == "" and version is not None and runtime_has(name, version):
        return
    since = first_version(name, written) if domain == "" else None
    current = engine()
    if since and version is None and isinstance(current, Tracer):
        current.require_opset(since)
    close = difflib.get_close_matches(name, operator_names(domain), n=1)
    advice = [f"It came in opset {since}."] if since else [f"Did you mean {c}?" for c in close]
    raise Refusal(f"opset {written} has no operator `{name}`", *advice)


def adapt_call(
    schema: Schema, written: int, used: int, inputs: list[Any], attributes: dict[str, Any]
) -> tuple[Schema, list[Any], dict[str, Any]]:
    """The call at the model's opset, which is raised if the operator needs a later one."""
    target = find_schema("", schema.name, used)
    if target and target.since == schema.since:
        return target, inputs, attributes
    adapted = target and versions.adapt(schema, target, inputs, attributes)
    if target and adapted:
        return target, *adapted
    current = engine()
    if written > used and isinstance(current, Tracer):
        current.require_opset(written)
    raise Refusal(
        f"{schema.name} of opset {written} means something else in the model's opset {used}",
        "Use one opset in the script and in all that it calls.",
    )
