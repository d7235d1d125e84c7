"""Finding, before a function runs, the objects that its calls name."""

from __future__ import annotations

import ast
import builtins
import collections
import contextlib
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from onnxscript import values

from onnxscript_ext.bytecode import nested_codes
from onnxscript_ext.control.api import cond, scan, stack, while_loop

_TAKE_BODIES = ("If", "Loop", "Scan", "SequenceMap")
_MAKERS = (np.full, np.full_like, np.ones, np.ones_like, np.zeros, np.zeros_like)


class Callees:
    """Answers questions about a function's calls, going by what its free names hold now."""

    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        own = dict.fromkeys(n for c in nested_codes(code) for n in c.co_varnames + c.co_cellvars)
        cells: dict[str, Any] = dict.fromkeys(code.co_freevars)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It is not bound yet.
                cells[name] = cell.cell_contents
        self._scope: Mapping[str, Any] = collections.ChainMap(
            own, cells, function.__globals__, vars(builtins)
        )

    def keeps_no_argument(self, call: ast.Call) -> bool:
        """Whether the callee is known to be done with a lambda or generator when it returns."""
        called = call.func
        if isinstance(called, ast.Attribute) and called.attr in _TAKE_BODIES:
            return isinstance(self._find(called.value), values.Opset)
        ours = (cond, scan, stack, while_loop)
        return self._is_among(called, *ours, all, any, list, max, min, sum, tuple)

    def reads_variables(self, call: ast.Call) -> bool:
        """Whether the callee looks into its caller's frame, which the rewrite would change."""
        if call.args:
            return len(call.args) == 1 and self._is_among(call.func, eval, exec)
        return self._is_among(call.func, dir, locals, vars)

    def fills_fresh_array(self, call: ast.Call) -> bool:
        """Whether a ufunc is given an ``out`` that is made on the spot."""
        out = next((keyword.value for keyword in call.keywords if keyword.arg == "out"), None)
        is_fresh = isinstance(out, ast.Call) and self._is_among(out.func, *_MAKERS)
        return is_fresh and isinstance(self._find(call.func), np.ufunc)

    def _is_among(self, called: ast.expr, *functions: Any) -> bool:
        found = self._find(called)
        return any(found is function for function in functions)

    def _find(self, node: ast.expr) -> Any:
        """What a free name or a module's attribute holds; None if only the run can show it."""
        if isinstance(node, ast.Attribute):
            owner = self._find(node.value)
            return getattr(owner, node.attr, None) if isinstance(owner, ModuleType) else None
        return self._scope.get(node.id) if isinstance(node, ast.Name) else None
