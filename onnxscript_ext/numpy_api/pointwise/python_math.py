"""The functions of `math`, for sizes and for tensors of one element. They compute in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.overloads import OVERLOADS
from onnxscript_ext.numpy_api.pointwise import special
from onnxscript_ext.numpy_api.promotion import as_array, as_operand
from onnxscript_ext.numpy_api.registry import if_any_tensor
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operands import DOUBLE, INT64, cast, is_float, is_integer, operand
from onnxscript_ext.tensors.run_time_numbers import unroll_maker_of
from onnxscript_ext.tensors.sizes import as_number, scalar
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced

_FACTORIALS = np.array([math.factorial(n) for n in range(21)])  # All that int64 holds.


def _log(x: Tensor, base: Tensor | None = None) -> Any:
    return kernel("Log", x) if base is None else kernel("Log", x) / kernel("Log", base)


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    bound = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | ((abs(a - b) <= bound) & np.isfinite(a) & np.isfinite(b))


def _remainder(x: Any, y: Any) -> Any:
    rest = np.fmod(x, 2 * y)  # It keeps what decides a tie: whether the quotient is even.
    return kernel("Where", np.isinf(y), rest, rest - kernel("Round", rest / y) * y)


def _ulp(x: Any) -> Any:
    return kernel("Where", np.isinf(x), math.inf, np.nextafter(abs(x), math.inf) - abs(x))


_AS_IN_NUMPY = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod
    isfinite isinf isnan log10 log1p log2 modf nextafter pow radians sin sinh sqrt tan tanh
"""
_OF_FLOATS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    "erf": functools.partial(kernel, "Erf"),
    "erfc": special.erfc,
    "frexp": lambda x: map(as_array, np.frexp(x), (np.float64, np.int64)),
    "gamma": special.gamma,
    "hypot": lambda x, *rest: functools.reduce(np.hypot, rest, abs(x)),
    "isclose": _isclose,
    "ldexp": lambda x, exponent: np.ldexp(x, cast(exponent, INT64)),
    "lgamma": lambda x: kernel("Where", np.isinf(x), math.inf, special.log_gamma(x)),
    "log": _log,
    "remainder": _remainder,
    "ulp": _ulp,
}


def _argument(name: str, value: Any) -> Tensor:
    return scalar(operand(value), f"the argument of `{name}`")


def _of_floats(name: str, *args: Any, **kwargs: Any) -> Any:
    result = _OF_FLOATS[name](*(cast(_argument(name, arg), DOUBLE) for arg in args), **kwargs)
    return as_number(result) if isinstance(result, Tensor) else tuple(map(as_number, result))


def _isqrt(n: Tensor) -> Any:
    root = cast(kernel("Sqrt", cast(n, DOUBLE)), INT64)
    return root - cast(root * root > n, INT64)


def _factorial(n: Tensor) -> Any:
    """A look-up, so the model fails on a negative number and on a result beyond 64 bits."""
    known = engine().known(n)
    if known is not None and known >= len(_FACTORIALS):
        raise Refusal(
            f"the factorial of a tensor that holds {known} does not fit in 64 bits",
            "Write math.gamma(n + 1) for a float.",
        )
    return kernel("Gather", _FACTORIALS, kernel("Where", n < 0, len(_FACTORIALS), n))


_OF_INTEGERS: dict[str, Callable[..., Any]] = {
    "factorial": _factorial,
    "gcd": lambda n, *rest: functools.reduce(np.gcd, rest, abs(n)),
    "isqrt": _isqrt,
    "lcm": lambda n, *rest: functools.reduce(np.lcm, rest, abs(n)),
}


def _of_integers(name: str, *args: Any) -> Any:
    """Python computes where it can. Its result may pass 64 bits, unless it comes of a tensor."""
    numbers = [_argument(name, arg) for arg in args]
    if any(is_float(number.element) for number in numbers):
        raise Refusal(f"`math.{name}` needs integers")
    if all(engine().known(number) is not None for number in numbers):
        result = getattr(math, name)(*args)
        if result <= INT64.max or all(number.kind <= Kind.ARRAY for number in numbers):
            return result
    for number in numbers:
        if isinstance(number, Traced):
            unroll_maker_of(current_tracer(), number.ir_value)
    return as_number(_OF_INTEGERS[name](*(cast(number, INT64) for number in numbers)))


def _vector(name: str, values: Any) -> Tensor:
    vector = as_operand(values)
    if vector.dims is not None and len(vector.dims) != 1:
        raise Refusal(f"`math.{name}` needs a vector, but is given {vector.type}")
    return cast(vector, DOUBLE)


def _fsum(values: Any) -> Any:
    return as_number(kernel("ReduceSum", _vector("fsum", values), keepdims=0))


def _dist(p: Any, q: Any) -> Any:
    return as_number(kernel("ReduceL2", _vector("dist", p) - _vector("dist", q), keepdims=0))


def _prod(values: Any, /, *, start: Any = 1) -> Any:
    if not isinstance(values, Tensor):
        return math.prod(values, start=start)
    return start * np.multiply.reduce(values, dtype=None if values.dtype == bool else values.dtype)


def rounded(operator: str, x: Tensor) -> Tensor:
    """The int64 that Ceil, Floor or Round makes of a number."""
    return cast(x if is_integer(x.element) else kernel(operator, cast(x, DOUBLE)), INT64)


MATH: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_of_floats, name) for name in _OF_FLOATS},
    **{name: functools.partial(_of_integers, name) for name in _OF_INTEGERS},
    "ceil": lambda x: as_number(rounded("Ceil", _argument("ceil", x))),
    "dist": _dist,
    "floor": lambda x: as_number(rounded("Floor", _argument("floor", x))),
    "fsum": _fsum,
    "prod": _prod,
    "trunc": lambda x: as_number(cast(_argument("trunc", x), INT64)),
}

for _name, _ours in MATH.items():
    OVERLOADS[getattr(math, _name)] = if_any_tensor(getattr(math, _name), _ours)
