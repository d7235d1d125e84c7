"""Reading and checking the user's statements about symbols, such as ``H % 32 == 0``."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from onnxscript_ext.dims.algebra import Dim, substitute, symbol, symbols_of
from onnxscript_ext.dims.facts import Facts, Relation, relate
from onnxscript_ext.dims.parse import parse_formula
from onnxscript_ext.errors import Error

_COMPARISON = re.compile(r"(==|!=|<=|>=|<|>)")
_MAX_INSTANCES = 256  # Of one assumption. To leave some out only loses knowledge.
_EXAMPLES = "write it like 'N == 1', 'T >= 1' or 'H % 32 == 0'"


def assumption_list(assume: Iterable[str] | None) -> list[str]:
    """The assumptions as a list. A single one may be given bare."""
    if isinstance(assume, Mapping) or not isinstance(assume, Iterable | None):
        raise Error(f"assume must be a list such as ['N == 1', 'T >= 1'], not {assume!r}")
    return [assume] if isinstance(assume, str) else list(assume or ())


def parse_assumptions(texts: Iterable[str]) -> tuple[Facts, list[str]]:
    """The facts that the texts state, and the names of the symbols in them."""
    texts = assumption_list(texts)
    stated = [(text, relation) for text in texts for relation in _relations(text)]
    facts = Facts()
    for text, relation in stated:
        if facts.holds(relation) is False:
            raise _impossible(text)
        facts = facts.assuming(relation)
    check_assumptions([text for text, _ in stated], Facts(facts.values))
    sides = [side for text in texts for a, _, b in _comparisons(text) for side in (a, b)]
    return facts, sorted({name for side in sides for name in symbols_of(side)})


def equated_symbols(texts: Iterable[str]) -> set[str]:
    """The symbols of equations between sizes, such as ``B == B`` or ``M == P + S``."""
    names = set[str]()
    for left, sign, right in (parts for text in texts for parts in _comparisons(text)):
        both = symbols_of(left) | symbols_of(right)
        if sign == "==" and (len(both) > 1 or left == right):
            names |= both
    return names


def for_each_named_size(texts: Iterable[str], bearers: Mapping[str, Sequence[Dim]]) -> list[str]:
    """The assumptions, repeated for each of the sizes that bear a name."""
    result = []
    for relation in (relation for text in texts for relation in _relations(text)):
        names = sorted(symbols_of(relation.gap) & bearers.keys())
        choices = itertools.product(*(bearers[name] for name in names))
        for sizes in itertools.islice(choices, _MAX_INSTANCES):
            gap = substitute(relation.gap, dict(zip(names, sizes, strict=True)))
            result.append(f"{gap} {relation.sign} 0")
    return result


def check_assumptions(texts: Iterable[str], known: Facts) -> None:
    """Raise if what is known refutes an assumption."""
    for text in assumption_list(texts):
        if any(known.holds(relation) is False for relation in _relations(text)):
            raise _impossible(text)


def _impossible(text: str) -> Error:
    return Error(
        f"the assumption {text!r} cannot hold together with the inputs and other assumptions"
    )


def _relations(text: str) -> list[Relation]:
    return list(itertools.starmap(relate, _comparisons(text)))


def _comparisons(text: str) -> list[tuple[Dim, str, Dim]]:
    parts = _COMPARISON.split(text) if isinstance(text, str) else []
    if len(parts) < 3:
        raise Error(f"the assumption {text!r} compares nothing; {_EXAMPLES}")
    sides = [_side(part.strip(), text) for part in parts[::2]]
    return list(zip(sides, parts[1::2], sides[1:], strict=False))


def _side(side: str, text: str) -> Dim:
    dim = parse_formula(side)
    if dim is not None:
        return dim
    if not side or re.search(r"[=%*/+]|^[0-9.]+$", side):
        raise Error(f"cannot read {side!r} in the assumption {text!r}; {_EXAMPLES}")
    return symbol(side)  # A name such as `batch size`.
