"""Building Python's syntax trees, and printing them in lines of a readable length.

Text from a model only ever enters a tree as a checked identifier or as a constant.
"""

from __future__ import annotations

import ast
import functools
import keyword
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

_WIDTH = 100
_INDENT = "    "


def is_identifier(text: str) -> bool:
    """Whether Python reads this text as this very name."""
    plain = text.isidentifier() and not keyword.iskeyword(text) and not text.startswith("__")
    return plain and unicodedata.normalize("NFKC", text) == text


def identifier_for(text: str, fallback: str, longest: int = 60) -> str:
    """The text if it is a name, else a name made of its last words."""
    if is_identifier(text) and text != "_":
        return text
    name = "_".join(re.findall("[A-Za-z0-9]+", text.removesuffix("_output_0")))
    if len(name) > longest:
        name = name[-longest - 1 :].split("_", 1)[-1]
    return name if is_identifier(name) else f"{fallback}_{name}".rstrip("_")


def dotted(path: str) -> ast.expr:
    """The expression for a dotted name that is known to be valid, such as ``np.float32``."""
    first, *rest = path.split(".")
    start: ast.expr = ast.Name(first)
    return functools.reduce(ast.Attribute, rest, start)


def call(function: str | ast.expr, *args: ast.expr, **keywords: ast.expr) -> ast.Call:
    """A call with keywords of our own."""
    return call_with(dotted(function) if isinstance(function, str) else function, args, keywords)


def call_with(
    function: ast.expr, args: Iterable[ast.expr], keywords: Mapping[str, ast.expr]
) -> ast.Call:
    """A call whose keywords may be any text."""
    named = [ast.keyword(name, value) for name, value in keywords.items() if is_identifier(name)]
    if odd := [name for name in keywords if not is_identifier(name)]:
        table = ast.Dict([ast.Constant(name) for name in odd], [keywords[name] for name in odd])
        named.append(ast.keyword(None, table))
    return ast.Call(function, list(args), named)


def literal(value: Any) -> ast.expr:
    """A number, a string, None, or nested lists of those."""
    if isinstance(value, list | tuple):
        return ast.List([literal(item) for item in value])
    if isinstance(value, complex):
        return call("complex", literal(value.real), literal(value.imag))
    if isinstance(value, float) and math.isnan(value):
        return dotted("np.nan")
    if isinstance(value, int | float) and math.copysign(1, value) < 0:
        return ast.UnaryOp(ast.USub(), literal(-value))
    return dotted("np.inf") if value == math.inf else ast.Constant(value)


def assign(names: Sequence[str], value: ast.expr, *, unpack: bool = False) -> ast.Assign:
    """The statement ``a, b = value``."""
    targets: list[ast.expr] = [ast.Name(name) for name in names]
    return ast.Assign([ast.Tuple(targets) if unpack or len(names) > 1 else targets[0]], value)


def function(
    name: str,
    decorator: ast.expr,
    parameters: list[ast.arg],
    body: list[ast.stmt],
    returns: ast.expr | None = None,
) -> ast.FunctionDef:
    """A decorated function."""
    arguments = ast.arguments([], parameters, None, [], [], None, [])
    return ast.FunctionDef(name, arguments, body, [decorator], returns)


def text_of(node: ast.AST) -> str:
    """Print an expression or a simple statement on one line."""
    text: str = _astor()(node)
    return text.strip()


def lines_of(statement: ast.stmt, indent: str = "") -> Iterator[str]:
    """Print a statement. Where a line is too long, its outermost brackets are opened."""
    if isinstance(statement, ast.FunctionDef):
        yield from _function_lines(statement, indent)
    elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
        if isinstance(statement, ast.AnnAssign):
            head = f"{_inner(statement.target)}: {_inner(statement.annotation)}"
        else:
            head = _bare(statement.targets[0])
        yield from _wrapped(f"{head} = ", statement.value, "", indent)
    elif isinstance(statement, ast.Return) and statement.value is not None:
        flat = f"{indent}return {_bare(statement.value)}"
        fits = len(flat) <= _WIDTH
        yield from [flat] if fits else _wrapped("return ", statement.value, "", indent)
    else:
        yield indent + text_of(statement)


