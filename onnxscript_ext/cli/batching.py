"""The options and the report of the `batch` command."""

from __future__ import annotations

import re
from collections.abc import Iterator

from onnxscript_ext.errors import Error
from onnxscript_ext.language.transformed.batch_axis import Batched
from onnxscript_ext.reports.text import counted


def parse_axis(text: str) -> tuple[str, int | None]:
    """The name and the axis in the text of ``--axis``."""
    match = re.fullmatch(r"(.+)=\s*(?:(-?[0-9]{1,9})|[Nn]one)", text.strip())
    if match is None:
        raise Error(
            f"cannot read --axis {text!r}; write it like --axis state=1 or --axis rate=none"
        )
    return match[1].strip(), None if match[2] is None else int(match[2])


def notes(batched: Batched) -> Iterator[str]:
    """What is shared, what has a new axis, and what runs sample by sample."""
    inputs = {value.name for value in batched.model.graph.inputs}
    for name in (name for name, axis in batched.axes.items() if axis is None):
        yield f"All samples share {name}." if name in inputs else f"{name} has a new first axis."
    if not batched.fallbacks:
        yield "Every node runs on the whole batch."
        return
    yield f"Sample by sample, which is slower ({counted(len(batched.fallbacks), 'node')}):"
    yield from (f"  {node}: {reason}" for node, reason in batched.fallbacks.items())
