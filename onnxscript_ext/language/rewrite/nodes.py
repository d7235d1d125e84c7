"""Making syntax nodes that report the user's line."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from onnxscript_ext.bytecode import ITEM, PREFIX
from onnxscript_ext.language.rewrite.names import HOOKS

LOAD, STORE = ast.Load(), ast.Store()

Position = dict[str, Any]

_COMPOUND = (ast.If, ast.For, ast.While, ast.Try, ast.TryStar, ast.Match, ast.With)


def at(node: ast.stmt | ast.expr | ast.excepthandler) -> Position:
    """Where the node starts, as keywords for another."""
    line, column = node.lineno, node.col_offset
    return {"lineno": line, "end_lineno": line, "col_offset": column, "end_col_offset": column}


def load(name: str, where: Position) -> ast.Name:
    return ast.Name(name, LOAD, **where)


def constant(value: Any, where: Position) -> ast.Constant:
    return ast.Constant(value, **where)


def assign(name: str, value: ast.expr, where: Position) -> ast.Assign:
    return ast.Assign([ast.Name(name, STORE, **where)], value, **where)


def provided(name: str, where: Position) -> ast.Attribute:
    """One of the things that `hooks` gives to rewritten code."""
    return ast.Attribute(ast.Name(HOOKS, LOAD, **where), PREFIX + name, LOAD, **where)


def hook(name: str, args: list[ast.expr], where: Position) -> ast.Call:
    """A call of one of the functions in `hooks`."""
    return ast.Call(provided(name, where), args, [], **where)


def refusal(reason: str, advice: str, where: Position) -> ast.stmt:
    """A statement that refuses."""
    return ast.Expr(
        hook("refuse", [constant(reason, where), constant(advice, where)], where), **where
    )


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements that a compound statement runs in its own frame."""
    if not isinstance(statement, _COMPOUND):
        return []
    if isinstance(statement, ast.If | ast.For | ast.While):
        return [statement.body, statement.orelse]
    if isinstance(statement, ast.Try | ast.TryStar):
        handlers = [handler.body for handler in statement.handlers]
        return [statement.body, *handlers, statement.orelse, statement.finalbody]
    if isinstance(statement, ast.Match):
        return [case.body for case in statement.cases]
    return [statement.body]


def statements_in(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements at every depth, but not those of nested functions and classes."""
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from statements_in(inner)


def block_parameters(where: Position) -> ast.arguments:
    """The one optional parameter, by which the frame of a block is known."""
    return ast.arguments([], [ast.arg(ITEM, **where)], None, [], [], None, [constant(None, where)])


def later(value: ast.expr) -> ast.Lambda:
    """A function that computes the expression."""
    where = at(value)
    return ast.Lambda(block_parameters(where), value, **where)
