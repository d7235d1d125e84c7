"""The derivative of a Scan or Loop.

The forward loop also stacks the residuals of each step. A second loop reads them backwards, and its
state is the cotangent of the first one's state.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext.control.interpreting.interpreter import NodeCall
from onnxscript_ext.dims.algebra import symbols_of
from onnxscript_ext.graphs import walk
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.graphs.loops import layout_of, view_loop
from onnxscript_ext.shapes.types import TensorType, Type, as_tensor, symbols_in
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operands import INT64, settle_dtype
from onnxscript_ext.tensors.operators import apply, call_operator
from onnxscript_ext.tensors.sizes import size_of, zeros
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad import ragged
from onnxscript_ext.transforms.grad.branches import choose_tensors, or_zeros
from onnxscript_ext.transforms.grad.cotangents import reshaped_like
from onnxscript_ext.transforms.grad.halves import Halves, fixed_nodes
from onnxscript_ext.transforms.grad.postponed import Postponed
from onnxscript_ext.transforms.grad.sequences import zero_cotangent
from onnxscript_ext.transforms.grad.tape import (
    RECORDERS,
    Cotangents,
    Problem,
    Pullback,
    Shares,
    Tape,
)
from onnxscript_ext.transforms.vmap.rows import OpenMaps

_Step = Callable[[list[Tensor], list[Tensor]], list[Tensor]]
"""Takes the state and a row of each source. Gives the next state, and then the rows to stack."""


class _Loop:
    """One loop of a graph that is being differentiated."""

    def __init__(self, problem: Problem, call: NodeCall) -> None:
        view = view_loop(call.node)
        if view is None:
            raise call.refusal(f"{call.node.op_type} cannot be differentiated before opset 9")
        self._call, self._view, self._at = call, view, layout_of(call.node)
        self._problem, active, proofs = problem, problem.active, problem.traced.proofs

        self._carried = [k for k, s in enumerate(view.states) if {s.inner, s.final} & active]
        self._stacked = [part for part in view.stacked if part.outer in active]
        self._scanned = [part for part in view.scanned if part.inner in active]
        self._keeps_shape = [
            self._at.is_scan or proofs.same_shape(s.initial, s.inner) for s in view.states
        ]

        self._fixed = fixed_nodes(proofs, view.body, view.body.inputs)
        fixed = {*call.captures, *(value for node in self._fixed for value in node.outputs)}
        self._varying = [node for node in view.body if not fixed.issuperset(node.outputs)]
        symbols = proofs.symbols([*fixed, *walk.reads(call.node)])
        # Under `vmap` the stacks of a Loop may be ragged, and can only be read row by row.
        self._by_rows = not self._at.is_scan and bool(current_tracer().state(OpenMaps))
        self._postponed = [
            use
            for node in self._varying
            for index, value in enumerate(node.inputs)
            if value in fixed and {value, node.outputs[0]} <= active and not self._by_rows
            if (use := Postponed(node, index)).is_possible(proofs, symbols)
        ]
        self._weights = [v for v in [*call.captures, *walk.defined_values(view.body)] if v in fixed]
        self._weights = [value for value in self._weights if value in active]

        sources = zip(call.inputs[self._at.scanned], view.scanned, strict=True)
        self._sources = [_in_step_order(tensor, p.axis, p.reverse) for tensor, p in sources]
        self._halves = Halves(self._differentiated, self._input_types(), repeats=True)
        self._sort_residuals()

    def _input_types(self) -> list[Type]:
        at, type_of = self._at, self._problem.traced.type_of
        types = [type_of(value) for value in self._view.body.inputs]
        for index, start in enumerate(self._call.inputs[at.state]):
            if self._keeps_shape[index]:
                types[at.state.start + index] = start.type
        types[at.scanned] = [TensorType(x.element, x.dims and x.dims[1:]) for x in self._sources]
        return types

    def _differentiated(self, inputs: list[Tensor]) -> Any:
        """One step. Its pullback gives the parts that `_results` names, in that order."""
        view, interpreter = self._view, self._problem.traced.interpreter
        known = interpreter.carry_out(self._fixed, self._call.captures)
        postponed = frozenset((use.node, use.index) for use in self._postponed)
        tape = Tape(
            dataclasses.replace(self._problem, postponed=postponed),
            self._varying,
            {**known, **dict(zip(view.body.inputs, inputs, strict=True))},
        )
        states = [view.states[k] for k in self._carried]
        seeded = [*(state.updated for state in states), *(part.inner for part in self._stacked)]

        def backward(seeds: list[Tensor]) -> list[Tensor | None]:
            sums = tape.pull(zip(seeded, seeds, strict=True))
            inner = [*(state.inner for state in states), *(part.inner for part in self._scanned)]
            return [
                *(or_zeros(sums.get(value), tape.values[value]) for value in inner),
                *(sums.get(value) for value in self._weights),
                *(sums.get(use.node.outputs[0]) for use in self._postponed),
                *(use.partner(interpreter, tape.values) for use in self._postponed),
            ]

        return tape.read(view.body.outputs), tape.read(seeded), backward

    def _results(self) -> list[list[Any]]:
        """The cotangents of states, rows, weights and postponed outputs, and the partners."""
        groups = self._carried, self._scanned, self._weights, self._postponed, self._postponed
        results = iter(self._halves.results)
        return [[next(results) for _ in group] for group in groups]

    def _sort_residuals(self) -> None:
        """Rows of the sources are read again. The rest is stacked, if its shape is steady."""
        halves, call = self._halves, self._call
        rows = halves.inputs[self._at.scanned]
        self._stacks = dict(zip(rows, self._sources, strict=True))
        outer = [
            tensor.type for tensor in [*call.inputs, *halves.outer.values()] if tensor is not None
        ]
        outer += [halves.type_of(value) for node in halves.fixed for value in node.outputs]
        symbols = frozenset().union(*map(symbols_in, outer))
        self._steady: list[ir.Value] = []
        self._ragged: dict[ir.Value, TensorType] = {}
        for value in (value for value in halves.residuals if value not in rows):
            known = as_tensor(halves.type_of(value))
            if known.dtype is None or known.shape is None:
                raise call.refusal(
                    f"{call.node.op_type} cannot be differentiated: the rank or dtype of a value "
                    "in its body is unknown",
                    "Give the inputs shapes.",
                )
            if all(size is not None and symbols_of(size) <= symbols for size in known.shape):
                self._steady.append(value)
            else:
                self._ragged[value] = known

    def forward(self) -> list[Tensor]:
        """Run the loop, keep its residuals, and give its outputs."""
        at, view, inputs = self._at, self._view, self._call.inputs
        count = at.state_count

        def step(control: list[Tensor], state: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
            given = [*control, *state[:count], *rows]
            outputs, saved = self._halves.forward(given, [*self._steady, *self._ragged])
            steady, uneven = saved[: len(self._steady)], saved[len(self._steady) :]
            return [
                *outputs[: at.updated.stop],
                *map(ragged.with_item, state[count:], uneven),
                *([] if at.is_scan else [state[-1] + 1]),
                *outputs[at.rows],
                *steady,
                *map(ragged.extent_of, uneven),
            ]

        state = [*inputs[at.state], *map(ragged.no_items, self._ragged.values())]
        if at.is_scan:
            self._steps = size_of(self._sources[0], 0)
            is_steady = not self._ragged
            made = _repeat(lambda *a: step([], *a), state, self._sources, self._steps, is_steady)
        else:
            state.append(zeros(INT64, []))
            limits = [*inputs, None, None][at.control]
            made = _call("Loop", [*limits, *state], lambda a: step(a[:2], a[2:], []))
            self._steps = made[len(state) - 1]
        self._items = dict(zip(self._ragged, made[count:], strict=False))
        self._items = {v: apply("ConcatFromSequence", s, axis=0) for v, s in self._items.items()}
        stacks = made[len(state) :]
        own, saved = stacks[: len(view.stacked)], stacks[len(view.stacked) :]
        self._stacks.update(zip([*self._steady, *self._ragged], saved, strict=True))
        laid_out = (
            _from_step_order(x, p.axis, p.reverse) for x, p in zip(own, view.stacked, strict=True)
        )
        self._outputs = [*made[:count], *laid_out]
        return self._outputs

    def pullback(self, cotangents: Cotangents) -> Shares:
        """The shares of the initial state, of the scanned inputs, and of what the body captures."""
        call, view = self._call, self._view
        given = dict(
            zip(call.node.outputs, zip(cotangents, self._outputs, strict=True), strict=True)
        )
        finals = [or_zeros(*given[view.states[k].final]) for k in self._carried]
        stacks = [
            _in_step_order(or_zeros(*given[p.outer]), p.axis, p.reverse) for p in self._stacked
        ]
        captured = {v: tensor for v, tensor in call.captures.items() if v in self._problem.active}

        def backward() -> list[Tensor]:
            starts, rows, sums = self._backward(finals, stacks)
            pairs = zip(rows, self._scanned, strict=True)
            return [
                *starts,
                *(_from_step_order(stack, part.axis, part.reverse) for stack, part in pairs),
                *(or_zeros(sums.get(value), tensor) for value, tensor in captured.items()),
            ]

        def no_steps() -> list[Tensor]:
            return [*finals, *map(zero_cotangent, captured.values())]

        shares = (
            backward() if self._at.is_scan else choose_tensors(self._steps > 0, backward, no_steps)
        )
        starts = [view.states[k].initial for k in self._carried]
        return zip([*starts, *(p.outer for p in self._scanned), *captured], shares, strict=True)

    def _backward(
        self, finals: list[Tensor], stacks: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor], dict[ir.Value, Tensor]]:
        """The backward loop, of at least one step, and what follows it."""
        halves = self._halves
        carried, rows, shares, outputs, partners = self._results()
        once = Tape(self._problem, self._fixed, self._call.captures)
        summed = {w: share for w, share in zip(self._weights, shares, strict=True) if share}
        whole = {value: self._stacks[value] for value in self._stacks if value not in self._ragged}
        whole.update(zip(halves.seeds[len(finals) :], stacks, strict=True))
        stacked = [v for v in dict.fromkeys([*rows, *outputs, *partners]) if v and v not in whole]
        wanted = [*carried, *summed.values(), *stacked]

        fixed = [value for node in halves.fixed for value in node.outputs]
        known = dict(zip(fixed, halves.compute(fixed, {}), strict=True))
        sources = whole | {value: ragged.with_ends(self._stacks[value]) for value in self._ragged}
        sources = {value: sources[value] for value in halves.read_for(wanted, sources)}

        def step(state: list[Tensor], slices: list[Tensor]) -> list[Tensor]:
            given = known | dict(zip(sources, slices, strict=True))
            for value in self._ragged.keys() & sources.keys():
                given[value] = ragged.item_of(self._items[value], given[value], self._ragged[value])
            given.update(zip(halves.seeds, state[: len(finals)], strict=False))
            results = halves.compute(wanted, given)
            for index in range(len(finals), len(state)):
                results[index] = state[index] + results[index]
            return results

        state = [*finals, *(zero_cotangent(once.values[weight]) for weight in summed)]
        is_steady = not self._ragged and all(self._keeps_shape[k] for k in self._carried)
        is_steady &= not self._by_rows
        made = _repeat(step, state, list(sources.values()), self._steps, is_steady, len(stacked))
        whole.update(zip(stacked, made[len(state) :], strict=True))
        seeds = list(zip(summed, made[len(finals) :], strict=False))
        for use, output, partner in zip(self._postponed, outputs, partners, strict=True):
            if output is not None:
                share = use.share(once.values[use.weight], whole[output], whole.get(partner))
                seeds.append((use.weight, share))
        return made[: len(finals)], [whole[value] for value in rows], once.pull(seeds)


def _repeat(
    step: _Step,
    state: list[Tensor],
    sources: list[Tensor],
    steps: Any,
    is_steady: bool,
    backwards: int | None = None,
) -> list[Tensor]:
    """The final state and the stacks. A loop that goes ``backwards`` says how many it stacks."""
    count = len(state)
    if is_steady and sources:
        order: dict[str, Any] = {}
        if backwards is not None:
            order["scan_input_directions"] = [1] * len(sources)
            order["scan_output_directions"] = [1] * backwards or None
        body = lambda a: step(a[:count], a[count:])  # noqa: E731
        return _call("Scan", [*state, *sources], body, num_scan_inputs=len(sources), **order)

    def counted(inputs: list[Tensor]) -> list[Tensor]:
        index = inputs[0] if backwards is None else steps - 1 - inputs[0]
        return [inputs[1], *step(inputs[2:], [apply("Gather", x, index) for x in sources])]

    made = _call("Loop", [steps, True, *state], counted)
    return [*made[:count], *map(_flipped, made[count:])] if backwards else made


def _call(
    op_type: str, inputs: list[Any], body: Callable[[list[Tensor]], list[Tensor]], **attributes: Any
) -> list[Tensor]:
    def step(*given: Tensor) -> list[Tensor]:
        return body([settle_dtype(tensor) for tensor in given])

    return list(call_operator("", op_type, None, inputs, {"body": step, **attributes}, outputs=1))


def _flipped(stack: Tensor) -> Tensor:
    return reshaped_like(apply("Slice", stack, [-1], [-TO_THE_END], [0], [-1]), stack)


def _in_step_order(tensor: Tensor, axis: int, reverse: bool) -> Tensor:
    """A scanned input or a stacked output, with the row of step ``k`` at ``[k]``."""
    tensor = move_axis(tensor, axis, 0)
    return _flipped(tensor) if reverse else tensor


def _from_step_order(stack: Tensor, axis: int, reverse: bool) -> Tensor:
    return move_axis(_flipped(stack) if reverse else stack, 0, axis)


def _record_loop(problem: Problem, call: NodeCall) -> tuple[Sequence[Any], Pullback]:
    loop = _Loop(problem, call)
    return loop.forward(), loop.pullback


RECORDERS["", "Scan"] = RECORDERS["", "Loop"] = _record_loop
