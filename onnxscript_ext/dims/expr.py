"""The normal form of a dimension: an integer polynomial over atoms."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from onnxscript_ext.errors import Error

SIGNED = "_signed"
"""How the name of a symbol starts if the symbol may be negative.

The name must show it, because atoms are equal by their text, and proofs are cached across models.
"""

MAX_PRODUCT_TERMS = 10_000
PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")

AtomKind = Literal["symbol", "signed", "floor", "Max", "Min", "Broadcast"]


class FormulaTooLarge(Error):
    """Raised where multiplying out a formula would take too long."""


class Atom(str):
    """A factor that arithmetic cannot take apart: a symbol, a floor division or a choice.

    It is its own text, so that atoms hash, compare and sort at the speed of strings.
    """

    kind: AtomKind
    args: tuple[Dim, ...]
    names: frozenset[str]


Monomial: TypeAlias = tuple[Atom, ...]
Term: TypeAlias = tuple[Monomial, int]


class Expr:
    """A size that depends on symbols. ``==`` compares the form; ask ``equal`` about the size."""

    __slots__ = ("_hash", "length", "names", "terms")

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms  # Highest degree first, then by text; so the constant is last.
        self._hash = hash(terms)
        names: frozenset[str] = frozenset()
        length = 0
        for monomial, coefficient in terms:
            length += 3 + coefficient.bit_length() // 3
            for atom in monomial:
                names = names | atom.names if names else atom.names
                length += len(atom)
        self.names = names
        self.length = length  # Roughly that of its text.

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms,)  # The hash of a string differs between processes.

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return self if other == 0 else _sum(self, other, 1)

    __radd__ = __add__

    def __neg__(self) -> Expr:
        return Expr(tuple((monomial, -coefficient) for monomial, coefficient in self.terms))

    def __sub__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return self if other == 0 else _sum(self, other, -1)

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else 0
            return Expr(tuple((monomial, c * other) for monomial, c in self.terms))
        if not isinstance(other, Expr):
            return NotImplemented
        if len(self.terms) * len(other.terms) > MAX_PRODUCT_TERMS:
            raise FormulaTooLarge(f"a formula would have over {MAX_PRODUCT_TERMS} terms")
        return from_terms(
            (tuple(sorted(a + b)), c * d) for a, c in self.terms for b, d in other.terms
        )

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __str__(self) -> str:
        return name_of(self) or _formula(self)

    __repr__ = __str__


Dim: TypeAlias = int | Expr


def symbol(name: str) -> Expr:
    """Make a symbol. It is 0 or more, unless its name starts with `SIGNED`."""
    text = name if PLAIN_NAME.fullmatch(name) else "`" + name.replace("`", "``") + "`"
    return _atom(text, "signed" if name.startswith(SIGNED) else "symbol", (), frozenset([name]))


def choice(kind: AtomKind, args: Iterable[Dim]) -> Expr:
    """The atom ``Max``, ``Min`` or ``Broadcast`` of ``args``, which are taken as they are."""
    ordered = tuple(sorted(args, key=lambda arg: (isinstance(arg, int), _formula(arg))))
    text = f"{kind}({', '.join(map(_formula, ordered))})"
    return _atom(text, kind, ordered, frozenset().union(*map(symbols_of, ordered)))


def symbols_of(dim: Dim | None) -> frozenset[str]:
    """The names of the symbols in a dimension."""
    return dim.names if isinstance(dim, Expr) else frozenset()


def atom_of(dim: Dim | None) -> Atom | None:
    """The atom that ``dim`` consists of, if it is nothing more."""
    if isinstance(dim, Expr) and len(dim.terms) == 1:
        monomial, coefficient = dim.terms[0]
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def name_of(dim: Dim | None) -> str | None:
    """The symbol's name, if ``dim`` is a bare symbol."""
    atom = atom_of(dim)
    return None if atom is None or atom.args else next(iter(atom.names))


def terms_of(dim: Dim) -> tuple[Term, ...]:
    """The monomials of a dimension with their coefficients."""
    if isinstance(dim, Expr):
        return dim.terms
    return (((), dim),) if dim else ()


def from_terms(terms: Iterable[Term]) -> Dim:
    """The sum of terms in any order."""
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    kept = [term for term in total.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-len(term[0]), term[0]))
    return Expr(tuple(kept)) if kept and kept[0][0] else total.get((), 0)


@functools.lru_cache(maxsize=1 << 12)  # Proofs take the same few differences again and again.
def _sum(first: Expr, second: Dim, sign: int) -> Dim:
    return from_terms((*first.terms, *((m, sign * c) for m, c in terms_of(second))))


