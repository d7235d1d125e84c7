"""A loop that assigns rows of a tensor gives NumPy's result without copying it at each step."""

import numpy as np
import onnx_ir as ir
import pytest
from onnxscript import FLOAT

from onnxscript_ext import script
from onnxscript_ext.graphs.walk import all_nodes, bodies
from tests.support.scripts import check_as_python

rng = np.random.default_rng(0)
INPUTS = [(rng.normal(size=(rows, 3)).astype(np.float32),) for rows in (0, 1, 2, 6)]


def each_row(X: FLOAT["N", 3]):
    Y, h = np.empty_like(X), np.zeros(3, np.float32)
    for t in range(len(X)):
        h = h / 2 + X[t]
        Y[t] = h
    return Y


def each_column(X: FLOAT["N", 3]):
    Y = np.zeros((3, len(X)), np.float32)
    for t, x in enumerate(X):
        Y[:, t] = x + Y[:, t - 1]
    return Y


def two_behind(X: FLOAT["N", 3]):
    Y = X.copy()
    for t in range(2, len(X)):
        Y[t] += Y[t - 1] - Y[t - 2] / 2
        Y[t, 0] = Y[t, 1]
    return Y


def backwards(X: FLOAT["N", 3]):
    Y = X.copy()
    for t in range(len(X) - 2, -1, -1):
        Y[t] = Y[t] + Y[t + 1] / 2
    return Y


def from_the_end(X: FLOAT["N", 3]):
    Y = np.zeros_like(X)
    for t, x in enumerate(X):
        Y[len(X) - 1 - t] = x
    return Y


def ahead_and_between(X: FLOAT["N", 3]):
    y = X.flatten()
    for t in range(len(X)):
        y[2 * t] = y[2 * t + 1] + y[2 * t + 2]
    return y


def small_state(X: FLOAT["N", 3]):
    z = np.ones((2, 2), np.float32)
    for x in X:
        z[0, 0] = z[1, 1] + x[0]
        z[-1, 1] = z[0, 0] / 2 - z[0, 1]
        z[0, 1] = z[1, 0] if x[1] > 0 else z[1, -1]
    return z


def anywhere(X: FLOAT["N", 3]):
    Y = np.zeros((3, 3), np.float32)
    for x in X:
        Y[x.argmax()] = x
        Y[x.argmin()] = -x
    return Y


def until_large(X: FLOAT["N", 3]):
    Y = np.zeros_like(X)
    for t in range(len(X)):
        Y[t] = X[t] + Y[t - 1]
        if Y[t, 0] < -0.5:
            break
    return Y


def fixed_count(X: FLOAT["N", 3]):
    counts = np.zeros(500, np.int64)
    for k in range(500):
        counts[k] = (k / 250 - 1 < X).sum()
    return counts


def warping(X: FLOAT["N", 3]):
    D = np.zeros((len(X) + 1, len(X) + 1), np.float32)
    for i in range(1, len(X) + 1):
        for j in range(1, len(X) + 1):
            D[i, j] = X[i - 1, 0] - X[j - 1, 1] + min(D[i - 1, j - 1], D[i - 1, j], D[i, j - 1])
    return D


def in_either_arm(X: FLOAT["N", 3]):
    D = np.zeros((len(X) + 1, len(X) + 1), np.int64)
    for i in range(len(X)):
        for j in range(len(X)):
            if X[i, 0] > X[j, 1]:
                D[i + 1, j + 1] = D[i, j] + 1
            elif X[i, 1] > 0:
                D[i + 1, j + 1] = max(D[i, j + 1], D[i + 1, j])
    return D


def in_one_arm(X: FLOAT["N", 3]):
    Y, counts = X.copy(), np.zeros(2, np.int64)
    for t, x in enumerate(X):
        if x[0] > 0:
            Y[t] = Y[t - 1] + 1
            counts[0] += 1
        else:
            counts[1] += 1
    return Y, counts


def guards_its_bounds(X: FLOAT["N", 3]):
    Y = X.copy()
    for t in range(len(X)):
        if t + 1 < len(X):
            Y[t + 1] = Y[t]
    return Y


def wraps_round(X: FLOAT["N", 3]):
    Y = X.copy()
    for t in range(len(X) - 1, -1, -1):
        Y[t] = Y[t - 1] + 1
    return Y


def reads_after_writing_the_last(X: FLOAT["N", 3]):
    Y, total = X.copy(), np.float32(0)
    for t in range(len(X)):
        Y[t] = 1
        total += Y[t - 1, 0]
    return total


def rows_that_may_be_one(X: FLOAT["N", 3]):
    Y = X.copy()
    for x in X:
        Y[0] = Y[-1] + x
    return Y


def reads_it_all(X: FLOAT["N", 3]):
    Y = X.copy()
    for t in range(len(X)):
        Y[t] = Y.sum(0)
    return Y


def innermost_bodies(model):
    loops = [n for n in all_nodes(ir.from_proto(model).graph) if n.op_type in ("Loop", "Scan")]
    inside = [{n.op_type for body in bodies(loop) for n in all_nodes(body)} for loop in loops]
    return [names for names in inside if names.isdisjoint({"Loop", "Scan"})]


@pytest.mark.parametrize(
    "program",
    [
        each_row,
        each_column,
        backwards,
        from_the_end,
        ahead_and_between,
        small_state,
        anywhere,
        until_large,
        fixed_count,
        warping,
        in_either_arm,
    ],
)
def test_no_step_copies_the_table(program):
    (body,) = innermost_bodies(check_as_python(script(program), *INPUTS))
    assert body.isdisjoint({"ScatterND", "ScatterElements"})


@pytest.mark.parametrize(
    "program",
    [
        two_behind,
        in_one_arm,
        guards_its_bounds,
        wraps_round,
        reads_after_writing_the_last,
        rows_that_may_be_one,
        reads_it_all,
    ],
)
def test_other_tables_are_right(program):
    check_as_python(script(program), *INPUTS)


@pytest.mark.parametrize("program", [warping, in_either_arm])
def test_no_outer_step_copies_the_table(program):
    graph = ir.from_proto(script(program).to_model_proto()).graph
    outer = next(node for node in all_nodes(graph) if node.op_type == "Loop")
    scatters = [n for body in bodies(outer) for n in all_nodes(body) if "Scatter" in n.op_type]
    assert {len(node.outputs[0].shape) for node in scatters} == {1}
