"""Recurrences with a matrix state, as steps that NumPy, JAX and `scan` can all run.

A step takes the array library, the state, and one row of each input. An input's letter says what
it is: `q`, `k` and `w` have the width of the keys, `v` that of the values, `g` is a log decay for
each head and `r` one for each key, and `b` lies between 0 and 1.
"""

import inspect

import numpy as np
from onnxscript import DOUBLE, FLOAT

from onnxscript_ext import scan, script


def outer(k, v):
    return k[..., :, None] * v[..., None, :]


def times(q, S):
    return (q[..., None, :] @ S)[..., 0, :]


def mamba2(xp, S, q, k, v, g):
    S = xp.exp(g)[..., None, None] * S + outer(k, v)
    return S, times(q, S)


def gated_attention(xp, S, q, k, v, r):
    S = xp.exp(r)[..., None] * S + outer(k, v)
    return S, times(q, S)


def delta_rule(xp, S, q, k, v, g, b):
    S = xp.exp(g)[..., None, None] * S
    S = S + outer(k, b[..., None] * (v - times(k, S)))
    return S, times(q, S)


def mlstm(xp, state, q, k, v, g, b):
    S, n, m = state
    m_next = xp.maximum(g + m, b)
    forget, k = xp.exp(g + m - m_next)[..., None], xp.exp(b - m_next)[..., None] * k
    S, n = forget[..., None] * S + outer(k, v), forget * n + k
    size = xp.maximum(xp.abs((q * n).sum(-1)), xp.exp(-m_next))
    return (S, n, m_next), times(q, S) / size[..., None]


def letters(step):
    return list(inspect.signature(step).parameters)[2:]


def shapes(step, batch, keys, values):
    """The shapes of the states, and those of one row of each input."""
    widths = dict.fromkeys("qkwr", (keys,)) | {"v": (values,)}
    states = [(*batch, keys, values), (*batch, keys), batch][: 3 if step is mlstm else 1]
    return states, [(*batch, *widths.get(letter, ())) for letter in letters(step)]


def packed(states):
    return states[0] if len(states) == 1 else tuple(states)


def model_of(step, states, rows, double=False, **options):
    """The step in a Scan. Its inputs are the states and then the sequences."""

    def recurrence(state, xs):
        return scan(lambda state, row: step(np, state, *row), state, xs, **options)

    dtype = DOUBLE if double else FLOAT
    state = packed([dtype[shape] for shape in states])
    xs = tuple(dtype[("T", *shape)] for shape in rows)
    return script(recurrence).to_model_proto(state=state, xs=xs)


def inputs_of(step, states, rows, steps, seed=0):
    """Inputs in the ranges of a trained model: unit keys, mild decays."""
    rng = np.random.default_rng(seed)
    arrays = [0.1 * rng.standard_normal(shape) for shape in states]
    for letter, shape in zip(letters(step), rows, strict=True):
        x = rng.standard_normal((steps, *shape))
        if letter in "qkw":
            x /= np.linalg.norm(x, axis=-1, keepdims=True)
        arrays.append(
            -np.logaddexp(0, x - 3)
            if letter in "gr"
            else 1 / (1 + np.exp(-x))
            if letter == "b"
            else x
        )
    return [np.asarray(x, np.float32) for x in arrays]


def in_float64(step, inputs, reverse=False):
    """The last states and the stacked outputs, from NumPy."""
    inputs, count = [x.astype(float) for x in inputs], len(inputs) - len(letters(step))
    state, ys, order = packed(inputs[:count]), [], slice(None, None, -1 if reverse else 1)
    with np.errstate(all="ignore"):
        for row in zip(*(x[order] for x in inputs[count:]), strict=True):
            state, y = step(np, state, *row)
            ys.append(y)
    return [*(state if count > 1 else [state]), np.stack(ys[order])]
