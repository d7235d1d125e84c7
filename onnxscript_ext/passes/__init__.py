"""Rewriting models: `simplify`, `optimize`, and `verify` to check either."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxscript_ext.passes.loops import optimize
    from onnxscript_ext.passes.simplifier import simplify
    from onnxscript_ext.passes.verification import verify

__all__ = ["optimize", "simplify", "verify"]

# Imported at first use, so that `simplify` does not pay for the loop optimiser.
_HOMES = {"optimize": "loops", "simplify": "simplifier", "verify": "verification"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
