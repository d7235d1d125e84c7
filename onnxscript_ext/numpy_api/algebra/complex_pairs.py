"""Complex values, which are held as two real tensors because onnxruntime has no complex dtype."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.control.entry import as_arrays
from onnxscript_ext.errors import Refusal
from onnxscript_ext.numpy_api.registry import (
    COMPLEX_ADVICE,
    FUNCTIONS,
    ON_COMPLEX,
    has_tensor,
    name_of,
)
from onnxscript_ext.tensors.operands import is_complex, is_float
from onnxscript_ext.tensors.tensor import Tensor

_MAX_MULTIPLIED = 8


def parts(value: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of any operand. A real one has None for the second."""
    value = np.asarray(value) if isinstance(value, list) and not has_tensor(value) else value
    if is_complex(value):
        return value.real, value.imag
    is_whole = isinstance(value, Tensor) and not is_float(value.element)
    return (np.divide(value, 1) if is_whole else value), None


def _both_parts(value: Any) -> tuple[Any, Any]:
    real, imag = parts(value)
    return real, np.zeros_like(real) if imag is None else imag


def _add(a: Any, b: Any, plus: Callable[[Any, Any], Any] = operator.add) -> ComplexPair:
    (p, q), (r, s) = parts(a), parts(b)
    real = plus(p, r)
    imag = plus(0.0 if q is None else q, 0.0 if s is None else s)
    if q is not None and s is not None:
        return ComplexPair(real, imag)
    return ComplexPair(real, _shaped_like(real, imag))


def _shaped_like(real: Any, imag: Any) -> Any:
    is_tensor = isinstance(imag, Tensor)
    return np.broadcast_to(imag, real.shape) if is_tensor else np.full_like(real, imag)


def _multiply(a: Any, b: Any, times: Callable[[Any, Any], Any] = operator.mul) -> ComplexPair:
    (p, q), (r, s) = parts(a), parts(b)
    if q is None:
        return ComplexPair(times(p, r), times(p, s))
    if s is None:
        return ComplexPair(times(p, r), times(q, r))
    return ComplexPair(times(p, r) - times(q, s), times(p, s) + times(q, r))


def _divide(a: Any, b: Any) -> ComplexPair:
    r, s = parts(b)
    if s is None:
        return ComplexPair(a.real / r, a.imag / r)
    size = np.hypot(r, s)  # The square of the size could overflow.
    return _divide(_multiply(a, ComplexPair(r / size, -s / size)), size)


def _exp(z: Any) -> ComplexPair:
    size = np.exp(z.real)
    return ComplexPair(size * np.cos(z.imag), size * np.sin(z.imag))


def _power(z: Any, n: Any) -> Any:
    """Other powers would depend on the sign of a zero, which a model may lose."""
    if not (isinstance(n, int) and 1 <= n <= _MAX_MULTIPLIED):
        raise Refusal(
            f"a complex power needs a constant integer exponent from 1 to {_MAX_MULTIPLIED}",
            "Write it with np.exp.",
        )
    return functools.reduce(_multiply, [z] * n)


def _where(condition: Any, a: Any, b: Any) -> ComplexPair:
    pairs = zip(_both_parts(a), _both_parts(b), strict=True)
    return ComplexPair(*(np.where(condition, *pair) for pair in pairs))


def _joined(join: Any, arrays: Any, *args: Any, **kwargs: Any) -> ComplexPair:
    columns = zip(*map(_both_parts, arrays), strict=True)
    return ComplexPair(*(join(column, *args, **kwargs) for column in columns))


def _part_by_part(function: Any, z: Any, *args: Any, **kwargs: Any) -> ComplexPair:
    if not isinstance(z, ComplexPair) or {"dtype", "initial"} & kwargs.keys():
        raise Refusal(f"this use of {name_of(function)} takes no complex tensor", COMPLEX_ADVICE)
    return ComplexPair(*(function(part, *args, **kwargs) for part in (z.real, z.imag)))


