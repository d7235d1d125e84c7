"""Recurrent cells, and layers that run any cell. Written with the public API alone.

A cell is any function from ``(state, x)`` to ``(state, y)``, like the step of `scan`.
"""

from onnxscript_ext.rnn.cells import GRUCell, LSTMCell, LSTMState, RNNCell
from onnxscript_ext.rnn.layers import RNN, Bidirectional, Stacked
from onnxscript_ext.rnn.pytorch import from_torch

__all__ = [
    "RNN",
    "Bidirectional",
    "GRUCell",
    "LSTMCell",
    "LSTMState",
    "RNNCell",
    "Stacked",
    "from_torch",
]
