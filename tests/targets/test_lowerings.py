"""Short programs that one runtime would fail on, or get wrong, as they are written."""

import numpy as np
import pytest
from onnxscript import DOUBLE, FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import ConversionError, ModelWarning, script
from tests.support.arrays import floats
from tests.support.comparing import assert_close, leaves
from tests.support.sessions import runner
from tests.targets.support import RUNNERS

TYPES = FLOAT["N"], FLOAT, INT64
ARGUMENTS = [
    (np.float32([1, -2, 3]), np.float32(3), np.int64(2)),
    (np.float32([-1]), np.float32(-2), np.int64(0)),
    (np.float32([4, 5]), np.float32(0.5), np.int64(-1)),
]


def counts_to_an_input(x, h, n):
    for _ in range(n):
        x = x * h
    return x


def replaces_its_state(x, h, n):
    y = h
    while y > 1:
        y = np.minimum(h, x[0] * n - 9)
    return y


def widens_its_state(x, h, n):
    y = x[:1]
    for _ in range(3):
        h = h + y.sum()
        y = 2 * y + x
    return h


def keeps_the_best_three(x, h, n):
    places, scores = np.array([0]), np.zeros(1, np.float32)
    for _ in range(3):
        every = (scores[:, None] + x * x[places, None]).ravel()
        best = np.argsort(every)[:3]
        places, scores = best % len(x), every[best]
    return scores


def returns_sizes_and_counts(x, h, n):
    return len(x) + n, (x > h).sum(), (x * 3).astype(np.int64), len(x)


def counts_in_a_loop(x, h, n):
    for item in x:
        n = n + (item > h)
    return n


def takes_a_range_of_the_data(x, h, n):
    return (np.arange(n + 2) * h).sum() + np.einsum("ij->", np.outer(x, x))


def takes_every_other_item(x, h, n):
    for i in range(0, len(x), 2):
        h = h / 2 + x[i]
    return (
        h,
        x[: (len(x) - 2) // 2 + 2],
        x * (np.arange(len(x)) % 1),
        x[np.arange(len(x) - 1, -1, -2)],
    )


def halves_a_size_beside_a_number(x, h, n):
    return np.stack([-len(x), n]) // 2, np.stack([len(x) - 3, n - 200_001]) // 2


def looks_for_nan(x, h, n):
    return np.isnan(np.where(x > h, np.nan, x).astype(np.float64))


def adds_a_size_in_a_branch(x, h, n):
    if h > 0:
        n = n + len(x)
    return n


def branches_twice(x, h, n):
    if h > 0:
        x = x + 1
    if n > 0:
        x = x * 2
    return x


def measures_in_a_loop(x, h, n):
    for item in x:
        h = h + item * (len(x) % 2)
    return h


def assigns_from_the_end(x, h, n):
    x = x.copy()
    x[-1] = h
    x[n] += 1
    return x


@pytest.mark.parametrize(
    ("runtime", "function"),
    [
        ("openvino", counts_to_an_input),
        ("openvino", replaces_its_state),
        ("openvino", widens_its_state),
        ("openvino", keeps_the_best_three),
        ("tract", returns_sizes_and_counts),
        ("tract", counts_in_a_loop),
        ("tract", takes_a_range_of_the_data),
        ("tract", takes_every_other_item),
        ("tract", halves_a_size_beside_a_number),
        ("tract", looks_for_nan),
        ("tract", adds_a_size_in_a_branch),
        ("tract", branches_twice),
        ("tract", measures_in_a_loop),
        ("tract", assigns_from_the_end),
    ],
)
def test_it_gives_what_numpy_does(runtime, function):
    model = script(function).specialize(*TYPES).to_model_proto(runtime=runtime)
    for run in (runner(model), RUNNERS[runtime](model)):
        for given in ARGUMENTS:
            assert_close(run(*map(np.asarray, given)), leaves(function(*given)), 1e-5)


@pytest.mark.parametrize("optimize", [False, True])
def test_a_matrix_state_that_each_row_reads_in_tract(optimize):
    def attend(S, X):
        ys = []
        for x in X:
            S = 0.5 * S + x.T @ x
            ys.append(x @ S + S.T @ x[0])
        return np.stack(ys)

    typed = script(attend).specialize(FLOAT[3, 3], FLOAT["T", 2, 3])
    run = RUNNERS["tract"](typed.to_model_proto(runtime="tract", optimize=optimize))
    given = floats(3, 3), floats(4, 2, 3)
    assert_close(run(*given), [attend(*given)], 1e-4)


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_a_first_state_that_is_cut_from_zeros_in_tract(direction, count):
    W, R = floats(2, count, 8, 2)

    def layer(X):
        zeros = op.ConstantOfShape([2 * count, X.shape[1], 2])
        h, c = zeros[:count], zeros[count:]
        Y, _, _ = op.LSTM(X, W, R, None, None, h, c, hidden_size=2, direction=direction)
        return Y

    typed, X = script(layer).specialize(FLOAT["T", "B", 2]), floats(4, 3, 2)
    assert_close(RUNNERS["tract"](typed.to_model_proto(runtime="tract"))(X), [typed(X)], 1e-5)


def test_two_branches_that_guard_an_index_are_refused_for_tract():
    @script
    def guarded(x: FLOAT["N"], h: FLOAT, n: INT64):
        if n < len(x):
            h = h + x[n]
        if n + 1 < len(x):
            h = h + x[n + 1]
        return h

    with pytest.raises(ConversionError, match="only one If in a graph"):
        guarded.to_model_proto(runtime="tract")


def test_a_negative_sum_with_a_quotient_is_refused_for_tract():
    with pytest.raises(ConversionError, match="would round the size"):
        script(lambda x: x[len(x) // 2 - len(x)]).to_model_proto(runtime="tract", x=FLOAT["N"])


@pytest.mark.parametrize("shape", [(2, 9), (1, 20_000)])
def test_a_sort_is_stable_in_openvino(shape):
    def orders(x):
        return np.argsort(x, kind="stable"), np.argsort(-x, 0, kind="stable")

    model = script(orders).to_model_proto(runtime="openvino", x=FLOAT["B", "N"])
    x = np.random.default_rng(0).integers(0, shape[1] // 3, shape).astype(np.float32)
    for run in (runner(model), RUNNERS["openvino"](model)):
        assert [order.tolist() for order in run(x)] == [order.tolist() for order in orders(x)]


def test_float64_warns_for_openvino():
    with pytest.warns(ModelWarning, match="computes float64 in 32 bits") as caught:
        script(lambda x: x + 1e-9).to_model_proto(runtime="openvino", x=DOUBLE[2])
    assert [warning.filename for warning in caught] == [__file__]
