"""The shape rule of If: take one branch if shapes decide it, and else join the two."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.dims.facts import Facts
from onnxscript_ext.shapes.contents.conditions import implied, proved_truth
from onnxscript_ext.shapes.findings import CannotRun
from onnxscript_ext.shapes.op import Op, rule
from onnxscript_ext.shapes.types import TensorType, Type, constants, join_by, without_shape


def body_of(op: Op, name: str, inputs: int, outputs: int) -> ir.Graph:
    """A graph attribute, checked to take and give so many values."""
    body: ir.Graph | None = op.attribute(name, ir.AttributeType.GRAPH)
    if body is None:
        op.fail(f"attribute `{name}` is missing")
    if (len(body.inputs), len(body.outputs)) != (inputs, outputs):
        op.fail(
            f"`{name}` must have {inputs} inputs and {outputs} outputs, "
            f"not {len(body.inputs)} and {len(body.outputs)}"
        )
    return body


@rule("If")
def if_(op: Op) -> list[Type]:
    inferencer = op.inferencer
    if any(size != 1 for size in constants(op.input(0).shape) or ()):
        op.fail("the condition must have one element")
    taken = proved_truth(inferencer, op.node.inputs[0])
    mark = inferencer.mark()
    arms: list[tuple[Facts, list[Type]]] = []
    failures = []
    for name, truth in (("then_branch", True), ("else_branch", False)):
        body = body_of(op, name, 0, len(op.node.outputs))
        facts = op.facts.assuming(*implied(inferencer, op.node.inputs[0], truth))
        first_finding = len(inferencer.findings)
        outputs, failure = inferencer.infer_body(op.node, name, body, [], facts)
        if taken == (not truth):
            del inferencer.findings[first_finding:]
        elif failure is None:
            arms.append((facts, outputs))
        else:
            failures.append(failure)
    if not arms:
        raise CannotRun(failures[0])
    inferencer.findings += failures
    if len(arms) == 2:
        return _joined(op, mark, *arms[0], *arms[1])
    # Only this arm can finish; but a runtime may forgive what the other one does.
    outputs, in_doubt = arms[0][1], not all(failure.is_certain for failure in failures)
    return list(map(without_shape, outputs)) if in_doubt and inferencer.strict else outputs


def _joined(
    op: Op, mark: int, yes: Facts, thens: list[Type], no: Facts, elses: list[Type]
) -> list[Type]:
    def settle(then: Dim, otherwise: Dim) -> Dim | None:
        merged = op.facts.merge(yes, then, no, otherwise)
        return None if op.inferencer.invented_since(mark, merged) else merged

    results = []
    for then, otherwise in zip(thens, elses, strict=True):
        result = join_by(then, otherwise, settle)
        if isinstance(then, TensorType) and isinstance(otherwise, TensorType):
            if then.dtype and otherwise.dtype and then.dtype != otherwise.dtype:
                op.fail(f"one branch gives {then} and the other {otherwise}")
            assert isinstance(result, TensorType)
            result = TensorType(then.dtype or otherwise.dtype, result.shape, result.data)
        results.append(result)
    return results
