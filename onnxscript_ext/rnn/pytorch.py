"""PyTorch's recurrent modules as scripts. They are only read, so torch is never imported."""

from __future__ import annotations

import warnings
from typing import Any

from onnxscript import DOUBLE, FLOAT, FLOAT16, INT64

from onnxscript_ext import Error, ShapeError, script, stack
from onnxscript_ext.rnn.cells import GRUCell, LSTMCell, LSTMState, RNNCell
from onnxscript_ext.rnn.checks import as_array
from onnxscript_ext.rnn.layers import Bidirectional, Cell, Stacked

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
_TYPES: dict[str, Any] = {"torch.float16": FLOAT16, "torch.float32": FLOAT, "torch.float64": DOUBLE}


def from_torch(module: Any, *, initial_state: bool = False, lengths: bool = False) -> Any:
    """A script that computes what a ``torch.nn.RNN``, ``GRU`` or ``LSTM`` does in eval mode.

    It takes ``input``, and returns ``output, h_n``, or ``output, (h_n, c_n)`` for an LSTM.

    Args:
        module: Its weights are copied.
        initial_state: Add the input ``state``, which is PyTorch's ``h_0`` or ``(h_0, c_0)``.
        lengths: Add the input ``lengths``, which does what packing the sequences does.
    """
    _check(module)
    if not isinstance(initial_state, bool) or not isinstance(lengths, bool):
        raise Error(
            "`initial_state` and `lengths` are True or False; give the values to the script"
        )
    batch_first, directions = module.batch_first, 2 if module.bidirectional else 1
    suffixes = [
        f"_l{layer}{side}"
        for layer in range(module.num_layers)
        for side in ("", "_reverse")[:directions]
    ]
    names = [name + suffix for suffix in suffixes for name in _WEIGHTS]
    weights = {
        name: as_array(name, getattr(module, name)) for name in names if hasattr(module, name)
    }
    cells = [_cell(module, weights, suffix) for suffix in suffixes]
    rnn = Stacked(*(cells if directions == 1 else map(Bidirectional, cells[::2], cells[1::2])))

    def run(input: Any, state: Any, lengths: Any) -> tuple[Any, list[Any]]:
        """Run the layers, converting the state from and to PyTorch's form.

        PyTorch has a row of state for each cell, where the layers have a nesting.
        """
        if state is not None:
            state = _rows(state, len(cells))
            state = state if directions == 1 else list(zip(state[::2], state[1::2], strict=True))
        state, output = rnn(input, state, lengths=lengths, batch_first=batch_first)
        return output, list(state) if directions == 1 else [row for pair in state for row in pair]

    # `torch` is bound to the weights only to name the initializers, as in `torch_bias_ih_l0`.
    def torch_rnn(torch: Any, input: Any, state: Any, lengths: Any) -> Any:
        output, rows = run(input, state, lengths)
        h_n = stack(rows)
        return output, h_n

    def torch_lstm(torch: Any, input: Any, state: Any, lengths: Any) -> Any:
        output, rows = run(input, state, lengths)
        h_n, c_n = stack([h for h, _ in rows]), stack([c for _, c in rows])
        return output, (h_n, c_n)

    element = _TYPES[str(module.weight_ih_l0.dtype)]
    h = element[len(cells), "B", module.proj_size or module.hidden_size]
    c = element[len(cells), "B", module.hidden_size]
    is_lstm = module.mode == "LSTM"
    return script(torch_lstm if is_lstm else torch_rnn).specialize(
        torch=weights,
        input=element[*(("B", "T") if batch_first else ("T", "B")), module.input_size],
        state=(LSTMState(h, c) if is_lstm else h) if initial_state else None,
        lengths=INT64["B"] if lengths else None,  # type: ignore[misc]
    )


def _check(module: Any) -> None:
    """Refuse a module that may compute something other than what its weights say."""
    forward = getattr(module, "forward", None)
    if getattr(forward, "__module__", "") != "torch.nn.modules.rnn" or not hasattr(module, "mode"):
        raise Error(
            "`from_torch` takes a torch.nn.RNN, GRU or LSTM that has PyTorch's own `forward`, "
            f"but is given {module!r:.60}"
        )
    if module._forward_hooks or module._forward_pre_hooks:
        raise Error("the module has forward hooks, which a model cannot run; remove them first")
    if str(module.weight_ih_l0.dtype) not in _TYPES:
        raise Error(f"the module's weights are {module.weight_ih_l0.dtype}; use module.float()")
    if module.training and module.dropout and module.num_layers > 1:
        warnings.warn("the script leaves out dropout, as module.eval() does", stacklevel=3)


def _cell(module: Any, weights: dict[str, Any], suffix: str) -> Cell:
    own = {name: weights[name + suffix] for name in _WEIGHTS if name + suffix in weights}
    if module.mode == "LSTM":
        return LSTMCell(**own)
    if module.mode == "GRU":
        return GRUCell(**own)
    return RNNCell(**own, nonlinearity=module.nonlinearity)


def _rows(state: Any, count: int) -> list[Any]:
    if isinstance(state, tuple | list):
        return list(zip(*(_rows(part, count) for part in state), strict=True))
    if state.ndim != 3 or len(state) != count:
        raise ShapeError(f"`state` must have the shape [{count}, batch, size], as in PyTorch")
    return list(state)
