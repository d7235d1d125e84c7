"""The rules of the operators, by family. Importing a module registers its rules."""

from onnxscript_ext.shapes.rules import (  # noqa: F401
    attention,
    branches,
    elementwise,
    indexing,
    layout,
    linear,
    loops,
    microsoft,
    scan,
    sequences,
    sources,
    spatial,
)