def split_linear(dim: Dim, atom: Atom) -> tuple[Dim, Dim]:
    """``factor`` and ``rest`` such that ``dim`` is ``factor*atom + rest``."""
    factor, rest = [], []
    for monomial, coefficient in terms_of(dim):
        quotient = _without(monomial, (atom,))
        if quotient is None:
            rest.append((monomial, coefficient))
        else:
            factor.append((quotient, coefficient))
    return from_terms(factor), from_terms(rest)


def divide_exactly(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial that gives ``dividend`` when multiplied by ``divisor``, if there is one."""
    if divisor == 0:
        return None
    leading, scale = terms_of(divisor)[0]
    quotient: Dim = 0
    for _ in range(4 * len(terms_of(dividend)) + 1):
        if dividend == 0:
            return quotient
        monomial, coefficient = terms_of(dividend)[0]
        left = _without(monomial, leading)
        if left is None or coefficient % scale:
            break
        step = from_terms([(left, coefficient // scale)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return None


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    left = list(monomial)
    for atom in factors:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, int):
        return _divide_by_number(dividend, divisor)
    exact = divide_exactly(dividend, divisor)
    if exact is not None:
        return exact
    terms = (*terms_of(dividend), *divisor.terms)
    common: Dim = math.gcd(*(c for _, c in terms)) * (1 if divisor.terms[0][1] > 0 else -1)
    for atom in divisor.terms[0][0]:
        if all(atom in monomial for monomial, _ in terms):
            common = common * from_terms([((atom,), 1)])
            break
    if common == 1:
        return _floor(dividend, divisor)
    return _floor_divide(dividend // common, divisor // common)


def _divide_by_number(dividend: Dim, divisor: int) -> Dim:
    if isinstance(dividend, int) or divisor == 0:
        return (dividend if isinstance(dividend, int) else 0) // divisor
    if divisor < 0:
        return _divide_by_number(-dividend, -divisor)
    # (d*q + r)//d == q + r//d
    carry, offset = divmod(dict(dividend.terms).get((), 0), divisor)
    whole = carry + from_terms(
        (m, c // divisor) for m, c in dividend.terms if m and not c % divisor
    )
    terms = [(m, c) for m, c in dividend.terms if m and c % divisor]
    if not terms:
        return whole
    # (g*x + r)//(g*d) == (x + r//g)//d
    common = math.gcd(divisor, *(c for _, c in terms))
    rest = from_terms((m, c // common) for m, c in terms) + offset // common
    divisor //= common
    if terms[0][1] < 0:  # x//d == -((d - 1 - x)//d)
        return whole - (divisor - 1 - rest) // divisor
    for monomial, coefficient in terms_of(rest):
        if coefficient == 1 and len(monomial) == 1 and monomial[0].kind == "floor":
            inner, by = monomial[0].args
            if isinstance(by, int):  # (x//a + y)//d == (x + a*y)//(a*d)
                others = rest - from_terms([(monomial, 1)])
                return whole + (inner + by * others) // (by * divisor)
    return whole + _floor(rest, divisor)


def _floor(dividend: Dim, divisor: Dim) -> Expr:
    def operand(dim: Dim) -> str:
        atom = atom_of(dim)
        bare = dim >= 0 if isinstance(dim, int) else atom is not None and atom.kind != "floor"
        return _formula(dim) if bare else f"({_formula(dim)})"

    names = symbols_of(dividend) | symbols_of(divisor)
    return _atom(f"{operand(dividend)}//{operand(divisor)}", "floor", (dividend, divisor), names)


def _atom(text: str, kind: AtomKind, args: tuple[Dim, ...], names: frozenset[str]) -> Expr:
    atom = Atom(text)
    atom.kind, atom.args, atom.names = kind, args, names
    return Expr((((atom,), 1),))


def _formula(dim: Dim) -> str:
    if isinstance(dim, int):
        return str(dim)
    text = ""
    terms = list(dim.terms)
    terms.insert(0, terms.pop(next((k for k, term in enumerate(terms) if term[1] > 0), 0)))
    for monomial, coefficient in terms:  # A positive term goes first.
        factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
        alone = not factors and len(monomial) == 1 and (coefficient > 0 or bool(text))
        factors += [f"({a})" if a.kind == "floor" and not alone else str(a) for a in monomial]
        signs = (" + ", " - ") if text else ("", "-")
        text += signs[coefficient < 0] + "*".join(factors)
    return text
