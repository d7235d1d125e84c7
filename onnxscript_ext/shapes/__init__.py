"""Symbolic shape inference, for scripts and for any ONNX file."""

from onnxscript_ext.shapes.api import analyze_shapes, infer_shapes, register_shape_rule

__all__ = ["analyze_shapes", "infer_shapes", "register_shape_rule"]
