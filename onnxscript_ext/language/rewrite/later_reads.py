"""Which variables a running function may still read, given the line that it is on."""

from __future__ import annotations

import ast
import collections
import copy
import functools
import linecache
from collections.abc import Iterator
from types import FrameType

from onnxscript_ext.bytecode import PREFIX
from onnxscript_ext.language.rewrite.jumps import lower_jumps
from onnxscript_ext.language.rewrite.liveness import Liveness
from onnxscript_ext.language.rewrite.names import RESULT
from onnxscript_ext.language.rewrite.nodes import blocks_of
from onnxscript_ext.language.rewrite.source import parse_text


def read_later(frame: FrameType) -> set[str]:
    """The names that the frame's function may read once its running call has returned."""
    lines = linecache.getlines(frame.f_code.co_filename, frame.f_globals)
    read = _read_in_lambdas if frame.f_code.co_name == "<lambda>" else _read_after_line
    return read("".join(lines), frame.f_lineno)


def read_after_store(frame: FrameType) -> set[str]:
    """The names that the frame's function may read once it has assigned to an item.

    The right side has been computed by then, and other targets may have their values already.
    """
    lines = linecache.getlines(frame.f_code.co_filename, frame.f_globals)
    return _read_after_line("".join(lines), frame.f_lineno, is_storing=True)


@functools.lru_cache(maxsize=1024)
def _read_in_lambdas(text: str, line: int) -> set[str]:
    lambdas = [node for node in _functions_in(text) if isinstance(node, ast.Lambda)]
    bodies = [node.body for node in lambdas if _spans(node, line)]
    return {name for body in bodies for name in _read_beside_calls(body)}


@functools.lru_cache(maxsize=1024)
def _read_after_line(text: str, line: int, *, is_storing: bool = False) -> set[str]:
    functions = [
        f for f in _functions_in(text) if isinstance(f, ast.FunctionDef) and _spans(f, line)
    ]
    live_after = _live_after(functions[-1]) if functions else {}
    here = [s for s in live_after if _spans(s, line) and not _sets_flag(s)]
    simple = [statement for statement in here if not blocks_of(statement)]
    if not simple:
        return {name for s in here if s.lineno == line for name in live_after[s]}
    more = _names_bound if is_storing else _read_beside_calls
    return {name for s in simple for name in live_after[s] | more(s)}


def _names_bound(statement: ast.stmt) -> set[str]:
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


@functools.lru_cache(maxsize=8)
def _functions_in(text: str) -> list[ast.FunctionDef | ast.Lambda]:
    """Outer functions come before those in them."""
    nodes = ast.walk(parse_text(text) or ast.Pass())
    return [node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda)]


class _Recording(Liveness):
    def __init__(self, function: ast.FunctionDef) -> None:
        self.live_after: dict[ast.stmt, set[str]] = {}
        super().__init__(function, lower_jumps(function), set(), lambda _: False)

    def _reached(self, statement: ast.stmt, live_out: set[str]) -> None:
        effects, live = self._of_statement(statement), live_out | self._always
        is_compound = bool(blocks_of(statement))
        self.live_after[statement] = live | effects.reads if is_compound else live - effects.kills


@functools.lru_cache(maxsize=64)
def _live_after(function: ast.FunctionDef) -> dict[ast.stmt, set[str]]:
    """For each statement, the names whose present values may be read after it."""
    return _Recording(copy.deepcopy(function)).live_after


def _spans(statement: ast.stmt | ast.expr, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or statement.lineno)


def _sets_flag(statement: ast.stmt) -> bool:
    name = getattr(statement.targets[0], "id", "") if isinstance(statement, ast.Assign) else ""
    return name.startswith(PREFIX) and name != RESULT


def _read_beside_calls(statement: ast.stmt | ast.expr) -> set[str]:
    """The names that the statement does more with than pass them to one call."""
    if isinstance(statement, ast.AugAssign):
        return set()
    readers = collections.defaultdict(set)
    for name, call in _reads(statement, None):
        readers[name].add(call)
    return {name for name, calls in readers.items() if None in calls or len(calls) > 1}


def _reads(node: ast.AST, call: ast.Call | None) -> Iterator[tuple[str, ast.Call | None]]:
    """Each name that is read, with the innermost call that it stands in."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node.id, call
    for child in ast.iter_child_nodes(node):
        yield from _reads(child, node if isinstance(node, ast.Call) else call)
