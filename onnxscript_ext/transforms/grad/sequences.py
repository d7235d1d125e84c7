"""Derivatives through ONNX's sequences.

The cotangent of a sequence is one vector, which holds those of all its items end to end. So every
cotangent is a tensor. The operators on sequences only move numbers, and share one rule.
"""

from __future__ import annotations

from typing import Any

from onnxscript_ext.numpy_api.layout import flattened
from onnxscript_ext.shapes.types import SequenceType, TensorType, Type, innermost, without_contents
from onnxscript_ext.tensors.axes import reshape
from onnxscript_ext.tensors.operands import FLOAT, INT64
from onnxscript_ext.tensors.operators import apply, call_operator
from onnxscript_ext.tensors.sizes import zeros
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad.cotangents import filled_like
from onnxscript_ext.transforms.grad.positions import added_to_places, places_of
from onnxscript_ext.transforms.grad.table import Step, expansion, rule


def cotangent_type(known: Type) -> Type:
    """The type of the cotangent of a value of this type."""
    if isinstance(known, TensorType):
        return without_contents(known)
    return TensorType(innermost(known).dtype, (None,))


def zero_cotangent(value: Tensor) -> Tensor:
    """The cotangent of a tensor or sequence that the result does not depend on."""
    return filled_like(_joined(value))


def _joined(value: Tensor) -> Tensor:
    """A sequence's items end to end. A tensor stays as it is."""
    if not isinstance(value.type, SequenceType):
        return value
    return _concatenated(apply("SequenceMap", _padded(value), body=flattened))


def _padded(sequence: Tensor) -> Tensor:
    """The sequence with an empty item at its end, as onnxruntime fails on a sequence of none."""
    item = innermost(sequence.type)
    assert item.dtype is not None
    return apply("SequenceInsert", sequence, zeros(item.dtype, [0] * (item.rank or 1)))


def _concatenated(sequence: Tensor) -> Tensor:
    return apply("ConcatFromSequence", sequence, axis=0)


def _numbered(value: Tensor, first: Any) -> tuple[Tensor, Tensor]:
    """A tensor or sequence like this one that counts up from ``first``, and how many it counts."""
    if not isinstance(value.type, SequenceType):
        return places_of(value) + first, apply("Size", value)
    count = apply("Size", _joined(value))
    return in_items(apply("Range", 0, count, 1) + first, value), count


def in_items(vector: Tensor, like: Tensor) -> Tensor:
    """The vector, cut into a sequence whose items have the shapes of those of ``like``."""
    padded = _padded(like)
    sizes = _concatenated(apply("SequenceMap", padded, body=lambda x: flattened(apply("Size", x))))
    runs = apply("SplitToSequence", vector, sizes)
    items = apply("SequenceMap", runs, padded, body=lambda run, x: reshape(run, apply("Shape", x)))
    return apply("SequenceErase", items)


@rule(
    "SequenceConstruct SequenceInsert SequenceAt SequenceErase SplitToSequence ConcatFromSequence"
)
def _moved(step: Step, g: Tensor) -> Any:
    """Running the operator on the positions of the numbers shows where each of them went."""
    data = {"SequenceConstruct": len(step.inputs), "SequenceInsert": 2}.get(step.op_type, 1)
    bounds, numbered = [zeros(INT64, [])], []
    for value in step.inputs[:data]:
        positions, count = _numbered(value, bounds[-1])
        numbered.append(positions)
        bounds.append(bounds[-1] + count)
    (moved,) = step.call.run([*numbered, *step.inputs[data:]])
    total = added_to_places(g, zeros(g.element or FLOAT, [bounds[-1]]), _joined(moved))
    cuts = [flattened(bound) for bound in bounds]
    return [
        apply("Slice", total, cuts[k], cuts[k + 1]) if step.needs(k) else None for k in range(data)
    ]


@expansion("SequenceMap")
def _mapped_by_loop(mapping: Step) -> list[Tensor]:
    call, inputs = mapping.call, mapping.inputs
    body = call.node.attributes["body"].as_graph()

    def step(index: Tensor, going: Tensor, *lists: Tensor) -> list[Tensor]:
        items = [
            apply("SequenceAt", x, index) if isinstance(x.type, SequenceType) else x for x in inputs
        ]
        results = call.run_body("body", items)
        return [going, *(apply("SequenceInsert", *p) for p in zip(lists, results, strict=True))]

    empty = [apply("SequenceEmpty", dtype=output.dtype) for output in body.outputs]
    trips = apply("SequenceLength", inputs[0])
    return list(call_operator("", "Loop", None, [trips, True, *empty], {"body": step}, outputs=1))
