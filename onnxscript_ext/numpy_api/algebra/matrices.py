"""NumPy's functions that make or read the diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.numpy_api.arranging.padding import padded
from onnxscript_ext.numpy_api.axes import known_rank, normal_axes
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.layout import (
    counts,
    expanded,
    flattened,
    gives_views,
    merged,
    moved_last,
    positions,
    taken,
)
from onnxscript_ext.numpy_api.promotion import as_array
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.sizes import Number, integer, larger, smaller
from onnxscript_ext.tensors.syntax.indexing import failing_if
from onnxscript_ext.tensors.tensor import Kind, Tensor


def _rows_and_columns(rows: Any, columns: Any, k: Any) -> tuple[Tensor, Tensor]:
    """Two grids of positions, which are equal on the diagonal ``k``."""
    height, width = counts((rows, rows if columns is None else columns), "a size")
    down, offset = unsqueeze(positions(height), [1]), integer(k, "`k`")
    return down if isinstance(offset, int) and not offset else down + offset, positions(width)


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tensor:
    """A matrix with ones on one diagonal."""
    rows, columns = _rows_and_columns(N, M, k)
    return as_array(rows == columns, dtype or float).of_kind(Kind.ARRAY)


@implements(np.identity)
def _identity(n: Any, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


@implements(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tensor:
    rows, columns = _rows_and_columns(N, M, k)
    return as_array(rows >= columns, dtype or float).of_kind(Kind.ARRAY)


def _triangle(m: Any, k: Any, upper: int) -> Tensor:
    x, offset = as_array(m), integer(k, "`k`")
    if x.dims is not None and len(x.dims) == 1:
        x = expanded(x, [x.shape[0]] * 2)
    is_main = isinstance(offset, int) and not offset
    result: Tensor = kernel("Trilu", x, None if is_main else offset, upper=upper)
    return result


@implements(np.tril)
def _tril(m: Any, k: Any = 0) -> Tensor:
    return _triangle(m, k, upper=0)


@implements(np.triu)
def _triu(m: Any, k: Any = 0) -> Tensor:
    return _triangle(m, k, upper=1)


@implements(np.tril_indices)
def _tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    rows, columns = _rows_and_columns(n, m, k)
    return np.nonzero(rows >= columns)


@implements(np.triu_indices)
def _triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    rows, columns = _rows_and_columns(n, m, k)
    return np.nonzero(rows <= columns)


@implements(np.diag_indices)
def _diag_indices(n: Any, ndim: int = 2) -> Any:
    return (positions(*counts(n, "a size")),) * ndim


def _of_matrix(indices: Any) -> Any:
    def call(arr: Any, k: Any = 0) -> Any:
        x = as_array(arr)
        if known_rank(x) != 2:
            raise TypeMismatch(f"a matrix is needed, but this is {x.type}")
        return indices(x.shape[0], k, x.shape[1])

    return call


implements(np.tril_indices_from)(_of_matrix(_tril_indices))
implements(np.triu_indices_from)(_of_matrix(_triu_indices))


@implements(np.diag_indices_from)
def _diag_indices_from(arr: Any) -> Any:
    x = as_array(arr)
    if known_rank(x) < 2:
        raise TypeMismatch(f"at least two axes are needed, but this is {x.type}")
    (diagonal,) = _diag_indices(x.shape[0], 1)
    for size in x.shape[1:]:
        diagonal = failing_if(size != x.shape[0], diagonal)
    return (diagonal,) * known_rank(x)


@implements(np.diagonal, method="diagonal")
@gives_views
def _diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x, k = as_array(a), integer(offset, "`offset`")
    rank = known_rank(x)
    x = moved_last(x, normal_axes((axis1, axis2), rank))
    height, width = x.shape[-2:]
    top, left = larger(-k, 0), larger(k, 0)
    count = larger(smaller(height - top, width - left), 0)
    index = positions(count) * (width + 1) + (top * width + left)
    return taken(merged(x, [1] * (rank - 2) + [2]), index, rank - 2)


@implements(np.linalg.diagonal)
def _last_diagonal(x: Any, *, offset: Any = 0) -> Any:
    return _diagonal(x, offset, -2, -1)


@implements(np.trace, method="trace")
def _trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(_diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype)


@implements(np.linalg.trace)
def _last_trace(x: Any, *, offset: Any = 0, dtype: Any = None) -> Any:
    return _trace(x, offset, -2, -1, dtype)


@implements(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    x = as_array(v)
    if known_rank(x) not in (1, 2):
        raise TypeMismatch(f"np.diag takes a vector or a matrix, but is given {x.type}")
    return _diagflat(x, k) if known_rank(x) == 1 else _diagonal(v, k)


@implements(np.diagflat)
def _diagflat(v: Any, k: Any = 0) -> Tensor:
    x, offset = flattened(as_array(v)), integer(k, "`k`")
    rows, columns = _rows_and_columns(x.shape[0], None, 0)
    square = kernel("Where", rows == columns, x, np.zeros((), x.dtype)[()])
    above: Number = larger(offset, 0)
    below: Number = larger(-offset, 0)
    return padded(square, [(below, above), (above, below)])
