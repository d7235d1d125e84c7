"""Counting what a model costs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, evaluate, product, symbols_of
from onnxscript_ext.dims.expr import FormulaTooLarge
from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.collector import collector_paused
from onnxscript_ext.graphs.constants import constant_of, is_constant
from onnxscript_ext.graphs.inlining import expand_calls
from onnxscript_ext.graphs.loops import view_loop
from onnxscript_ext.graphs.names import name_of
from onnxscript_ext.graphs.walk import all_nodes, bodies, is_standard, root_graphs
from onnxscript_ext.reports.profiling.costs import NodeCost, OperatorCost
from onnxscript_ext.reports.profiling.macs import Sized, rule_for
from onnxscript_ext.reports.profiling.sums import Repeat, add_all, over_trips, repeat_of
from onnxscript_ext.reports.profiling.tally import Share, Tally
from onnxscript_ext.reports.profiling.totals import Profile
from onnxscript_ext.reports.subject import ModelOrScript, Shapes, model_of
from onnxscript_ext.reports.text import operator_of, trip_count
from onnxscript_ext.shapes.inputs import InputShapes
from onnxscript_ext.shapes.typed_node import Undetermined
from onnxscript_ext.shapes.types import MAX_CONTENTS, TensorType, Type, dims_of
from onnxscript_ext.spelling import offer

_NO_RULE = "there is no rule for its multiply-accumulates"
_NO_SIZE = "a size is not known"
_NO_SUM = "its size changes from trip to trip, by no formula that can be summed"
_INDEX_TYPES = (ir.DataType.INT64, ir.DataType.BOOL)


@collector_paused()
def profile(
    model: ModelOrScript,
    inputs: InputShapes | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    assume: Iterable[str] = (),
    measure: bool | Mapping[str, Any] = False,
) -> Profile:
    """Count multiply-accumulates, parameters and activation bytes: by node, operator and in all.

    Counts are formulas where sizes are symbols. A body counts once for each trip, and an If as
    its dearer arm. ``inputs`` and ``assume`` are as for ``infer_shapes``; ``sizes`` gives numbers
    to symbols, those of unknown trip counts too. With ``measure``, the model is also timed in
    onnxruntime: on random inputs if it is True, or on the arrays that it maps input names to.
    """
    copy = model_of(model)
    _lists_to_tensors(copy)  # So that the calls of a function share them.
    expand_calls(copy)
    _lists_to_tensors(copy)  # Those that a call gave as attributes.
    if isinstance(measure, Mapping):  # The counts are for the sizes that are timed.
        arrays = {name: a.shape for name, a in measure.items() if isinstance(a, np.ndarray)}
        inputs = {**arrays, **(inputs or {})}
    shapes = Shapes(copy, inputs, assume, sizes)
    seconds = None
    if measure is not False:
        from onnxscript_ext.reports.profiling.timing import time_nodes

        seconds = time_nodes(copy, shapes, {} if measure is True else measure)
    counter = _Counter(copy, shapes, seconds)
    result = counter.profile()
    for name in sizes or ():
        if name not in (known := counter.symbols_that_can_be_set()):
            raise Error(f"the model has no symbol {name!r}; {offer(name, known, 'symbols')}")
    return result


def _lists_to_tensors(model: ir.Model) -> None:
    """Give each Constant that holds a list or a number a tensor instead.

    A weight is known by its tensor, and a Constant's list would make a new one at each use.
    """
    for node in (node for root in root_graphs(model) for node in all_nodes(root)):
        if is_constant(node) and "value" not in node.attributes:
            tensor = constant_of(node.outputs[0])
            assert tensor is not None
            node.attributes.clear()
            node.attributes.add(ir.AttrTensor("value", tensor))


_Loops: TypeAlias = tuple[Repeat, ...]
_Path: TypeAlias = tuple[str, ...]


class _Counter:
    def __init__(
        self, model: ir.Model, shapes: Shapes, seconds: Mapping[ir.Node, float] | None
    ) -> None:
        self._graph = model.graph
        self._shapes = shapes
        self._seconds = seconds
        self._weights_seen: dict[int, ir.TensorProtocol] = {}
        self._parameters: Counter[str] = Counter()
        self._without_macs: set[str] = set()
        self._without_bytes: set[str] = set()
        self._not_counted: dict[str, str] = {}
        self._origins: dict[str, str] = {
            name: f"the number of trips of {loop.op_type} {name_of(loop)}"
            for name, loop in shapes.trip_symbols.items()
        }
        """The symbols that are one number in a whole run, each with its meaning if we made it."""

    def profile(self) -> Profile:
        for value in self._graph.inputs:
            self._note_symbols(value, "")
        rows, tally = self._count_graph(self._graph, (), ())
        used = symbols_of(tally.macs.total) | symbols_of(tally.written.total)
        timed = self._seconds
        return Profile(
            **tally.counts(),
            seconds=None if timed is None else sum(timed.get(node, 0.0) for node in self._graph),
            nodes=tuple(rows),
            operators=self._operators(tally),
            not_counted=self._not_counted,
            symbols={name: text for name, text in self._origins.items() if text and name in used},
        )

    def symbols_that_can_be_set(self) -> set[str]:
        return {*self._shapes.input_symbols, *self._origins}

    def _operators(self, tally: Tally) -> dict[str, OperatorCost]:
        by_operator = defaultdict(list)
        for node in all_nodes(self._graph):
            if not is_constant(node):
                by_operator[operator_of(node)].append(node)
        costs = {
            name: OperatorCost(
                nodes=len(nodes),
                macs=tally.macs.parts.get(name, None if name in self._without_macs else 0),
                parameters=self._parameters[name],
                activation_bytes=tally.written.parts.get(
                    name, None if name in self._without_bytes else 0
                ),
                seconds=None if self._seconds is None else sum(map(self._own_seconds, nodes)),
            )
            for name, nodes in by_operator.items()
        }
        return dict(sorted(costs.items(), key=lambda item: (*_dearest_first(item[1]), item[0])))

    def _own_seconds(self, node: ir.Node) -> float:
        seconds = self._seconds or {}
        inside = sum(seconds.get(inner, 0.0) for body in bodies(node) for inner in body)
        return max(seconds.get(node, 0.0) - inside, 0.0)

    def _count_graph(
        self, graph: ir.Graph, path: _Path, loops: _Loops
    ) -> tuple[list[NodeCost], Tally]:
        results = [self._count_node(node, path, loops) for node in graph if not is_constant(node)]
        rows = [row for rows, _ in results for row in rows]
        return rows, Tally.sum([tally for _, tally in results])

    def _count_node(
        self, node: ir.Node, path: _Path, loops: _Loops
    ) -> tuple[list[NodeCost], Tally]:
        operator, name = operator_of(node), name_of(node)
        outputs = [value for value in node.outputs if value.name]
        is_shape = self._shapes.is_shape(node)
        runs = self._total(1, loops)
        if all(loop.trips in (0, 1) for loop in loops):  # Else a size may differ between trips.
            for value in outputs:
                self._note_symbols(value, f"{operator} {name}")
        macs, written, problem = (0, 0, "") if is_shape or runs == 0 else self._own(node, loops)
        if problem:
            self._not_counted.setdefault(operator, problem)
            self._without_macs.update([operator] if macs is None else [])
            self._without_bytes.update([operator] if written is None else [])
        returned = [value for body in bodies(node) for value in body.outputs]
        parameters = sum(map(self._claim_weight, [*node.inputs, *returned]))
        self._parameters[operator] += parameters
        tally = Tally(Share.of(operator, macs), Share.of(operator, written), parameters)

        inner_rows, inside = self._count_bodies(node, (*path, name), loops)
        tally = Tally.sum([tally, inside]) if inner_rows else tally
        counts = tally.counts()
        if not inner_rows or rule_for(node) is None:
            counts |= {"macs": macs, "activation_bytes": written}
        trips = self._shapes.trips(node)
        remark = "shape" if is_shape else "" if trips is None else trip_count(trips)
        row = NodeCost(
            **counts,
            seconds=None if self._seconds is None else self._seconds.get(node),
            name=name,
            operator=operator,
            path=path,
            runs=runs,
            outputs=tuple(str(self._shapes.type_of(value)) for value in outputs),
            is_shape=is_shape,
            note=problem or remark,
        )
        return [row, *inner_rows], tally

    def _count_bodies(
        self, node: ir.Node, path: _Path, loops: _Loops
    ) -> tuple[list[NodeCost], Tally]:
        if is_standard(node, "If"):
            return self._count_arms(node, path, loops)
        trips = self._shapes.trips(node)
        rows: list[NodeCost] = []
        tallies = []
        for body in bodies(node):
            repeat = repeat_of(node, self._shapes)
            inner_rows, tally = self._count_graph(body, path, (*loops, repeat))
            rows += inner_rows
            # Nobody knows how often an unknown operator runs its body.
            tallies.append(Tally(parameters=tally.parameters) if trips is None else tally)
        return rows, Tally.sum(tallies)

    def _count_arms(
        self, node: ir.Node, path: _Path, loops: _Loops
    ) -> tuple[list[NodeCost], Tally]:
        taken = self._shapes.inferencer.taken_branch(node)
        rows: list[NodeCost] = []
        tallies = []
        for name, when in (("then_branch", True), ("else_branch", False)):
            never = taken is (not when)
            around = (*loops, Repeat(0)) if never else loops
            arm = node.attributes[name].as_graph()
            inner_rows, tally = self._count_graph(arm, (*path, name), around)
            runs, note = self._total(1, around), "never taken" if never else ""
            row = NodeCost(
                **tally.counts(), name=name, operator="", path=path, runs=runs, note=note
            )
            rows += [row, *inner_rows]
            tallies.append(tally)
        return rows, tallies[0].dearer(tallies[1])

    def _own(self, node: ir.Node, loops: _Loops) -> tuple[Dim | None, Dim | None, str]:
        """Multiply-accumulates and bytes over all runs, and why either is not counted."""
        rule = rule_for(node)
        try:
            macs = None if rule is None else rule(Sized(node, self._shapes.type_of))
        except (Undetermined, IndexError, FormulaTooLarge):  # IndexError: a rank is too low.
            macs = None
        written = self._bytes_written(node)
        totals = self._total(macs, loops), self._total(written, loops)
        problem = _NO_SIZE if None in (macs, written) else _NO_SUM if None in totals else ""
        return totals[0], totals[1], _NO_RULE if rule is None else problem

    def _total(self, count: Dim | None, loops: _Loops) -> Dim | None:
        total = None if count is None else over_trips(count, loops)
        return total if symbols_of(total) <= self._origins.keys() else None

    def _bytes_written(self, node: ir.Node) -> Dim | None:
        if is_standard(node, "If"):
            return 0  # Its results are those of an arm.
        loop = view_loop(node)
        finals = {state.final for state in loop.states} if loop else set()  # The last trip's.
        outputs = [value for value in node.outputs if value.name and value not in finals]
        try:
            sizes = [_bytes(self._shapes.type_of(value)) for value in outputs]
        except FormulaTooLarge:
            return None
        return None if None in sizes else add_all(size for size in sizes if size is not None)

    def _claim_weight(self, value: ir.Value | None) -> int:
        """The number of parameters in a value, for the first node that asks."""
        if value is None or value in self._shapes.shape_tensors:
            return 0
        tensor = constant_of(value)
        if tensor is None or id(tensor) in self._weights_seen or not len(tensor.shape):
            return 0
        if tensor.dtype in _INDEX_TYPES and tensor.size <= MAX_CONTENTS:
            return 0
        self._weights_seen[id(tensor)] = tensor
        return tensor.size

    def _note_symbols(self, value: ir.Value, maker: str) -> None:
        for axis, dim in enumerate(dims_of(self._shapes.inferencer.type_of(value))):
            for name in sorted(symbols_of(dim) - self._shapes.replaced_symbols):
                self._origins.setdefault(name, maker and f"a size on axis {axis} of {maker}")


def _bytes(type_: Type) -> Dim | None:
    """The bytes that writing a value of this type takes, or None if that is unknown.

    A sequence or an optional only refers to tensors that were written before.
    """
    if not isinstance(type_, TensorType):
        return 0
    if type_.known_shape is None or type_.dtype is None or type_.dtype == ir.DataType.STRING:
        return None
    return (product(type_.known_shape) * type_.dtype.bitwidth + 7) // 8


def _dearest_first(cost: OperatorCost) -> tuple[int, ...]:
    """A key that sorts operators by cost, taking each symbol to be a size of 100."""
    counts = (cost.macs or 0, cost.activation_bytes or 0)
    return tuple(-evaluate(count, dict.fromkeys(symbols_of(count), 100)) for count in counts)
