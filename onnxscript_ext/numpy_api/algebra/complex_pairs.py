"""Complex results, which are held as two real tensors because onnxruntime has no complex dtype."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.control.entry import as_arrays
from onnxscript_ext.errors import Refusal
from onnxscript_ext.numpy_api.registry import FUNCTIONS, name_of
from onnxscript_ext.tensors.tensor import Tensor

_ADVICE = "Go on with .real, .imag, np.abs or np.angle of it."


def parts(value: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of any operand. A real one has None for the second."""
    is_complex = isinstance(value, ComplexPair) or (
        not isinstance(value, Tensor) and np.iscomplexobj(value)
    )
    return (value.real, value.imag) if is_complex else (value, None)


def _add(a: Any, b: Any) -> ComplexPair:
    (p, q), (r, s) = parts(a), parts(b)
    real = p + r
    if q is None or s is None:
        return ComplexPair(real, np.broadcast_to(s if q is None else q, real.shape))
    return ComplexPair(real, q + s)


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


_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    np.add: _add,
    np.subtract: lambda a, b: _add(a, -b),
    np.multiply: _multiply,
    np.matmul: lambda a, b: _multiply(a, b, operator.matmul),
    np.divide: _divide,
    np.negative: lambda z: ComplexPair(-z.real, -z.imag),
    np.conjugate: lambda z: ComplexPair(z.real, -z.imag),
    np.absolute: lambda z: np.hypot(z.real, z.imag),
    np.real: lambda z: z.real,
    np.imag: lambda z: z.imag,
    np.angle: lambda z, deg=False: np.arctan2(z.imag, z.real) * (180 / np.pi if deg else 1),
}
_PART_BY_PART = (
    *(np.sum, np.mean, np.reshape, np.transpose, np.swapaxes, np.moveaxis, np.squeeze),
    *(np.expand_dims, np.flip, np.roll, np.fft.fftshift, np.fft.ifftshift),
)
_METHODS = ("sum", "mean", "reshape", "transpose", "swapaxes", "squeeze")


def _operator(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    compute = _ARITHMETIC[ufunc]
    return (lambda self, other: compute(self, other)), (lambda self, other: compute(other, self))


class ComplexPair:
    """What ``np.fft`` gives for a tensor. It has arithmetic, indexing and real parts."""

    __slots__ = ("imag", "real")

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag

    __add__, __radd__ = _operator(np.add)
    __sub__, __rsub__ = _operator(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply)
    __matmul__, __rmatmul__ = _operator(np.matmul)
    __truediv__, __rtruediv__ = _operator(np.divide)
    __neg__, __abs__ = _ARITHMETIC[np.negative], _ARITHMETIC[np.absolute]
    conj = conjugate = _ARITHMETIC[np.conjugate]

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
        if name not in _METHODS:
            raise AttributeError(f"a complex tensor has no attribute `{name}`. {_ADVICE}")
        return lambda *args, **kwargs: ComplexPair(
            *(getattr(part, name)(*args, **kwargs) for part in (self.real, self.imag))
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" and not options else getattr(ufunc, method)
        if function not in _ARITHMETIC:
            raise Refusal(f"this use of {name_of(ufunc)} takes no complex tensor", _ADVICE)
        return _ARITHMETIC[function](*inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _ARITHMETIC:
            return _ARITHMETIC[function](*args, **kwargs)
        if function in _PART_BY_PART and args and args[0] is self:
            return ComplexPair(*(function(p, *args[1:], **kwargs) for p in (self.real, self.imag)))
        if function.__module__ == "numpy.fft" and function in FUNCTIONS:
            return FUNCTIONS[function](*args, **kwargs)
        raise Refusal(f"{name_of(function)} takes no complex tensor", _ADVICE)

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise Refusal("a complex tensor cannot be compared, changed or made an array", _ADVICE)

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
