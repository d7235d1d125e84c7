"""Finding and rewriting the statements that change an array in place."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from onnxscript_ext.language.rewrite.names import PENDING
from onnxscript_ext.language.rewrite.nodes import (
    LOAD,
    STORE,
    assign,
    at,
    constant,
    hook,
    later,
    load,
    statements_in,
)

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.comprehension)
_NOT_ENTERED = (*_SCOPES, ast.Name, ast.Constant)  # The last two are leaves, and most nodes.
_CHANGING_FUNCTIONS = {"at", "copyto", "fill_diagonal", "put_along_axis", "putmask"}
_CHANGING_METHODS = {"fill", "sort"}


@dataclass
class PlaceRewriter:
    """Rewrites what a statement changes as a `statements.places.Place`."""

    _visit: Callable[[Any], Any]
    """Rewrites any other expression."""
    _variables: frozenset[str]

    def of(self, node: ast.expr) -> ast.expr:
        """Rewrite what is about to be changed, so that it also tells where it was found."""
        where = at(node)
        if isinstance(node, ast.Name) and node.id in self._variables:
            return hook("variable_place", [later(node), constant(node.id, where)], where)
        if isinstance(node, ast.Subscript):
            return ast.Subscript(self.of(node.value), self._visit(node.slice), LOAD, **where)
        if isinstance(node, ast.Attribute) and not node.attr.startswith("__"):
            args = [self.of(node.value), constant(node.attr, where)]
            return hook("attribute_place", args, where)
        return hook("place", [self._visit(node)], where)

    def changing_call(self, node: ast.Call, changed: ast.expr) -> ast.Call:
        """Rewrite ``np.add.at(x, ...)`` or ``x.fill(...)``, so that it gets the place of ``x``."""
        where, called = at(node), node.func
        if isinstance(called, ast.Attribute) and changed is called.value:
            args = [self.of(changed), constant(called.attr, where)]
            node.func = hook("changing_method", args, where)
        else:
            node.func = hook("changing", [self._visit(called), self.of(changed)], where)
            del node.args[0]
        node.args = [self._visit(arg) for arg in node.args]
        node.keywords = [self._visit(keyword) for keyword in node.keywords]
        return node


def changed_by(statement: ast.AST) -> ast.expr | None:
    """What a statement such as ``np.add.at(x, ...)`` or ``x.fill(0)`` may change, by its name."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call):
        return None
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    if isinstance(call.func, ast.Attribute) and name in _CHANGING_METHODS:
        return call.func.value
    is_known = name in _CHANGING_FUNCTIONS or ast.unparse(call.func) in ("np.put", "numpy.put")
    has_first = call.args and not isinstance(call.args[0], ast.Starred)
    return call.args[0] if is_known and has_first else None


def stored_roots(statement: ast.stmt) -> list[str]:
    """The variables whose items the statement changes, as ``a[i][j] = 0`` does those of ``a``."""
    roots: dict[str, None] = {}
    for node in _in_scope(statement):
        part = node if _is_item_target(node) else changed_by(node)
        while isinstance(part, ast.Subscript):
            part = part.value
        if isinstance(part, ast.Name):
            roots[part.id] = None
    return list(roots)


def assigned_names(function: ast.FunctionDef) -> set[str]:
    """The names that the function assigns or deletes."""
    names = (node for node in _in_scope(*function.body) if isinstance(node, ast.Name))
    return {name.id for name in names if not isinstance(name.ctx, ast.Load)}


def bound_names(function: ast.FunctionDef, assigned: set[str]) -> set[str]:
    """The function's parameters, and those of the ``assigned`` names that are its own."""
    outer = {n for s in statements_in(function.body) if isinstance(s, ast.Global) for n in s.names}
    return {*_parameters(function), *assigned} - outer


def rebound_parameters(function: ast.FunctionDef, assigned: set[str]) -> list[str]:
    """The parameters that may come to hold something other than their arguments."""
    inner = (s for s in statements_in(function.body) if isinstance(s, (*_SCOPES, ast.Nonlocal)))
    nodes = (node for statement in inner for node in ast.walk(statement))
    shared = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
    return [name for name in _parameters(function) if name in assigned or name in shared]


def one_at_a_time(node: ast.Assign) -> list[ast.stmt]:
    """An assignment to an item and other targets, as one statement for each; else nothing.

    Until its turn each value is in a variable, so that one which is a view can be found.
    """
    first, where = node.targets[0], at(node)
    is_single = len(node.targets) == 1 and not isinstance(first, ast.Tuple | ast.List)
    if is_single or not any(map(_is_item_target, _in_scope(*node.targets))):
        return []
    stem = f"{PENDING}{first.lineno}_{first.col_offset}_"
    if len(node.targets) > 1:
        steps: list[ast.stmt] = [assign(stem, node.value, where)]
        steps += (ast.Assign([target], load(stem, where), **where) for target in node.targets)
        return [*steps, ast.Delete([ast.Name(stem, ast.Del(), **where)], **where)]
    assert isinstance(first, ast.Tuple | ast.List)
    steps = [node]
    for index, target in enumerate(first.elts):
        name = f"{stem}{index}"
        variable = ast.Name(name, STORE, **where)
        if isinstance(target, ast.Starred):
            starred, target = target, target.value
            starred.value = variable
        else:
            first.elts[index] = variable
        steps.append(ast.Assign([target], load(name, where), **where))
        steps.append(ast.Delete([ast.Name(name, ast.Del(), **where)], **where))
    return steps


def _is_item_target(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)


def _parameters(function: ast.FunctionDef) -> list[str]:
    return [node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]


def _in_scope(*roots: ast.AST) -> Iterator[ast.AST]:
    """The nodes under these, but not those of nested functions, classes and comprehensions."""
    pending = list(reversed(roots))
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _NOT_ENTERED):
            pending += reversed(list(ast.iter_child_nodes(node)))
