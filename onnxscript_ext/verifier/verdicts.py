"""Deciding whether a difference is a fault or rounding, and saying where it begins."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.loops import holds_loop
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.graphs.walk import all_nodes, root_graphs
from onnxscript_ext.verifier import divergence, rounding
from onnxscript_ext.verifier.differences import Difference, Tolerance
from onnxscript_ext.verifier.divergence import Divergence
from onnxscript_ext.verifier.sessions import Feeds, describe_feeds, session_of
from onnxscript_ext.verifier.subjects import EagerScript
from onnxscript_ext.verifier.traces import Trace, flattened, name

T = TypeVar("T")

_SECONDS = 60.0  # Noise may keep a Loop from ending.
_MAX_LOSS = 4.0
_QUANTISED_SHARE = 0.05
_QUANTISED = ("DequantizeLinear", "DynamicQuantizeLinear", "MatMulNBits")


@dataclass
class Trial:
    """One set of inputs, and what the original returns for it."""

    feeds: Feeds
    expected: list[Any]
    unequal: str | None = None
    """The symbol that has two sizes in these inputs."""


@dataclass
class Verdict:
    message: str
    is_fault: bool


@dataclass
class Judge:
    """Compares the result's outputs with those of the original, which may be a script."""

    original: ir.Model
    result: ir.Model
    script: EagerScript | None
    tolerance: Tolerance
    compared: Sequence[int]
    """The positions of the outputs that are not random."""

    def judge(self, trial: Trial, actual: list[Any], *, optimized: bool) -> float | Verdict:
        """The largest difference if the outputs agree, and else what to tell the user."""
        found = self._gap(trial, actual, self.tolerance)
        # Only between two files as they are written must float16 be rounded in the same places.
        may_widen = not isinstance(found, float) and (optimized or self.script is not None)
        if may_widen and self._has_float16:
            wide = _unless_it_fails(lambda: [self._wide(trial)]) or []
            coarse = dataclasses.replace(self.tolerance, through_float16=True)
            found = self._gap(trial, actual, coarse, *wide)
        if isinstance(found, float):
            return found
        if (gap := _unless_it_fails(lambda: self._gap_by_float64(trial, actual))) is not None:
            return gap
        index, reason = found
        output = self.original.graph.outputs[index].name
        lines = [f"output {output!r} differs{describe_feeds(trial.feeds)}: {reason}"]
        lines.append(self._which_run(optimized))
        if trial.unequal is not None:
            lines.append(
                f"The original accepts inputs that differ in {trial.unequal!r}. "
                "If they never do, say so by giving their shapes with `inputs` or --input."
            )
        if optimized and self._is_requantised(trial, actual):
            lines.append("The model is quantised, and onnxruntime's fused kernels round otherwise.")
            return Verdict("\n  ".join(lines), is_fault=False)

        start = _unless_it_fails(lambda: self._locate(trial, index, optimized))
        if start is not None:
            lines += self._describe(start)
        is_rounding = _unless_it_fails(lambda: self._is_rounding(trial, actual, start))
        if is_rounding:
            lines.append(
                "Rounding alone can explain this: the original moves as far when its arithmetic "
                "is off in the last bits. Compare on fewer steps or better conditioned feeds, "
                "or raise rtol and atol."
            )
        elif is_rounding is not None:
            lines.append("That is more than noise in the last bits does to the original.")
        is_runtimes = optimized or (self.script is not None and self._has_float16)
        return Verdict("\n  ".join(lines), is_fault=not (is_rounding and is_runtimes))

    def _gap(
        self, trial: Trial, actual: list[Any], tolerance: Tolerance, *others: list[Any]
    ) -> float | tuple[int, Difference]:
        largest = 0.0
        for k in self.compared:
            try:
                gap = tolerance.gap(trial.expected[k], actual[k], [o[k] for o in others])
            except Difference as reason:
                return k, reason
            largest = max(largest, gap)
        return largest

    def _gap_by_float64(self, trial: Trial, actual: list[Any]) -> float | None:
        """The largest difference, if float64 shows the result to be as accurate as the original.

        A loop can gather more rounding than the tolerance allows. A rewrite that sums in another
        order then differs from it, though it may be the better of the two.
        """
        tolerance = self.tolerance
        if not (tolerance.rtol or tolerance.atol) or not holds_loop(self._flat.graph):
            return None
        exact = rounding.run_in_float64(self._flat, trial.feeds, _SECONDS)
        for k in self.compared:
            want, got = trial.expected[k], actual[k]
            if not tolerance.allows(want, got):
                # Eager mode is excused only as far as the script's own model rounds.
                own = self._own_outputs(trial)[k] if self.script else want
                losses = [rounding.accuracy_loss(own, value, exact[k]) for value in (want, got)]
                if not all(loss <= _MAX_LOSS for loss in losses):
                    return None
        anything = Tolerance(0, sys.float_info.max)
        return max(anything.gap(trial.expected[k], actual[k]) for k in self.compared)

    def _own_outputs(self, trial: Trial) -> list[Any]:
        with session_of(self._flat) as session:
            return session.run(trial.feeds, seconds=_SECONDS)

    def _which_run(self, optimized: bool) -> str:
        subject, reference = ("model", "eager mode") if self.script else ("result", "the original")
        if optimized:
            return (
                f"The {subject} matches {reference} with onnxruntime's optimisations off, "
                "but not with them on, as they are in a default session."
            )
        return f"The {subject} differs from {reference} with onnxruntime's optimisations off."

    @functools.cached_property
    def _flat(self) -> ir.Model:
        return flattened(self.script.plain_model if self.script else self.original)

    @functools.cached_property
    def _has_float16(self) -> bool:
        return bool(_unless_it_fails(lambda: rounding.has_float16(self._flat)))

    def _wide(self, trial: Trial) -> list[Any]:
        if self.script is None:
            return rounding.run_wide(self._flat, trial.feeds, _SECONDS)
        values = [trial.feeds[name(value)] for value in self.original.graph.inputs]
        return self.script.run(values, seconds=_SECONDS, wide=True)

    def _is_requantised(self, trial: Trial, actual: list[Any]) -> bool:
        nodes = (node for root in root_graphs(self.result) for node in all_nodes(root))
        coarse = dataclasses.replace(self.tolerance, share=_QUANTISED_SHARE)
        return any(node.op_type in _QUANTISED for node in nodes) and all(
            coarse.allows(trial.expected[k], actual[k]) for k in self.compared
        )

    @functools.cached_property
    def _flat_result(self) -> ir.Model:
        return flattened(self.result)

    def _locate(self, trial: Trial, index: int, optimized: bool) -> Divergence | None:
        if optimized:
            trace = Trace.of(self._flat_result, trial.feeds)
            return divergence.between_sessions(trace, [trace.graph.outputs[index]], self.tolerance)
        trace = Trace.of(self._flat, trial.feeds)
        output = trace.graph.outputs[index]
        own = trace.values[name(output)]
        if self.script and not self.tolerance.allows(trial.expected[index], own):
            found = divergence.from_eager_mode(self.script, trace, self.tolerance)
            return found or Divergence(output, ())
        other = Trace.of(self._flat_result, trial.feeds)
        return divergence.between_models(trace, other, output, self.tolerance)

    def _is_rounding(self, trial: Trial, actual: list[Any], start: Divergence | None) -> bool:
        noise = functools.partial(rounding.Noise, feeds=trial.feeds, tolerance=self.tolerance)
        wanted = {k: trial.expected[k] for k in self.compared}
        if not noise(self._flat).explains_outputs(wanted, actual, _SECONDS):
            return False
        if start is None or start.result is None:
            return True
        is_own = start.path[0].node.graph is self._flat.graph
        return noise(self._flat if is_own else self._flat_result).explains_step(start.result)

    def _describe(self, start: Divergence) -> list[str]:
        node = start.value.producer()
        text = f"The first value that differs is {start.value.name!r}"
        if node is not None:
            text += f", from {node.op_type}" + (f" node {node.name!r}" if node.name else "")
        for holder, number in reversed(start.path):
            place = self._line_of(holder)
            if place is None:
                where = "in a branch" if holder.op_type == "If" else f"at step {number}"
                text += f", {where} of the {holder.op_type} that gives {holder.outputs[0].name!r}"
            elif holder.op_type != "If":  # The line shows the branch, and most Ifs are guards.
                text += f", at step {number} of the loop at line {place.line}"
        line = node and self._line_of(node)
        return [f"{text}.", *([str(line).strip()] if line else [])]

    def _line_of(self, node: ir.Node) -> SourceLine | None:
        """The line of the script that made the node, if it can be found.

        A model from a file has no lines, but its script's own export has the same nodes.
        """
        key = node.op_type, node.outputs[0].name
        twins = (n for n in all_nodes(self._flat.graph) if (n.op_type, n.outputs[0].name) == key)
        lines = map(self.script.line_of, (node, *twins)) if self.script else ()
        return next(filter(None, lines), None)


def _unless_it_fails(explain: Callable[[], T]) -> T | None:
    """Give the explanation, or None if it fails.

    An explanation runs changed models, which may not run. The difference is reported anyway.
    """
    with contextlib.suppress(Error, MemoryError):
        return explain()
    return None
