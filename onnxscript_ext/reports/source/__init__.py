"""Printing a model as Python."""

from onnxscript_ext.reports.source.module import to_source

__all__ = ["to_source"]
