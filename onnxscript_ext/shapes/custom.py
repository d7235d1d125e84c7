"""Rules that users write, whose answers are checked before they are believed."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, Expr
from onnxscript_ext.errors import Error
from onnxscript_ext.shapes.findings import describe_node
from onnxscript_ext.shapes.op import Op, Rule
from onnxscript_ext.shapes.types import Type, dims_of, map_dims


def checked_rule(function: Rule) -> Rule:
    """The rule, with default element types, and a clear error for an answer that is no type."""

    def run(op: Op) -> list[Type]:
        def complain(problem: str) -> Error:
            return Error(f"the shape rule for {describe_node(op.node)} {problem}")

        def size(dim: object) -> Dim:
            if isinstance(dim, Expr):
                return dim
            if isinstance(dim, numbers.Integral):
                return int(dim)
            raise complain(f"gave {dim!r}, which is no size")

        first = op.input(0).dtype if op.has(0) else None
        op.dtypes = tuple(
            known or (value.dtype if isinstance(value.type, ir.TensorType) else first)
            for known, value in zip(op.dtypes, op.node.outputs, strict=True)
        )
        answer = function(op)
        results: Sequence[Any] = answer if isinstance(answer, list | tuple) else [answer]
        if not all(isinstance(result, Type) for result in results):
            raise complain(f"must return op.tensor(...) or a list of them, not {answer!r}")
        types = [map_dims(result, size) for result in results]
        for type_ in types:
            if any(isinstance(dim, int) and dim < 0 for dim in dims_of(type_)):
                op.fail(f"the result would be {type_}")
        return types

    return run