@functools.cache
def _astor() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # It asks for ast.Num and the like.
        import astor

    class Printer(astor.SourceGenerator):  # type: ignore[misc]
        def visit_Subscript(self, node: ast.Subscript) -> None:
            self.write(node.value, "[", _bare(node.slice), "]")  # Not FLOAT[(2, 3)].

    options = {"pretty_string": _quoted, "pretty_source": "".join}
    return functools.partial(astor.to_source, source_generator_class=Printer, **options)


def _quoted(text: str, *args: Any, **kwargs: Any) -> str:
    spelt = repr(text)
    return spelt if '"' in text or "'" in text else f'"{spelt[1:-1]}"'


def _inner(node: ast.expr | ast.keyword | ast.arg) -> str:
    """Print an expression, or one part of a bracketed list."""
    if isinstance(node, ast.keyword):
        return _prefix(node) + _inner(node.value)
    if isinstance(node, ast.arg):
        return node.arg + ("" if node.annotation is None else f": {_inner(node.annotation)}")
    return text_of(ast.List([node]))[1:-1]  # Alone, astor would put most in parentheses.


def _bare(node: ast.expr) -> str:
    """Print the expression, without the parentheses of a tuple."""
    if isinstance(node, ast.Tuple) and len(node.elts) > 1:
        return ", ".join(map(_inner, node.elts))
    return _inner(node)


def _prefix(argument: ast.keyword) -> str:
    return "**" if argument.arg is None else f"{argument.arg}="


def _wrapped(head: str, node: ast.expr | ast.keyword, tail: str, indent: str) -> Iterator[str]:
    if isinstance(node, ast.keyword):
        head, node = head + _prefix(node), node.value
    flat = f"{indent}{head}{_inner(node)}{tail}"
    parts: Sequence[ast.expr | ast.keyword]
    if len(flat) <= _WIDTH or not isinstance(node, ast.Call | ast.List | ast.Tuple):
        yield flat
        return
    if isinstance(node, ast.Call):
        opening, parts, closing = f"{_inner(node.func)}(", [*node.args, *node.keywords], ")"
    else:
        parts = node.elts
        opening, closing = ("[", "]") if isinstance(node, ast.List) else ("(", ")")
    yield f"{indent}{head}{opening}"
    if all(isinstance(part, ast.Constant | ast.UnaryOp | ast.Name) for part in parts):
        yield from _filled(map(_inner, parts), indent + _INDENT)
    else:
        for part in parts:
            yield from _wrapped("", part, ",", indent + _INDENT)
    yield f"{indent}{closing}{tail}"


def _filled(items: Iterable[str], indent: str) -> Iterator[str]:
    line = ""
    for item in items:
        if line and len(indent) + len(line) + len(item) + 1 > _WIDTH:
            yield indent + line.rstrip()
            line = ""
        line += f"{item}, "
    yield indent + line.rstrip()


def _function_lines(node: ast.FunctionDef, indent: str) -> Iterator[str]:
    yield from _wrapped("@", node.decorator_list[0], "", indent)
    parameters = [_inner(parameter) for parameter in node.args.args]
    tail = "):" if node.returns is None else f") -> {_inner(node.returns)}:"
    flat = f"{indent}def {node.name}({', '.join(parameters)}{tail}"
    if len(flat) <= _WIDTH or not parameters:
        yield flat
    else:
        yield f"{indent}def {node.name}("
        yield from (f"{indent}{_INDENT}{parameter}," for parameter in parameters)
        yield indent + tail
    for index, statement in enumerate(node.body):
        neighbours = node.body[index - 1 : index + 1] if index else ()
        if any(isinstance(each, ast.FunctionDef) for each in neighbours):
            yield ""
        yield from lines_of(statement, indent + _INDENT)
