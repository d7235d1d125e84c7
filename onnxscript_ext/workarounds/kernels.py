"""Nodes that onnxruntime gets wrong even with its optimisations off.

Each function looks at one node, cures it if need be, and says whether it did.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.operators.versions import CAST_LIKE_SINCE
from onnxscript_ext.workarounds.operands import VECTORS
from onnxscript_ext.workarounds.site import Site, declare

_BROADCASTING_MAX_SINCE = 8
_MORE_THAN_ANY_LOG_COUNT = 64  # A log-sum-exp exceeds the maximum by at most log(count).


def log_sum_exp_beside_infinity(site: Site) -> bool:
    """Make ReduceLogSumExp right for inputs that hold -inf.

    ReduceLogSumExp underflows if its first element is -inf: ``[-inf, -200]`` gives -inf.

    So -inf is raised to the lowest finite number. A bound from the true maximum then restores the
    result where all elements are -inf.
    """
    node, data = site.node, site.operand(0)
    known, result = site.type_of(data), node.outputs[0]
    if known.dtype is None:
        is_curable = site.opset >= CAST_LIKE_SINCE
    else:
        is_float = known.dtype.is_floating_point() and known.dtype != ir.DataType.BFLOAT16
        is_curable = is_float and site.opset >= _BROADCASTING_MAX_SINCE
    # The kernel that reduces a whole vector is right.
    if not is_curable or known.rank in (0, 1) or _has_floor(site) or _is_bounded(site):
        return False

    dtype = np.dtype(np.float32) if known.dtype is None else known.dtype.numpy()

    def number(value: float) -> ir.Value:
        constant = site.constant(np.array(value, dtype))
        return constant if known.dtype else site.emit("CastLike", constant, data)

    def reduce(op_type: str, value: ir.Value | None) -> ir.Value:
        return site.emit(op_type, value, *node.inputs[1:], like=result, attributes=node.attributes)

    raised = site.emit("Max", data, number(float(np.finfo(dtype).min)), like=data)
    total = reduce("ReduceLogSumExp", raised)
    margin = number(_MORE_THAN_ANY_LOG_COUNT)
    bound = site.emit("Add", reduce("ReduceMax", data), margin, like=result)
    return site.replace(site.emit("Min", total, bound))


def _has_floor(site: Site) -> bool:
    """Whether the node's input is a maximum with a finite constant, as it is once cured."""
    data = site.operand(0)
    maker = None if data is None else data.producer()
    if maker is None or maker.op_type != "Max":
        return False
    floors = [site.sources.literals(value) for value in maker.inputs]
    return any(floor and all(np.isfinite(array).all() for array in floor) for floor in floors)


def _is_bounded(site: Site) -> bool:
    """Whether the result goes to the cure's Min. The floor may have been folded into a constant."""
    return any(
        np.array_equal(array, _MORE_THAN_ANY_LOG_COUNT)
        for user, _ in site.node.outputs[0].uses()
        if user.op_type == "Min" and (bound := made_by(operands(user)[-1], "Add"))
        if made_by(operands(bound)[0], "ReduceMax")
        for array in site.sources.literals(bound.inputs[1]) or ()
    )


def vector_for_scalar(site: Site) -> bool:
    """Turn a vector of one element into a scalar where Range takes a bound.

    The kernel accepts the vector, but the model does not load if its rank can be inferred.
    """
    cured = False
    for index, value in enumerate(site.node.inputs):
        if value is not None and site.type_of(value).rank == 1:
            scalar = declare(site.on_axis("Squeeze", value, 0), site.type_of(value).dtype, [])
            site.node.replace_input_with(index, scalar)
            cured = True
    return cured


def unnamed_output(site: Site) -> bool:
    """Name each output of a Loop, Scan or If, because one with no name ends the process."""
    unnamed = [value for value in site.node.outputs if not value.name]
    for value in unnamed:
        value.name = site.root.fresh_name("unused")
    return bool(unnamed)


def scalar_for_vector(site: Site) -> bool:
    """Turn a scalar into a vector where a list of axes or sizes belongs.

    The scalar passes ONNX's checker, and fails when the model runs.
    """
    cured = False
    for index, _ in VECTORS[site.node.op_type]:
        value = site.operand(index)
        if value is not None and site.type_of(value).rank == 0:
            vector = declare(site.on_axis("Unsqueeze", value, 0), value.dtype, [1])
            site.node.replace_input_with(index, vector)
            cured = True
    return cured
