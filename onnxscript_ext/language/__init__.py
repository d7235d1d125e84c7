"""The language of scripts: Python source, run on tensors that compute or that record a model."""

from onnxscript_ext.control.api import cond, scan, stack, unroll, while_loop
from onnxscript_ext.language import translation
from onnxscript_ext.language.scripts.function import graph, inline
from onnxscript_ext.language.scripts.script import script

translation.install()

__all__ = ["cond", "graph", "inline", "scan", "script", "stack", "unroll", "while_loop"]
