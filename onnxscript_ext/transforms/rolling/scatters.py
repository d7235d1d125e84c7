"""Turning ``Y[:, t] = y`` for every ``t``, which is a chain of scatters, into a Concat."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.rolling.rows import contents

_SCATTERS = ("ScatterElements", "ScatterND")


class _Counting(NamedTuple):
    """Integers that count from 0 to below ``size`` along one axis, which is given from the end."""

    axis: int
    size: Dim


def join_scatters(proofs: Proofs, graph: ir.Graph, least: int) -> None:
    """Replace each chain that writes all the rows of a tensor, if it has at least ``least``."""
    for last in reversed([node for node in graph if is_standard(node, *_SCATTERS)]):
        if any(is_standard(user, *_SCATTERS) for user in last.outputs[0].consumers()):
            continue
        rows: dict[tuple[int, int], ir.Value] = {}
        node: ir.Node | None = last
        while node is not None and (place := _row_written(proofs, node)):
            rows.setdefault(place, operands(node)[2])
            node = made_by(operands(node)[0], *_SCATTERS)
        if len(rows) < least:
            continue
        (axis, _), shape = min(rows), proofs.required_shape(last.outputs[0])
        places = [(axis, position) for position in range(len(rows))]
        if shape[axis] == len(rows) and sorted(rows) == places:
            emit = Emitter(proofs)
            parts = [
                row if proofs.type_of(row).rank == len(shape) else emit.unsqueeze(row, [axis])
                for row in map(rows.__getitem__, places)
            ]
            Fragment(emit, [emit.concat(parts, axis)]).replace(last)


def _row_written(proofs: Proofs, node: ir.Node) -> tuple[int, int] | None:
    """The axis and the position of the one whole row that a scatter overwrites."""
    data, indices, update = operands(node)
    shape, grid = proofs.known_shape(data), proofs.known_shape(indices)
    if not shape or not grid or node.attributes.get_string("reduction", "none") != "none":
        return None
    if node.op_type == "ScatterElements":
        axis, position = (
            node.attributes.get_int("axis", 0) % len(shape),
            _coordinate(proofs, indices),
        )
        is_row = grid == proofs.known_shape(update) == (*shape[:axis], 1, *shape[axis + 1 :])
        return (axis, position) if is_row and isinstance(position, int) else None
    if not isinstance(grid[-1], int) or not 0 < grid[-1] <= len(shape):
        return None
    axis = grid[-1] - 1
    if grid[:-1] not in (shape[:axis], (*shape[:axis], 1)):
        return None
    if proofs.known_shape(update) != (*grid[:-1], *shape[axis + 1 :]):
        return None
    if (array := contents(indices)) is not None:
        found = [_pattern(array[..., k : k + 1]) for k in range(axis + 1)]
    elif (join := made_by(indices, "Concat")) and len(join.inputs) == axis + 1:
        if any(proofs.known_shape(part) != (*grid[:-1], 1) for part in operands(join)):
            return None
        found = [_coordinate(proofs, part) for part in operands(join)]
    else:
        return None
    *leading, position = found
    wanted = [0 if shape[k] == 1 else _Counting(k - len(grid), shape[k]) for k in range(axis)]
    return (axis, position) if leading == wanted and isinstance(position, int) else None


def _coordinate(proofs: Proofs, value: ir.Value) -> int | _Counting | None:
    """The one number that fills a tensor, or the axis along which it counts."""
    if (array := contents(value)) is not None:
        return _pattern(array)
    node, shape = (
        made_by(value, "Expand", "Range", "Reshape", "Unsqueeze"),
        proofs.known_shape(value),
    )
    if node is None or shape is None:
        return None
    source, *others = operands(node)
    if node.op_type == "Range":
        counts = (proofs.type_of(source).scalar, proofs.type_of(others[1]).scalar) == (0, 1)
        return _Counting(-1, shape[0]) if counts else None
    found = _coordinate(proofs, source)
    if not isinstance(found, _Counting):
        return found
    if node.op_type == "Expand":
        return found if shape[found.axis] == found.size else None
    # Axes of size 1 come and go, and the others keep their order.
    old, new = (
        {axis - len(dims): size for axis, size in enumerate(dims) if size != 1}
        for dims in (proofs.known_shape(source) or (), shape)
    )
    if list(old.values()) != list(new.values()) or found.axis not in old:
        return None
    return _Counting(dict(zip(old, new, strict=True))[found.axis], found.size)


def _pattern(array: np.ndarray) -> int | _Counting | None:
    if array.size and (array == array.flat[0]).all():
        return int(array.flat[0])
    for axis, size in enumerate(array.shape):
        if (np.moveaxis(array, axis, -1) == np.arange(size)).all():
            return _Counting(axis - array.ndim, size)
    return None
