"""Items of a list whose number is known only at run time, held in tensors.

Their *rows* are one tensor with an item in each row. Tuples give a tuple of such tensors, so that
each part keeps its own dtype and shape.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnxscript_ext import trees
from onnxscript_ext.dims.algebra import equal
from onnxscript_ext.errors import Refusal
from onnxscript_ext.tensors.operands import operand, stacked
from onnxscript_ext.tensors.tensor import Tensor

ESCAPED = (
    "this list was filled inside a graph's body, so its values have escaped from it",
    "Return them from the body as outputs.",
)
_ONLY_JOINED = (
    "the items of this list may differ in shape, so np.concatenate must be all that reads it",
    "Keep what else you need, such as their lengths, in another list.",
)


@dataclass(frozen=True, eq=False)
class StackedItems:
    """A run of items whose number is known only at run time, as their rows.

    ``rows`` is None for items that a graph's body appended, which have escaped from it.
    ``site`` is the loop over a Python range that could be unrolled to get the items themselves.
    """

    rows: Any
    site: Hashable | None = None


class FromLists(NamedTuple):
    """The rows of items that were lists. They can be stacked, but a row would not act as one."""

    tensor: Tensor


class Joined(NamedTuple):
    """In place of rows: items that may differ in length, joined along what is now axis 0."""

    tensor: Tensor


def as_row(item: Any) -> Any:
    """One item, nested as the rows of such items are."""
    if isinstance(item, tuple) and item:
        return trees.rebuilt(item, [as_row(part) for part in item])
    if isinstance(item, list) and has_run(item):
        return FromLists(stack_items(list.copy(item), 0))
    return FromLists(operand(item)) if isinstance(item, list) else operand(item)


def has_run(items: list[Any]) -> bool:
    """Whether only the run shows how many items these stand for."""
    return any(isinstance(item, StackedItems) for item in list.__iter__(items))


def rows_of(items: list[Any], *, are_read: bool = False) -> Any:
    """The rows of these items and runs. To be read back as items, they must be provably alike."""
    runs = [at for at, item in enumerate(items) if isinstance(item, StackedItems)]
    parts = [item.rows if isinstance(item, StackedItems) else as_row(item) for item in items]
    if any(part is None for part in parts):
        raise Refusal(*ESCAPED)
    if are_read:
        _check_readable(parts, runs)
    if len(set(map(nesting_of, parts))) != 1:
        return FromLists(stack_items(items, 0))
    columns = zip(*map(trees.flat, parts), strict=True)
    return trees.refilled(parts[0], [stacked(column, 0, runs) for column in columns])


def nesting_of(rows: Any) -> Hashable:
    """A key that is equal for rows that are nested alike."""
    return (type(rows), *map(nesting_of, rows)) if isinstance(rows, tuple) else None


def _check_readable(parts: list[Any], runs: list[int]) -> None:
    if any(isinstance(part, Joined) for part in parts):
        raise Refusal(*_ONLY_JOINED)
    if any(map(_holds_lists, parts)) or len(set(map(nesting_of, parts))) != 1:
        raise Refusal(
            "a list whose length or index is known only at run time can be read item by item "
            "only if it holds numbers, tensors or tuples of them, nested alike",
            "Append tuples or arrays in place of lists, or read np.stack(the_list).",
        )
    for column in zip(*map(trees.flat, parts), strict=True):
        first, *others = (
            None if tensor.dims is None else tensor.dims[at in runs :]
            for at, tensor in enumerate(column)
        )
        for other in others:
            if not _is_same_shape(first, other):
                a, b = (
                    "unknown" if shape is None else f"[{','.join(map(str, shape))}]"
                    for shape in (first, other)
                )
                raise Refusal(
                    "a list whose length or index is known only at run time is read item by "
                    f"item, so its items need one shape, but have {a} and {b}",
                    "Pad them to one shape, or carry what the next step needs in a variable.",
                )


def _is_same_shape(a: Any, b: Any) -> bool:
    if a is None or b is None or len(a) != len(b) or None in (*a, *b):
        return False
    return all(equal(x, y) is True for x, y in zip(a, b, strict=True))


def _holds_lists(rows: Any) -> bool:
    return isinstance(rows, FromLists) or (isinstance(rows, tuple) and any(map(_holds_lists, rows)))


def stack_items(items: list[Any], axis: int) -> Tensor:
    """Stack items, and runs of them, along a new axis."""
    runs = {
        at: _as_one_tensor(item.rows)
        for at, item in enumerate(items)
        if isinstance(item, StackedItems)
    }
    return stacked([runs.get(at, item) for at, item in enumerate(items)], axis, runs)


def _as_one_tensor(rows: Any) -> Tensor:
    if rows is None or isinstance(rows, Joined):
        raise Refusal(*(ESCAPED if rows is None else _ONLY_JOINED))
    if isinstance(rows, FromLists):
        return rows.tensor
    return stacked([*map(_as_one_tensor, rows)], 1) if isinstance(rows, tuple) else operand(rows)
