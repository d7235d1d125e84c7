"""NumPy's ufuncs that divide, which differ from the operators `/` and `%` of a script."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscript_ext.control.api import while_loop
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array
from onnxscript_ext.numpy_api.reducing.reductions import any_of
from onnxscript_ext.numpy_api.ufuncs import translates
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import INT64, cast, is_float
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.syntax.arithmetic import as_in_python
from onnxscript_ext.tensors.tensor import Tensor


@translates(np.divide)
def _divide(a: Tensor, b: Tensor) -> Tensor:
    return as_in_python("/", a, b)


@translates(np.remainder)
def _remainder(a: Tensor, b: Tensor) -> Tensor:
    return as_in_python("%", a, b if is_float(b.element) else _harmless_divisor(b))


@translates(np.floor_divide)
def _floor_divide(a: Tensor, b: Tensor) -> Any:
    if is_float(b.element):
        return as_in_python("//", a, b)
    divisor = _harmless_divisor(b)
    quotient = apply("Div", a, divisor)
    if b.dtype.kind == "i":  # Div rounds towards zero.
        quotient -= as_array(a - quotient * divisor != apply("Mod", a, divisor), b.dtype)
    return quotient if divisor is b else quotient * apply("Div", b, divisor)  # By 0, -1 or 1.


translates(np.divmod)(lambda a, b: (_floor_divide(a, b), _remainder(a, b)))


@translates(np.gcd)
def _gcd(a: Tensor, b: Tensor) -> Any:
    def is_unfinished(pair: Any) -> Any:
        return any_of(pair[1])

    def euclid(pair: Any) -> Any:
        a, b = pair
        return kernel("Where", b == 0, a, b), _remainder(a, b)

    return abs(while_loop(is_unfinished, euclid, (a + b * 0, b + a * 0))[0])


@translates(np.lcm)
def _lcm(a: Tensor, b: Tensor) -> Any:
    return _floor_divide(abs(a), _gcd(a, b)) * abs(b)


@translates(np.fmod)
def _fmod(a: Tensor, b: Tensor) -> Tensor:
    if is_float(a.element):
        return apply("Mod", a, b, fmod=1)
    b = _harmless_divisor(b)
    result: Tensor = a - apply("Div", a, b) * b  # onnxruntime's fmod rounds large integers.
    return result


def _harmless_divisor(b: Tensor) -> Tensor:
    """Replace 0 and -1, on which a processor may trap, by 1. NumPy's remainder is 0 for all."""
    known, element = engine().known(b), b.element or INT64
    for trap in (0, -1) if element.is_signed() else (0,):
        if known is None or np.any(known == trap):
            b = b + cast(b == trap, element) * (1 - trap)
    return b
