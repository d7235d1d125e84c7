"""`+=` rebinds, and warns where another name would show that NumPy does not."""

import types

import numpy as np
import pytest
from onnxscript import FLOAT

from onnxscript_ext import ConversionError, inline, scan, script, stack, while_loop
from tests.support.arrays import f32, rand
from tests.support.scripts import check, examples, warned
from tests.support.sessions import runner

X = f32([[1, 2], [3, 4]])
BIAS = np.ones(2, np.float32)


def second_name(X):
    a = b = np.ones(2, np.float32)
    a += 1  # <- here
    return X + b


def rows_of_an_array(X):
    W = np.ones(2, np.float32)
    for part in (W[:1], W[1:]):
        part *= 2  # <- here
    return X + W


def captured_array(X):
    b = BIAS
    b += 1  # <- here
    return X + 1


def item_of_a_list(X):
    b = np.ones(2, np.float32)
    weights = [b]
    weights[0] -= 1  # <- here
    return X + b


def attribute(X):
    b = np.ones(2, np.float32)
    layer = types.SimpleNamespace(bias=b)
    layer.bias /= 2  # <- here
    return X + b


def residual(X):
    skip = X
    X += 1  # <- here
    return X * 0 + skip + 1


def rows_of_a_tensor(X):
    for row in X:
        row *= 2  # <- here
    return X + 1


def slice_of_a_tensor(X):
    first = X.T[0]
    first += 1  # <- here
    return X + 1


def start_of_a_loop(X):
    total = start = X[0] * 0
    for x in X:
        total += x  # <- here
    return X + start + 1


def two_views(X):
    Y = X * 1
    column, row = Y[:, 0], Y.T[..., 0]
    column += 1  # <- here
    return X + row * 0 + 1


def chosen_by_a_tensor(X):
    Y = X * 2
    chosen = Y if X[0, 0] > 0 else -Y
    Y += 1  # <- here
    return X + chosen * 0 + 1


def bump(x):
    x += 1  # <- here


def argument(X):
    bump(X)
    return X + 1


def appended(X):
    h, rows = X[0] * 0, []
    for x in X:
        h += x  # <- here
        rows.append(h)
    return stack(rows) * 0 + X + 1


@pytest.mark.parametrize(
    ("function", "other"),
    [
        (second_name, "b"),
        (rows_of_an_array, "W"),
        (captured_array, "BIAS"),
        (item_of_a_list, "b"),
        (attribute, "b"),
        (residual, "skip"),
        (rows_of_a_tensor, "X"),
        (slice_of_a_tensor, "X"),
        (start_of_a_loop, "start"),
        (two_views, "row"),
        (chosen_by_a_tensor, "chosen"),
        (argument, "X"),
        (appended, "rows"),
    ],
)
def test_it_rebinds_and_warns_if_another_name_could_tell(function, other):
    fn = script(function).specialize(FLOAT["T", 2])
    with warned(f"`{other}` shares the old one"):
        assert fn(X).tolist() == (X + 1).tolist()
    with warned(f"`{other}` shares the old one"):
        assert runner(fn.to_model_proto())(X)[0].tolist() == (X + 1).tolist()


def looped_over(X):
    h = X[0] * 0
    for x in X:
        h = h + x
        X += 1  # <- here
    return h


def zipped(X):
    h = X[0] * 0
    for _, x in zip(range(2), reversed(X), strict=False):
        h = h + x
        X *= 2  # <- here
    return h


@pytest.mark.parametrize("function", [looped_over, zipped])
def test_it_warns_if_a_running_loop_could_tell(function):
    fn = script(function).specialize(FLOAT["T", 2])
    assert function(X.copy()).tolist() != X.sum(0).tolist()
    with warned("The running `for` loop shares the old one"):
        assert fn(X).tolist() == X.sum(0).tolist()
    with warned("The running `for` loop shares the old one"):
        assert runner(fn.to_model_proto())(X)[0].tolist() == X.sum(0).tolist()


