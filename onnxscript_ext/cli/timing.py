"""The run time and load time of a model and of its rewrite, which ``--check`` prints."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir
from rich.console import RenderableType

from onnxscript_ext.cli import views
from onnxscript_ext.cli.preparing import freeze_weights
from onnxscript_ext.cli.terminal import plain
from onnxscript_ext.dims.algebra import symbols_of
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.files.saving import save
from onnxscript_ext.runtime.isolation import isolated
from onnxscript_ext.runtime.sessions import RunError, TooSlow
from onnxscript_ext.runtime.speed import speeds
from onnxscript_ext.shapes.inferencer import attempt_model
from onnxscript_ext.verifier.sessions import Feeds, describe_feeds
from onnxscript_ext.verifier.trial_inputs import TrialInputs

_USUAL_STEPS, _USUAL_SIZE = 100, 64
_MAX_RUN_SECONDS = 30.0


def timings(
    before: ir.Model,
    after: ir.Model,
    feeds: Feeds | None,
    premises: Mapping[str, Any],
    typical: Mapping[str, int],
) -> list[RenderableType]:
    """A table of both models' times, on ``feeds`` or else on made-up inputs of usual sizes."""
    candidates = [feeds] if feeds else _made_up(before, after, premises, typical)
    failure = None
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        paths = [Path(folder, name) for name in ("before.onnx", "after.onnx")]
        for model, path in zip((before, after), paths, strict=True):
            save(model, path)
        for candidate in candidates:
            try:
                old, new = isolated(speeds, paths, candidate, _MAX_RUN_SECONDS)
            except RunError as error:
                failure = error
                if isinstance(error, TooSlow):
                    break
            else:
                where = f"Timed in a default onnxruntime session{describe_feeds(candidate)}"
                return [plain(""), views.times(old, new), plain(where, "dim")]
    return [plain(f"Not timed; give inputs with --feeds: {failure}", "yellow")]


def _made_up(
    before: ir.Model, after: ir.Model, premises: Mapping[str, Any], typical: Mapping[str, int]
) -> Iterable[Feeds]:
    """Inputs of usual sizes, and then the small ones of which ``verify`` found some to suit."""
    inferencer, _ = attempt_model(working_copy(before), **premises)
    steps = {name for loop in inferencer.loops.values() for name in symbols_of(loop.trips)}
    sizes = {**dict.fromkeys(steps, _USUAL_STEPS), **typical}
    frozen = working_copy(before)
    if len(frozen.graph.inputs) != len(after.graph.inputs):
        freeze_weights(frozen)
    trials = TrialInputs(frozen, after, **premises)
    usual = trials.of_sizes(sizes, 1 if steps else _USUAL_SIZE)
    return itertools.chain(usual, (feeds for feeds, _ in trials.candidates()))
