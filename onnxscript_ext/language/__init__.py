"""The language of scripts: Python, run on tensors that compute or that record a model."""

# The modules below call each other in cycles, as tensors, operators and control flow must.
# Where an import would close one, a module goes through this package's attributes instead.
from onnxscript_ext.language import (  # noqa: F401
    arithmetic,
    bodies,
    bridge,
    definitions,
    flow,
    functions,
    helpers,
    hooks,
    indexing,
    kept,
    known,
    lists,
    operators,
    scripts,
    sizes,
    ufuncs,
    views,
)
from onnxscript_ext.language.control import cond, scan, stack, unroll, while_loop
from onnxscript_ext.language.functions import graph, inline
from onnxscript_ext.language.scripts import script

__all__ = ["cond", "graph", "inline", "scan", "script", "stack", "unroll", "while_loop"]
