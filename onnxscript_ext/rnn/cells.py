"""Cells: functions from ``(state, x)`` to ``(state, y)`` that hold their weights.

The weights have PyTorch's names, shapes and order of gates.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from onnxscript import opset13

from onnxscript_ext import Error, inline
from onnxscript_ext.rnn.checks import (
    check_operands,
    checked_weight,
    hidden_size_of,
    numpy_dtype,
    usable_weight,
)

op: Any = opset13  # The converter adapts these operators to the opset of the user's model.


class _Cell:
    """Keeps what a cell derives from its weights up to date when one of them is replaced."""

    def __setattr__(self, name: str, value: Any) -> None:
        is_replaced = name in vars(self)
        if is_replaced and name.startswith(("weight_", "bias_", "peephole_")):
            value = usable_weight(name, value)
        super().__setattr__(name, value)
        if is_replaced and name in ("weight_hh", "bias_hh", "reset_after"):
            self._derive()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._derive()  # Pickling and deep copying turn a view of a weight into a copy.

    def _derive(self) -> None:
        """Set the sizes, and any parts of the weights, from ``weight_hh``."""
        raise NotImplementedError


class RNNCell(_Cell):
    """Elman's cell: ``h = nonlinearity(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)``.

    ``nonlinearity`` is "tanh", "relu" or a function of one tensor.
    """

    def __init__(
        self,
        weight_ih: Any,
        weight_hh: Any,
        bias_ih: Any = None,
        bias_hh: Any = None,
        *,
        nonlinearity: str | Callable[[Any], Any] = "tanh",
    ) -> None:
        self.nonlinearity: Any = nonlinearity
        self.hidden_size = size = hidden_size_of(weight_ih, weight_hh, gates=1)
        self.weight_hh = checked_weight("weight_hh", weight_hh, size, size)
        self.weight_ih = checked_weight("weight_ih", weight_ih, size, "input_size")
        self.bias_ih = checked_weight("bias_ih", bias_ih, size)
        self.bias_hh = checked_weight("bias_hh", bias_hh, size)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "nonlinearity" and not callable(value):
            if value not in ("tanh", "relu"):
                raise Error(f'`nonlinearity` must be "tanh", "relu" or a function: {value!r}')
            value = getattr(op, value.title())
        super().__setattr__(name, value)

    def _derive(self) -> None:
        self.hidden_size = hidden_size_of(self.weight_ih, self.weight_hh, gates=1)

    def initial_state(self, batch: Any, dtype: Any = np.float32) -> Any:
        """Zeros of the shape ``[batch, hidden_size]``."""
        return _zeros(batch, self.hidden_size, dtype)

    @inline
    def __call__(self, h: Any, x: Any) -> tuple[Any, Any]:
        check_operands(self, h, x)
        from_x = _linear(x, self.weight_ih, self.bias_ih)
        from_h = _linear(h, self.weight_hh, self.bias_hh)
        h = self.nonlinearity(from_x + from_h)
        return h, h


class GRUCell(_Cell):
    """A gated recurrent unit. The weights stack the gates reset, update and new.

    With ``reset_after``, as in PyTorch, the reset gate scales the product of the state and its
    weights. Without it, as in the original paper and by default in ONNX, it scales the state.
    """

    def __init__(
        self,
        weight_ih: Any,
        weight_hh: Any,
        bias_ih: Any = None,
        bias_hh: Any = None,
        *,
        reset_after: bool = True,
    ) -> None:
        self.reset_after = reset_after
        self.hidden_size = size = hidden_size_of(weight_ih, weight_hh, gates=3)
        self.weight_hh = checked_weight("weight_hh", weight_hh, 3 * size, size)
        self.weight_ih = checked_weight("weight_ih", weight_ih, 3 * size, "input_size")
        self.bias_ih = checked_weight("bias_ih", bias_ih, 3 * size)
        self.bias_hh = checked_weight("bias_hh", bias_hh, 3 * size)
        self._derive()

    def _derive(self) -> None:
        self.hidden_size = size = hidden_size_of(self.weight_ih, self.weight_hh, gates=3)
        if not self.reset_after:  # The new gate then needs a product of its own.
            self.weight_hrz, self.weight_hn = _cut(self.weight_hh, 2 * size)
            self.bias_hrz, self.bias_hn = _cut(self.bias_hh, 2 * size)

    def initial_state(self, batch: Any, dtype: Any = np.float32) -> Any:
        """Zeros of the shape ``[batch, hidden_size]``."""
        return _zeros(batch, self.hidden_size, dtype)

    @inline
    def __call__(self, h: Any, x: Any) -> tuple[Any, Any]:
        check_operands(self, h, x)
        sizes = [2 * self.hidden_size, self.hidden_size]
        x_rz, x_n = op.Split(_linear(x, self.weight_ih, self.bias_ih), sizes, axis=-1)
        if self.reset_after:
            h_rz, h_n = op.Split(_linear(h, self.weight_hh, self.bias_hh), sizes, axis=-1)
            r, z = op.Split(op.Sigmoid(x_rz + h_rz), axis=-1)
            recalled = r * h_n
        else:
            h_rz = _linear(h, self.weight_hrz, self.bias_hrz)
            r, z = op.Split(op.Sigmoid(x_rz + h_rz), axis=-1)
            recalled = _linear(r * h, self.weight_hn, self.bias_hn)
        n = op.Tanh(x_n + recalled)
        h = n + z * (h - n)
        return h, h


class LSTMState(NamedTuple):
    """The state of an LSTM. A plain pair serves as well."""

    h: Any
    c: Any


class LSTMCell(_Cell):
    """A long short-term memory. The weights stack the gates input, forget, cell and output.

    ``weight_hr``, of the shape ``[proj_size, hidden_size]``, projects ``h`` to a smaller size.
    Each peephole, of the shape ``[hidden_size]``, lets its gate see ``c``.
    """

    def __init__(
        self,
        weight_ih: Any,
        weight_hh: Any,
        bias_ih: Any = None,
        bias_hh: Any = None,
        *,
        weight_hr: Any = None,
        peephole_i: Any = None,
        peephole_f: Any = None,
        peephole_o: Any = None,
    ) -> None:
        is_projected = weight_hr is not None
        self.hidden_size = size = hidden_size_of(weight_ih, weight_hh, 4, projected=is_projected)
        self.weight_hr = checked_weight("weight_hr", weight_hr, "proj_size", size)
        self.output_size = self.weight_hr.shape[0] if is_projected else size
        self.weight_hh = checked_weight("weight_hh", weight_hh, 4 * size, self.output_size)
        self.weight_ih = checked_weight("weight_ih", weight_ih, 4 * size, "input_size")
        self.bias_ih = checked_weight("bias_ih", bias_ih, 4 * size)
        self.bias_hh = checked_weight("bias_hh", bias_hh, 4 * size)
        self.peephole_i = checked_weight("peephole_i", peephole_i, size)
        self.peephole_f = checked_weight("peephole_f", peephole_f, size)
        self.peephole_o = checked_weight("peephole_o", peephole_o, size)

    def _derive(self) -> None:
        self.hidden_size = hidden_size_of(self.weight_ih, self.weight_hh, 4, projected=True)
        self.output_size = self.weight_hh.shape[1]

    def initial_state(self, batch: Any, dtype: Any = np.float32) -> LSTMState:
        """Zeros for ``h`` and ``c``, each with ``batch`` rows."""
        h, c = (_zeros(batch, size, dtype) for size in (self.output_size, self.hidden_size))
        return LSTMState(h, c)

    @inline
    def __call__(self, state: Any, x: Any) -> tuple[LSTMState, Any]:
        if not isinstance(state, tuple | list) or len(state) != 2:
            raise Error("the state of an LSTM must be a pair, (h, c)")
        h, c = state
        check_operands(self, h, x)
        gates = _linear(x, self.weight_ih, self.bias_ih) + _linear(h, self.weight_hh, self.bias_hh)
        i, f, g, o = op.Split(gates, axis=-1)
        c = _gate(f, self.peephole_f, c) * c + _gate(i, self.peephole_i, c) * op.Tanh(g)
        h = _gate(o, self.peephole_o, c) * op.Tanh(c)
        if self.weight_hr is not None:
            h = _linear(h, self.weight_hr, None)
        return LSTMState(h, c), h


def _linear(x: Any, weight: Any, bias: Any) -> Any:
    """``x @ weight.T + bias``, which for a matrix is one node."""
    if isinstance(x.ndim, int) and x.ndim == 2:
        return op.Gemm(x, weight, bias, transB=1)
    return x @ weight.T if bias is None else x @ weight.T + bias


def _gate(logit: Any, peephole: Any, c: Any) -> Any:
    return op.Sigmoid(logit if peephole is None else logit + peephole * c)


def _cut(weight: Any, row: int) -> tuple[Any, Any]:
    return (None, None) if weight is None else (weight[:row], weight[row:])


@inline
def _zeros(batch: Any, size: int, dtype: Any) -> Any:
    return op.Expand(numpy_dtype(dtype).type(0), [batch, size])
