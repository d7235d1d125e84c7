"""``np.fft``, by ONNX's DFT."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.algebra.complex_pairs import ComplexPair, parts
from onnxscript_ext.numpy_api.arranging.padding import padded
from onnxscript_ext.numpy_api.axes import known_rank, normal_axes, normal_axis
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array, as_floats, promote
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.operators.versions import DFT_AXIS_IS_INPUT_SINCE
from onnxscript_ext.tensors.axes import squeeze, unsqueeze
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import DOUBLE, cast
from onnxscript_ext.tensors.operators import call_operator
from onnxscript_ext.tensors.sizes import Number, integer, larger, size_of
from onnxscript_ext.tensors.stacking import stack_tensors
from onnxscript_ext.tensors.tensor import Tensor

_SCALES = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}
"""The power of the length by which the forward transform is divided."""


def _packed(a: Any) -> Tensor:
    """A signal as DFT takes it, with a last axis for its one or two parts."""
    given = [as_floats(part) for part in promote(*(p for p in parts(a) if p is not None))]
    x = stack_tensors(given, -1)
    return x if x.element == DOUBLE else as_array(x, np.float32)


def _resized(x: Tensor, axis: int, length: Number) -> Tensor:
    """The signal cut, or padded with zeros, to a length."""
    missing = larger(length - size_of(x, axis), 0)
    x = padded(x, [(0, missing if k == axis else 0) for k in range(known_rank(x))])
    if layout.dims_of(x)[axis] == layout.inferred(length):
        return x
    return layout.taken(x, layout.positions(length), axis)


def _transformed(x: Tensor, axis: int, norm: Any, *, inverse: int, onesided: int) -> ComplexPair:
    if norm not in _SCALES:
        raise Refusal(f"`norm` must be 'backward', 'ortho' or 'forward', but is {norm!r}")
    length = size_of(x, axis)
    if isinstance(length, int) and length < 1:
        raise TypeMismatch(f"a Fourier transform cannot have {length} points")
    # onnxruntime loses digits in float32 unless the length is a power of two.
    is_accurate = isinstance(length, int) and length.bit_count() == 1
    batch = unsqueeze(x if is_accurate else cast(x, DOUBLE), [0])
    version = max(engine().version_for("", None), DFT_AXIS_IS_INPUT_SINCE)
    result = call_operator("", "DFT", version, [batch, None, axis + 1], {"onesided": onesided})
    result = as_array(squeeze(result, [0]), x.dtype)
    if inverse:  # onnxruntime's own inverse rounds its scale to float32.
        result = layout.taken(result, -layout.positions(length), axis)
    if power := 1 - _SCALES[norm] if inverse else _SCALES[norm]:
        result = result / length**power
    return ComplexPair(layout.taken(result, 0, -1), layout.taken(result, 1, -1))


def _along_one_axis(*, inverse: int = 0, onesided: int = 0) -> Callable[..., ComplexPair]:
    def transform(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> ComplexPair:
        if onesided and parts(a)[1] is not None:
            raise TypeMismatch("np.fft.rfft takes a real signal")
        x = _packed(a)
        axis = normal_axis(axis, known_rank(x) - 1)
        x = x if n is None else _resized(x, axis, integer(n, "`n`"))
        return _transformed(x, axis, norm, inverse=inverse, onesided=onesided)

    return transform


_fft = implements(np.fft.fft)(_along_one_axis())
_ifft = implements(np.fft.ifft)(_along_one_axis(inverse=1))
_rfft = implements(np.fft.rfft)(_along_one_axis(onesided=1))


@implements(np.fft.irfft)
def _irfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    half = _packed(a)
    rank = known_rank(half) - 1
    axis = normal_axis(axis, rank)
    length = 2 * (size_of(half, axis) - 1) if n is None else integer(n, "`n`")
    k = layout.positions(length)
    whole = layout.taken(_resized(half, axis, length // 2 + 1), kernel("Min", k, length - k), axis)
    if size_of(half, -1) == 2:  # The upper frequencies are the conjugates of the lower.
        is_upper = unsqueeze(2 * k > length, range(1, rank - axis + 1))
        whole = kernel("Where", is_upper & np.array([False, True]), -whole, whole)
    return _transformed(whole, axis, norm, inverse=1, onesided=0).real


def _along_axes(each: Any, last: Any, default: Any) -> Callable[..., Any]:
    def transform(a: Any, s: Any = None, axes: Any = default, norm: Any = None) -> Any:
        rank = a.ndim if isinstance(a, ComplexPair) else known_rank(as_array(a))
        listed = normal_axes(range(-len(s), 0) if axes is None and s is not None else axes, rank)
        sizes = [None] * len(listed) if s is None else layout.counts(s, "a size in `s`")
        if len(sizes) != len(listed):
            raise TypeMismatch("`s` and `axes` must be as long as each other")
        functions = [each] * (len(listed) - 1) + [last]
        steps = list(zip(functions, sizes, listed, strict=True))
        in_order = steps if last is _irfft else steps[::-1]
        return functools.reduce(lambda x, step: step[0](x, *step[1:], norm), in_order, a)

    return transform


for _two, _any, _each, _last in (
    (np.fft.fft2, np.fft.fftn, _fft, _fft),
    (np.fft.ifft2, np.fft.ifftn, _ifft, _ifft),
    (np.fft.rfft2, np.fft.rfftn, _fft, _rfft),
    (np.fft.irfft2, np.fft.irfftn, _ifft, _irfft),
):
    implements(_two)(_along_axes(_each, _last, (-2, -1)))
    implements(_any)(_along_axes(_each, _last, None))


@implements(np.fft.rfftfreq)
def _rfftfreq(n: Any, d: Any = 1.0) -> Any:
    count = integer(n, "`n`")
    return cast(layout.positions(count // 2 + 1), DOUBLE) / (as_array(d, np.float64) * count)


@implements(np.fft.fftfreq)
def _fftfreq(n: Any, d: Any = 1.0) -> Any:
    count = integer(n, "`n`")
    k = layout.positions(count)
    signed = kernel("Where", 2 * k < count, k, k - count)
    return cast(signed, DOUBLE) / (as_array(d, np.float64) * count)
