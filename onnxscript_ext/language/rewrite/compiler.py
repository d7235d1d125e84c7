"""From a function's source to the code of its rewritten form."""

from __future__ import annotations
import __future__

import ast
from dataclasses import dataclass
from types import CodeType
from typing import Any

from onnxscript_ext.bytecode import PREFIX, nested_codes
from onnxscript_ext.language.rewrite.callees import Callees
from onnxscript_ext.language.rewrite.names import HOOKS
from onnxscript_ext.language.rewrite.nodes import at, statements_in
from onnxscript_ext.language.rewrite.source import Source
from onnxscript_ext.language.rewrite.transform import RewriteOptions, rewrite_function

_FUNCTION = PREFIX + "function"


@dataclass(frozen=True)
class Rewritten:
    code: CodeType
    text: str
    returned: Any
    """The variables that `return` names: a name, None, or a nested tuple of those."""


def compile_rewritten(
    source: Source, callees: Callees, *, is_helper: bool = False
) -> Rewritten | None:
    """Rewrite and compile a function. None if the lines turn out not to hold it."""
    tree = source.parse()
    if tree is None:
        return None
    original, text = source.code, source.text(tree)
    returns = [s.value for s in statements_in(tree.body) if isinstance(s, ast.Return)]
    returned = _common_names([_names(value) for value in returns])
    rewrite_function(tree, RewriteOptions(callees, is_helper, may_yield="yield" in text))
    flags = original.co_flags & __future__.annotations.compiler_flag
    module = compile(_enclosed(tree, original), original.co_filename, "exec", flags, True)
    code = next(code for code in nested_codes(module) if code.co_name == _FUNCTION)
    return Rewritten(_renamed(code, original), text, returned)


def _names(value: ast.expr | None) -> Any:
    if isinstance(value, ast.Tuple) and not any(isinstance(e, ast.Starred) for e in value.elts):
        return tuple(map(_names, value.elts))
    return value.id if isinstance(value, ast.Name) else None


def _common_names(candidates: list[Any]) -> Any:
    """The names on which every `return` agrees."""
    if all(isinstance(c, tuple) for c in candidates) and len(set(map(len, candidates))) == 1:
        return tuple(_common_names(list(column)) for column in zip(*candidates, strict=True))
    return candidates[0] if len(set(candidates)) == 1 else None


def _enclosed(tree: ast.FunctionDef, original: CodeType) -> ast.Module:
    """Wrap the function in one that binds its free variables, and in its class if that matters."""
    where = at(tree)
    definition: ast.stmt = ast.FunctionDef(_FUNCTION, tree.args, tree.body, [], **where)
    names = {n for code in nested_codes(original) for n in _names_in(code)}
    for owner in original.co_qualname.split(".")[:-1]:
        mangled = f"_{owner.lstrip('_')}__"
        if any(name.startswith(mangled) for name in names):
            # With more underscores it mangles alike, and hides no variable.
            definition = ast.ClassDef(f"___{owner}", [], [], [definition], [], **where)
    free = [ast.arg(name, **where) for name in (*original.co_freevars, HOOKS)]
    parameters = ast.arguments([], free, None, [], [], None, [])
    return ast.Module([ast.FunctionDef(PREFIX, parameters, [definition], [], **where)], [])


def _names_in(code: CodeType) -> tuple[str, ...]:
    return code.co_names + code.co_varnames + code.co_cellvars + code.co_freevars


def _renamed(code: CodeType, owner: CodeType) -> CodeType:
    """Give blocks the name of their function, so that tracebacks and debuggers show that."""
    if not code.co_name.startswith(PREFIX):
        owner = code
    constants = tuple(_renamed(c, owner) if isinstance(c, CodeType) else c for c in code.co_consts)
    qualname = owner.co_qualname.rpartition(f"{_FUNCTION}.<locals>.")[2]
    return code.replace(co_name=owner.co_name, co_qualname=qualname, co_consts=constants)
