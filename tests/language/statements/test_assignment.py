"""Assignments to items have NumPy's meaning, or are refused by the name that would show it."""

import numpy as np
import pytest
from onnxscript import FLOAT, INT64

from onnxscript_ext import scan, script
from tests.support.arrays import f32
from tests.support.models import operators
from tests.support.scripts import check_as_python, refused

rng = np.random.default_rng(0)
MATRICES = [(rng.normal(size=(rows, 3)).astype(np.float32),) for rows in (2, 5)]
TABLE = np.zeros(3, np.float32)


def chained(X: FLOAT["N", 3]):
    Y = X.copy()
    Y[1][2] = 7
    Y[0][1:][0] += X[1, 0]
    Y[[0, 1]][0] = 9  # This changes a copy.
    return Y, X


def swaps_scalars(X: FLOAT["N", 3]):
    y = X[0].copy()
    y[0], y[2] = y[2], y[0]
    first, *y[:2] = y[1], y[0], y[2]
    z = np.zeros(3, np.float32)
    y[1] = z[2] = first
    return y, z


def under_conditions(X: FLOAT["N", 3]):
    counts = np.zeros(2, np.int64)
    for x in X:
        if x[0] > 0:
            counts[0] += 1
        else:
            counts[1] -= 1
    return counts


def keeps_the_dtype_of_the_array(X: FLOAT["N", 3]):
    wide, whole, flags = np.zeros(3), np.zeros(3, np.int32), np.zeros(3, bool)
    wide[:], whole[:], flags[1:] = X[0], X[0] * 3, X[1, :2]
    whole[0] = 2.9
    return wide, whole, flags


def in_containers(X: FLOAT["N", 3]):
    rows, state = [X[0].copy(), X[1].copy()], {"sums": np.zeros(3, np.float32)}
    rows[1][0] = 5
    for x in X:
        state["sums"][x.argmax()] += x[0]
    return rows[0], rows[1], state["sums"]


def cleared(a, k):
    a[k] = 0
    return a


def through_a_helper(X: FLOAT["N", 3]):
    Y = X * 2
    Y = cleared(Y, -1)
    return Y


def through_a_closure(X: FLOAT["N", 3]):
    Y = X * 2

    def clear(k):
        Y[k] = 0

    clear(0)
    return Y


def views_of_other_parts(X: FLOAT["N", 3]):
    Y = X + 1
    left = Y[:, 0]
    Y[:, 1] = left
    return Y, left


def copies_what_is_assigned(X: FLOAT["N", 3]):
    y, ones = X[0].copy(), np.ones(3, np.float32)
    y[:] = ones
    ones[0] = 5
    return y, ones


class Cache:
    def __init__(self, length):
        self.rows = np.zeros((length, 3), np.float32)
        self.rows[-1] = 1

    def add(self, t, x):
        self.rows[t] = x
        return self.rows.sum(0)


def in_an_object(X: FLOAT["N", 3]):
    cache, Y = Cache(len(X)), np.zeros_like(X)
    for t in range(len(X)):
        Y[t] = cache.add(t, X[t])
    return Y


def swaps_buffers(X: FLOAT["N", 3]):
    old, new = np.ones(3, np.float32), np.zeros(3, np.float32)
    for x in X:
        new[0], new[1:] = x[0], old[:2] + x[1:]
        old, new = new, old
    return old, new


def by_functions(X: FLOAT["N", 3]):
    best, Y, Z, W = X.argmax(1), X.copy(), X.copy(), X.copy()
    sums, tops = np.zeros(3, np.float32), np.full(3, -np.inf, np.float32)
    np.add.at(sums, best, X[:, 0])
    np.maximum.at(tops, best, X[:, 1])
    np.subtract.at(Y, (0, best), 1)
    np.put_along_axis(Y, best[:, None], 0, axis=1)
    np.fill_diagonal(Z, [1, 2])
    np.put(Z, [1, 1], [3, 4])
    np.copyto(W, 5, where=X > 1)
    np.putmask(W, X < -1, [6, 7])
    W[0].fill(2)
    return sums, tops, Y, Z, W


def takes(X: FLOAT["N", 3]):
    best = X.argmax(1)
    return (
        np.take(X, best * 7, mode="wrap"),
        X.take(best * 2, axis=1, mode="clip"),
        np.take_along_axis(X, best[:, None], 1),
        np.take_along_axis(X[:1], best[:, None], 1),
        np.compress(X[:, 0] > 0, X, axis=0),
        np.extract(X > 0, X),
        np.choose(best, [X[:, 0], 1, X[:, 2]]),
        X[np.ix_(X[:, 0] > 0, best)],
        np.eye(3, dtype=np.float32)[best, best[::-1]],
        np.ravel_multi_index(np.unravel_index(X.argmax(), X.shape), X.shape),
    )


@pytest.mark.parametrize(
    "program",
    [
        chained,
        swaps_scalars,
        under_conditions,
        keeps_the_dtype_of_the_array,
        in_containers,
        through_a_helper,
        through_a_closure,
        views_of_other_parts,
        copies_what_is_assigned,
        in_an_object,
        swaps_buffers,
        by_functions,
        takes,
    ],
)
def test_numpys_meaning(program):
    check_as_python(script(program), *MATRICES)


