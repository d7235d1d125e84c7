"""The loop optimiser. ``optimizer.py`` has the order of the rewrites."""

from onnxscript_ext.passes.loops.optimizer import optimize

__all__ = ["optimize"]
