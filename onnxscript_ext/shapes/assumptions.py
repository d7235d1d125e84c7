"""The user's statements about symbols, such as ``H % 32 == 0``."""

from __future__ import annotations

import re
from collections.abc import Iterable

from onnxscript_ext.errors import Error
from onnxscript_ext.shapes.dims import Dim, symbol, symbols_of
from onnxscript_ext.shapes.facts import Facts, Relation, relate
from onnxscript_ext.shapes.parse import parse_formula

_COMPARISON = re.compile(r"(==|!=|<=|>=|<|>)")
_EXAMPLES = "write it like 'N == 1', 'T >= 1' or 'H % 32 == 0'"


def parse_assumptions(texts: Iterable[str]) -> tuple[Facts, list[str]]:
    """The facts that the texts state, and the names of the symbols in them."""
    stated = [
        (text, relation)
        for text in ([texts] if isinstance(texts, str) else texts)
        for relation in _relations(text)
    ]
    facts = Facts()
    for text, relation in stated:
        if facts.holds(relation) is False:
            raise _impossible(text)
        facts = facts.assuming(relation)
    for text, relation in stated:  # A later equation can refute an earlier bound.
        if Facts(facts.values).holds(relation) is False:
            raise _impossible(text)
    return facts, sorted({name for _, relation in stated for name in symbols_of(relation.gap)})


def _impossible(text: str) -> Error:
    return Error(f"the assumption {text!r} cannot hold for sizes that meet the other assumptions")


def _relations(text: str) -> list[Relation]:
    parts = _COMPARISON.split(text) if isinstance(text, str) else []
    if len(parts) < 3:
        raise Error(f"the assumption {text!r} compares nothing; {_EXAMPLES}")
    sides = [_side(part.strip(), text) for part in parts[::2]]
    return list(map(relate, sides, parts[1::2], sides[1:]))


def _side(side: str, text: str) -> Dim:
    dim = parse_formula(side)
    if dim is not None:
        return dim
    if not side or re.search(r"[=%*/+]|^[0-9.]+$", side):
        raise Error(f"cannot read {side!r} in the assumption {text!r}; {_EXAMPLES}")
    return symbol(side)  # A name such as `batch size`.
