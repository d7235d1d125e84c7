"""NumPy's functions that cut a tensor into parts. The parts are views in NumPy."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.axes import known_rank, normal_axis
from onnxscript_ext.numpy_api.promotion import as_array, as_operand
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.known import check_unrolling, python_length
from onnxscript_ext.tensors.operators import call_operator
from onnxscript_ext.tensors.sizes import Number, size_of
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import as_rearranged_view, as_view


def _cut(ary: Any, indices_or_sections: Any, axis: int, *, must_divide: bool) -> list[Tensor]:
    x, axis = layout.along(ary, operator.index(axis))
    size = size_of(x, axis)
    if as_operand(indices_or_sections).dims == ():
        lengths = _section_lengths(size, operator.index(indices_or_sections), must_divide)
    else:
        cuts = layout.integers(indices_or_sections, "an index")
        if not all(isinstance(n, int) for n in (*cuts, size)) or not _ascend([0, *cuts, size]):
            whole, bounds = as_operand(ary), itertools.pairwise([None, *cuts, None])
            return [whole[_at(axis, slice(*pair))] for pair in bounds]
        lengths = [stop - start for start, stop in itertools.pairwise([0, *cuts, size])]
    parts = call_operator("", "Split", None, [x, lengths], {"axis": axis}, outputs=len(lengths))
    if not isinstance(size, int):
        return [as_rearranged_view(part, ary) for part in parts]
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [
        as_view(part, ary, index=_at(axis, slice(*pair)))
        for part, pair in zip(parts, bounds, strict=True)
    ]


def _ascend(numbers: list[int]) -> bool:
    return numbers == sorted(numbers)


def _at(axis: int, item: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, item)


def _section_lengths(size: Number, sections: int, must_divide: bool) -> list[Number]:
    """The length of each section. If equal ones do not add up in a run, Split fails."""
    if sections < 1:
        raise TypeMismatch(f"a tensor cannot be split into {sections} sections")
    if not must_divide:
        return [(size + (sections - 1 - k)) // sections for k in range(sections)]
    if isinstance(size, int) and size % sections:
        raise TypeMismatch(
            f"an axis of size {size} cannot be split into {sections} equal sections",
            "np.array_split allows unequal ones.",
        )
    return [size // sections] * sections


@implements(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    return _cut(ary, indices_or_sections, axis, must_divide=True)


@implements(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    return _cut(ary, indices_or_sections, axis, must_divide=False)


@implements(np.vsplit)
def _vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    layout.matrix_rank(as_array(ary))
    return _split(ary, indices_or_sections, 0)


@implements(np.hsplit)
def _hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return _split(ary, indices_or_sections, int(known_rank(as_array(ary)) > 1))


@implements(np.dsplit)
def _dsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return _split(ary, indices_or_sections, 2)


@implements(np.unstack)
def _unstack(x: Any, *, axis: int = 0) -> tuple[Tensor, ...]:
    whole = as_operand(x)
    axis = normal_axis(axis, known_rank(whole))
    count = python_length(size_of(whole, axis))
    check_unrolling(count)
    return tuple(whole[_at(axis, k)] for k in range(count))
