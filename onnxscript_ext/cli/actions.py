"""What the commands do."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from rich.console import RenderableType
from rich.text import Text

import onnxscript_ext
from onnxscript_ext import reports
from onnxscript_ext.cli import advice, preparing, scripts, timing, views
from onnxscript_ext.cli.options import parse_inputs, parse_sizes, read_feeds
from onnxscript_ext.cli.terminal import emit, plain, show, working
from onnxscript_ext.dims.assumptions import parse_assumptions
from onnxscript_ext.errors import Error, ModelWarning
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.files.loading import load
from onnxscript_ext.files.saving import save
from onnxscript_ext.operators.schemas import opset_version
from onnxscript_ext.reports.profiling.tables import tables_of
from onnxscript_ext.reports.subject import equations
from onnxscript_ext.reports.text import counted, shortened
from onnxscript_ext.shapes import infer_shapes
from onnxscript_ext.shapes.analysis import analysis_of
from onnxscript_ext.shapes.inferencer import Inferencer, infer_model
from onnxscript_ext.shapes.inputs import input_types
from onnxscript_ext.shapes.types import dims_of
from onnxscript_ext.simplifier.report import Report
from onnxscript_ext.spelling import offer

_LONGEST_SOURCE_LINE = 300  # On a terminal. Only a packed weight is longer.


class Job:
    """A model, and what the options that most commands share say about it."""

    def __init__(
        self,
        target: str,
        bind: list[str] | None,
        inputs: list[str] | None = None,
        sizes: list[str] | None = None,
        assume: list[str] | None = None,
        *,
        output: Path | None = None,
        feeds: Path | None = None,
        model: ir.Model | None = None,
    ) -> None:
        self.sizes = parse_sizes(sizes or (), "--set")
        self.assume = assume or []
        self.output = output
        self.feeds = None if feeds is None else read_feeds(feeds)
        _check_output(output, target)
        with working(f"Reading {target}"):
            if model is not None:
                self.model = model
            elif scripts.script_file(target):
                self.model = scripts.convert(target, bind or (), {})
            elif bind:
                raise Error(f"--bind is for a script, named as FILE.py:NAME, and not for {target}")
            else:
                self.model = load(target)
        self.as_given = self.model
        fed = [value for value in self.model.graph.inputs if value.const_value is None]
        ranks = {v.name or "": None if v.shape is None else len(v.shape) for v in fed}
        self.inputs = parse_inputs(inputs or (), ranks) or None
        _check_feeds(self.feeds or {}, self.model.graph)

    def prepare(self, *, freeze_weights: bool, strip_metadata: bool) -> None:
        """Change the model as these options ask. ``as_given`` stays as it was."""
        if freeze_weights or strip_metadata:
            self.model = working_copy(self.model)
        if freeze_weights:
            preparing.freeze_weights(self.model)
            _check_feeds(self.feeds or {}, self.model.graph)
        if strip_metadata:
            preparing.strip_metadata(self.model)

    @functools.cached_property
    def premises(self) -> dict[str, Any]:
        """The keywords that tell the package's functions about sizes.

        ``--set`` goes into the shapes of the inputs, so that the result refuses any other size.
        """
        inputs, assume = dict(self.inputs or {}), self.assume
        if self.sizes:
            model, stated = working_copy(self.model), equations(self.sizes)
            free = input_types(model, inputs, (), Inferencer({}))
            fixed = input_types(model, None, stated, Inferencer({}, assume=stated))
            for value, before, after in zip(model.graph.inputs, free, fixed, strict=True):
                if before != after:
                    inputs[value.name or ""] = [
                        None if d is None else str(d) for d in dims_of(after)
                    ]
            parse_assumptions([*stated, *assume])  # Refuses a conflict in the user's own words.
            for name, size in self.sizes.items():  # The result no longer has these symbols.
                whole = re.compile(rf"(?<![\w.]){re.escape(name)}(?![\w.])")
                assume = [whole.sub(str(size), fact) for fact in assume]
        return {"inputs": inputs or None, "assume": assume}


def _check_feeds(feeds: Mapping[str, np.ndarray], graph: ir.Graph) -> None:
    """Refuse feeds of an unknown name or a wrong dtype, before the work starts.

    onnxruntime would not say which input has the wrong type.
    """
    inputs = {value.name or "": value for value in graph.inputs}
    for name, array in feeds.items():
        if name not in inputs:
            raise Error(f"the model has no input {name!r}; {offer(name, inputs, 'inputs')}")
        dtype = inputs[name].dtype
        if dtype and dtype.numpy().isbuiltin == 1 and array.dtype != dtype.numpy():
            raise Error(f"--feeds gives {name!r} as {array.dtype}, not as {dtype.numpy()}")


def _check_output(output: Path | None, target: str) -> None:
    """Refuse before the work what would fail after it, or would destroy the user's script."""
    if output is None:
        return
    if not os.path.isdir(output.absolute().parent):
        raise Error(f"cannot write {output}: the folder {output.parent} does not exist")
    if os.path.isdir(output):
        raise Error(f"cannot write {output}: it is a folder; give the name of a file")
    script = scripts.script_file(target)
    if script and os.path.exists(script) and os.path.exists(output) and output.samefile(script):
        raise Error(f"cannot write {output}: it holds the script")


