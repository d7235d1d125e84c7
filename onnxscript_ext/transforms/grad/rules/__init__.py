"""The derivatives of ONNX's operators. Importing a module enters its rules in the table."""

from onnxscript_ext.transforms.grad.rules import (  # noqa: F401
    definitions,
    elementwise,
    indexing,
    normalizations,
    products,
    recurrent,
    reductions,
    resampling,
    shapes,
    signals,
    windows,
)
