"""Reading dimensions as exporters write them, in one pass and without recursion."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from onnxscript_ext.dims.algebra import MAX_FORMULA_LENGTH, Dim, broadcast, maximum, minimum, symbol
from onnxscript_ext.dims.expr import PLAIN_NAME, FormulaTooLarge, terms_of

_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<number>[0-9]{{1,200}}(?:\.[0-9]{{1,30}})?)
    | (?P<name>{PLAIN_NAME.pattern})(?P<call>\s*\()?
    | `(?P<quoted>(?:[^`]|``)++)`
    | (?P<sign>//|\*\*|[-+*/%(),])
    )""",
    re.VERBOSE,
)
_MAX_POWER = 16
_MAX_ARGUMENTS = 64


class _Ratio(NamedTuple):
    """A fraction of two dimensions.

    SymPy writes ``floor(H/2 - 1/2)``, so the parts of a formula need not be integers.
    """

    top: Dim
    bottom: Dim = 1

    def floor(self) -> Dim:
        return self.top // self.bottom


def _add(a: _Ratio, b: _Ratio) -> _Ratio:
    if a.bottom == b.bottom:
        return _Ratio(a.top + b.top, a.bottom)
    return _Ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom)


def _negate(a: _Ratio) -> _Ratio:
    return _Ratio(-a.top, a.bottom)


def _multiply(a: _Ratio, b: _Ratio) -> _Ratio:
    return _Ratio(a.top * b.top, a.bottom * b.bottom)


def _divide(a: _Ratio, b: _Ratio) -> _Ratio:
    if b.top == 0:
        raise ValueError("division by zero")
    return _multiply(a, _Ratio(b.bottom, b.top))


def _floor_divide(a: _Ratio, b: _Ratio) -> _Ratio:
    return _Ratio(_divide(a, b).floor())


def _ceiling(a: _Ratio) -> _Ratio:
    return _Ratio(-_negate(a).floor())


def _modulo(a: _Ratio, b: _Ratio) -> _Ratio:
    return _add(a, _negate(_multiply(b, _floor_divide(a, b))))


def _power(base: _Ratio, exponent: _Ratio) -> _Ratio:
    if exponent.bottom != 1 or not isinstance(exponent.top, int):
        raise ValueError("the exponent is no whole number")
    if not 0 <= exponent.top <= _MAX_POWER:
        raise ValueError("the exponent is out of range")
    return functools.reduce(
        lambda a, _: _checked(_multiply(a, base)), range(exponent.top), _Ratio(1)
    )