def _save(model: ir.Model, output: Path) -> Text:
    if output.suffix.lower() == ".py":
        raise Error(f"cannot write a model to {output}; the `source` command writes Python")
    with working(f"Writing {output}"):
        save(model, output)
    return plain(f"Wrote {output}")


def export(
    target: str,
    output: Path,
    bind: list[str] | None,
    cuts: Mapping[str, list[str]],
    options: Mapping[str, Any],
) -> None:
    _check_output(output, target)
    with working(f"Converting {target}"):
        if not scripts.script_file(target):
            model = scripts.convert_model(Path(target), cuts, bind or (), options)
        elif cuts:
            raise Error(f"--{min(cuts)} cuts a model; export {target} first, and then cut its file")
        else:
            model = scripts.convert(target, bind or (), options)
    version = opset_version(model.opset_imports)
    if (wanted := options.get("opset_version", version)) != version:
        raise Error(
            f"--opset {wanted} cannot apply: the script uses operators of opset {version}. "
            "Give a --runtime to convert them"
        )
    show(_save(model, output), *views.signature(model))


def infer(job: Job, *, summary: bool, as_json: bool) -> None:
    with working("Inferring shapes"):
        model = working_copy(job.model)
        inferencer = infer_model(model, **job.premises)
        analysis = analysis_of(model, inferencer)
    written = []
    if job.output is not None:
        with warnings.catch_warnings(action="ignore", category=ModelWarning):  # Listed below.
            written.append(_save(infer_shapes(job.model, **job.premises), job.output))
    if as_json:
        emit(json.dumps(dataclasses.asdict(analysis), indent=2) + "\n")
    else:
        trees = views.shape_trees(model, inferencer, nodes=not summary)
        show(*trees, *views.findings(analysis), *written)


def simplify(job: Job, *, check: bool, verbose: bool) -> None:
    def run(notes: Report) -> ir.Model:
        return onnxscript_ext.simplify(job.model, **job.premises, report=notes)

    _rewrite(job, "Simplifying", run, check=check, verbose=verbose)


def optimize(
    job: Job, typical: list[str] | None, *, check: bool, verbose: bool, **how: Any
) -> None:
    sizes = parse_sizes(typical or (), "--typical") or None

    def run(notes: Report) -> ir.Model:
        return onnxscript_ext.optimize(
            job.model, **job.premises, **how, typical=sizes, report=notes
        )

    _rewrite(job, "Optimising", run, typical=sizes, check=check, verbose=verbose)


def batch(job: Job, axes: list[str] | None, name: str) -> None:
    from onnxscript_ext.cli import batching  # The language is slow to import.
    from onnxscript_ext.language.transformed.batch_axis import with_batch_axis

    assert job.output is not None
    chosen = dict(map(batching.parse_axis, axes or ()))
    with working("Batching"):
        batched = with_batch_axis(onnxscript_ext.simplify(job.model, **job.premises), chosen, name)
    notes = map(plain, batching.notes(batched))
    show(_save(batched.model, job.output), *views.signature(batched.model), *notes)


