"""The most likely path through a hidden Markov model: one scan forwards, and one back."""

import numpy as np
from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import scan, script


@script()
def viterbi(start: FLOAT["S"], transition: FLOAT["S", "S"], emissions: FLOAT["T", "S"]):
    """All the inputs are logarithms of probabilities."""

    def forward(prior, emission):
        scores = prior + emission
        paths = scores[:, None] + transition
        # `paths.max(0)` and `paths.argmax(0)` would also look for NaN, at every step.
        return op.ReduceMax(paths, [0], keepdims=0), (scores, op.ArgMax(paths, keepdims=0))

    def backward(state, best_before):
        return best_before[state], best_before[state]

    _, (scores, best_before) = scan(forward, start, emissions)
    last = op.ArgMax(scores[-1], keepdims=0)
    # A sequence of one step has nothing to go back over.
    _, earlier = scan(backward, last, best_before[:-1], reverse=True, allow_empty=True)
    path = np.append(earlier, last)
    score = scores[-1, last]
    return path, score


if __name__ == "__main__":
    # A coin that is fair (state 0) or mostly heads (state 1), and is seldom swapped.
    start = np.log(np.float32([0.5, 0.5]))
    transition = np.log(np.float32([[0.9, 0.1], [0.1, 0.9]]))
    tails_or_heads = np.log(np.float32([[0.5, 0.1], [0.5, 0.9]]))
    tosses = np.array([0, 1, 0, 0, 1, 1, 1, 1, 1, 1, 1])
    print("tosses:", tosses)
    print("coin:  ", viterbi.compile()(start, transition, tails_or_heads[tosses])[0])
