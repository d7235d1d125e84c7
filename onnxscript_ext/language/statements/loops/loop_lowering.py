"""`for` and `while` on tensors: a Scan wherever one can serve, else a Loop."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from onnxscript_ext import trees
from onnxscript_ext.builder.scopes import Scope
from onnxscript_ext.control import conditions
from onnxscript_ext.control.loops.loop_node import Body, count_input, emit, loop_inputs, row_input
from onnxscript_ext.control.loops.loop_state import LoopState, State
from onnxscript_ext.control.loops.tables import Tables, has_tables
from onnxscript_ext.control.positions import Counted, LoopIndices
from onnxscript_ext.control.stand_ins import no_rows
from onnxscript_ext.effects.runs import StackedItems, as_row, rows_of
from onnxscript_ext.effects.watch import Appended, Watch
from onnxscript_ext.graphs.loops import scan_attributes
from onnxscript_ext.language.statements.loops.iterables import Column, RunTimeIterable
from onnxscript_ext.language.statements.loops.unrolling import (
    BetterUnrolled,
    carries_numpys_array,
    has_tensor_work,
    may_outgrow,
    tensor_can_end,
)
from onnxscript_ext.language.statements.sharing import LoopedItems
from onnxscript_ext.shapes.types import SequenceType, TensorType
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operands import INT64, operand
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.run_time_numbers import RunTimeNumbers
from onnxscript_ext.tensors.sizes import compute_size
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced
from onnxscript_ext.tensors.views import ANY_ROW, as_view

Step = Callable[[State, Any], tuple[State, Any]]
"""One run of a loop's block: from the state and an item to the next state and whether to go on."""


