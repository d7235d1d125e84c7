"""The derivative of an If: another If on the same condition, which reads what the first saved."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext.control.conditions import choose, decided, truth
from onnxscript_ext.control.interpreting.interpreter import NodeCall
from onnxscript_ext.shapes.contents.conditions import proved_truth
from onnxscript_ext.shapes.types import as_tensor
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operands import settle_dtype
from onnxscript_ext.tensors.sizes import larger, zeros
from onnxscript_ext.tensors.tensor import Tensor, Traced
from onnxscript_ext.transforms.grad.halves import Halves, size_outside
from onnxscript_ext.transforms.grad.sequences import zero_cotangent
from onnxscript_ext.transforms.grad.tape import (
    RECORDERS,
    Cotangents,
    Problem,
    Pullback,
    Shares,
    Tape,
)


def _record_if(problem: Problem, call: NodeCall) -> tuple[Sequence[Any], Pullback]:
    node, captures, condition = call.node, call.captures, truth(call.inputs[0])
    graphs = [node.attributes[name].as_graph() for name in ("then_branch", "else_branch")]
    sources = [value for value in captures if value in problem.active]
    if (taken := _arm_taken(problem, node, condition)) is not None:
        return _record_arm(problem, graphs[not taken], call, sources)
    seeded = [k for k, value in enumerate(node.outputs) if value in problem.active]

    def differentiated(graph: ir.Graph, _: list[Tensor]) -> Any:
        outputs, pull = _record_arm(problem, graph, call, sources)

        def backward(seeds: list[Tensor]) -> list[Tensor | None]:
            given = dict(zip(seeded, seeds, strict=True))
            return [share for _, share in pull([given.get(k) for k in range(len(outputs))])]

        return outputs, [outputs[k] for k in seeded], backward

    arms = [Halves(functools.partial(differentiated, graph), []) for graph in graphs]

    def forward(arm: Halves) -> list[Tensor]:
        outputs, own = arm.forward([], arm.residuals)
        for other in arms:
            outputs += own if other is arm else [_stand_in(other, v, call) for v in other.residuals]
        return outputs

    results = choose_tensors(condition, *(functools.partial(forward, arm) for arm in arms))
    outputs = results[: len(node.outputs)]
    saved = dict(zip(arms[0].residuals + arms[1].residuals, results[len(outputs) :], strict=True))

    def pullback(cotangents: Cotangents) -> Shares:
        seeds = [or_zeros(cotangents[k], outputs[k]) for k in seeded]

        def backward(arm: Halves) -> list[Tensor]:
            shares = arm.backward(seeds, saved)
            return [or_zeros(g, captures[v]) for g, v in zip(shares, sources, strict=True)]

        shares = choose_tensors(condition, *(functools.partial(backward, arm) for arm in arms))
        return zip(sources, shares, strict=True)

    return outputs, pullback


def _arm_taken(problem: Problem, node: ir.Node, condition: bool | Tensor) -> bool | None:
    """Where inference decides an If, its results have shapes that may not fit the other arm."""
    taken = decided(condition)
    if taken is None:  # In a body, the whole loop may have shown what one step does not.
        taken = proved_truth(problem.traced.proofs.inferencer, node.inputs[0])
    if taken is None and isinstance(condition, Traced):
        return proved_truth(current_tracer().builder.inferencer, condition.ir_value)
    return taken


def _record_arm(
    problem: Problem, graph: ir.Graph, call: NodeCall, sources: list[ir.Value]
) -> tuple[list[Tensor], Pullback]:
    tape = Tape(problem, graph, call.bindings)

    def pullback(cotangents: Cotangents) -> Shares:
        sums = tape.pull(zip(graph.outputs, cotangents, strict=True))
        return [(value, sums.get(value)) for value in sources]

    return tape.read(graph.outputs), pullback


def choose_tensors(condition: Any, *arms: Any) -> list[Tensor]:
    """The tensors of the first arm if the condition holds, and else those of the second."""
    return [settle_dtype(result) for result in choose(condition, *arms, escapes=True)]


def or_zeros(cotangent: Tensor | None, value: Tensor) -> Tensor:
    """The cotangent of the value as a tensor, even if it is None."""
    return zero_cotangent(value) if cotangent is None else cotangent


def _stand_in(arm: Halves, residual: ir.Value, call: NodeCall) -> Tensor:
    """What the other arm gives for a residual. It has the same sizes, where they can be told."""
    known = as_tensor(arm.type_of(residual))
    if known.dtype is None:
        raise call.refusal("If cannot be differentiated: a dtype in it is unknown")
    sizes = [size_outside(size) for size in known.shape or ()]
    # A formula may be negative where its own arm does not run.
    return zeros(known.dtype, [0 if size is None else larger(size, 0) for size in sizes])


RECORDERS["", "If"] = _record_if
