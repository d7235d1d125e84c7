"""Ways to look at a model or a script: its cost, a picture, and Python source."""

from onnxscript_ext.reports.drawing.picture import draw
from onnxscript_ext.reports.profiling.profiler import profile
from onnxscript_ext.reports.source import to_source

__all__ = ["draw", "profile", "to_source"]
