"""What the converter and the rnn library emit gets the gains too."""

import numpy as np
import pytest
from onnxscript import FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import optimize, rnn, script, stack
from onnxscript_ext.runtime.sessions import Session
from tests.examples.gallery import GALLERY
from tests.optimizer.support import SIZES, applied, assert_same_at_sizes, checked
from tests.support.sessions import operators_run

SMALL = {"T": 6, "B": 1, "lengths": [4]}
LOOPS = {"Scan", "Loop"}
rng = np.random.default_rng(0)


def weights(gates, inputs=3):
    shapes = (gates * 4, inputs), (gates * 4, 4), (gates * 4,), (gates * 4,)
    return [rng.uniform(-0.5, 0.5, shape).astype(np.float32) for shape in shapes]


CELLS = {
    "RNN": lambda inputs=3: rnn.RNNCell(*weights(1, inputs)),
    "GRU": lambda inputs=3: rnn.GRUCell(*weights(3, inputs)),
    "GRU before": lambda inputs=3: rnn.GRUCell(*weights(3, inputs), reset_after=False),
    "LSTM": lambda inputs=3: rnn.LSTMCell(*weights(4, inputs)),
}


def deep(cell):
    return rnn.Stacked(rnn.Bidirectional(cell(), cell()), rnn.RNN(cell(8), reverse=True))


@script()
def plain(layer, xs: FLOAT["T", "B", 3]):
    return layer(xs)


@script()
def padded(layer, xs: FLOAT["B", "T", 3], lengths: INT64["B"]):
    return layer(xs, lengths=lengths, batch_first=True)


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize("function", [plain, padded])
def test_layers(name, function):
    model = function.to_model_proto(layer=deep(CELLS[name]))
    optimized, _ = checked(model, [*SIZES, {"T": 4, "B": 3, "lengths": [4, 0, 7]}])
    run = operators_run(optimized, SMALL)
    assert name.split()[0] in run
    assert not run & LOOPS


@script()
def elman(h, x, w, u):
    return op.Tanh(x @ w + h @ u)


W, U = (weight.T.copy() for weight in weights(1)[:2])


@script()
def written_out(X: FLOAT["T", "B", 3], h: FLOAT["B", 4]):
    ys = []
    for x in X:
        h = elman(h, x, W, U)
        ys.append(h)
    return h, stack(ys)


def test_a_for_loop_that_calls_a_script():
    optimized = written_out.to_model_proto(optimize=True)
    assert_same_at_sizes(written_out.to_model_proto(), optimized)
    assert not operators_run(optimized, SMALL) & LOOPS


@pytest.mark.parametrize("name", GALLERY)
def test_the_examples_compute_the_same(name):
    model = GALLERY[name].script.to_model_proto()
    before, after = Session(model, threads=1), Session(optimize(model), threads=1)
    for inputs in GALLERY[name].feeds():
        for want, got in zip(before.run(inputs), after.run(inputs), strict=True):
            np.testing.assert_allclose(got, want, 1e-4, 1e-4, strict=True)


def test_the_length_of_an_array_that_a_loop_fills_in_is_no_batch():
    def smooth(X: FLOAT["T", 4], A: FLOAT["T", 4, 4]):
        X = X.copy()
        for t in range(len(X) - 2, -1, -1):
            X[t] = X[t] + np.tanh(A[t] @ A[t].T + 1) @ X[t + 1]
        return X

    _, report = checked(script(smooth).to_model_proto(), ({"T": 1}, {"T": 9}))
    assert "hoist" in applied(report)
