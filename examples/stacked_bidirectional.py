"""Two bidirectional layers over a padded batch, in which each sample has its own length."""

import numpy as np
from onnxscript import FLOAT, INT64

from onnxscript_ext import rnn, script

rng = np.random.default_rng(0)
INPUT, HIDDEN = 3, 2


def random_gru(input_size):
    return rnn.GRUCell(
        weight_ih=rng.normal(size=(3 * HIDDEN, input_size)),
        weight_hh=rng.normal(size=(3 * HIDDEN, HIDDEN)),
        bias_ih=rng.normal(size=3 * HIDDEN),
    )


encoder = rnn.Stacked(
    rnn.Bidirectional(random_gru(INPUT), random_gru(INPUT)),
    rnn.Bidirectional(random_gru(2 * HIDDEN), random_gru(2 * HIDDEN)),
)


@script()
def encode(X: FLOAT["B", "T", INPUT], lengths: INT64["B"]):
    state, Y = encoder(X, lengths=lengths, batch_first=True)
    return state, Y


if __name__ == "__main__":
    X = rng.normal(size=(2, 4, INPUT)).astype(np.float32)
    _, Y = encode.compile()(X, np.array([4, 2]))
    print(Y.round(3))