def _rewrite(
    job: Job,
    task: str,
    run: Callable[[Report], ir.Model],
    *,
    typical: Mapping[str, int] | None = None,
    check: bool,
    verbose: bool,
) -> None:
    notes: Report = []
    with working(task):
        result = run(notes)
        hints = list(advice.hints(job.model, result, job.premises))
    headlines = [plain(line, "bold yellow") for line in advice.loops_left_alone(notes)]
    lines: list[RenderableType] = [*headlines, Text()] if headlines else []
    lines += [views.comparison(job.model, result), Text()]
    if verbose:
        lines += map(plain, notes)
    else:
        done = Counter(note.rule for note in notes if note.applied).most_common()
        lines.append(plain(f"Applied: {', '.join(f'{r} ({n:,})' for r, n in done) or 'nothing'}"))
        if declined := sum(not note.applied for note in notes):
            lines.append(plain(f"Not applied: {counted(declined, 'rewrite')}; --verbose says why"))
    if check or job.feeds:
        with working("Running both models"):
            gap = onnxscript_ext.verify(job.model, result, job.feeds, **job.premises)
        lines.append(_agreement(gap))
        with working("Timing both models"):
            lines += timing.timings(job.as_given, result, job.feeds, job.premises, typical or {})
    lines += (plain(hint, "cyan") for hint in hints)
    lines.append(_save(result, job.output) if job.output else Text("Nothing is written without -o"))
    show(*lines)


def verify(
    targets: list[str],
    bind: list[str] | None,
    inputs: list[str] | None,
    sizes: list[str] | None,
    assume: list[str] | None,
    feeds: Path | None,
    *,
    rtol: float,
    atol: float,
) -> None:
    if bind and not any(map(scripts.script_file, targets)):
        raise Error("--bind is for a script, named as FILE.py:NAME, and only models are given")
    with contextlib.ExitStack() as running:
        with working(f"Reading {' and '.join(targets)}"):
            subjects = [
                running.enter_context(scripts.bound_script(target, bind or ()))
                if scripts.script_file(target)
                else load(target)
                for target in targets
            ]
            first = subjects[0] if isinstance(subjects[0], ir.Model) else subjects[0].to_ir()
        job = Job(targets[0], None, inputs, sizes, assume, feeds=feeds, model=first)
        with working("Running both"):
            result = subjects[1] if len(subjects) > 1 else None
            gap = onnxscript_ext.verify(
                subjects[0], result, job.feeds, rtol=rtol, atol=atol, **job.premises
            )
    show(_agreement(gap))


def _agreement(gap: float) -> Text:
    return plain(f"Checked: the outputs agree, to within {gap:.2g}", "green")


def stream(job: Job, *, axis: str, chunk: int | None) -> None:
    with working("Streaming"):
        result = onnxscript_ext.stream(job.model, axis, chunk, **job.premises)
    written = job.output and _save(working_copy(result.model), job.output)
    show(*views.stream_summary(result), written or Text("Nothing is written without -o"))


def profile(job: Job, *, measure: bool, form: str) -> None:
    with working("Measuring" if measure or job.feeds else "Counting"):
        found = reports.profile(
            job.model, job.inputs, sizes=job.sizes, assume=job.assume, measure=job.feeds or measure
        )
    if form in ("json", "csv"):
        emit(found.to_json() if form == "json" else found.to_csv())
    else:
        show(*tables_of(found, nodes=form == "table"))


def draw(job: Job, *, depth: int | None, shape_nodes: bool) -> None:
    with working("Drawing"):
        drawing = reports.draw(job.model, depth=depth, shape_nodes=shape_nodes, **job.premises)
        written = job.output and drawing.save(job.output)
    if written is None:
        emit(drawing.dot)
    else:
        folded = f", with {counted(drawing.folded, 'node')} folded; a greater --depth shows more"
        show(plain(f"Wrote {written}{folded if drawing.folded else ''}"))


def source(job: Job) -> None:
    with working("Writing Python"):
        text = reports.to_source(job.model, job.output)
    if job.output is not None:
        show(plain(f"Wrote {job.output}"))
    elif sys.stdout.isatty():
        from rich.syntax import Syntax

        code = "\n".join(shortened(line, _LONGEST_SOURCE_LINE) for line in text.splitlines())
        show(Syntax(code, "python", theme="ansi_dark", word_wrap=True))
    else:
        emit(text)
