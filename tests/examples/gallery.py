"""Every exportable script of examples/, with arguments to try and NumPy's answer.

``GALLERY[name].script`` is ready for ``to_model_proto()``, and ``GALLERY[name].feeds()`` gives
sets of inputs for that model, by name.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from examples import (
    any_cell,
    cumulative_sum,
    cumulative_sum_inline,
    extended_kalman_filter,
    general_rnn,
    greedy_decoding,
    kalman_filter,
    live_denoiser,
    newton,
    rk4,
    selective_scan,
    stacked_bidirectional,
    streaming,
    training,
    typed,
    viterbi,
)
from tests.support.arrays import floats
from tests.support.comparing import leaves
from tests.support.recurrences import loop, numpy_gru, numpy_lstm, sigmoid

SIZES = [(5, 2), (1, 1), (9, 3)]
"""Steps and batch."""


class Example(NamedTuple):
    script: Any
    reference: Callable[..., Any]
    arguments: list[tuple]
    shapes: dict[str, str | None]
    """Of each output. None where the size depends on the data."""

    def feeds(self):
        names = [value.name for value in self.script.to_ir().graph.inputs]
        arrays = [map(np.asarray, leaves(given)) for given in self.arguments]
        return [dict(zip(names, values, strict=True)) for values in arrays]


def smoothed(X, limit):
    level, trend, levels = X[0], 0, []
    for x in X:
        before, level = level, (x + level + trend) / 2
        trend = 0.1 * (level - before) + 0.9 * trend
        levels.append(level)
    while np.abs(trend).max() > limit:
        trend = trend / 2
    return np.tanh(levels), np.clip(level + trend, -3, 3)


def pendulum_track(mean, covariance, readings):
    """The extended Kalman filter, with Jacobians that are worked by hand."""
    model, track = extended_kalman_filter, []
    for reading in readings:
        F = np.array([[1, model.DT], [-9.8 * model.DT * np.cos(mean[0]), 1]])
        mean, covariance = model.swing(mean), F @ covariance @ F.T + model.Q
        H = np.array([[np.cos(mean[0]), 0]])
        gain = covariance @ H.T / (H @ covariance @ H.T + model.R)
        mean = mean + gain @ (reading - np.sin(mean[0]))
        covariance = covariance - gain @ H @ covariance
        track.append(mean)
    return np.array(track)


def updated_elman(weights, X, targets, rate):
    """One step of descent. Each derivative is the imaginary part after a tiny imaginary step."""

    def loss(w):
        h, total = np.zeros(training.WIDTH), 0
        for x, target in zip(X, targets, strict=True):
            h = training.elman(w, h, x)
            total += np.mean((h @ w["readout"] - target) ** 2)
        return total / len(X)

    def descended(name):
        weight = weights[name]
        steps = 1e-20j * np.eye(weight.size).reshape(-1, *weight.shape)
        slopes = [loss(weights | {name: weight + step}).imag * 1e20 for step in steps]
        return weight - rate * np.reshape(slopes, weight.shape)

    return loss(weights), {name: descended(name) for name in weights}


def elman(h0, X):
    def step(h, x):
        h = np.tanh(x @ general_rnn.W + h @ general_rnn.U + general_rnn.b)
        return h, h

    return loop(step, h0, X)


def gated(h0, X):
    def step(h, x):
        h = h + sigmoid(x @ general_rnn.W_gate) * (x @ general_rnn.W - h)
        return h, h

    return loop(step, h0, X)


def gru(X):
    return loop(numpy_gru(any_cell.gru_cell), np.zeros((X.shape[1], 4)), X)


def lstm(X):
    return loop(numpy_lstm(any_cell.lstm_cell), np.zeros((2, X.shape[1], 4)), X)


def weighted_average(X):
    scores = np.logaddexp(0, X @ any_cell.custom_cell.to_score)
    totals, weights = (scores * (X @ any_cell.custom_cell.to_value)).cumsum(0), scores.cumsum(0)
    return {"total": totals[-1], "weight": weights[-1]}, totals / weights


def encode(X, lengths):
    """Each sample on its own, without its padding."""
    states, Y = np.zeros((2, 2, len(X), 2)), np.zeros((*X.shape[:2], 4))
    for sample, length in enumerate(lengths):
        xs = X[sample, :length]
        for state, layer in zip(states, stacked_bidirectional.encoder.layers, strict=True):
            state[0, sample], ahead = loop(numpy_gru(layer.forward.cell), np.zeros(2), xs)
            state[1, sample], back = loop(numpy_gru(layer.backward.cell), np.zeros(2), xs[::-1])
            xs = np.concatenate([ahead, back[::-1]], axis=-1)
        Y[sample, :length] = xs
    return [list(pair) for pair in states], Y


def mamba(X):
    m = selective_scan

    def step(h, x):
        delta = np.logaddexp(0, x @ m.W_delta)
        h = np.exp(np.einsum("bd,dn->bdn", delta, m.A)) * h
        h = h + np.einsum("bd,bd,bn->bdn", delta, x, x @ m.W_b)
        return h, (h * (x @ m.W_c)[:, None]).sum(-1) + m.D * x

    return loop(step, 0, X)


def kalman(readings):
    F, H, Q, R = kalman_filter.F, kalman_filter.H[None], kalman_filter.Q, kalman_filter.R

    def step(belief, reading):
        mean, P = F @ belief[0], F @ belief[1] @ F.T + Q
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
        mean = mean + K @ (reading - H @ mean)
        return (mean, (np.eye(2) - K @ H) @ P), mean

    return loop(step, (np.zeros(2), 10 * np.eye(2)), readings)


def oscillator(y0, times):
    cos, sin = np.cos(times), np.sin(times)
    return np.stack([y0[0] * cos + y0[1] * sin, y0[1] * cos - y0[0] * sin], axis=1)


def decay(y0, times):
    return np.exp(-(times[:, None] ** 2)) * y0


def decode(prompt, limit):
    """With no cache: attention over all the tokens again at each step."""
    m, tokens = greedy_decoding, list(prompt)
    while tokens[-1] != m.END and len(tokens) < len(prompt) + limit:
        X = m.embedding[tokens]
        weights = np.exp(X @ m.W_key @ (X[-1] @ m.W_query) / m.WIDTH**0.5)
        tokens.append(np.argmax((X[-1] + weights / weights.sum() @ X @ m.W_value) @ m.W_out))
    return np.array(tokens)


def best_of_all_paths(start, transition, emissions):
    def score(path):
        moves = transition[path[:-1], path[1:]].sum()
        return start[path[0]] + moves + emissions[np.arange(len(path)), path].sum()

    paths = map(np.array, itertools.product(range(len(start)), repeat=len(emissions)))
    best = max(paths, key=score)
    return best, score(best)


def stream(X, state=None):
    state = state or (np.zeros((2, X.shape[1], 4)), np.zeros((X.shape[1], 4)))
    lower, upper = streaming.net.layers
    first, X = loop(numpy_lstm(lower.cell), state[0], X)
    second, Y = loop(numpy_gru(upper.cell), state[1], X)
    return (first, second), Y


def denoised(sound):
    padded = np.pad(sound[:, 0], [(0, 0), (2, 2)])
    frames = np.lib.stride_tricks.sliding_window_view(padded, 8, -1)[:, ::4].swapaxes(0, 1)
    features = frames @ live_denoiser.ANALYSIS[:, 0].T
    _, memory = loop(numpy_gru(live_denoiser.gru.cell), np.zeros_like(features[0]), features)
    clean = np.zeros(padded.shape)
    for t, kept in enumerate(features * sigmoid(memory)):
        clean[:, 4 * t : 4 * t + 8] += kept @ live_denoiser.SYNTHESIS[:, 0]
    return clean[:, None, 2:-2]


def stream_one_step(x, state):
    state, Y = stream(x[None], state)
    return state, Y[0]


def stream_state(batch):
    h, c, upper = floats(3, batch, 4)
    return (h, c), upper


normal64 = functools.partial(floats, dtype=np.float64)

COUNTS = [(np.arange(5),), (np.array([7]),), (np.array([3, -1, 4, -1, 5, -9]),)]
SEQUENCES = [(floats(T, B, 3),) for T, B in SIZES]
STARTED = [(floats(B, 4), floats(T, B, 3)) for T, B in SIZES]
STREAM_STATE = dict.fromkeys(["new_state_0_h", "new_state_0_c", "new_state_1"], "B,4")

GALLERY = {
    "cumulative_sum": Example(cumulative_sum.model, np.cumsum, COUNTS, {"result": "N"}),
    "cumulative_sum_inline": Example(
        cumulative_sum_inline.model, np.cumsum, COUNTS, {"result": "N"}
    ),
    "general_rnn.elman": Example(general_rnn.elman, elman, STARTED, {"h": "B,4", "Y": "T,B,4"}),
    "general_rnn.gated": Example(general_rnn.gated, gated, STARTED, {"h": "B,4", "Y": "T,B,4"}),
    "any_cell.gru": Example(any_cell.gru, gru, SEQUENCES, {"state": "B,4", "Y": "T,B,4"}),
    "any_cell.lstm": Example(
        any_cell.lstm, lstm, SEQUENCES, {"state_h": "B,4", "state_c": "B,4", "Y": "T,B,4"}
    ),
    "any_cell.custom": Example(
        any_cell.custom,
        weighted_average,
        SEQUENCES,
        {"state_total": "B,4", "state_weight": "B,4", "Y": "T,B,4"},
    ),
    "stacked_bidirectional": Example(
        stacked_bidirectional.encode,
        encode,
        [(floats(3, 5, 3), np.array([2, 5, 1])), (floats(1, 1, 3), np.array([1]))],
        {f"state_{layer}_{side}": "B,2" for layer in "01" for side in "01"} | {"Y": "B,T,4"},
    ),
    "selective_scan": Example(
        selective_scan.selective_scan,
        mamba,
        [(floats(T, B, 4),) for T, B in SIZES],
        {"h": "B,4,8", "Y": "T,B,4"},
    ),
    "kalman_filter": Example(
        kalman_filter.kalman_filter,
        kalman,
        [(normal64(T),) for T, _ in SIZES],
        {"belief_mean": "2", "belief_covariance": "2,2", "track": "T,2"},
    ),
    "rk4.oscillator": Example(
        rk4.oscillator,
        oscillator,
        [(normal64(2), np.linspace(0, 1, T)) for T in (21, 1)],
        {"path": "Max(T - 1, 0) + 1,2"},
    ),
    "rk4.decay": Example(
        rk4.decay,
        decay,
        [(normal64(N), np.linspace(0, 1, T)) for T, N in ((21, 3), (1, 1))],
        {"path": "Max(T - 1, 0) + 1,N"},
    ),
    "extended_kalman_filter": Example(
        extended_kalman_filter.track_pendulum,
        pendulum_track,
        [(normal64(2), np.eye(2), normal64(T, 1)) for T, _ in SIZES],
        {"track": "T,2"},
    ),
    "training": Example(
        training.update_elman,
        updated_elman,
        [
            (
                {name: floats(*shape) / 3 for name, shape in training.SHAPES.items()},
                floats(T, B, 1),
                floats(T, B, 1, seed=1),
                np.array(0.1, np.float32),
            )
            for T, B in SIZES[:2]
        ],
        {
            "loss": "",
            "trained_W": "1,8",
            "trained_U": "8,8",
            "trained_b": "8",
            "trained_readout": "8,1",
        },
    ),
    "greedy_decoding": Example(
        greedy_decoding.decode,
        decode,
        [
            (np.array(prompt), np.array(limit))
            for prompt, limit in (([3, 5], 10), ([1], 6), ([7, 2, 4], 5), ([2], 0))
        ],
        {"tokens": None},
    ),
    "newton": Example(
        newton.cube_root,
        np.cbrt,
        [(np.array([2.0, 27.0, -8.0]),), (np.array([1.0]),)],
        {"root": "N"},
    ),
    "typed": Example(
        typed.smooth,
        smoothed,
        [(floats(T, 8), np.float32(0.05)) for T, _ in SIZES],
        {"levels": "T,8", "return_val1": "8"},
    ),
    "viterbi": Example(
        viterbi.viterbi,
        best_of_all_paths,
        [(floats(S), floats(S, S), floats(T, S, seed=1)) for T, S in ((5, 3), (1, 4), (2, 2))],
        {"path": "Max(T - 1, 0) + 1", "score": ""},
    ),
    "live_denoiser": Example(
        live_denoiser.denoise,
        denoised,
        [(floats(B, 1, 4 * T),) for T, B in SIZES],
        {"clean": None},
    ),
    "streaming.whole": Example(streaming.whole, stream, SEQUENCES, STREAM_STATE | {"Y": "T,B,4"}),
    "streaming.chunk": Example(
        streaming.chunk,
        stream,
        [(floats(T, B, 3), stream_state(B)) for T, B in SIZES],
        STREAM_STATE | {"Y": "T,B,4"},
    ),
    "streaming.one_step": Example(
        streaming.one_step,
        stream_one_step,
        [(floats(B, 3), stream_state(B)) for _, B in SIZES],
        STREAM_STATE | {"y": "B,4"},
    ),
}
