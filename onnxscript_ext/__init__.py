"""Graphs as parameters for ONNX."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from onnxscript_ext.errors import ConversionError, Error, ModelWarning, ShapeError

if TYPE_CHECKING:
    from onnxscript_ext import rnn
    from onnxscript_ext.files.loading import load
    from onnxscript_ext.files.saving import save
    from onnxscript_ext.language import cond, graph, inline, scan, script, stack, unroll, while_loop
    from onnxscript_ext.language.models.api import from_onnx
    from onnxscript_ext.language.scripts.compiled import Compiled
    from onnxscript_ext.language.scripts.script import Script
    from onnxscript_ext.language.transformed.batching import vmap
    from onnxscript_ext.language.transformed.custom import custom_vjp, stop_gradient
    from onnxscript_ext.language.transformed.gradients import grad, jacobian, value_and_grad, vjp
    from onnxscript_ext.optimizer import optimize
    from onnxscript_ext.reports import draw, profile, to_source
    from onnxscript_ext.reports.drawing.picture import Drawing
    from onnxscript_ext.reports.profiling.totals import Profile
    from onnxscript_ext.shapes import analyze_shapes, infer_shapes, register_shape_rule
    from onnxscript_ext.shapes.analysis import ShapeAnalysis
    from onnxscript_ext.simplifier.driver import simplify
    from onnxscript_ext.simplifier.report import Note
    from onnxscript_ext.tensors.syntax.declared import TensorOrArray as Tensor
    from onnxscript_ext.transforms.streaming.driver import stream
    from onnxscript_ext.transforms.streaming.runner import Stream
    from onnxscript_ext.verifier.driver import verify

__all__ = [
    "Compiled",
    "ConversionError",
    "Drawing",
    "Error",
    "ModelWarning",
    "Note",
    "Profile",
    "Script",
    "ShapeAnalysis",
    "ShapeError",
    "Stream",
    "Tensor",
    "analyze_shapes",
    "cond",
    "custom_vjp",
    "draw",
    "from_onnx",
    "grad",
    "graph",
    "infer_shapes",
    "inline",
    "jacobian",
    "load",
    "optimize",
    "profile",
    "register_shape_rule",
    "rnn",
    "save",
    "scan",
    "script",
    "simplify",
    "stack",
    "stop_gradient",
    "stream",
    "to_source",
    "unroll",
    "value_and_grad",
    "verify",
    "vjp",
    "vmap",
    "while_loop",
]

# Imported at first use, so that the command starts fast and tools pay only for what they call.
_HOMES = {
    "files.loading": ("load",),
    "files.saving": ("save",),
    "language": ("cond", "graph", "inline", "scan", "script", "stack", "unroll", "while_loop"),
    "language.models.api": ("from_onnx",),
    "language.scripts.compiled": ("Compiled",),
    "language.scripts.script": ("Script",),
    "language.transformed.batching": ("vmap",),
    "language.transformed.gradients": ("grad", "jacobian", "value_and_grad", "vjp"),
    "language.transformed.custom": ("custom_vjp", "stop_gradient"),
    "tensors.tensor": ("Tensor",),
    "reports.drawing.picture": ("Drawing",),
    "reports.profiling.totals": ("Profile",),
    "shapes.analysis": ("ShapeAnalysis",),
    "simplifier.report": ("Note",),
    "optimizer": ("optimize",),
    "simplifier.driver": ("simplify",),
    "transforms.streaming.driver": ("stream",),
    "transforms.streaming.runner": ("Stream",),
    "verifier.driver": ("verify",),
    "reports": ("draw", "profile", "to_source"),
    "shapes": ("analyze_shapes", "infer_shapes", "register_shape_rule"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "rnn":
            return importlib.import_module(f"{__name__}.rnn")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
