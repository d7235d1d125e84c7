"""Text from a model, made safe to show."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.walk import is_standard


def printable(text: object) -> str:
    """The text with line ends, terminal escapes and other invisible characters spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def shortened(text: object, width: int) -> str:
    """The printable text, less its middle if it is longer than ``width``."""
    whole = printable(text)
    head = width // 3
    return whole if len(whole) <= width else f"{whole[:head]}…{whole[head + 1 - width :]}"


def counted(number: object, noun: str) -> str:
    """Write a count with its noun, as in ``1 node`` and ``1,200 nodes``."""
    return f"{format_number(number)} {noun}{'' if number == 1 else 's'}"


def trip_count(trips: object) -> str:
    """Write how often a loop runs, as in ``T trips``. An unknown count is the symbol ``trips``."""
    return f"trip count: {printable(trips)}" if "trips" in str(trips) else counted(trips, "trip")


def format_number(number: object) -> str:
    """Write a number in groups of three digits, or a formula as it is."""
    return f"{number:,}" if isinstance(number, int) else printable(number)


def operator_of(node: ir.Node) -> str:
    """The node's operator, with its domain unless that is ONNX's own."""
    return node.op_type if is_standard(node) else f"{node.domain}.{node.op_type}"
