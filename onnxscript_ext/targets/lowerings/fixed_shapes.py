"""Refusing a model in which any shape is not fixed."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.errors import ConversionError, require
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import TensorType, Type, constants, declared_type
from onnxscript_ext.targets.fitting import Fitting


def is_fixed(known: Type) -> bool:
    """Whether this is a tensor whose every size is a number."""
    shape = known.shape if isinstance(known, TensorType) else None
    return shape is not None and all(isinstance(size, int) for size in shape)


def require_fixed_inputs(fitting: Fitting) -> None:
    """Refuse an input with a symbolic size, and say how to fix it."""
    proofs = fitting.proofs()
    for value in fitting.model.graph.inputs:
        if not is_fixed(known := proofs.type_of(value)):
            raise ConversionError(
                f'"{fitting.target.name}" needs fixed shapes, but the input `{value.name}` is '
                f"{declared_type(value)}\n"
                f"  Give a script a type such as {value.name}=FLOAT[100, 1, 80], and a file a "
                f'shape such as inputs={{"{value.name}": [100, 1, 80]}}, or --input in the command.'
            )
        value.shape = ir.Shape(constants(known.shape) or ())  # An assumption may have fixed it.


def require_fixed_values(fitting: Fitting) -> None:
    """Refuse the first node whose result has a shape that depends on the data."""

    def check(proofs: Proofs, node: ir.Node) -> None:
        for known in (proofs.inferencer.type_of(value) for value in node.outputs if value.name):
            require(is_fixed(known), f"its result is {known}, which is no tensor of a fixed shape")

    fitting.rewrite(fitting.model.graph, check)
