"""`for` and `while` on tensors: a Scan wherever one can serve, else a Loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnxscript_ext.builder.scopes import Scope
from onnxscript_ext.graphs.walk import bodies, reads
from onnxscript_ext.language.flow import conditions
from onnxscript_ext.language.flow.carried import Carried, State
from onnxscript_ext.language.flow.effects import Appended, Watch
from onnxscript_ext.language.flow.emit import Body, count_input, emit, loop_inputs, row_input
from onnxscript_ext.language.flow.stand_ins import no_rows
from onnxscript_ext.language.flow.walks import Column, Walk
from onnxscript_ext.language.lists import stacked
from onnxscript_ext.language.operands import INT64, operand
from onnxscript_ext.language.operators import apply
from onnxscript_ext.language.rows import Run
from onnxscript_ext.language.tensor import Kind, Tensor, Traced
from onnxscript_ext.language.tracer import Tracer
from onnxscript_ext.shapes.types import SequenceType, TensorType

_GROWING = ("Add", "Identity", "Mul", "Neg", "Pow", "Sub")

Step = Callable[[State, Any], tuple[State, Any]]
"""From the state and an item to the next state and whether to go on."""


class BetterUnrolled(Exception):
    """A loop that Python could run has turned out to need no Loop."""


@dataclass
class Loop:
    """A loop that takes the items of ``walk``, if it has one, while its condition holds."""

    tracer: Tracer
    step: Step
    watch: Watch
    walk: Walk | None = None
    condition: Any = True
    """Whether the first step runs."""
    ends_early: bool = False
    site: Hashable | None = None
    """Set if Python could run the loop instead."""

    def starts(self) -> Any:
        """Whether there is at least one step."""
        has_items = self.walk is None or self.walk.length > 0
        return conditions.both(has_items, lambda: self.condition)

    def trace(self, state: State, *, can_peel: bool = False) -> State:
        """Add the loop to the model, and return the state after it."""
        carried = Carried(self.tracer, state, can_peel=can_peel)
        python_only = self.tracer.python_only
        columns = () if self.walk is None else self.walk.columns
        tensors = [column.tensor for column in columns if column.tensor is not None]
        carried.needs_loop = self.ends_early or not tensors or any(t.dims is None for t in tensors)
        while True:
            scope, (body, appended) = carried.settle(lambda inner: self._trial(carried, inner))
            if body.control is not None or all(_is_one_row(items) for _, items in appended):
                break
            carried.needs_loop = True
        if self.site is not None:
            if self.walk is not None and (
                self.tracer.python_only > python_only or _may_outgrow(carried)
            ):
                raise BetterUnrolled
            self._check_worth_a_loop(carried, body, appended)

        for _, items in appended:
            with self.tracer.builder.inside(scope):
                rows = operand(items[0]) if _is_one_row(items) else stacked(items, 0)
            if _is_one_row(items):
                body.stacked.append(rows)
            else:
                body.extra.append(self._collector(scope, rows))
        finals, stacks = self._run(carried, scope, body)
        count = len(carried.slots)
        self._append(appended, stacks, finals[count:], body)
        if self.site is not None:
            made = (final.ir_value for final in finals if isinstance(final, Traced))
            self.tracer.range_loops.update(dict.fromkeys(made, self.site))
        return carried.rebuilt(finals[:count])

    def _trial(self, carried: Carried, state: State) -> tuple[State, tuple[Body, Appended]]:
        body, item = Body(), None
        if self.walk is not None and carried.fits_scan():
            body.scanned = [self._scanned_input(column) for column in self.walk.columns]
            item = self.walk.build(iter(body.scanned))
        else:
            body.control = loop_inputs(self.tracer)
            if self.walk is not None:
                item = self.walk.at(body.control[0].of_kind(Kind.NUMBER))
        with self.watch.over(repeats=True) as appended:
            state, body.going = self.step(state, item)
        return state, (body, appended)

    def _scanned_input(self, column: Column) -> Any:
        if column.tensor is not None:
            return row_input(self.tracer, "", column.tensor)
        if (column.first >= 0) is True and (column.step > 0) is True:
            return count_input(self.tracer, "index").of_kind(Kind.NUMBER)
        return self.tracer.input("index", TensorType(INT64, ()), Kind.NUMBER)

    def _check_worth_a_loop(self, carried: Carried, body: Body, appended: Appended) -> None:
        values = [slot.given for slot in carried.slots.values() if isinstance(slot.given, Traced)]
        kinds = [slot.start.kind for slot in carried.slots.values()]
        items = [
            item.rows if isinstance(item, Run) else item for _, new in appended for item in new
        ]
        on_tensors = values or Kind.TENSOR in kinds or any(_is_tensor(item) for item in items)
        # A `while` on Python values is Python's to run, unless a tensor can end it.
        if not (on_tensors and self.walk is not None) and not _tensor_can_end(carried, body):
            raise BetterUnrolled

    def _collector(self, scope: Scope, rows: Tensor) -> tuple[Tensor, Traced, Tensor]:
        """A sequence that takes any number of rows a step. Its first item gives their shape."""
        start = apply("SequenceConstruct", no_rows(self.tracer, rows).of_kind(Kind.TENSOR))
        with self.tracer.builder.inside(scope):
            known = SequenceType(TensorType(rows.element, None))
            inner = self.tracer.input("rows", known, rows.kind)
            inserted = apply(
                "SequenceInsert", inner.of_kind(Kind.TENSOR), rows.of_kind(Kind.TENSOR)
            )
        return start, inner, inserted

    def _run(self, carried: Carried, scope: Scope, body: Body) -> tuple[list[Tensor], list[Tensor]]:
        def run() -> tuple[list[Tensor], list[Tensor]]:
            if body.control is None:
                assert self.walk is not None
                scanned = [column.scanned(self.walk.length) for column in self.walk.columns]
                backwards = [int(column.backwards) for column in self.walk.columns]
                directions = [ir.AttrInt64s("scan_input_directions", backwards)] * any(backwards)
                return emit(carried, scope, body, "step", scanned, directions)
            trips = None if self.walk is None else operand(self.walk.length)
            limited = self.condition is not True or body.going is not True or trips is None
            return emit(
                carried, scope, body, "step", [trips, operand(self.condition) if limited else None]
            )

        def skip() -> tuple[list[Tensor], list[Tensor]]:
            starts = [slot.start for slot in carried.slots.values()] + [s for s, _, _ in body.extra]
            empty = [no_rows(self.tracer, row, is_row=True) for row in body.stacked]
            return [start.of_kind(Kind.TENSOR) for start in starts], empty

        # A Scan fails on an empty axis. A Loop gives 0 for each size that is not a constant.
        shapes = [row.dims for row in body.stacked]
        if any(row.element is None or row.dims is None for row in body.stacked):
            if body.control is not None:
                return run()
        elif body.control is not None and all(
            isinstance(size, int) for s in shapes for size in s or ()
        ):
            return skip() if conditions.decided(conditions.truth(self.starts())) is False else run()
        result: tuple[list[Tensor], list[Tensor]] = conditions.choose(self.starts(), run, skip)
        return result

    def _append(
        self, appended: Appended, stacks: list[Tensor], collected: list[Tensor], body: Body
    ) -> None:
        one_each, several = iter(stacks), zip(collected, body.extra, strict=True)
        for rows, items in appended:
            if _is_one_row(items):
                run = next(one_each)
            else:
                sequence, (_, inner, _) = next(several)
                run = apply("ConcatFromSequence", sequence, axis=0).of_kind(inner.kind)
            rows.add_run(Run(run, self.site))


def _is_one_row(items: list[Any]) -> bool:
    return len(items) == 1 and not isinstance(items[0], Run)


def _is_tensor(item: Any) -> bool:
    return isinstance(item, Tensor) and item.kind is Kind.TENSOR


def _tensor_can_end(carried: Carried, body: Body) -> bool:
    """Whether the condition depends on more than the loop's own Python numbers."""
    own = {t.ir_value for t in body.control or ()}
    updates = {
        slot.inner.ir_value: slot.result
        for slot in carried.slots.values()
        if slot.inner is not None and not isinstance(slot.given, Traced)
    }
    pending = [body.going.ir_value] if isinstance(body.going, Traced) else []
    seen = set(pending)
    while pending:
        value = pending.pop()
        node, update = value.producer(), updates.get(value)
        if node is None and update is None and value not in own and value.const_value is None:
            return True
        sources = reads(node) if node else [update.ir_value] if isinstance(update, Traced) else []
        pending += [source for source in sources if source not in seen]
        seen.update(sources)
    return False


def _may_outgrow(carried: Carried) -> bool:
    """Whether a Python integer can grow geometrically, and so past the 64 bits of a Loop's."""
    slots = [
        s for s in carried.slots.values() if (s.start.kind, s.start.element) == (Kind.NUMBER, INT64)
    ]
    counters = {slot.inner.ir_value for slot in slots if slot.inner is not None}

    @functools.cache
    def weight(value: ir.Value) -> int:
        """How many times the value holds the carried integers; 2 stands for more than once."""
        node = value.producer()
        if node is None:
            return int(value in counters)
        if node.op_type == "If":
            return max(weight(body.outputs[value.index() or 0]) for body in bodies(node))
        parts = (
            [weight(source) for source in node.inputs if source is not None]
            if node.op_type in _GROWING
            else []
        )
        return min(2, sum(parts) * (2 if node.op_type in ("Mul", "Pow") else 1))

    return any(isinstance(s.result, Traced) and weight(s.result.ir_value) > 1 for s in slots)
