"""One definition, exported for a whole sequence, for a chunk, and for a single step."""

import numpy as np
from onnxscript import FLOAT

from onnxscript_ext import rnn, script

rng = np.random.default_rng(0)
INPUT, HIDDEN = 3, 4
net = rnn.Stacked(
    rnn.LSTMCell(rng.normal(size=(4 * HIDDEN, INPUT)), rng.normal(size=(4 * HIDDEN, HIDDEN))),
    rnn.GRUCell(rng.normal(size=(3 * HIDDEN, HIDDEN)), rng.normal(size=(3 * HIDDEN, HIDDEN))),
)


@script()
def whole(X: FLOAT["T", "B", INPUT], state=None):
    new_state, Y = net(X, state)
    return new_state, Y


# Given types, the state becomes the inputs state_0_h, state_0_c and state_1.
chunk = whole.specialize(state=net.state_type())


@script()
def one_step(x: FLOAT["B", INPUT], state: net.state_type()):
    new_state, y = net.step(state, x)
    return new_state, y


if __name__ == "__main__":
    X = rng.normal(size=(7, 1, INPUT)).astype(np.float32)
    print("whole:   ", whole.compile()(X)[1][-1])

    advance, state = chunk.compile(), net.initial_state(1)
    for part in X[:3], X[3:]:
        state, Y = advance(part, state)
    print("chunks:  ", Y[-1])

    advance, state = one_step.compile(), net.initial_state(1)
    for x in X:
        state, y = advance(x, state)
    print("one step:", y)
