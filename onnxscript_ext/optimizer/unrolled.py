"""The optimiser's part in rolling unrolled steps: its option, and its notes."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.simplifier.report import subject_of
from onnxscript_ext.targets.target import Target
from onnxscript_ext.transforms.rolling.driver import FEWEST_STEPS, WORTH_ROLLING, roll_steps
from onnxscript_ext.transforms.rolling.free_length import free_the_length


def check_free_length(name: str | None, target: Target) -> None:
    """Refuse a ``free_length`` that is no name, or that the runtime could not run."""
    if name is not None and not (isinstance(name, str) and name.isidentifier()):
        raise Error(f'`free_length` must be a name for the length, such as "T", got {name!r}')
    if name is not None and not target.loops:
        raise Error(f"the runtime {target.name!r} needs fixed sizes, so leave out `free_length`")


def roll(context: Context, model: ir.Model, free_length: str | None) -> bool:
    """Roll the model's unrolled steps, and return whether it had any."""
    rolled = roll_steps(context, model.graph, FEWEST_STEPS if free_length else WORTH_ROLLING)
    for found in rolled:
        context.subject = subject_of(found.scan)
        context.applied("roll-steps", f"{found.steps} steps, proved equal")
    if free_length:
        least = free_the_length(model, rolled, free_length)
        context.subject = "the model"
        context.applied("free-length", f"for {free_length} >= {least}")
    return bool(rolled)
