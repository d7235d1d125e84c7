"""Keeping negative numbers out of tract's arithmetic on sizes, which is right only from zero on.

It takes ``-(-n // 2)``, the length of ``range(0, n, 2)``, for ``n // 2``, and reports no error.
"""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.dims.expr import terms_of
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import for_each
from onnxscript_ext.tensors.operands import INT64
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment

_FAR_BELOW = 2**16


@for_each("Add", "Sub")
def refuse_negative_quotients(proofs: Proofs, node: ir.Node) -> None:
    """Refuse a sum such as ``n // 2 - n``, which tract makes one quotient of a negative number."""
    for size in proofs.type_of(node.outputs[0]).data or ():
        if size is None or proofs.inferencer.less_equal(0, size):
            continue
        varying = [monomial for monomial, _ in terms_of(size) if monomial]
        has_quotient = any(atom.kind == "floor" for monomial in varying for atom in monomial)
        require(len(varying) < 2 or not has_quotient, f"it would round the size `{size}` wrongly")


@for_each("Div")
def divide_above_zero(proofs: Proofs, node: ir.Node) -> None:
    """Write ``(a - a % b) / b``, which is ``a // b``, as ``(a + k * b) / b - k``.

    If ``a`` is never positive, write it as ``-((b - 1 - a) / b)``.
    """
    whole, b = operands(node)
    difference = made_by(whole, "Sub")
    remainder = made_by(operands(difference)[1], "Mod") if difference else None
    if not difference or not remainder or not _is_floored(proofs, remainder):
        return
    emit, a = Emitter(proofs), operands(difference)[0]
    if tuple(remainder.inputs) != (a, b) or (k := _steps_up(emit, a, b)) is None:
        return
    if made_by(k, "Neg"):  # tract would move `k` back into the quotient.
        upwards = emit.op("Div", emit.op("Add", k, emit.op("Sub", b, 1)), b)
        quotient = emit.op("Mul", upwards, -1)
    else:
        quotient = emit.op("Sub", emit.op("Div", emit.op("Add", a, emit.op("Mul", k, b)), b), k)
    Fragment(emit, [quotient]).replace(node)


@for_each("Mod")
def remainder_above_zero(proofs: Proofs, node: ir.Node) -> None:
    """Write ``a % b`` as ``(a + k * b) % b``, and ``a % 1``, which tract takes for ``a``, as 0."""
    (a, b), emit = operands(node), Emitter(proofs)
    if not _is_floored(proofs, node):
        return
    if proofs.type_of(b).scalar == 1:
        Fragment(emit, [emit.op("Mul", a, emit.op("Sub", b, b))]).replace(node)
    elif (k := _steps_up(emit, a, b)) is not None:
        raised = emit.op("Add", a, emit.op("Mul", k, b))
        Fragment(emit, [emit.op("Mod", raised, b)]).replace(node)


@for_each("Range")
def count_upwards(proofs: Proofs, node: ir.Node) -> None:
    """Subtract a rising Range in place of a falling one, which crashes tract."""
    start, stop, step = operands(node)
    known, emit = proofs.type_of(step), Emitter(proofs)
    if known.dtype == INT64 and isinstance(known.scalar, int) and known.scalar < 0:
        rising = emit.op("Range", 0, emit.op("Sub", start, stop), -known.scalar)
        Fragment(emit, [emit.op("Sub", start, rising)]).replace(node)


def _is_floored(proofs: Proofs, remainder: ir.Node) -> bool:
    is_integer = proofs.type_of(remainder.outputs[0]).dtype == INT64
    return is_integer and not remainder.attributes.get_int("fmod", 0)


def _steps_up(emit: Emitter, a: ir.Value, b: ir.Value) -> ir.Value | None:
    """A ``k`` for which ``a + k * b`` is not negative. None unless ``a`` is a size that may be."""
    sizes, at_most = emit.proofs.type_of(a).data, emit.proofs.inferencer.less_equal
    known = [size for size in sizes or () if size is not None]
    if all(at_most(0, size) for size in known):
        return None
    is_positive = at_most(1, emit.proofs.type_of(b).scalar)
    require(bool(is_positive), "both a size and what divides it may be negative")
    if None in (sizes or ()):  # An item that is no size may have any value.
        return emit.op("Abs", a)
    if all(at_most(size, 0) for size in known):
        return emit.op("Neg", a)
    is_bounded = all(at_most(-_FAR_BELOW, size) for size in known)
    return emit.value(_FAR_BELOW) if is_bounded else emit.op("Abs", a)
