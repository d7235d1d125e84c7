"""The rules of the operators, by family. Importing a module registers its rules."""

from onnxscript_ext.shapes.control import if_rule, loop_rule, scan_rule  # noqa: F401
from onnxscript_ext.shapes.rules import (  # noqa: F401
    attention,
    classical,
    elementwise,
    indexing,
    layout,
    linear,
    microsoft,
    quantized,
    sequences,
    sources,
    spatial,
)
