"""The warnings for operators that keep onnxscript's meaning where Python's is another.

Each names the explicit spelling of both meanings, and is left out where the two provably agree.
In eager mode the values are at hand, so that is whenever they agree in this call.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import equal, less_equal
from onnxscript_ext.graphs.constants import constant_of
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.shapes.types import as_tensor
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.known import UntypedInputs
from onnxscript_ext.tensors.messages import cautions
from onnxscript_ext.tensors.tensor import Tensor, Traced

_NEVER_NEGATIVE = ("Abs", "Exp", "Relu", "Sigmoid", "Softmax", "Softplus", "Sqrt")
_KEEP_SIGN = ("Add", "Cast", "Div", "Identity", "Mod", "Mul", "Transpose")
_MAX_PROOF_DEPTH = 6


def warn_of_division(a: Tensor, b: Tensor) -> None:
    """Warn of ``a / b`` on integers, unless it leaves no remainder."""
    if not _divides_evenly(a, b):
        _warn(
            "`/` on integers drops the fraction here, as in onnxscript: 7 / 2 is 3",
            "That holds for integer tensors, and for a number that is passed to a script.",
            "Write np.divide(a, b) for Python's 3.5, or op.Div(a, b) to keep the 3.",
        )


def warn_of_remainder(a: Tensor, b: Tensor) -> None:
    """Warn of ``a % b`` on floats, unless the signs cannot differ."""
    x, y = engine().known(a), engine().known(b)
    if x is not None and y is not None:
        with np.errstate(all="ignore"):
            agree = np.array_equal(np.fmod(x, y), np.mod(x, y), equal_nan=True)
    else:
        agree = _is_never_negative(a) and _is_never_negative(b)
    if not agree:
        _warn(
            "`%` on floats has the sign of the dividend here, as in onnxscript: -1.0 % 3 is -1.0",
            "Write np.mod(a, b) for Python's 2.0, or np.fmod(a, b) to keep the -1.0.",
        )


def warn_of_whole_float(element: ir.DataType) -> None:
    """Warn that a float with no fraction has taken an integer tensor's dtype."""
    _warn(
        "a float with a whole value becomes an integer beside an integer tensor, as in onnxscript",
        f"The result is {element.name}, so it has no fractions and may overflow.",
        "For floats, convert the tensor, as in K.astype(np.float32). "
        "To keep integers, write an integer or an array of integers.",
    )


def warn_of_narrowing(tensor: Tensor, wide: ir.DataType) -> None:
    """Warn that an array has taken the small integer dtype of a tensor."""
    _warn(
        "an array of integers takes the small dtype of the tensor beside it, as in onnxscript",
        f"The result is {tensor.dtype} and may overflow, where NumPy's is {wide.numpy()}.",
        f"For NumPy's, convert the tensor with .astype(np.{wide.numpy()}). "
        "To keep the tensor's dtype, give it to the array.",
    )


def warn_of_power(exponent: Tensor) -> None:
    """Warn of ``op.Pow`` of an integer and a float, unless no fraction can come of it."""
    times = engine().known(exponent)
    is_exact = times is not None and np.all((times >= 0) & (times == np.round(times)))
    if not is_exact and cautions.has_source():  # Text with no file may be from `to_source`.
        _warn(
            "op.Pow of an integer and a float is cut to an integer: op.Pow(4, -0.5) is 0",
            "Write a ** b for Python's 0.5. "
            "For an integer result, give an integer tensor as the exponent, or cast that of `**`.",
        )


def warn_of_subclass(array: np.ndarray) -> None:
    """Warn of an array that NumPy would compute with in a way of its own."""
    if isinstance(array, np.matrix):
        _warn(
            "an np.matrix counts as a plain array beside a tensor",
            "So `*` and `**` work element by element, and a row has one axis.",
            "Write np.asarray(the_matrix), and `@` for a product of matrices.",
        )
    elif np.ma.is_masked(array):
        _warn(
            "a masked array loses its mask beside a tensor, so the masked items count too",
            "Write the_array.filled(...) or np.where, or the_array.data to count all items.",
        )


def _warn(reason: str, *advice: str) -> None:
    """Warn, except in a function exported with no types, which is onnxscript's in every way."""
    tracer = engine()
    if isinstance(tracer, Tracer) and tracer.plan.generic_calls and tracer.state(UntypedInputs):
        return
    cautions.warn(reason, *advice)


def _divides_evenly(a: Tensor, b: Tensor) -> bool:
    dividend, divisor = engine().known(a), engine().known(b)
    if divisor is None or not np.all(divisor):
        return False
    if dividend is not None:
        return not np.any(np.mod(dividend, divisor))
    if divisor.size != 1:
        return False
    by, sizes = abs(divisor.item()), as_tensor(a.type).data or (None,)
    return by == 1 or all(size is not None and equal(size // by * by, size) for size in sizes)


def _is_never_negative(tensor: Tensor, depth: int = _MAX_PROOF_DEPTH) -> bool:
    """Whether the tensor's dtype, its value or the nodes that compute it show as much."""
    current, element = engine(), tensor.element
    if element is None:
        return False
    if element == ir.DataType.BOOL or (element.is_integer() and not element.is_signed()):
        return True
    if (known := current.known(tensor)) is not None:
        return not np.any(known < 0)
    if not isinstance(tensor, Traced) or not isinstance(current, Tracer) or depth == 0:
        return False
    if (constant := constant_of(tensor.ir_value)) is not None:
        return not np.any(constant.numpy() < 0)
    if not element.is_floating_point():  # Integers may wrap round, so only sizes are proved.
        sizes = as_tensor(tensor.type).data or (None,)
        return all(size is not None and less_equal(0, size) for size in sizes)
    node = tensor.ir_value.producer()
    if node is None or not is_standard(node):
        return False
    if node.op_type in _NEVER_NEGATIVE or (node.op_type == "Mul" and len(set(node.inputs)) == 1):
        return True
    return node.op_type in _KEEP_SIGN and all(
        value is not None and _is_never_negative(current.tensor_for(value), depth - 1)
        for value in node.inputs
    )
