"""The comparisons that a tensor cannot overload: `is`, `in` and chains such as ``a < b < c``."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.control.conditions import choose, either, negate, truth
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.errors import Refusal
from onnxscript_ext.language.statements import lookups
from onnxscript_ext.shapes.types import OptionalType
from onnxscript_ext.tensors.maybe_none import may_be_none, split
from onnxscript_ext.tensors.operands import BOOL, INT64, NUMERIC, cast, operand
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import as_number
from onnxscript_ext.tensors.tensor import PYTHON_KINDS, DType, Tensor

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": lambda a, b: identical(a, b),
    "IsNot": lambda a, b: negate(identical(a, b)),
    "In": lambda a, b: contains(a, b),
    "NotIn": lambda a, b: negate(contains(a, b)),
}


def identical(a: Any, b: Any) -> Any:
    """``a is b``. A truth value that is known only at run time is True or False all the same."""
    if a is None or b is None:
        other = b if a is None else a
        if may_be_none(other):
            return as_number(~split(other).is_set)
        if isinstance(other, Tensor) and isinstance(other.type, OptionalType):
            return as_number(~apply("OptionalHasElement", other))
        return a is b
    is_truth = [
        isinstance(side, bool)
        or (isinstance(side, Tensor) and side.kind in PYTHON_KINDS and side.element == BOOL)
        for side in (a, b)
    ]
    return a == b if all(is_truth) else a is b


def contains(item: Any, items: Any) -> Any:
    """``item in items``, where a scalar tensor may be on either side."""
    if isinstance(items, TrackedList) and items.has_run:
        return _among_rows(item, items.rows())
    if isinstance(items, Tensor) or (isinstance(items, np.ndarray) and isinstance(item, Tensor)):
        return as_number(np.equal(items, item).any())
    if isinstance(items, range) and isinstance(item, Tensor) and items:
        low, high = sorted((items[0], items[-1]))
        return truth((low <= item) & (item <= high) & (np.mod(item - low, items.step) == 0))
    if isinstance(items, lookups.HASHED) and not isinstance(item, Tensor):
        if lookups.key_in(items, item) in items:
            return True
        if not isinstance(item, DType):  # That also equals keys of other hashes, as np.float32.
            return False
    is_short = isinstance(items, list | tuple | set | frozenset | dict)
    if not is_short or not any(isinstance(x, Tensor | DType) for x in (item, *items)):
        return item in items
    found: Any = False
    for other in items:
        found = either(found, functools.partial(_matches, item, other))
    return found


def _among_rows(item: Any, rows: Any) -> Any:
    columns, parts = trees.flat(rows), trees.flat(item)
    are_scalars = all(len(column.dims or ()) == 1 for column in columns) and all(
        isinstance(part, NUMERIC) and operand(part).dims == () for part in parts
    )
    if not are_scalars or [*dict(trees.leaves(rows))] != [*dict(trees.leaves(item))]:
        raise Refusal(
            "`in` finds only numbers, or tuples of them, in a list whose length the run gives",
            "Compare with np.stack(the_list), and reduce the result.",
        )
    hits = functools.reduce(operator.and_, map(operator.eq, columns, parts))
    return as_number(apply("ReduceSum", cast(hits, INT64), keepdims=0)) > 0


def _matches(item: Any, other: Any) -> Any:
    return item is other or truth(item == other)


def chain(comparisons: tuple[str, ...], left: Any, *operands: Callable[[], Any]) -> Any:
    """``left < a() <= b()`` and the like."""
    right = operands[0]()
    result = _COMPARISONS[comparisons[0]](left, right)
    if len(operands) == 1:
        return result
    return choose(
        result, lambda: chain(comparisons[1:], right, *operands[1:]), lambda: result, operands
    )