def _choosing(pick: Callable[..., Dim]) -> Callable[..., _Ratio]:
    def apply(*args: _Ratio) -> _Ratio:
        bottoms = [arg.bottom for arg in args if isinstance(arg.bottom, int)]
        if len(bottoms) != len(args) or len(args) > _MAX_ARGUMENTS:
            raise ValueError("the arguments cannot be compared")
        scale = math.lcm(*bottoms)
        return _Ratio(pick(*(arg.top * (scale // arg.bottom) for arg in args)), scale)

    return apply


# Each with its precedence.
_OPERATORS: dict[str, tuple[int, Callable[[_Ratio, _Ratio], _Ratio]]] = {
    "+": (1, _add),
    "-": (1, lambda a, b: _add(a, _negate(b))),
    "*": (2, _multiply),
    "/": (2, _divide),
    "//": (2, _floor_divide),
    "%": (2, _modulo),
    "negate": (3, lambda _, b: _negate(b)),
    "**": (4, _power),
}
# Each with its number of arguments, or None for any. The nameless one is a plain parenthesis.
_FUNCTIONS: dict[str, tuple[int | None, Callable[..., _Ratio]]] = {
    "": (1, lambda a: a),
    "floor": (1, lambda a: _Ratio(a.floor())),
    "ceil": (1, _ceiling),
    "ceiling": (1, _ceiling),
    "abs": (1, lambda a: _choosing(maximum)(a, _negate(a))),
    "mod": (2, _modulo),
    "pythonmod": (2, _modulo),
    "floordiv": (2, _floor_divide),
    "ceildiv": (2, lambda a, b: _ceiling(_divide(a, b))),
    "max": (None, _choosing(maximum)),
    "min": (None, _choosing(minimum)),
    "broadcast": (None, _choosing(broadcast)),
}


def parse_dim(text: str) -> Dim | None:
    """The dimension that a file means by ``text``. Text that is no formula is a name.

    None for a blank, ``?``, ``*``, ``None`` and a negative number: all stand for an unknown size.
    """
    if text.strip() in ("", "?", "*", "None"):
        return None
    dim = parse_formula(text)
    if dim is None or (isinstance(dim, int) and dim >= 2**63):
        return symbol(text)
    return None if isinstance(dim, int) and dim < 0 else dim


def parse_formula(text: str) -> Dim | None:
    """The value of an integer formula; None if the text is not one, or is too large."""
    if PLAIN_NAME.fullmatch(text):
        return symbol(text)
    try:
        value = _evaluate(_tokens(text.strip()))
    except (ValueError, ZeroDivisionError, FormulaTooLarge):
        return None
    whole = value.floor()  # A size is whole, so `H/2` says that H is even.
    return None if isinstance(whole, int) and whole * value.bottom != value.top else whole


def _tokens(text: str) -> Iterator[_Ratio | str]:
    """Split the text into operands, signs, and openings such as ``(`` and ``max(``."""
    position = 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None:
            raise ValueError("not a token")
        position = match.end()
        if match["number"]:
            whole, _, fraction = match["number"].partition(".")
            yield _checked(_Ratio(int(whole + fraction), 10 ** len(fraction)))
        elif match["call"]:
            yield match["name"].lower() + "("
        elif match["name"]:
            yield _Ratio(symbol(match["name"]))
        elif match["quoted"]:
            name = match["quoted"].replace("``", "`")
            if parse_dim(name) != symbol(name):
                raise ValueError("alone, the name would be read as something else")
            yield _Ratio(symbol(name))
        else:
            yield match["sign"]


def _evaluate(tokens: Iterator[_Ratio | str]) -> _Ratio:
    """Compute the value of the tokens, by Dijkstra's shunting-yard algorithm."""
    values: list[_Ratio] = []
    pending: list[str] = []
    first_arguments: list[int] = []  # For each open parenthesis, where its values start.

    def reduce(precedence: int) -> None:
        while pending and pending[-1] in _OPERATORS and _OPERATORS[pending[-1]][0] >= precedence:
            right = values.pop()
            values[-1] = _checked(_OPERATORS[pending.pop()][1](values[-1], right))

    wants_operand = True
    for token in tokens:
        if isinstance(token, _Ratio) and wants_operand:
            values.append(token)
            wants_operand = False
        elif isinstance(token, _Ratio):
            raise ValueError("an operator is missing")
        elif wants_operand:
            if token == "-":
                values.append(_Ratio(0))
                pending.append("negate")
            elif token.endswith("(") and token[:-1] in _FUNCTIONS:
                pending.append(token)
                first_arguments.append(len(values))
            elif token != "+":
                raise ValueError("an operand is missing")
        elif token in _OPERATORS:
            reduce(_OPERATORS[token][0] + (token == "**"))  # Powers group to the right.
            pending.append(token)
            wants_operand = True
        elif token in (",", ")") and first_arguments:
            reduce(0)
            wants_operand = token == ","
            if token == ")":
                count, function = _FUNCTIONS[pending.pop()[:-1]]
                first = first_arguments.pop()
                if count not in (None, len(values) - first):
                    raise ValueError("wrong number of arguments")
                values[first:] = [_checked(function(*values[first:]))]
        else:
            raise ValueError("a misplaced sign")
    if wants_operand or first_arguments:
        raise ValueError("the formula is not finished")
    reduce(0)
    return values[0]


def _checked(ratio: _Ratio) -> _Ratio:
    """The ratio in lowest terms. Bounding its size keeps the time for each token constant."""
    if ratio.bottom != 1:
        common = math.gcd(*(c for part in ratio for _, c in terms_of(part)))
        ratio = _Ratio(ratio.top // common, ratio.bottom // common)
    for part in ratio:
        length = part.bit_length() // 3 if isinstance(part, int) else part.length
        if length > 2 * MAX_FORMULA_LENGTH:
            raise ValueError("the formula is too large")
    return ratio
