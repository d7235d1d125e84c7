"""Element types, checked and inferred from an operator's schema."""

from __future__ import annotations

import functools
from typing import NamedTuple, TypeAlias

import onnx
import onnx_ir as ir

from onnxscript_ext.operators.definitions import TENSOR_TYPES, lookup_schema

Kind: TypeAlias = ir.DataType | str | None
"""An input's element type if known, or one of the three words below."""

ABSENT, SEQUENCE, OPTIONAL = "absent", "seq", "optional"

_Schema = onnx.defs.OpSchema
_Option = _Schema.FormalParameterOption


class Signature(NamedTuple):
    """The element type of each output, or what is wrong with the node."""

    outputs: tuple[ir.DataType | None, ...]
    problem: str | None = None


@functools.lru_cache(maxsize=4096)
def signature(
    domain: str, op_type: str, version: int, inputs: tuple[Kind, ...], outputs: int
) -> Signature:
    """Check the inputs against the schema, if there is one."""
    schema = lookup_schema(domain, op_type, version)
    unknown = (None,) * outputs
    if schema is None:
        return Signature(unknown)
    given = len(inputs)
    while given > schema.max_input and inputs[given - 1] == ABSENT:
        given -= 1
    if not schema.min_input <= given <= schema.max_input:
        return Signature(unknown, f"{given} is the wrong number of inputs")
    if outputs > schema.max_output:
        return Signature(unknown, f"{outputs} is too many outputs")

    allowed = {c.type_param_str: list(c.allowed_type_strs) for c in schema.type_constraints}
    bound: dict[str, ir.DataType] = {}
    for index, kind in enumerate(inputs[:given]):
        formal = schema.inputs[min(index, len(schema.inputs) - 1)]
        problem = _check(formal, kind, allowed.get(formal.type_str, [formal.type_str]))
        if problem is None and isinstance(kind, ir.DataType) and formal.is_homogeneous:
            first = bound.setdefault(formal.type_str, kind)
            if first != kind:
                problem = f"the inputs must have one element type, not {first.name} and {kind.name}"
        if problem is not None:
            return Signature(unknown, problem)

    def output_type(index: int) -> ir.DataType | None:
        formal = schema.outputs[min(index, len(schema.outputs) - 1)]
        options = allowed.get(formal.type_str, [formal.type_str])
        if len(options) == 1:
            return TENSOR_TYPES.get(options[0])
        return bound.get(formal.type_str) if formal.is_homogeneous else None

    return Signature(tuple(map(output_type, range(outputs))))


def _check(formal: _Schema.FormalParameter, kind: Kind, allowed: list[str]) -> str | None:
    if kind == ABSENT:
        return None if formal.option == _Option.Optional else f"input `{formal.name}` is missing"
    if kind == SEQUENCE and not any(SEQUENCE in option for option in allowed):
        return f"input `{formal.name}` cannot be a sequence"
    if not isinstance(kind, ir.DataType):
        return None
    # onnxruntime takes a plain tensor for an optional one.
    if any(f"tensor({kind.name.lower()})" in o and not o.startswith(SEQUENCE) for o in allowed):
        return None
    names = [TENSOR_TYPES[option].name if option in TENSOR_TYPES else option for option in allowed]
    if len(names) > 12:
        names[12:] = ["..."]
    return f"input `{formal.name}` cannot be {kind.name}; it takes {', '.join(names)}"
