"""Computing the terms of a matrix state for all steps at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping, Sequence

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.optimizer.recognize.labels import Labels, aligned, present
from onnxscript_ext.optimizer.recognize.matrix_states import KEY
from onnxscript_ext.optimizer.recognize.terms import Factor, Term, Terms, Use
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.transforms.emitter import Emitter

TIME = "time"


def exponent_of(factor: Factor) -> ir.Value | None:
    """The logarithm of a factor, if the body has it."""
    node = made_by(factor.value, "Exp")
    return operands(node)[0] if node and factor.use is Use.TIMES else None


class Operands:
    """Computes sums of terms as tensors of the shape ``[steps, *batch, width]``.

    An axis of the batch along which a sum does not vary has the size 1. ``over_time`` has each
    value of the body that the terms read, for all steps.
    """

    def __init__(
        self,
        emit: Emitter,
        steps: Steps,
        over_time: Mapping[ir.Value, ir.Value],
        batch: Labels,
        like: ir.Value,
    ) -> None:
        self._emit, self._steps, self._over_time = emit, steps, over_time
        self._batch, self._like = batch, like
        self._known: dict[tuple[Terms, Hashable, Dim], ir.Value] = {}

    def rows(self, terms: Terms, label: Hashable, width: Dim) -> ir.Value:
        """The sum, with ``label`` as its last axis."""
        if (key := (terms, label, width)) not in self._known:
            total = self._folded("Add", [self._term(term, label) for term in terms])
            self._known[key] = self._filled(total, width)
        return self._known[key]

    def log_decay(self, terms: Terms, width: Dim) -> ir.Value:
        """The logarithm of a decay. It is NaN where the decay is negative."""
        (term, *more), emit = terms, self._emit
        logs = [(factor, exponent_of(factor)) for factor in term.factors]
        if more or term.summed or term.number <= 0 or not any(log for _, log in logs):
            return emit.op("Log", self.rows(terms, KEY, width))
        parts = [self._factor(Factor(log, factor.labels), KEY) for factor, log in logs if log]
        if others := tuple(factor for factor, log in logs if not log):
            parts.append(emit.op("Log", self._term(Term(others), KEY)))
        if term.number != 1:
            parts.append(emit.number(math.log(term.number), self._like))
        return self._filled(self._folded("Add", parts), width)

    def _filled(self, value: ir.Value, width: Dim) -> ir.Value:
        """The value with a row of the full width for each step."""
        emit, steps = self._emit, self._steps
        own = emit.proofs.required_shape(value) or (1,) * (len(self._batch) + 2)
        shape = (steps.length, *own[1:-1], width)
        if shape != emit.proofs.required_shape(value):
            sizes = (steps.length, *[1] * len(self._batch), width)
            parts = [emit.unsqueeze(steps.size_sources.size(emit, size), [0]) for size in sizes]
            value = emit.op("Expand", value, emit.concat(parts, 0))
            emit.proofs.set_shape(value, self._like, shape)
        return value

    def _term(self, term: Term, label: Hashable) -> ir.Value:
        """The product, with the factors that lack the last axis first, as they are the smallest."""
        groups: dict[Hashable, list[Factor]] = {None: []}
        for factor in term.factors:
            inner = [name for name in present(factor.labels) if name not in self._batch]
            groups.setdefault(inner[0] if inner else None, []).append(factor)
        is_bare = term.number == 1 and term.factors
        parts = [] if is_bare else [self._emit.number(term.number, self._like)]
        for name, factors in sorted(groups.items(), key=lambda group: group[0] == label):
            values = [self._factor(factor, name) for factor in factors]
            if name in term.summed:
                values = [self._emit.op("ReduceSum", self._folded("Mul", values), [-1])]
            parts += values
        return self._folded("Mul", parts)

    def _factor(self, factor: Factor, label: Hashable) -> ir.Value:
        emit, (value, labels, use) = self._emit, factor
        if value in self._over_time:
            value, labels = self._over_time[value], (TIME, *labels)
        value = aligned(emit, value, labels, (TIME, *self._batch, label))
        if use is Use.TIMES:
            return value
        if use is Use.OVER:
            return emit.op("Div", emit.number(1, self._like), value)
        value = emit.op("Not", value) if use is Use.UNLESS else value
        return emit.op("Cast", value, to=emit.proofs.type_of(self._like).dtype)

    def _folded(self, op_type: str, values: Sequence[ir.Value]) -> ir.Value:
        return functools.reduce(functools.partial(self._emit.op, op_type), values)
