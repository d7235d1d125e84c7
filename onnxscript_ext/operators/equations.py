"""Reading the equation of an Einsum."""

from __future__ import annotations

Label = str | int
"""The letter of an axis. Those of a ``...`` are numbers up to -1, as broadcasting aligns them."""


def split_equation(equation: str) -> tuple[list[str], str]:
    """The term of each operand, and that of the result, even if the equation only implies it."""
    left, arrow, result = "".join(equation.split()).partition("->")
    if not arrow:
        once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        result = "..." * ("..." in left) + "".join(once)
    return left.split(","), result


def axis_labels(term: str, rank: int) -> list[Label]:
    """A label for each axis of a tensor that has this term and this rank."""
    before, dots, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - rank if dots else 0, 0), *after]


def equation_labels(equation: str, ranks: list[int]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of the axes of each operand, and of the result."""
    terms, result = split_equation(equation)
    operands = [axis_labels(term, rank) for term, rank in zip(terms, ranks, strict=True)]
    batch = {label for labels in operands for label in labels if isinstance(label, int)}
    return operands, axis_labels(result, len(result.replace("...", "")) + len(batch))
