"""An If on all samples.

If the condition depends on the sample, both arms run and each sample takes its own result. An arm
must not see the samples that do not take it: a guarded index would fail, and a guarded square root
would make the gradient NaN. So those samples get the values of one that does take it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext.control.interpreting.interpreter import NodeCall
from onnxscript_ext.errors import require
from onnxscript_ext.graphs import walk
from onnxscript_ext.graphs.producers import made_by
from onnxscript_ext.operators.traits import names
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.rows import row_type
from onnxscript_ext.tensors.sizes import compute_shape, zeros
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.vmap.fallback import PerSample
from onnxscript_ext.transforms.vmap.values import (
    Mapped,
    OpenBody,
    any_of,
    donors_for,
    emit,
    flags,
    sample_numbers,
    select,
    stacked,
    taken_from,
    tensor_of,
    varies,
)

_ARMS = ("then_branch", "else_branch")
_HARMLESS = names(
    """Abs Add And Cast Constant Equal Greater GreaterOrEqual Identity Less LessOrEqual Neg Not Or
    Shape Sub Unsqueeze Where Xor"""
)


def is_harmless(graph: ir.Graph, proofs: Proofs) -> bool:
    """Whether no values can make the graph fail, or give it a slope that is not finite."""

    def is_safe(node: ir.Node) -> bool:
        if any(proofs.type_of(value).dtype == ir.DataType.STRING for value in node.inputs):
            return False
        if walk.is_standard(node, "Mul"):
            return any(value and made_by(value, "Constant") for value in node.inputs)
        return walk.is_standard(node, *_HARMLESS)

    return all(map(is_safe, graph))


def batch_if(call: NodeCall, proofs: Proofs, count: Tensor) -> Sequence[Any]:
    """The outputs of an If."""
    if not varies(call.inputs[0]):
        return _with_shared_condition(call, count)
    is_even = all(map(PerSample(call, proofs).is_even, call.node.outputs))
    require(is_even and not _arms_differ(call.node, proofs), "its arms may give different shapes")
    chosen = flags(call.inputs[0], count)
    then = _arm(call, _ARMS[0], chosen, proofs, count)
    otherwise = _arm(call, _ARMS[1], apply("Not", chosen), proofs, count)
    ranks = (len(proofs.required_shape(value)) for value in call.node.outputs)
    return [Mapped(select(chosen, *parts)) for parts in zip(then, otherwise, ranks, strict=True)]


def _arms_differ(node: ir.Node, proofs: Proofs) -> bool:
    """Whether an arm gives another shape than the If, as one that is never taken may."""
    return any(
        proofs.known_shape(inner) is not None and not proofs.same_shape(inner, outer)
        for arm in walk.bodies(node)
        for inner, outer in zip(arm.outputs, node.outputs, strict=True)
    )


def _with_shared_condition(call: NodeCall, count: Tensor) -> Sequence[Any]:
    bodies = [OpenBody(name) for name in _ARMS]
    results = [body.run(call.run_body, name) for body, name in zip(bodies, _ARMS, strict=True)]
    mapped = [any(map(varies, pair)) for pair in zip(*results, strict=True)]
    arms = [
        body.close(
            [body.run(stacked, v, count) if m else v for v, m in zip(r, mapped, strict=True)]
        )
        for body, r in zip(bodies, results, strict=True)
    ]
    outputs = emit("If", call.inputs, arms)
    return [Mapped(o) if m else o for o, m in zip(outputs, mapped, strict=True)]


def _arm(call: NodeCall, name: str, chosen: Tensor, proofs: Proofs, count: Tensor) -> list[Tensor]:
    """An arm's results, which are right for the chosen samples."""
    if is_harmless(call.node.attributes[name].as_graph(), proofs):
        return list(map(tensor_of, call.run_body(name)))

    def run() -> list[Tensor]:
        donors = donors_for(chosen, sample_numbers(count))
        captures = {value: taken_from(held, donors) for value, held in call.captures.items()}
        return [stacked(result, count) for result in call.run_body(name, (), captures)]

    def placeholder(like: Tensor) -> Tensor:
        unknown = "the shape of its result is not known before it runs"
        sizes = require(compute_shape(current_tracer(), row_type(like)), unknown)
        return stacked(zeros(require(like.element, unknown), sizes), count)

    taken, skipped = map(OpenBody, _ARMS)
    results = taken.run(run)
    placeholders = [skipped.run(placeholder, result) for result in results]
    return emit("If", [any_of(chosen)], [taken.close(results), skipped.close(placeholders)])
