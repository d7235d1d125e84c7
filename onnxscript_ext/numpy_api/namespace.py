"""The Array API's namespace of a tensor, by which libraries such as einops compute with it."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api.overloads import OVERLOADS
from onnxscript_ext.tensors.tensor import install_methods


class _Namespace(ModuleType):
    """A module of NumPy's, whose makers take tensors even in code that was not rewritten."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module.__name__)
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if isinstance(found, ModuleType):
            return _Namespace(found)
        is_plain_function = callable(found) and not isinstance(found, np.ufunc)
        return OVERLOADS.get(found, found) if is_plain_function else found


_NUMPY = _Namespace(np)

install_methods({"__array_namespace__": lambda self, *, api_version=None: _NUMPY, "device": "cpu"})