@dataclass
class Loop:
    """A loop that takes the items of ``walk``, if it has one, while its condition holds."""

    tracer: Tracer
    step: Step
    watch: Watch
    walk: RunTimeIterable | None = None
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
        carried = LoopState(self.tracer, state, can_peel=can_peel)
        numbers = self.tracer.state(RunTimeNumbers)
        python_only, maybe_whole = numbers.python_only, numbers.maybe_whole
        columns = () if self.walk is None else self.walk.columns
        tensors = [column.tensor for column in columns if column.tensor is not None]
        carried.needs_loop = self.ends_early or not tensors or any(t.dims is None for t in tensors)
        while True:
            scope, (body, appended) = carried.settle(lambda inner: self._trial(carried, inner))
            if body.control is not None or all(_is_one_row(items) for _, items in appended):
                break
            carried.needs_loop = True
        if self.site is not None:
            is_counted = self.walk is not None  # A `while` is Python's, unless a tensor can end it.
            useful = (is_counted and has_tensor_work(carried, body, appended)) or tensor_can_end(
                carried, body
            )
            inexact = numbers.python_only > python_only or may_outgrow(carried)
            may_change_dtype = numbers.maybe_whole > maybe_whole
            if not useful or (is_counted and inexact) or may_change_dtype:
                raise BetterUnrolled
            if carries_numpys_array(carried, body):
                numbers.array_loops.append(self.site)

        nestings = []
        for owner, items in appended:
            is_one = _is_one_row(items)
            with self.tracer.builder.inside(scope):
                nestings.append(as_row(items[0]) if is_one else rows_of(items))
            for rows in trees.flat(nestings[-1]):
                if is_one:
                    body.stacked.append(rows)
                else:
                    body.extra.append(self._collector(scope, rows))
                if not all(map(self._is_fixed, (rows.dims or ())[not is_one :])):
                    owner.ragged_origins |= {owner.origin}
        finals, stacks = self._run(carried, scope, body)
        count = len(carried.slots)
        self._append(appended, nestings, stacks, finals[count:])
        if self.site is not None:
            made = (final.ir_value for final in finals if isinstance(final, Traced))
            numbers.range_loops.update(dict.fromkeys(made, self.site))
        return carried.rebuilt(finals[:count])

    def _is_fixed(self, size: Any) -> bool:
        """Whether a size in the body is the same at every step, as one from outside it is."""
        builder = self.tracer.builder
        with builder.inside(builder.new_scope()):  # Its nodes are thrown away.
            return compute_size(self.tracer, size) is not None

    def _trial(self, carried: LoopState, state: State) -> tuple[State, tuple[Body, Appended]]:
        body, item = Body(), None
        if self.walk is not None and carried.fits_scan():
            body.scanned = [self._scanned_input(column) for column in self.walk.columns]
            item = self._item(self.walk, body.scanned)
        else:
            body.control = loop_inputs(self.tracer)
            if self.walk is not None:
                counter = body.control[0].of_kind(Kind.NUMBER)
                item = self._item(self.walk, [column.at(counter) for column in self.walk.columns])
        with self.watch.over(repeats=True) as appended:
            state, body.going = self.step(state, item)
        return state, (body, appended)

    def _item(self, walk: RunTimeIterable, parts: list[Any]) -> Any:
        """The item of a step, made of one part from each column."""
        for column, part in zip(walk.columns, parts, strict=True):
            if column.tensor is None and isinstance(column.step, int) and isinstance(part, Traced):
                counted = Counted(column.first, column.step, walk.length)
                self.tracer.state(LoopIndices)[part.ir_value] = counted
        return walk.build(iter(parts))

    def _scanned_input(self, column: Column) -> Any:
        if column.tensor is not None:
            row = row_input(self.tracer, "", column.tensor)
            return as_view(row, column.tensor, index=ANY_ROW)
        if (column.first >= 0) is True and (column.step > 0) is True:
            return count_input(self.tracer, "index").of_kind(Kind.NUMBER)
        return self.tracer.input("index", TensorType(INT64, ()), Kind.NUMBER)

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

    def _run(
        self, carried: LoopState, scope: Scope, body: Body
    ) -> tuple[list[Tensor], list[Tensor]]:
        def add(carried: LoopState, body: Body) -> tuple[list[Tensor], list[Tensor]]:
            if body.control is None:
                assert self.walk is not None
                scanned = [column.scanned(self.walk.length) for column in self.walk.columns]
                read = [(0, column.backwards) for column in self.walk.columns]
                return emit(carried, scope, body, "step", scanned, scan_attributes(read, []))
            trips = None if self.walk is None else operand(self.walk.length)
            limited = self.condition is not True or body.going is not True or trips is None
            return emit(
                carried, scope, body, "step", [trips, operand(self.condition) if limited else None]
            )

        def run() -> tuple[list[Tensor], list[Tensor]]:
            if not has_tables(carried):
                return add(carried, body)
            length = None if self.walk is None or body.going is not True else self.walk.length
            return Tables(carried, scope, body, length).emit(add)

        def skip() -> tuple[list[Tensor], list[Tensor]]:
            starts = [slot.start for slot in carried.slots.values()] + [s for s, _, _ in body.extra]
            empty = [no_rows(self.tracer, row, is_row=True) for row in body.stacked]
            return [start.of_kind(Kind.TENSOR) for start in starts], empty

        # A Scan fails on an empty axis. A Loop gives 0 for each size that is not a constant.
        # The rows of a table may be read only if a step would read them.
        if body.control is not None and not has_tables(carried):
            is_typed = all(row.element and row.dims is not None for row in body.stacked)
            is_fixed = all(isinstance(size, int) for row in body.stacked for size in row.dims or ())
            if not is_typed or (is_fixed and self.starts() is not False):
                return run()
        result: tuple[list[Tensor], list[Tensor]] = conditions.choose(self.starts(), run, skip)
        return result

    def _append(
        self, appended: Appended, nestings: list[Any], stacks: list[Tensor], collected: list[Tensor]
    ) -> None:
        one_each, sequences = iter(stacks), iter(collected)

        def joined(rows: Tensor) -> Tensor:
            return apply("ConcatFromSequence", next(sequences), axis=0).of_kind(rows.kind)

        for (owner, items), nesting in zip(appended, nestings, strict=True):
            columns = one_each if _is_one_row(items) else map(joined, trees.flat(nesting))
            self.tracer.state(LoopedItems).setdefault(id(owner), (owner, []))[1].extend(items)
            owner.add_run(StackedItems(trees.refilled(nesting, columns), self.site))


def _is_one_row(items: list[Any]) -> bool:
    return len(items) == 1 and not isinstance(items[0], StackedItems)