_JOINING = (np.concatenate, np.stack, np.hstack, np.vstack)
_LINEAR: tuple[Any, ...] = (
    *(np.sum, np.mean, np.cumsum, np.reshape, np.ravel, np.transpose, np.swapaxes, np.moveaxis),
    *(np.squeeze, np.expand_dims, np.flip, np.roll, np.fft.fftshift, np.fft.ifftshift),
)
ON_COMPLEX.update(
    {
        np.add: lambda a, b: _add(a, b),
        np.subtract: lambda a, b: _add(a, b, operator.sub),
        np.multiply: lambda a, b: _multiply(a, b),
        np.matmul: lambda a, b: _multiply(a, b, operator.matmul),
        np.dot: lambda a, b: _multiply(a, b, np.dot),
        np.outer: lambda a, b: _multiply(a, b, np.outer),
        np.divide: _divide,
        np.power: _power,
        np.square: lambda z: _multiply(z, z),
        np.exp: _exp,
        np.negative: lambda z: ComplexPair(-z.real, -z.imag),
        np.conjugate: lambda z: ComplexPair(z.real, -z.imag),
        np.absolute: lambda z: np.hypot(z.real, z.imag),
        np.real: lambda z: z.real,
        np.imag: lambda z: z.imag,
        np.angle: lambda z, deg=False: np.arctan2(z.imag, z.real) * (180 / np.pi if deg else 1),
        np.iscomplexobj: lambda z: True,
        np.isrealobj: lambda z: False,
        np.where: _where,
        **{join: functools.partial(_joined, join) for join in _JOINING},
        **{function: functools.partial(_part_by_part, function) for function in _LINEAR},
    }
)
_METHODS = ("reshape", "ravel", "flatten", "transpose", "swapaxes", "squeeze")


def _operator(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    compute = ON_COMPLEX[ufunc]
    return (lambda self, other: compute(self, other)), (lambda self, other: compute(other, self))


class ComplexPair:
    """What ``np.fft`` or a complex number makes of a tensor. It computes as a complex array."""

    __slots__ = ("imag", "real")

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag

    __add__, __radd__ = _operator(np.add)
    __sub__, __rsub__ = _operator(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply)
    __matmul__, __rmatmul__ = _operator(np.matmul)
    __truediv__, __rtruediv__ = _operator(np.divide)
    __pow__, __rpow__ = _operator(np.power)
    __neg__, __abs__ = ON_COMPLEX[np.negative], ON_COMPLEX[np.absolute]
    conj = conjugate = ON_COMPLEX[np.conjugate]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.promote_types(self.real.dtype, np.complex64)

    def __getitem__(self, index: Any) -> ComplexPair:
        return ComplexPair(self.real[index], self.imag[index])

    def __len__(self) -> int:
        return len(self.real)

    def __iter__(self) -> Any:
        return map(ComplexPair, self.real, self.imag)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size"):
            return getattr(self.real, name)
        if name in ("T", "mT"):
            return ComplexPair(getattr(self.real, name), getattr(self.imag, name))
        if name in ("sum", "mean"):  # Not every argument of theirs applies to each part.
            return functools.partial(ON_COMPLEX[getattr(np, name)], self)
        if name not in _METHODS:
            raise AttributeError(f"a complex tensor has no attribute `{name}`. {COMPLEX_ADVICE}")
        return lambda *args, **kwargs: ComplexPair(
            *(getattr(part, name)(*args, **kwargs) for part in (self.real, self.imag))
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" and not options else getattr(ufunc, method)
        if function not in ON_COMPLEX:
            raise Refusal(f"this use of {name_of(ufunc)} takes no complex tensor", COMPLEX_ADVICE)
        return ON_COMPLEX[function](*inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        compute = ON_COMPLEX.get(function) or FUNCTIONS.get(function)
        if compute is None:
            raise Refusal(f"{name_of(function)} takes no complex tensor", COMPLEX_ADVICE)
        return compute(*args, **kwargs)

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise Refusal(
            "a complex tensor cannot be compared, changed or made an array", COMPLEX_ADVICE
        )

    __eq__ = __ne__ = __bool__ = __array__ = __setitem__ = _refuse
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return "a complex tensor"


@as_arrays.register
def _as_complex_array(value: ComplexPair) -> Any:
    real = as_arrays(value.real)
    result = real.astype(np.result_type(real, np.complex64))
    result.imag = as_arrays(value.imag)
    return result


trees.outline.register(ComplexPair, lambda _: "a complex tensor, in place of its .real and .imag")
