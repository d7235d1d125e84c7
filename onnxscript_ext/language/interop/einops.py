"""Letting einops compute on tensors, through the Array API, without depending on it."""

from __future__ import annotations

import importlib
from typing import Any

from onnxscript_ext.control.entry import callee
from onnxscript_ext.numpy_api.registry import if_any_tensor

_MODULES = ("einops.einops", "einops.packing")
_IN_ARRAY_API = ("rearrange", "reduce", "repeat", "pack", "unpack")


def counterpart(function: Any) -> Any:
    """What to call in place of a function of einops'; None for anything else."""
    if not callable(function) or getattr(function, "__module__", None) not in _MODULES:
        return None
    if hasattr(function, "cache_info"):  # A size that is known only at run time is no key.
        return if_any_tensor(function, function.__wrapped__)
    if getattr(function, "__name__", None) not in _IN_ARRAY_API:
        return None
    general = getattr(importlib.import_module("einops.array_api"), function.__name__)
    return if_any_tensor(function, callee(general))
