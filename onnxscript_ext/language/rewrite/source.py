"""Finding the source of a function, exactly as it was compiled."""

from __future__ import annotations

import ast
import copy
import functools
import linecache
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType

from onnxscript_ext.bytecode import nested_codes

_IMPORTED_AT = time.time()
_PYTEST_ASSERTS = "@pytest_ar"  # pytest compiles tests from a tree of its own.


@dataclass(frozen=True)
class Source:
    """The lines of the file that a function was defined in."""

    code: CodeType
    lines: list[str]

    @functools.cached_property
    def last_line(self) -> int:
        """The last line that any of its instructions comes from."""
        codes = nested_codes(self.code)
        return max(line or 0 for code in codes for _, _, line in code.co_lines())

    def parse(self) -> ast.FunctionDef | None:
        """A new syntax tree of the function, with the file's line numbers."""
        if self.code.co_name == "<lambda>":
            return self._parse_lambda()
        for end in self._possible_ends():
            text = "".join(self.lines[self.code.co_firstlineno - 1 : end])
            # Indented code parses as the body of an `if`. Dedenting it would change its strings.
            opening = "if 1:\n" if text[:1] in " \t" else ""
            padding = "\n" * (self.code.co_firstlineno - 1 - bool(opening))
            if tree := parse_text(padding + opening + text):
                first = tree.body[0].body[0] if isinstance(tree.body[0], ast.If) else tree.body[0]
                matches = isinstance(first, ast.FunctionDef) and first.name == self.code.co_name
                return first if isinstance(first, ast.FunctionDef) and matches else None
        return None

    def text(self, tree: ast.FunctionDef) -> str:
        """The lines of the function that ``parse`` gave."""
        return "".join(self.lines[self.code.co_firstlineno - 1 : tree.end_lineno])

    def _possible_ends(self) -> Iterator[int]:
        """Each line after the code's last that is indented no more than the definition."""
        first = self.lines[self.code.co_firstlineno - 1]
        margin = len(first) - len(first.lstrip())
        for number in range(max(self.last_line, self.code.co_firstlineno), len(self.lines)):
            line = self.lines[number]
            if line[: margin + 1].strip() and not line.lstrip().startswith("#"):
                yield number
        yield len(self.lines)

    def _parse_lambda(self) -> ast.FunctionDef | None:
        """Parse the lambda as a function definition.

        Lambdas on one line are told apart by the columns of their instructions.
        """
        spans = [
            ((line, column), (end_line, end_column))
            for line, end_line, column, end_column in self.code.co_positions()
            if line and end_line and column is not None and end_column
        ]
        candidates = [
            node
            for node in _lambdas_in("".join(self.lines))
            if node.lineno == self.code.co_firstlineno
            if any((node.body.lineno, node.body.col_offset) <= start for start, _ in spans)
            if all(_within(node, *span) for span in spans)
        ]
        if not candidates:
            return None
        found = copy.deepcopy(candidates[-1])  # The innermost: ast.walk goes breadth first.
        result = ast.copy_location(ast.Return(found.body), found.body)
        return ast.copy_location(ast.FunctionDef("_", found.args, [result], []), found)


@functools.lru_cache(maxsize=8)
def _lambdas_in(text: str) -> list[ast.Lambda]:
    return [
        node for node in ast.walk(parse_text(text) or ast.Pass()) if isinstance(node, ast.Lambda)
    ]


def _within(node: ast.expr, start: tuple[int, int], end: tuple[int, int]) -> bool:
    last = (node.end_lineno or 0, node.end_col_offset or 0)
    return (node.lineno, node.col_offset) <= start and end <= last


def parse_text(text: str) -> ast.Module | None:
    """The syntax tree, or None if the text is not Python."""
    try:
        return ast.parse(text)
    except SyntaxError:
        return None


def find_source(function: FunctionType) -> Source | None:
    """Find the lines of the file that defines the function.

    Gives None for code from standard input or `exec`, and if the file has changed since.
    """
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines and hasattr(linecache, "_getlines_from_code"):  # The REPL of Python 3.13.3 on.
        lines = [line.rstrip("\n") + "\n" for line in linecache._getlines_from_code(code)]
    if len(lines) < code.co_firstlineno or not _is_current(function, lines):
        return None
    return Source(code, lines)


def _is_current(function: FunctionType, lines: list[str]) -> bool:
    """Whether the file still says what the function does. Editing it must not change a model."""
    code = function.__code__
    try:
        if os.stat(code.co_filename).st_mtime < _IMPORTED_AT or _is_being_imported(function):
            return True
    except (OSError, ValueError):  # A notebook's cell, or a module in an archive.
        return True
    if any(_PYTEST_ASSERTS in inner.co_names for inner in nested_codes(code)):
        return True
    compiled = _compiled("".join(lines), code.co_filename)
    return _fingerprint(code) in map(_fingerprint, compiled.get(code.co_firstlineno, ()))


def _is_being_imported(function: FunctionType) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and (
        frame.f_globals is not function.__globals__ or frame.f_code.co_name != "<module>"
    ):
        frame = frame.f_back
    return frame is not None and function.__globals__.get("__name__") != "__main__"


@functools.lru_cache(maxsize=4)
def _compiled(text: str, filename: str) -> dict[int, list[CodeType]]:
    by_line: dict[int, list[CodeType]] = {}
    try:
        module = compile(text, filename, "exec", dont_inherit=True)
    except SyntaxError:
        return by_line
    for code in nested_codes(module):
        by_line.setdefault(code.co_firstlineno, []).append(code)
    return by_line


def _fingerprint(code: CodeType) -> list[object]:
    return [
        (inner.co_code, inner.co_names, inner.co_varnames, _plain_constants(inner))
        for inner in nested_codes(code)
    ]


def _plain_constants(code: CodeType) -> list[object]:
    return [item for item in code.co_consts if not isinstance(item, CodeType)]
