"""What the `batch` command does."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from onnxscript_ext.cli import views
from onnxscript_ext.cli.actions import Job, _save
from onnxscript_ext.cli.terminal import plain, show, working
from onnxscript_ext.errors import Error
from onnxscript_ext.language.transformed.batch_axis import Batched, with_batch_axis
from onnxscript_ext.reports.text import counted
from onnxscript_ext.simplifier.driver import simplify


def batch(job: Job, axes: Iterable[str], name: str) -> None:
    assert job.output is not None
    if not name.isidentifier():
        raise Error(f"--name {name!r} cannot name a size; write it like --name N")
    chosen = dict(map(_axis, axes))
    with working("Batching"):
        model = simplify(job.model, **job.premises) if job.premises["inputs"] else job.model
        batched = with_batch_axis(model, chosen, name)
    notes = map(plain, _notes(batched))
    show(_save(batched.model, job.output), *views.signature(batched.model), *notes)


def _axis(text: str) -> tuple[str, int | None]:
    match = re.fullmatch(r"(.+)=\s*(?:(-?[0-9]{1,9})|[Nn]one)", text.strip())
    if match is None:
        raise Error(
            f"cannot read --axis {text!r}; write it like --axis state=1 or --axis rate=none"
        )
    return match[1].strip(), None if match[2] is None else int(match[2])


def _notes(batched: Batched) -> Iterator[str]:
    inputs = {value.name for value in batched.model.graph.inputs}
    for name in (name for name, axis in batched.axes.items() if axis is None):
        yield f"All samples share {name}." if name in inputs else f"{name} has a new first axis."
    if not batched.fallbacks:
        yield "Every node runs on the whole batch."
        return
    yield f"Sample by sample, which is slower ({counted(len(batched.fallbacks), 'node')}):"
    yield from (f"  {node}: {reason}" for node, reason in batched.fallbacks.items())