def test_the_last_of_many_values_for_one_place_stays():
    @script
    def last(places: INT64["N"], X: FLOAT["N", 3]):
        Y = np.zeros((2, 3), np.float32)
        Y[places] = X
        return Y

    check_as_python(last, (rng.integers(0, 2, 9999), rng.normal(size=(9999, 3)).astype("f")))


def changes_an_argument(X: FLOAT["N", 3]):
    X = X[1:]
    X[0] = 1  # <- here
    return X


def changes_a_global(X: FLOAT["N", 3]):
    TABLE[0] = X[0, 0]  # <- here
    return X


def has_an_alias(X: FLOAT["N", 3]):
    Y = other = X + 1
    Y[0] = 1  # <- here
    return Y, other


def has_a_view(X: FLOAT["N", 3]):
    Y = X + 1
    flat = Y.reshape(-1)
    Y[1, 0] = 1  # <- here
    return flat


def changes_the_view_later(X: FLOAT["N", 3]):
    Y = X + 1
    row = Y[0]
    Y[1] = 1
    Y[0] = 2  # <- here
    return row


def swaps_rows(X: FLOAT["N", 3]):
    Y = X + 1
    Y[0], Y[1] = Y[1], Y[0]  # <- here
    return Y


def is_in_a_list(X: FLOAT["N", 3]):
    h, history = np.zeros(3, np.float32), []
    for x in X:
        h[0] = x[0]  # <- here
        history.append(h)
    return np.stack(history)


def was_put_in_a_list(X: FLOAT["N", 3]):
    h, history = np.zeros(3, np.float32), []
    for x in X:
        h = h + x
        history.append(h)
    h[0] = 0  # <- here
    return np.stack(history)


def is_shared_from_the_second_step(X: FLOAT["N", 3]):
    old, new = np.ones(3, np.float32), np.zeros(3, np.float32)
    for x in X:
        new[0] = x[0]  # <- here
        new[1] = old[0]
        old = new
    return new


def is_shared_after_the_loop(X: FLOAT["N", 3]):
    a, b = X[0] + 1, X[1] + 1
    for x in X:
        a = b = a + x
    a[0] = 1  # <- here
    return b


@script
def first_row(X):
    return X[0]


def is_a_view_from_a_script(X: FLOAT["N", 3]):
    Y = X + 1
    row = first_row(Y)
    row[0] = 1  # <- here
    return Y


def changes_the_rows_of_a_scan(X: FLOAT["N", 3]):
    def cell(h, x):
        x[0] = 0  # <- here
        return h + x, h

    return scan(cell, X[0], X)[0]


def adds_at_an_argument(X: FLOAT["N", 3]):
    np.add.at(X, 0, 1)  # <- here
    return X


@pytest.mark.parametrize(
    ("program", "viewer"),
    [
        (changes_an_argument, "the argument `X`"),
        (changes_a_global, "`TABLE`"),
        (has_an_alias, "`other`"),
        (has_a_view, "`flat`"),
        (changes_the_view_later, "`row`"),
        (swaps_rows, "another value of this assignment"),
        (is_in_a_list, "`history`"),
        (was_put_in_a_list, "`history`"),
        (is_shared_from_the_second_step, "`old`"),
        (is_shared_after_the_loop, "`b`"),
        (is_a_view_from_a_script, "`Y`"),
        (changes_the_rows_of_a_scan, "the argument `x`"),
        (adds_at_an_argument, "the argument `X`"),
    ],
)
def test_a_change_that_could_be_seen_is_refused(program, viewer):
    with refused(f"{viewer} may share its memory"):
        script(program).to_model_proto()
    if program is not changes_a_global:  # Eagerly, NumPy changes an array of its own.
        with refused(f"{viewer} may share its memory"):
            script(program)(*MATRICES[1])


def test_a_value_that_does_not_fit_is_refused():
    @script
    def too_long(X: FLOAT[2, 3]):
        Y = X.copy()
        Y[0, :1] = X[1]  # <- here
        return Y

    with refused(r"FLOAT\[3\] is assigned to a part that is FLOAT\[1\]"):
        too_long.to_model_proto()


def flip_sign(A):
    A *= -1


def refill(A):
    A.fill(2)


def set_first(A):
    A.flat[0] = np.linalg.svd(A[None])[1][0] // 1


@pytest.mark.parametrize("change", [flip_sign, refill, set_first])
def test_an_array_that_a_loop_fills_with_python_values_can_still_be_changed(change):
    @script
    def ramp(h: FLOAT[3]):
        times = np.zeros(3, np.float32)
        for t in range(3):
            times[t] = t + 1
            h = h * 2
        change(times)
        return h + times

    check_as_python(ramp, (f32([1, 2, 3]),))


def test_a_loop_that_fills_an_array_with_python_values_stays_a_loop():
    @script
    def ramp(h: FLOAT[3]):
        times = np.zeros(3, np.float32)
        for t in range(3):
            times[t] = t + 1
            h = h * 2
        return h + times

    assert "Loop" in operators(check_as_python(ramp, (f32([1, 2, 3]),)))
