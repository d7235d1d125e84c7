"""RNN, GRU and LSTM, written as scans so that their gradients are scans too."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscript_ext.control.api import scan
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.operators.traits import DEFAULT_ACTIVATIONS
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.tensors.tensor import Concrete
from onnxscript_ext.transforms.grad.cotangents import (
    reshaped_like,
)
from onnxscript_ext.transforms.grad.rules.support import (
    attributes_of,
    inputs_of,
    op,
    where,
)
from onnxscript_ext.transforms.grad.table import Step, expansion

_PARAMETERS = {
    "Affine": {"alpha": 1.0, "beta": 0.0},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
    "ThresholdedRelu": {"alpha": 1.0},
}
"""The activations that take values from ``activation_alpha`` and ``activation_beta``."""

_NO_OPERATORS: dict[str, Callable[..., Any]] = {
    "Affine": lambda x, alpha, beta: alpha * x + beta,
    "ScaledTanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
}
_SPELLINGS = {
    name.lower(): name for name in (*_PARAMETERS, "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")
}


@dataclass(frozen=True)
class _Cell:
    """One direction. A step takes the state and the product of its input, with the biases in it."""

    weights: Any
    """The recurrent weights, transposed."""
    late_bias: Any
    """What a GRU adds before its reset gate."""
    peepholes: Any
    activations: Sequence[Callable[[Any], Any]]
    attributes: dict[str, Any]

    def clipped(self, x: Any) -> Any:
        bound = self.attributes.get("clip")
        return x if bound is None else kernel("Clip", x, -bound, bound)

    def rnn(self, state: Any, x: Any) -> Any:
        return (self.activations[0](self.clipped(x + state[0] @ self.weights)),)

    def gru(self, state: Any, x: Any) -> Any:
        (h,), (gate, squash) = state, self.activations
        of_gates, of_new = self.weights
        x_update, x_reset, x_new = _parts(x, 3)
        if self.attributes["linear_before_reset"]:
            update, reset, new = _parts(h @ of_gates + self.late_bias, 3)
            new = gate(self.clipped(x_reset + reset)) * new
        else:
            update, reset = _parts(h @ of_gates, 2)
            new = (gate(self.clipped(x_reset + reset)) * h) @ of_new
        new = squash(self.clipped(x_new + new))
        return (new + gate(self.clipped(x_update + update)) * (h - new),)

    def lstm(self, state: Any, x: Any) -> Any:
        (h, c), (gate, squash, show) = state, self.activations
        i, o, f, new = _parts(x + h @ self.weights, 4)
        if self.peepholes is not None:
            i, f = i + self.peepholes[0] * c, f + self.peepholes[2] * c
        i = gate(self.clipped(i))
        f = 1 - i if self.attributes["input_forget"] else gate(self.clipped(f))
        c = f * c + i * squash(self.clipped(new))
        if self.peepholes is not None:
            o = o + self.peepholes[1] * c
        return gate(self.clipped(o)) * show(c), c


def _parts(x: Any, count: int) -> Any:
    return op("Split", x, axis=-1, num_outputs=count, outputs=count)


def _activations(names: Sequence[str], given: dict[str, Any]) -> list[Callable[[Any], Any]]:
    values = {key: iter(given.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    functions: list[Callable[[Any], Any]] = []
    for name in (_SPELLINGS.get(name.lower(), name) for name in names):
        usual = _PARAMETERS.get(name, {})
        parameters = {key: next(values[key], default) for key, default in usual.items()}
        function = _NO_OPERATORS.get(name, functools.partial(kernel, name))
        functions.append(functools.partial(function, **parameters))
    return functions


def _with_rank(x: Any, rank: int) -> Any:
    """The tensor, whose rank the operator fixes, in a form that says so."""
    if x is None or x.dims is not None:
        return x
    return layout.reshaped(x, [size_of(x, axis) for axis in range(rank)])


@expansion("RNN GRU LSTM")
def _recurrent(step: Step) -> Any:
    given, kind = attributes_of(step), step.op_type
    ranks = (3, 3, 3, 2, 1, 3, 3, 2)
    xs, W, R, B, lengths, *firsts, P = map(_with_rank, inputs_of(step, len(ranks)), ranks)
    firsts, usual = firsts[: 1 + (kind == "LSTM")], DEFAULT_ACTIVATIONS[kind]
    if is_batch_first := given.get("layout", 0):
        xs, *firsts = (x if x is None else layout.transposed(x, [1, 0, 2]) for x in (xs, *firsts))
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    activations = _activations(given.get("activations") or usual * 2, given)
    width = size_of(R, 2)
    zeros = layout.expanded(Concrete(np.zeros((), xs.dtype.dtype)), [size_of(xs, 1), width])

    def run(side: int, reverse: bool) -> list[Any]:
        weights, products, late_bias = R[side].T, xs @ W[side].T, 0
        if B is not None:
            bias, late_bias = _parts(B[side], 2)
            is_late = kind == "GRU" and given["linear_before_reset"]
            products = products + (bias if is_late else bias + late_bias)
        if kind == "GRU":
            split = 3 * width if given["linear_before_reset"] else 2 * width
            weights = weights[:, :split], weights[:, split:]
        peepholes = None if P is None else _parts(P[side], 3)
        own = activations[side * len(usual) :][: len(usual)]
        advance = getattr(_Cell(weights, late_bias, peepholes, own, given), kind.lower())

        def one_step(state: Any, x: Any) -> Any:
            new = advance(state, x)
            return new, new[0]

        # The operator promises that these sizes are equal, which inference cannot know.
        state = tuple(zeros if x is None else reshaped_like(x[side], zeros) for x in firsts)
        lasts, ys = scan(one_step, state, products, reverse=reverse, lengths=lengths)
        if lengths is not None:  # In onnxruntime a sample with no steps ends with zeros.
            lasts = [where(unsqueeze(lengths > 0, [1]), last) for last in lasts]
        return [ys, *lasts]

    ys, *lasts = zip(
        *itertools.starmap(run, enumerate(directions[given["direction"]])), strict=True
    )
    stacked = np.stack(ys, axis=1)
    if is_batch_first:
        stacked = np.transpose(stacked, [2, 0, 1, 3])
    return stacked, *(np.stack(last, axis=is_batch_first) for last in lasts)
