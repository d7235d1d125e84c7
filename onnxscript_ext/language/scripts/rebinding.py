"""Warning that a decorated function still sees the old value of a name that was rebound."""

from __future__ import annotations

from collections.abc import Mapping
from types import CellType, FunctionType
from typing import Any

import numpy as np

from onnxscript_ext.bytecode import PREFIX, lines_that_read
from onnxscript_ext.effects.snapshots import read_cell
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.tensors.messages.cautions import warn

_MAX_BYTES_COMPARED = 2**20  # The comparison is made at every call.


def warn_of_rebound(
    function: FunctionType, kept_globals: Mapping[str, Any], kept_cells: Mapping[str, CellType]
) -> None:
    """Warn at each line that reads a free name whose value is no longer the one that was kept."""
    code, scope = function.__code__, function.__globals__
    for name, old in kept_globals.items():
        if scope.get(name, old) is not old:
            _warn(function, name, old, scope[name])
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        old = read_cell(kept_cells[name], None)
        if (new := read_cell(cell, old)) is not old:
            _warn(function, name, old, new)


def _warn(function: FunctionType, name: str, old: Any, new: Any) -> None:
    code = function.__code__
    lines = lines_that_read(code, name, name in code.co_freevars)
    if name.startswith(PREFIX) or not lines or _agree(old, new):
        return
    if getattr(new, "function", None) is function:  # It calls itself, and was defined again.
        return
    for line in lines:
        warn(
            f"`{name}` was rebound after `{code.co_name}` was decorated, which still sees the "
            "old value, as in onnxscript",
            f"To keep the old value, make it a default argument: {name}={name}.",
            "To use the new one, decorate the function again.",
            at=SourceLine(code.co_filename, line, code.co_name),
        )


def _agree(old: Any, new: Any) -> bool:
    """Whether the two values are sure to give the same results."""
    if callable(old) and callable(new):  # One may be the other with a decorator of ours.
        return getattr(old, "function", old) is getattr(new, "function", new)
    if type(old) is not type(new):
        return False
    if isinstance(old, np.ndarray | np.generic):
        alike = (old.shape, old.dtype) == (new.shape, new.dtype)
        return alike and old.nbytes <= _MAX_BYTES_COMPARED and old.tobytes() == new.tobytes()
    if isinstance(old, tuple):
        pairs = zip(old, new, strict=False)
        return len(old) == len(new) and all(a is b or _agree(a, b) for a, b in pairs)
    return isinstance(old, int | float | str | bytes | range) and old == new
