"""Element types, checked and inferred from an operator's schema."""

from __future__ import annotations

import functools
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from onnxscript_ext.operators.schemas import TENSOR_TYPES, Formal, find_schema

Kind: TypeAlias = ir.DataType | str | None
"""An input's element type if known, or one of the three words below."""

ABSENT, SEQUENCE, OPTIONAL = "absent", "seq", "optional"


class OutputDtypes(NamedTuple):
    """The element type of each output, or what is wrong with the node."""

    dtypes: tuple[ir.DataType | None, ...]
    problem: str | None = None


@functools.lru_cache(maxsize=4096)
def output_dtypes(
    domain: str, op_type: str, version: int, inputs: tuple[Kind, ...], outputs: int
) -> OutputDtypes:
    """Infer the outputs' element types, and check the inputs, if the operator has a schema."""
    schema = find_schema(domain, op_type, version)
    unknown = (None,) * outputs
    if schema is None:
        return OutputDtypes(unknown)
    given = len(inputs)
    while given > schema.max_inputs and inputs[given - 1] == ABSENT:
        given -= 1
    if not schema.min_inputs <= given <= schema.max_inputs:
        return OutputDtypes(unknown, f"{given} is the wrong number of inputs")
    if outputs > schema.max_outputs:
        return OutputDtypes(unknown, f"{outputs} is too many outputs")

    bound: dict[str, ir.DataType] = {}
    for index, kind in enumerate(inputs[:given]):
        formal = schema.input(index)
        problem = _check(formal, kind)
        if problem is None and isinstance(kind, ir.DataType) and formal.variable:
            first = bound.setdefault(formal.variable, kind)
            if first != kind:
                problem = f"the inputs must have one element type, not {first.name} and {kind.name}"
        if problem is not None:
            return OutputDtypes(unknown, problem)

    def output_type(index: int) -> ir.DataType | None:
        formal = schema.output(index)
        if len(formal.types) == 1:
            return TENSOR_TYPES.get(formal.types[0])
        return bound.get(formal.variable) if formal.variable else None

    return OutputDtypes(tuple(map(output_type, range(outputs))))


def _check(formal: Formal, kind: Kind) -> str | None:
    """What is wrong with giving this kind of value to the input, if anything."""
    allowed = formal.types
    if kind == ABSENT:
        return None if formal.optional else f"input `{formal.name}` is missing"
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
