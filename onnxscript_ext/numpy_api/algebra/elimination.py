"""Solving, factoring and measuring stacks of square matrices, by elimination in plain operators.

Each step clears one column. No rows are swapped: a mask says which may still become pivots.
"""

from __future__ import annotations

import numpy as np

from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.axes import known_rank
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array
from onnxscript_ext.numpy_api.steps import repeated
from onnxscript_ext.tensors.axes import squeeze, unsqueeze
from onnxscript_ext.tensors.operands import INT64, cast
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, size_of
from onnxscript_ext.tensors.tensor import Tensor


def _column(matrix: Tensor, k: Number) -> Tensor:
    return layout.taken(matrix, [k], -1)


def _sum_of_rows(matrix: Tensor) -> Tensor:
    total: Tensor = kernel("ReduceSum", matrix, [known_rank(matrix) - 2])
    return total


class _Pivot:
    """The row with the largest entry in column ``k``, among those that are free."""

    def __init__(self, matrix: Tensor, k: Number, free: Tensor, row_numbers: Tensor) -> None:
        self.column = _column(matrix, k)
        sizes = apply("Where", free, apply("Abs", self.column), -1.0)
        is_single = known_rank(matrix) == 2
        self.index = apply(
            "ArgMax", sizes, axis=known_rank(matrix) - 2, keepdims=int(not is_single)
        )
        self.mask = row_numbers == self.index
        if is_single:
            self.row = layout.taken(matrix, self.index)
        else:
            self.row = _sum_of_rows(apply("Where", self.mask, matrix, 0.0))
        self.value = _column(self.row, k)


def _all_rows(a: Tensor) -> tuple[Tensor, Tensor]:
    """A column that numbers the rows, and one for each matrix in which all are free."""
    numbers = unsqueeze(layout.positions(size_of(a, -2)), [1])
    return numbers, layout.expanded(as_array(True), [*a.shape[:-1], 1])


def solution(a: Tensor, b: Tensor) -> Tensor:
    """The matrices ``x`` for which ``a @ x == b``, where both have the same batch axes."""
    size, (numbers, free) = size_of(a, -1), _all_rows(a)

    def eliminate(k: Number, system: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
        pivot = _Pivot(system, k, free, numbers)
        unit = pivot.row / pivot.value
        return apply("Where", pivot.mask, unit, system - pivot.column * unit), free ^ pivot.mask

    system, _ = repeated("solve", size, eliminate, layout.joined([a, b], known_rank(a) - 1), free)
    # What was `a` is now a permutation, which says in which row each unknown stands.
    order = layout.matrix_transposed(layout.sliced(system, -1, 0, size))
    result: Tensor = order @ layout.sliced(system, -1, size)
    return result


def signed_pivots(a: Tensor) -> Tensor:
    """For each matrix, a vector whose product is the determinant."""
    numbers, free = _all_rows(a)

    def eliminate(k: Number, rest: Tensor, free: Tensor, found: Tensor) -> tuple[Tensor, ...]:
        pivot = _Pivot(rest, k, free, numbers)
        swaps = _sum_of_rows(cast(free & (numbers < pivot.index), INT64))
        signed = apply("Where", swaps % 2 == 0, pivot.value, -pivot.value)
        factors = pivot.column / apply("Where", pivot.value == 0, 1.0, pivot.value)
        found = apply("Where", numbers == k, signed, found)
        return rest - factors * pivot.row, free ^ pivot.mask, found

    ones = cast(free, a.element or INT64)
    _, _, found = repeated("determinant", size_of(a, -1), eliminate, a, free, ones)
    pivots = _without_false_slopes(squeeze(found, [known_rank(a) - 1]), a)
    # ArgMax may pass over a NaN, which must still reach the result.
    has_nan = np.any(apply("IsNaN", a), axis=-1)
    return apply("Where", has_nan, np.nan, pivots)


def _without_false_slopes(pivots: Tensor, a: Tensor) -> Tensor:
    """Pivots of the same product, whose derivative is NaN if one before the last is 0.

    Elimination passes over such a column, so its own derivative would be finite and wrong.
    """
    is_stuck = np.any(layout.sliced(pivots, -1, 0, -1) == 0, axis=-1, keepdims=True)
    zeros = kernel("ReduceSum", a * 0.0, [known_rank(a) - 1], keepdims=0)
    result: Tensor = pivots * apply("Sqrt", apply("Where", is_stuck, zeros, 1.0))
    return result


def lower_factor(a: Tensor) -> Tensor:
    """Cholesky's factor, from the lower triangle of ``a``."""
    across = layout.positions(size_of(a, -1))
    down = unsqueeze(across, [1])

    def eliminate(k: Number, rest: Tensor) -> tuple[Tensor]:
        # The columns before `k` hold the factor, and the others what is still to be factored.
        column = _column(rest, k)
        column = column / apply("Sqrt", layout.taken(column, [k], -2))
        outer = column * apply("Where", across > k, layout.matrix_transposed(column), 0.0)
        return (apply("Where", across == k, column, rest - apply("Where", down > k, outer, 0.0)),)

    return apply("Trilu", repeated("cholesky", size_of(a, -1), eliminate, a)[0], upper=0)