def own_rows(X):
    h = X[0] * 0
    for x in X * 2:
        x += 1
        h = h + x
    return h


def accumulate(h, x):
    h += x
    return h


def alone(X):
    total, b = X[0] * 0, np.ones(2, np.float32)
    b *= 2
    for x in X:
        total += x
    X += total + b
    return X


def the_other_name_is_done_with(X):
    a = b = X * 2
    y = b + 1
    a += y
    return a


def passed_and_assigned(X):
    h = X[0] * 0
    for x in X:
        if x[0] > 1:
            h = accumulate(h, x)
        h = inline(accumulate)(h, x)
    return accumulate(h, h * 2)


def spelled_out(X):
    skip = X
    X = X + 1
    return X * skip


def scalars(X):
    total = first = X[0, 0]
    for x in X:
        total += x[1]
    return total * first


def held_once(X):
    state, layer = {"h": X * 2}, types.SimpleNamespace(b=np.ones(2, np.float32))
    state["h"] += 1
    layer.b += 1
    layer.b[:1] += 1
    return state["h"] + layer.b


def a_copy_by_index(X):
    picked = X[[0, 1]]
    picked += 1
    return picked + X


def copies_that_change_no_value(X):
    a, b = X.astype(np.float32), +X
    a += 1
    b *= 2
    return a + b + X


def views_that_are_apart(X):
    row = (X * 2)[None, -1]
    left, right = row[..., :1], row.T[1:]
    left += 1
    Y = X * 3
    even, odd = Y[::2], Y[1::2]
    even *= 2
    return left + right + even + odd


def shared_variable(X):
    h = X * 2

    def add(x):
        nonlocal h
        h += x

    add(X)
    h += 1
    add(X)
    return h


def normalise(W):
    for row in W:
        row /= row.sum()


def in_a_helper(X):
    W = np.ones((2, 2), np.float32)
    normalise(W)
    return X @ W


def offsets(X):
    b = np.ones(2, np.float32)
    X = X + b
    b += 1
    if X[0, 0] > 0:
        b *= 2
    b += X[0]
    return X + b


@pytest.mark.parametrize(
    "function",
    [
        alone,
        own_rows,
        the_other_name_is_done_with,
        passed_and_assigned,
        spelled_out,
        scalars,
        held_once,
        a_copy_by_index,
        copies_that_change_no_value,
        views_that_are_apart,
        shared_variable,
        in_a_helper,
        lambda X: offsets(X),
    ],
)
def test_it_is_silent_where_numpy_agrees(function):
    pairs = examples(lambda x: function(x.copy()), (X,), (-X,))
    check(script(function).specialize(FLOAT["T", 2]), pairs)


def test_a_step_of_scan_may_add_to_its_state():
    @script
    def fn(X: FLOAT["T", 2]):
        return scan(lambda h, x: (accumulate(h, x), None), X[0] * 0, X)[0]

    check(fn, examples(lambda x: x.sum(0), (rand(3, 2),)))


def halved(h, X):
    return while_loop(lambda s: s[0] > 9, lambda s: s / 2, h)


def halved_by_a_statement(h, X):
    while h[0] > 9:
        h = h / 2
    return h


def handed_on(h, X):
    return scan(lambda s, x: ((s[1], s[0]), x), (h, X[0] * 2), X)[0][0]


@pytest.mark.parametrize("loop", [halved, halved_by_a_statement, handed_on])
def test_the_result_of_a_loop_may_be_its_first_state(loop):
    def adds(X):
        first = X[0] * 2
        h = loop(first, X)
        h += 1  # <- here
        return h, first

    def assigns(X):
        first = X[0] * 2
        h = loop(first, X)
        h[0] = 1
        return h, first

    with warned("`first` shares the old one"):
        script(adds).to_model_proto(X=FLOAT["T", 2])
    with pytest.raises(ConversionError, match="may share its memory"):
        script(assigns).to_model_proto(X=FLOAT["T", 2])
