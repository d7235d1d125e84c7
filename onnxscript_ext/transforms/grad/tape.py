"""Running a graph forwards, and pulling cotangents back through it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnxscript_ext.control.interpreting.interpreter import Bindings, NodeCall
from onnxscript_ext.control.interpreting.tracing import TracedFunction, trace
from onnxscript_ext.graphs import walk
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operands import settle_dtype
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.opsets import OLDEST_OWN_OPSET
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad.activity import active_values, rule_for
from onnxscript_ext.transforms.grad.cotangents import fitted, sum_to
from onnxscript_ext.transforms.grad.table import Rule, Step

Cotangents = Sequence[Tensor | None]
"""None stands for zeros."""

Shares = Iterable[tuple[ir.Value | None, Tensor | None]]
"""Values of a graph, each with something to add to its cotangent."""

Pullback = Callable[[Cotangents], Shares]
"""Takes the cotangents of a node's outputs, and gives the shares of what the node reads."""


@dataclass(frozen=True)
class Problem:
    """A traced function, and which of its values are active."""

    traced: TracedFunction
    active: set[ir.Value]
    postponed: frozenset[tuple[ir.Node, int]] = frozenset()
    """The nodes and inputs whose shares the caller works out, after the loop that they are in."""


Recorder = Callable[[Problem, NodeCall], tuple[Sequence[Any], Pullback]]
"""Carries out a node in a way of its own, which keeps what the way back will need."""

RECORDERS: dict[tuple[str, str], Recorder] = {}
"""By domain and operator. They serve the nodes that a rule cannot, such as loops."""


class Tape:
    """One run of some nodes, through which cotangents can be pulled back any number of times."""

    def __init__(self, problem: Problem, nodes: Iterable[ir.Node], known: Bindings) -> None:
        self._problem, self._nodes = problem, dict.fromkeys(nodes)
        self._pullbacks: list[tuple[ir.Node, Pullback]] = []
        interpreter = problem.traced.interpreter.with_hook(self._record)
        self.values = interpreter.carry_out(self._nodes, known)

    @classmethod
    def of(
        cls, traced: TracedFunction, arguments: Iterable[ir.Value], results: Iterable[ir.Value]
    ) -> Tape:
        """Run a traced function, to differentiate some of its outputs by some of its inputs."""
        graph = traced.graph
        problem = Problem(traced, active_values(graph, arguments, results, traced.type_of))
        inputs = dict(zip(graph.inputs, traced.inputs, strict=True))
        return cls(problem, graph, inputs | traced.captures)

    def read(self, values: Iterable[ir.Value]) -> list[Tensor]:
        """What these values were in the run."""
        return [self.values[value] for value in values]

    def pull(self, seeds: Shares) -> dict[ir.Value, Tensor]:
        """The cotangent of each active value that these seeds reach, captured ones included."""
        sums: dict[ir.Value, Tensor] = {}

        def add(shares: Shares) -> None:
            for value, share in shares:
                if value is not None and share is not None and value in self._problem.active:
                    if isinstance(self.values[value].type, TensorType):
                        share = fitted(settle_dtype(share), self.values[value])
                    sums[value] = apply("Add", sums[value], share) if value in sums else share

        add(seeds)
        for node, pullback in reversed(self._pullbacks):
            if any(value in sums for value in node.outputs):
                add(pullback([sums.get(value) for value in node.outputs]))
        return sums

    def _record(self, call: NodeCall) -> Sequence[Any]:
        node, active = call.node, self._problem.active
        if node not in self._nodes or active.isdisjoint(node.outputs):
            return call.run()
        key = "" if walk.is_standard(node) else node.domain, node.op_type
        outputs, pullback = RECORDERS.get(key, _by_rule)(self._problem, call)
        self._pullbacks.append((node, pullback))
        return outputs


def record(
    function: Any, arguments: Sequence[Any], needed: Sequence[bool] | None = None
) -> tuple[Any, Callable[[Cotangents], list[Tensor | None]]]:
    """Call a function of tensors, and give its result and its pullback.

    The pullback takes a cotangent for each leaf of the result, and gives one for each argument.
    """
    traced = trace(function, *arguments)
    graph = traced.graph
    inputs = iter(graph.inputs)
    formals = [None if argument is None else next(inputs) for argument in arguments]
    wanted = [v for k, v in enumerate(formals) if v is not None and (needed is None or needed[k])]
    tape = Tape.of(traced, wanted, graph.outputs)

    def pullback(cotangents: Cotangents) -> list[Tensor | None]:
        sums = tape.pull(zip(graph.outputs, cotangents, strict=False))
        return [None if value is None else sums.get(value) for value in formals]

    return traced.nested(tape.read(graph.outputs)), pullback


def _by_rule(problem: Problem, call: NodeCall) -> tuple[Sequence[Any], Pullback]:
    node, entry = call.node, rule_for(call.node)
    if entry is None:
        raise call.refusal(
            f"{node.op_type} has no derivative, and lies between the argument and the result",
            "Put `stop_gradient` round its inputs, or give it a derivative with `custom_vjp`.",
        )
    if walk.is_standard(node) and call.opset < OLDEST_OWN_OPSET:
        current_tracer().require_opset(OLDEST_OWN_OPSET)  # No rule knows the older meanings.
    needed = [
        value in problem.active
        and (entry.inputs is None or index in entry.inputs)
        and (node, index) not in problem.postponed
        for index, value in enumerate(node.inputs)
    ]
    if entry.expand is not None:
        return _by_expansion(problem, entry.expand, call, needed)
    step = Step(call, call.run(), needed)
    return step.outputs, functools.partial(_pull_by_rule, entry, step)


def _pull_by_rule(entry: Rule, step: Step, cotangents: Cotangents) -> Shares:
    """The shares of a node's inputs, as its rule gives them."""
    assert entry.pull is not None
    shares = _listed(entry.pull(step, *cotangents))
    for index, (value, share) in enumerate(zip(step.call.node.inputs, shares, strict=False)):
        if share is not None and step.needs(index):
            yield value, sum_to(share, step.inputs[index]) if entry.broadcasts else share


def _by_expansion(
    problem: Problem, expand: Callable[[Step], Any], call: NodeCall, needed: list[bool]
) -> tuple[Sequence[Any], Pullback]:
    node = call.node
    # What is not active is captured, so that what is known of its contents stays known.
    inputs = [value for value, wanted in zip(node.inputs, needed, strict=True) if value and wanted]
    sources = list(dict.fromkeys([*inputs, *(v for v in call.captures if v in problem.active)]))

    def expanded(*tensors: Tensor) -> list[Any]:
        varied = dict(zip(sources, tensors, strict=True))
        given = zip(node.inputs, call.inputs, needed, strict=True)
        operands = [varied[value] if value and wanted else old for value, old, wanted in given]
        inner = NodeCall(node, operands, call.interpreter, call.captures | varied)
        return _listed(expand(Step(inner, [], needed)))[: len(node.outputs)]

    outputs, pullback = record(expanded, [call.bindings[value] for value in sources])

    def pull(cotangents: Cotangents) -> Shares:
        given = [g for g, output in zip(cotangents, outputs, strict=True) if output is not None]
        return zip(sources, pullback(given), strict=True)

    return outputs, pull


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]
