"""Python's idioms on tensors, ranges and lists whose length only the run gives."""

import copy

import numpy as np
import pytest
from onnxscript import FLOAT

from onnxscript_ext import Error, script
from tests.support.arrays import f32
from tests.support.scripts import check_as_python, refused

VECTORS = [(f32([0.5, -1, 3, 3, -4, 1]),), (f32([-2, -1]),), (f32([1, np.nan, 2]),)]
TABLE = np.float32([3, 1, 4, 1, 5, 9])


def unpacks(X: FLOAT["N"]):
    (a, b), c = X[-2:], X[0]
    return a - b + c


def indexes_by_a_list(X: FLOAT["N"]):
    kept = [i for i in range(len(X)) if X[i] > 0]
    Y = X.copy()
    Y[kept] += TABLE[kept]
    return X[kept], Y


def computes_with_a_list(X: FLOAT["N"]):
    doubled, Y = [2 * x for x in X], np.zeros_like(X)
    Y[:] = doubled
    return X * doubled + Y


def slices_a_range(X: FLOAT["N"]):
    total = np.float32(0)
    for i in range(len(X))[::-1]:
        total = total / 2 + X[i]
    for i in range(1, len(X))[::2]:
        total = total / 2 + X[i] * range(len(X))[-1]
    return total


def best_by_a_key(X: FLOAT["N"]):
    nearest = min(range(len(X)), key=lambda i: abs(X[i] - 3))
    return nearest, max(X, key=abs), max(X[0], X[1], key=abs), max(range(2), key=lambda i: X[i])


def best_tuple(X: FLOAT["N"]):
    position, value = max(enumerate(X), key=lambda pair: pair[1])
    return position, value, *max((x, i) for i, x in enumerate(X)), *min((X[0], 1), (X[1], 0))


def best_of_pythons_values(X: FLOAT["N"]):
    return X * len(max(["a", "ccc", "bb"], key=len))


def fills_a_repeated_list(X: FLOAT["N"]):
    best = [0] * (len(X) + 1)
    for i in range(len(X)):
        best[i + 1] = best[i] / 2 + X[i]
    return best[-1], np.array([1, 2] * (len(X) - 3), np.int64)


def calls_methods_of_an_array(X: FLOAT["N"]):
    rows = TABLE.reshape(len(X), -1)
    return rows.T.dot(X), TABLE.take(X.argmax()), TABLE.clip(X[0], 4)


def searches(X: FLOAT["N"]):
    k = X.argmax()
    return 3 in X, X[0] + 3 in TABLE, k in range(8, 0, -3), (5, 6, 7, 8)[k]


def copies_deeply(X: FLOAT["N"]):
    state = {"parts": [X]}
    other = copy.deepcopy(state)
    other["parts"][0][0] = round(X[0] / 3, 2)
    return state["parts"][0], other["parts"][0]


@pytest.mark.parametrize(
    "function",
    [
        unpacks,
        indexes_by_a_list,
        computes_with_a_list,
        slices_a_range,
        best_by_a_key,
        best_tuple,
        best_of_pythons_values,
        fills_a_repeated_list,
        calls_methods_of_an_array,
        searches,
        copies_deeply,
    ],
)
def test_it_means_what_it_does_in_python(function):
    check_as_python(script(function), *VECTORS)


@pytest.mark.parametrize("rows", [3, "N"])
def test_the_best_row_is_a_view(rows):
    def clears(X):
        Y = X + 1
        best = max(Y, key=np.sum)
        best[0] = 0  # <- here
        return Y

    with refused("copy"):
        script(clears).to_model_proto(X=FLOAT[rows, 2])


def test_a_sparse_matrix_may_be_in_reach():
    sparse = pytest.importorskip("scipy.sparse").csr_array(np.eye(2, dtype=np.float32))

    @script
    def dense(X: FLOAT["N"]):
        return X[:2] @ sparse.toarray()

    check_as_python(dense, *VECTORS[:2])


@pytest.mark.parametrize("length", [1, 3])
def test_unpacking_fails_on_another_length(length):
    @script
    def difference(X: FLOAT["N"]):
        a, b = X
        return a - b

    with pytest.raises(Error):
        difference.compile()(np.ones(length, np.float32))
