"""The rules of the operators, by family. Importing a module registers its rules."""

from onnxscript_ext.shapes.rules import (
    branches,
    elementwise,
    indexing,
    layout,
    linear,
    loops,
    sources,
)

__all__ = ["branches", "elementwise", "indexing", "layout", "linear", "loops", "sources"]
