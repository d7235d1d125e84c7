"""The user's statements about symbols, such as ``H % 32 == 0``."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from onnxscript_ext.errors import Error
from onnxscript_ext.shapes.dims import Dim, symbol, symbols_of
from onnxscript_ext.shapes.facts import Facts, Relation, relate
from onnxscript_ext.shapes.parse import parse_formula

_COMPARISON = re.compile(r"(==|!=|<=|>=|<|>)")
_EXAMPLES = "write it like 'N == 1', 'T >= 1' or 'H % 32 == 0'"


def listed(assume: Iterable[str] | None) -> list[str]:
    """The assumptions as a list. A single one may be given bare."""
    if isinstance(assume, Mapping) or not isinstance(assume, Iterable | None):
        raise Error(f"assume must be a list such as ['N == 1', 'T >= 1'], not {assume!r}")
    return [assume] if isinstance(assume, str) else list(assume or ())


def parse_assumptions(texts: Iterable[str]) -> tuple[Facts, list[str]]:
    """The facts that the texts state, and the names of the symbols in them."""
    stated = [(text, relation) for text in listed(texts) for relation in _relations(text)]
    facts = Facts()
    for text, relation in stated:
        if facts.holds(relation) is False:
            raise _impossible(text)
        facts = facts.assuming(relation)
    check_assumptions([text for text, _ in stated], Facts(facts.values))
    return facts, sorted({name for _, relation in stated for name in symbols_of(relation.gap)})


def check_assumptions(texts: Iterable[str], known: Facts) -> None:
    """Raise if what is known refutes an assumption."""
    for text in listed(texts):
        if any(known.holds(relation) is False for relation in _relations(text)):
            raise _impossible(text)


def _impossible(text: str) -> Error:
    return Error(
        f"the assumption {text!r} cannot hold together with the inputs and other assumptions"
    )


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
