"""NumPy's functions that repeat the elements of a tensor, or roll them round."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.axes import known_rank, normal_axis
from onnxscript_ext.numpy_api.indexing.searching import counted
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, integer, larger, size_of
from onnxscript_ext.tensors.syntax.indexing import failing_if
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import as_copy


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Tensor:
    times = layout.counts(reps, "a number of repeats")
    x = layout.with_rank(as_array(A), len(times))
    if not times:
        return as_copy(x, A)
    return apply("Tile", x, [1] * (known_rank(x) - len(times)) + times)


@implements(np.repeat, method="repeat")
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Tensor:
    x, axis = layout.along(layout.with_rank(as_array(a), 1), axis)
    times, rank = layout.as_indices(repeats, "`repeats`"), known_rank(x)
    known = engine().known(times)
    if known_rank(times) > 1 or (known is not None and np.any(known < 0)):
        raise TypeMismatch("`repeats` must be a count, or a vector of counts")
    if times.dims not in ((), (1,)):
        return layout.taken(x, _runs(layout.expanded(times, [size_of(x, axis)])), axis)
    count = integer(times, "`repeats`")
    if layout.dims_of(x)[axis] == 1:
        return apply("Expand", x, [count] + [1] * (rank - axis - 1))
    copies = apply("Expand", unsqueeze(x, [axis + 1]), [count] + [1] * (rank - axis - 1))
    return layout.merged(copies, [2 if k == axis else 1 for k in range(rank)])


def _runs(lengths: Tensor) -> Tensor:
    """Each position, as often as its length says."""
    if (known := engine().known(lengths)) is not None:
        return as_array(np.repeat(np.arange(len(known)), known))
    lengths = failing_if(np.any(lengths < 0), lengths)
    total = integer(kernel("ReduceSum", lengths, keepdims=0), "a count")
    runs_ended = counted(kernel("CumSum", lengths, 0), total + 1)
    return layout.sliced(kernel("CumSum", runs_ended, 0), 0, 0, -1)


@implements(np.resize)
def _resize(a: Any, new_shape: Any) -> Tensor:
    x, shape = layout.flattened(as_array(a)), layout.counts(new_shape, "a size")
    total: Number = 1
    for size in shape:
        total = total * size
    index = layout.positions(total) % larger(size_of(x, 0), 1)
    return layout.reshaped(layout.taken(kernel("Pad", x, [0, 1]), index), shape)


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    x = as_array(a)
    if axis is None:
        rolled = _roll(layout.flattened(x), shift, 0)
        return rolled if known_rank(x) == 1 else layout.reshaped(rolled, x.shape)
    shifts, axes = layout.integers(shift, "a shift"), layout.integers(axis, "an axis")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise TypeMismatch(f"np.roll is given {len(shifts)} shifts for {len(axes)} axes")
    for k in range(max(len(shifts), len(axes)) if shifts and axes else 0):
        x = _rolled(x, shifts[k % len(shifts)], normal_axis(axes[k % len(axes)], known_rank(x)))
    return as_copy(x, a)


def _rolled(x: Tensor, shift: Number, axis: int) -> Tensor:
    fits_any_size = isinstance(shift, int) and abs(shift) <= 1
    cut = -shift if fits_any_size else -shift % larger(size_of(x, axis), 1)
    rolled = layout.joined([layout.sliced(x, axis, cut), layout.sliced(x, axis, 0, cut)], axis)
    return layout.reshaped(rolled, x.shape)  # Inference cannot always add the two parts up.


def _register_shift(function: Any, sign: int) -> None:
    @implements(function)
    def shift_halves(x: Any, axes: Any = None) -> Tensor:
        tensor = as_array(x)
        listed = range(known_rank(tensor)) if axes is None else layout.integers(axes, "an axis")
        return _roll(x, [sign * (size_of(tensor, axis) // 2) for axis in listed], list(listed))


_register_shift(np.fft.fftshift, 1)
_register_shift(np.fft.ifftshift, -1)
