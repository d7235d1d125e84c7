"""Reading the nodes of a body as sparse matrices, which say what a step does to one batch row."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import evaluate
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.operators.traits import names
from onnxscript_ext.optimizer.filters.trials import array_of, run_node
from onnxscript_ext.shapes.proofs import Proofs, Shape

_MAX_TERMS = 2**21
_SUMS = names("Add Sub Sum Neg Identity")
_PRODUCTS = names("Mul MatMul Gemm Einsum")
_REDUCTIONS = names("ReduceSum ReduceMean")
_MOVES = {
    **dict.fromkeys(names("Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile"), (0,)),
    **dict.fromkeys(names("Slice Split Gather GatherElements GatherND"), (0,)),
    **dict.fromkeys(names("Pad ScatterND ScatterElements"), (0, 2)),
}
"""The operators that only move elements, and the operands that these come from."""


class Sparse(NamedTuple):
    """A sparse matrix: element ``rows[i]`` gets ``weights[i]`` times element ``columns[i]``.

    The weights have a last axis for the first steps, which is 1 long if they are all alike.
    """

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


def linear_operands(
    proofs: Proofs, node: ir.Node, is_constant: Callable[[ir.Value], bool]
) -> list[ir.Value] | None:
    """The operands in which the node is linear, or None. Its others are constants or shapes."""
    kind, given = node.op_type, operands(node)
    if kind in _SUMS or kind == "Concat":
        data = given
    elif kind in _PRODUCTS and len(given) - (kind == "Gemm" and len(given) == 3) == 2:
        factors = [value for value in given[:2] if not is_constant(value)]
        if len(factors) == 2:
            return None
        data = [*(factors or given[:1]), *given[2:]]
    elif kind in _REDUCTIONS or (kind == "Div" and is_constant(given[1])):
        data = given[:1]
    elif kind in _MOVES and node.attributes.get_string("reduction", "none") == "none":
        data = [v for k, v in enumerate(node.inputs) if v is not None and k in _MOVES[kind]]
        if any(v.graph is node.graph and v not in data for v in given):
            return None
    else:
        return None
    return data if proofs.is_plain(node, kind) else None


def row_shape(shape: Shape) -> tuple[int, ...]:
    """The shape at a batch of one. The batch is all axes whose size is not fixed."""
    return tuple(dim if isinstance(dim, int) else 1 for dim in shape)


def batch_of(shape: Shape) -> Shape:
    """The sizes that are not fixed."""
    return tuple(dim for dim in shape if not isinstance(dim, int))


def compose(outer: Sparse, inner: Sparse) -> Sparse:
    """The product of two matrices, of which ``inner`` is sorted by row."""
    starts, stops = (np.searchsorted(inner.rows, outer.columns, side) for side in ("left", "right"))
    counts = stops - starts
    depth = max(outer.weights.shape[1], inner.weights.shape[1])
    require(int(counts.sum()) * depth <= _MAX_TERMS, "it has too many coefficients")
    left = np.repeat(np.arange(len(counts)), counts)
    right = np.arange(len(left)) + (stops - counts.cumsum())[left]
    return Sparse(
        outer.rows[left], inner.columns[right], outer.weights[left] * inner.weights[right]
    )


def total(parts: Sequence[Sparse]) -> Sparse:
    """The sum of matrices, sorted by row and without zeros."""
    depth = max(part.weights.shape[1] for part in parts)
    weights = np.concatenate([np.broadcast_to(p.weights, (len(p.rows), depth)) for p in parts])
    places = np.concatenate([part.rows << 32 | part.columns for part in parts])
    places, at = np.unique(places, return_inverse=True)
    sums = np.zeros((len(places), depth))
    np.add.at(sums, at, weights)
    kept = sums.any(1)
    return Sparse(places[kept] >> 32, places[kept] & (2**32 - 1), sums[kept])


class NodeReader:
    """Gives the matrix that takes each operand of a linear node to each of its outputs."""

    def __init__(
        self, proofs: Proofs, sizes: Mapping[str, int], constant: Callable[[ir.Value], np.ndarray]
    ) -> None:
        """``constant`` gives a value with a last axis for the steps. ``sizes`` are at least 2."""
        self._proofs, self._sizes, self._constant = proofs, sizes, constant

    def read(self, node: ir.Node, data: list[ir.Value]) -> list[list[tuple[ir.Value, Sparse]]]:
        """For each output, the operands that it is a sum of, with their matrices."""
        kind, result = node.op_type, self._places(node.outputs[0])
        if kind in _MOVES or kind == "Concat":
            return self._moves(node, list(dict.fromkeys(data)))
        if kind in _SUMS:
            signs = {"Sub": [1.0, -1.0], "Neg": [-1.0]}.get(kind, [1.0] * len(data))
            pairs = zip(data, signs, strict=True)
            return [[(v, _terms(result, self._places(v), np.array([s]))) for v, s in pairs]]
        source = self._places(data[0])
        if kind in _REDUCTIONS:
            axes = require(self._proofs.ints_of(node, "axes", 1, []), "its axes are not constant")
            if not axes and not node.attributes.get_int("noop_with_empty_axes", 0):
                axes = list(range(source.ndim))
            share = result.size / source.size if kind == "ReduceMean" else 1.0
            kept = result.reshape(source.sum(tuple(axes), keepdims=True).shape)
            return [[(data[0], _terms(kept, source, np.array([share])))]]
        is_first = node.inputs[0] is data[0]
        factor = self._constant(operands(node)[is_first])
        if kind in ("Mul", "Div"):
            return [[(data[0], _terms(result, source, factor if kind == "Mul" else 1 / factor))]]
        ranks = (source.ndim, factor.ndim - 1)
        left, right, out = _subscripts(node, *(ranks if is_first else ranks[::-1]))
        own, other = (left, right) if is_first else (right, left)
        order = sorted({*left, *right})
        factor = _spread(factor, [*other, "steps"], [*order, "steps"])
        factor = factor * node.attributes.get_float("alpha", 1.0)
        product = _terms(_spread(result, out, order), _spread(source, own, order), factor)
        beta = np.array([node.attributes.get_float("beta", 1.0)])
        return [
            [(data[0], product), *((v, _terms(result, self._places(v), beta)) for v in data[1:])]
        ]

    def _places(self, value: ir.Value) -> np.ndarray:
        shape = row_shape(self._proofs.required_shape(value))
        return np.arange(math.prod(shape)).reshape(shape)

    def _labels(self, value: ir.Value) -> tuple[np.ndarray, np.ndarray]:
        """For each element at the trial sizes, its place within its batch row, and that row."""
        dims = self._proofs.required_shape(value)
        batch = [1 if isinstance(dim, int) else evaluate(dim, self._sizes) for dim in dims]
        rows = np.arange(1, 1 + math.prod(batch)).reshape(batch) * bool(batch_of(dims))
        place, row = np.broadcast_arrays(self._places(value), rows)
        return place, row

    def _moves(self, node: ir.Node, data: list[ir.Value]) -> list[list[tuple[ir.Value, Sparse]]]:
        """Run the node on numbered elements, and see where they go."""
        proofs = self._proofs
        settings = [value for value in operands(node) if value not in data]
        is_fixed = node.op_type in ("Reshape", "Expand") or not proofs.symbols(settings)
        require(is_fixed, f"what {node.op_type} takes depends on a size")
        arrays = {value: array_of(proofs, value, self._sizes) for value in settings}
        labels = [np.zeros((3, 1), np.int64)]  # Number 0 is the zero that Pad fills in.
        for index, value in enumerate(data, 1):
            place, row = self._labels(value)
            first = sum(part.shape[1] for part in labels)
            require(first + place.size < 2**24, "it has too many elements")
            dtype = require(proofs.type_of(value).dtype, "its type is not known").numpy()
            arrays[value] = np.arange(first, first + place.size, dtype=dtype).reshape(place.shape)
            labels.append(np.stack([np.full(place.size, index), place.ravel(), row.ravel()]))
        table, found = np.hstack(labels), []
        for output, moved in zip(node.outputs, run_node(proofs, node, arrays), strict=True):
            place, row = self._labels(output)
            require(moved.shape == place.shape, f"{node.op_type} depends on the batch")
            origin = table[:, moved.astype(np.int64)]
            sources = np.zeros((2, self._places(output).size), np.int64)
            sources[:, place] = origin[:2]
            alike = (sources[:, place] == origin[:2]) & ((origin[2] == row) | (origin[2] == 0))
            require(bool(alike.all()), f"{node.op_type} mixes the rows of the batch")
            taken = (np.flatnonzero(sources[0] == k + 1) for k in range(len(data)))
            terms = (_terms(at, sources[1, at], np.ones(1)) for at in taken)
            found.append(list(zip(data, terms, strict=True)))
        return found


def _terms(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> Sparse:
    shape = np.broadcast_shapes(rows.shape, columns.shape, weights.shape[:-1])
    depth = weights.shape[-1]
    require(math.prod(shape) * depth <= _MAX_TERMS, "it has too many coefficients")
    require(bool(np.isfinite(weights).all()), "a coefficient is not finite")
    rows, columns = (np.broadcast_to(places, shape).ravel() for places in (rows, columns))
    return Sparse(rows, columns, np.broadcast_to(weights, (*shape, depth)).reshape(-1, depth))


def _subscripts(node: ir.Node, left: int, right: int) -> Sequence[Sequence[str]]:
    """Names for the axes of a product's two factors, which have these ranks, and of its result."""
    if node.op_type == "Einsum":
        equation = node.attributes.get_string("equation", "").replace(" ", "")
        parts = equation.replace("->", ",").split(",")
        is_plain = len(parts) == 3 and all(len({*part}) == len(part) for part in parts)
        require(is_plain, "an Einsum has an ellipsis, a diagonal or no arrow")
        return parts
    batch = [f"batch{axis}" for axis in range(max(left, right) - 2)]
    first, second = [*batch, "i", "k"][-left:], [*batch, "k", "j"][-right:] if right > 1 else ["k"]
    flips = (-1 if node.attributes.get_int(name, 0) else 1 for name in ("transA", "transB"))
    out = [*batch, *"i" * (left > 1), *"j" * (right > 1)]
    return first[:: next(flips)], second[:: next(flips)], out


def _spread(array: np.ndarray, axes: Sequence[str], order: Sequence[str]) -> np.ndarray:
    """The array with its named axes in this order, and an axis of size 1 for each other name."""
    moved = array.transpose([axes.index(name) for name in order if name in axes])
    return np.expand_dims(moved, [k for k, name in enumerate(order) if name not in axes])
