"""The loop optimiser. ``driver.py`` has the order of the rewrites."""

from onnxscript_ext.optimizer.driver import optimize

__all__ = ["optimize"]
