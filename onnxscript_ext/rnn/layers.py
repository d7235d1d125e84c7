"""Layers, which run any cell over a sequence."""

from __future__ import annotations

import abc
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxscript

from onnxscript_ext import Error, ShapeError, inline, scan, trees
from onnxscript_ext.rnn.checks import numpy_dtype

op: Any = onnxscript.opset13

Cell = Callable[[Any, Any], tuple[Any, Any]]


class Layer(abc.ABC):
    """What `RNN`, `Bidirectional` and `Stacked` have in common."""

    @inline
    def __call__(
        self,
        xs: Any,
        state: Any = None,
        *,
        lengths: Any = None,
        batch_first: bool = False,
        allow_empty: bool = False,
    ) -> tuple[Any, Any]:
        """Run over ``xs``, of the shape ``[time, batch, ...]``. Returns ``(state, ys)``.

        Args:
            xs: A tensor, or any nesting of tensors that the cell takes.
            state: Where to start. By default, from each cell's ``initial_state(batch)``.
            lengths: One for each sample. Past it, the state stays and the outputs are zero.
            batch_first: ``xs`` and ``ys`` are ``[batch, time, ...]``. The state is as before.
            allow_empty: Accept a sequence of zero steps, at the cost of an If.
        """
        xs = _map(_swap_time_and_batch, xs) if batch_first else xs
        state, ys = self._run(xs, state, lengths=lengths, allow_empty=allow_empty)
        return state, _map(_swap_time_and_batch, ys) if batch_first else ys

    @abc.abstractmethod
    def _run(self, xs: Any, state: Any, **options: Any) -> tuple[Any, Any]:
        """Run over ``xs``, with time on the first axis. ``options`` are those of `scan`."""

    @abc.abstractmethod
    def step(self, state: Any, x: Any) -> tuple[Any, Any]:
        """Take one step, as a cell does, with ``x`` of the shape ``[batch, ...]``."""

    @abc.abstractmethod
    def initial_state(self, batch: Any, dtype: Any = np.float32) -> Any:
        """The state to start from."""

    def state_type(self, batch: str | int = "B", dtype: Any = np.float32) -> Any:
        """The state as a nesting of types such as ``FLOAT["B", 8]``, to make it a model's input."""
        for_one, for_two = self.initial_state(1, dtype), self.initial_state(2, dtype)
        return _map(lambda one, two: _type_of(one, two, batch), for_one, for_two)


class RNN(Layer):
    """One cell, run from the first step to the last, or in ``reverse``. Its state is the cell's."""

    def __init__(self, cell: Cell, *, reverse: bool = False) -> None:
        if not callable(cell) or isinstance(cell, Layer | type):
            raise Error(f"a cell must be a function from (state, x) to (state, y): {cell!r:.60}")
        self.cell = cell
        self.reverse = reverse

    def _run(self, xs: Any, state: Any, **options: Any) -> tuple[Any, Any]:
        if state is None:
            first = _first_tensor(xs)
            is_float = numpy_dtype(first.dtype).kind == "f"
            state = self.initial_state(first.shape[1], first.dtype if is_float else np.float32)
        return scan(self.cell, state, xs, reverse=self.reverse, **options)

    @inline
    def step(self, state: Any, x: Any) -> tuple[Any, Any]:
        if self.reverse:
            raise Error("a reversed layer needs the whole sequence, so it cannot take one step")
        return self.cell(state, x)

    @inline
    def initial_state(self, batch: Any, dtype: Any = np.float32) -> Any:
        return _initial_state_of(self.cell, batch, numpy_dtype(dtype))


