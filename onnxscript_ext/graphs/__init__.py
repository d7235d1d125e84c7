"""Helpers over onnx_ir that know nothing of shapes or of the language."""
