"""Operands whose shape ONNX's checker accepts, and onnxruntime rejects only when it runs."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.shapes.inferencer import Inferencer

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")

Operands = dict[str, list[tuple[int, str]]]
"""For each operator, the positions and names of some inputs."""

VECTORS: Operands = {
    **{f"Reduce{kind}": [(1, "axes")] for kind in _REDUCTIONS},
    "ConstantOfShape": [(0, "input")],
    "OneHot": [(2, "values")],
    "Pad": [(3, "axes")],
    "Reshape": [(1, "shape")],
    "ReverseSequence": [(1, "sequence_lens")],
    "Slice": [(1, "starts"), (2, "ends"), (3, "axes"), (4, "steps")],
    "Split": [(1, "split")],
    "Squeeze": [(1, "axes")],
    "Tile": [(1, "repeats")],
    "TopK": [(1, "K")],
}
"""The inputs that must have exactly one axis."""

SINGLES: Operands = {
    "Clip": [(1, "min"), (2, "max")],
    "CumSum": [(1, "axis")],
    "OneHot": [(1, "depth")],
    "Range": [(0, "start"), (1, "limit"), (2, "delta")],
    "TopK": [(1, "K")],
    "Trilu": [(1, "k")],
}
"""The inputs that must be one number, with at most one axis."""

_CHECKED = frozenset([*VECTORS, *SINGLES])


def misshapen_operand(node: ir.Node, inferencer: Inferencer) -> tuple[str, str] | None:
    """Why the node is sure to fail when it runs, and what to write instead. None if it is not."""
    if node.op_type not in _CHECKED or node.domain:
        return None
    given = dict(enumerate(map(inferencer.tensor_of, node.inputs)))
    for index, name in VECTORS.get(node.op_type, ()):
        if index in given and given[index].rank not in (1, None):
            return (
                f"the `{name}` of {node.op_type} must have one axis, but is {given[index]}",
                "Write a number as a list, such as [1], and a tensor as op.Reshape(it, [-1]).",
            )
    for index, name in SINGLES.get(node.op_type, ()):
        shape = (given[index].shape if index in given else None) or ()
        if len(shape) > 1 or any(isinstance(size, int) and size != 1 for size in shape):
            return (
                f"the `{name}` of {node.op_type} must be one number, but is {given[index]}",
                "For a bound on each element, use op.Max and op.Min."
                if node.op_type == "Clip"
                else "Index it, or reshape it.",
            )
    return None