class Bidirectional(Layer):
    """A cell for each direction, their outputs joined on the last axis. Its state is a pair."""

    def __init__(self, forward: Cell, backward: Cell) -> None:
        self.forward = RNN(forward)
        self.backward = RNN(backward, reverse=True)

    def _run(self, xs: Any, state: Any, **options: Any) -> tuple[Any, Any]:
        forward, backward = _parts(state, 2, "direction")
        forward, ys_forward = self.forward._run(xs, forward, **options)
        backward, ys_backward = self.backward._run(xs, backward, **options)
        return (forward, backward), _map(_side_by_side, ys_forward, ys_backward)

    def step(self, state: Any, x: Any) -> tuple[Any, Any]:
        raise Error("a bidirectional layer needs the whole sequence, so it cannot take one step")

    def initial_state(self, batch: Any, dtype: Any = np.float32) -> Any:
        return self.forward.initial_state(batch, dtype), self.backward.initial_state(batch, dtype)


class Stacked(Layer):
    """Layers or cells, each reading the outputs of the one before. Its state is a tuple."""

    def __init__(self, *layers: Layer | Cell) -> None:
        if not layers or isinstance(layers[0], list | tuple):
            raise Error("give `Stacked` one or more layers as arguments: Stacked(*layers)")
        self.layers = [layer if isinstance(layer, Layer) else RNN(layer) for layer in layers]

    def _run(self, xs: Any, state: Any, **options: Any) -> tuple[Any, Any]:
        states = _parts(state, len(self.layers), "layer")
        for index, layer in enumerate(self.layers):
            states[index], xs = layer._run(xs, states[index], **options)
        return tuple(states), xs

    def step(self, state: Any, x: Any) -> tuple[Any, Any]:
        states = _parts(state, len(self.layers), "layer")
        for index, layer in enumerate(self.layers):
            states[index], x = layer.step(states[index], x)
        return tuple(states), x

    def initial_state(self, batch: Any, dtype: Any = np.float32) -> Any:
        return tuple(layer.initial_state(batch, dtype) for layer in self.layers)


@inline
def _initial_state_of(cell: Any, batch: Any, dtype: Any) -> Any:
    if not hasattr(cell, "initial_state"):
        name = getattr(cell, "__name__", type(cell).__name__)
        raise Error(f"the cell `{name}` has no `initial_state(batch)`, so give it a state")
    takes_dtype = "dtype" in inspect.signature(cell.initial_state).parameters
    return cell.initial_state(batch, dtype=dtype) if takes_dtype else cell.initial_state(batch)


def _parts(state: Any, count: int, owner: str) -> list[Any]:
    if state is None:
        return [None] * count
    if not isinstance(state, tuple | list) or len(state) != count:
        raise Error(f"the state must be a tuple of {count}, with one part for each {owner}")
    return list(state)


def _type_of(for_one: Any, for_two: Any, batch: str | int) -> Any:
    """The annotation for a state, from examples of it for a batch of one and of two.

    The batch axis is the one in which they differ.
    """
    code = onnx.helper.np_dtype_to_tensor_dtype(for_one.dtype)
    element = getattr(onnxscript, onnx.TensorProto.DataType.Name(code))
    sizes = zip(for_one.shape, for_two.shape, strict=True)
    return element[*(a if a == b else batch for a, b in sizes)] if for_one.shape else element


def _swap_time_and_batch(x: Any) -> Any:
    _check_rank(x, 2, "a sequence needs an axis for time and one for the batch")
    return np.swapaxes(x, 0, 1)


def _side_by_side(forward: Any, backward: Any) -> Any:
    _check_rank(forward, 3, "the outputs of two directions need an axis of features to join on")
    return op.Concat(forward, backward, axis=-1)


def _first_tensor(xs: Any) -> Any:
    first = next(iter(trees.present(xs)), None)
    _check_rank(first, 2, "a sequence needs an axis for time and one for the batch")
    return first


def _check_rank(x: Any, least: int, complaint: str) -> None:
    rank = getattr(x, "ndim", 0)
    if isinstance(rank, int) and rank < least:
        raise ShapeError(complaint)


def _map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply the function to the leaves of one or more nestings that are alike."""
    columns = [trees.aligned(tree, other, ("the second result",), _unlike) for other in others]
    rows = zip(trees.flat(tree), *columns, strict=True)
    return trees.refilled(tree, (None if row[0] is None else function(*row) for row in rows))


def _unlike(label: str, first: str, second: str) -> str:
    return f"{label} is {second}, but the first is {first}"
