"""An exported `scan` beside the same Scan written by hand: ``python -m benchmarks.scan_speed``.

Each cell is the speed relative to the hand-written model, in onnxruntime on one thread, so above
1 is better. No model is optimised. The row "noise" compares a hand-written model with itself.
"""

import statistics
from types import SimpleNamespace

import numpy as np
import onnx
from onnxscript import FLOAT
from onnxscript import opset21 as op

from benchmarks.loops import SIZES, load, speed_ups
from onnxscript_ext import rnn, scan, script
from tests.support.arrays import feeds
from tests.support.loop_models import MODELS


def cumulative_sum(w):
    def step(h, x):
        h = h + x
        return h, h

    return step


def elman(w):
    def step(h, x):
        h = op.Tanh(x @ w.Wn + h @ w.Un + w.bn)
        return h, h

    return step


def gru(w):
    def step(h, x):
        z = op.Sigmoid(x @ w.Wz + h @ w.Uz + w.bz)
        r = op.Sigmoid(x @ w.Wr + h @ w.Ur + w.br)
        n = op.Tanh(x @ w.Wn + (r * h) @ w.Un + w.bn)
        h = (1 - z) * n + z * h
        return h, h

    return step


def lstm(w):
    def step(state, x):
        h, c = state
        i = op.Sigmoid(x @ w.Wi + h @ w.Ui + w.bi)
        f = op.Sigmoid(x @ w.Wf + h @ w.Uf + w.bf)
        g = op.Tanh(x @ w.Wg + h @ w.Ug + w.bg)
        o = op.Sigmoid(x @ w.Wo + h @ w.Uo + w.bo)
        c = f * c + i * g
        h = o * op.Tanh(c)
        return (h, c), h

    return step


def packed(w, gates):
    """``weight_ih``, ``weight_hh`` and ``bias_ih``, from one matrix for each gate."""
    return [np.concatenate([getattr(w, kind + gate).T for gate in gates]) for kind in "WUb"]


# A label, the hand-written model, and a step made from that model's weights.
CASES = [
    *((make.__name__, make.__name__, make) for make in (cumulative_sum, elman, gru, lstm)),
    ("rnn.RNNCell", "elman", lambda w: rnn.RNNCell(*packed(w, "n"))),
    ("rnn.GRUCell", "gru", lambda w: rnn.GRUCell(*packed(w, "rzn"), reset_after=False)),
    ("rnn.LSTMCell", "lstm", lambda w: rnn.LSTMCell(*packed(w, "ifgo"))),
    ("noise", "gru", None),
]


@script()
def one_state(step, h_first, X):
    return scan(step, h_first, X)


@script()
def two_states(step, h_first, c_first, X):
    return scan(step, (h_first, c_first), X)


def exported(make_step, textbook, hidden):
    arrays = {w.name: onnx.numpy_helper.to_array(w) for w in textbook.graph.initializer}
    states = [FLOAT["B", hidden]] * (len(textbook.graph.input) - 1)
    model = one_state if len(states) == 1 else two_states
    step = make_step(SimpleNamespace(**arrays))
    return model.specialize(step, *states, FLOAT["T", "B", hidden]).to_model_proto()


def relative_speed(name, make_step, steps, batch, hidden):
    textbook = MODELS[name](hidden, hidden)
    ours = exported(make_step, textbook, hidden) if make_step else textbook
    sessions = [load(model.SerializeToString(), threads=1) for model in (ours, textbook)]
    inputs = feeds(textbook, {"T": steps, "B": batch})
    for got, want in zip(*(session.run(None, inputs) for session in sessions), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)
    return speed_ups(sessions, inputs, threads=1)[0]


def main():
    print(f"{'T, B, H':<16}" + "".join(f"{str(size)[1:-1]:>14}" for size in SIZES) + "    mean")
    for label, name, make_step in CASES:
        speeds = [relative_speed(name, make_step, *size) for size in SIZES]
        cells = "".join(f"{speed:14.2f}" for speed in speeds)
        print(f"{label:<16}{cells}{statistics.geometric_mean(speeds):8.2f}", flush=True)


if __name__ == "__main__":
    main()
