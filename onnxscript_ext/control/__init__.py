"""Branches and loops on tensors, and the interpreter and tracing that transforms are made of."""

from onnxscript_ext.control import graph_attributes  # It registers If, Loop, Scan and SequenceMap.

__all__ = ["graph_attributes"]
