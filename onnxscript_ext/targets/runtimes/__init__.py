"""The runtimes. Each is a module here that has its name and defines ``TARGET``."""

from __future__ import annotations

import importlib
import pkgutil

from onnxscript_ext.errors import Error
from onnxscript_ext.spelling import offer
from onnxscript_ext.targets.target import Target

NAMES = sorted(module.name for module in pkgutil.iter_modules(__path__))


def target_named(name: str | None) -> Target:
    """The runtime that a user's ``runtime=`` stands for."""
    if name is not None and name not in NAMES:
        raise Error(f"there is no runtime {name!r}; {offer(str(name), NAMES, 'runtimes')}")
    target: Target = importlib.import_module(f"{__name__}.{name or 'onnxruntime'}").TARGET
    return target
