"""Converting the undecorated functions that a script calls.

A converted helper is the rewritten code on the original's own globals, cells and defaults. So it
looks its free names up at the call, and what it assigns to them is seen by all.
"""

from __future__ import annotations

import ast
import functools
import sys
import weakref
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from onnxscript_ext.control.entry import callee
from onnxscript_ext.language.rewrite.callees import Callees
from onnxscript_ext.language.rewrite.compiler import compile_rewritten
from onnxscript_ext.language.rewrite.names import HOOKS
from onnxscript_ext.language.rewrite.source import find_source

_LEFT_ALONE = {
    *sys.stdlib_module_names,
    *("ml_dtypes", "numpy", "scipy", "torch", "_pytest"),
    *("onnx", "onnx_ir", "onnxruntime", "onnxscript", "onnxscript_ext"),
}
_DISPATCHER = functools.singledispatch(repr).__code__  # type: ignore[attr-defined]

FOR_HELPERS = ModuleType(__name__)
"""The hooks of an undecorated function, which leave to Python all that it can do.

They convert the helpers that they meet, so `hooks` stands above this module and fills them in.
"""

_codes: dict[int, CodeType | None] = {}
"""The rewritten code by the id of the original, because equal code may be of another file."""


def converted(function: Any) -> Any:
    """Any callable with the user's Python in it converted; itself if there is none to convert."""
    kind = type(function)
    if kind is FunctionType:
        return _function(function)
    if kind is MethodType:
        inner = converted(function.__func__)
        return function if inner is function.__func__ else MethodType(inner, function.__self__)
    if kind is functools.partial:
        inner = callee(function.func)
        return functools.partial(inner, *function.args, **function.keywords)
    if kind is staticmethod:
        return converted(function.__func__)
    if call := special_method(function, "__call__"):
        call.__func__.__name__ = getattr(function, "__name__", kind.__name__)  # It names a body.
        return call
    if isinstance(function, type) and kind.__call__ is type.__call__:
        return _constructor(function)
    return function


def special_method(owner: Any, name: str) -> Any:
    """The converted method that Python would take from the owner's class, or None."""
    member = _member(type(owner), name)
    inner = _function(member) if type(member) is FunctionType else member
    return None if inner is member else MethodType(inner, owner)


def property_getter(owner: Any, name: str) -> Callable[[Any], Any] | None:
    """The converted function behind ``owner.name``, if that is a property of the user's."""
    member = _member(type(owner), name)
    if type(member) is not property or hasattr(type(owner), "__getattr__"):
        return None
    getter = converted(member.fget)
    return None if getter is member.fget else getter


def _member(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return None


def _constructor(kind: Any) -> Any:
    """A class, as a function that does what calling it does with a converted ``__init__``."""
    if converted(kind.__init__) is kind.__init__:
        return kind

    def construct(*args: Any, **kwargs: Any) -> Any:
        made = kind.__new__(kind, *args, **kwargs)
        if isinstance(made, kind):
            converted(made.__init__)(*args, **kwargs)
        return made

    return construct


def _function(function: FunctionType) -> Any:
    original = function.__code__
    if original is _DISPATCHER:
        return _dispatcher(function)
    # Not `__module__`, which `functools.wraps` copies to a wrapper from elsewhere.
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package in _LEFT_ALONE or HOOKS in original.co_freevars:
        return function
    if id(original) not in _codes:
        _codes[id(original)] = _rewritten_code(function)
        weakref.finalize(original, _codes.pop, id(original), None)
    code = _codes[id(original)]
    if code is None:
        return function
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    cells[HOOKS] = CellType(FOR_HELPERS)
    closure = tuple(cells[name] for name in code.co_freevars)
    new: Any = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, closure
    )
    new.__kwdefaults__ = function.__kwdefaults__
    new.__wrapped__ = function  # Signatures and snapshots go on to the original.
    return new


def _rewritten_code(function: FunctionType) -> CodeType | None:
    """None for a function that must be called as it is."""
    source = find_source(function)
    tree = source.parse() if source else None
    if source is None or tree is None:
        return None
    callees = Callees(function)
    if any(isinstance(n, ast.Call) and callees.reads_variables(n) for n in ast.walk(tree)):
        return None
    rewritten = compile_rewritten(source, callees, is_helper=True)
    return rewritten.code if rewritten else None


def _dispatcher(function: Any) -> Any:
    """A `functools.singledispatch` function, which must go by the type that a script sees."""

    @functools.wraps(function)
    def dispatch(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        chosen = function.dispatch(callee(type)(first))
        return callee(chosen)(first, *args, **kwargs)

    return dispatch
