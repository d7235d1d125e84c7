"""`while_loop`, eagerly and exported, against plain Python on NumPy."""

import numpy as np
import pytest
from onnxscript import FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import cond, script, while_loop
from tests.control.support import Pair, X, assert_refused, scanning
from tests.support.models import operators, shapes_of
from tests.support.scripts import check_compiled, checked_model


@pytest.mark.parametrize(("start", "limit"), [(6, 100), (1, 100), (27, 4), (27, 0), (27, -1)])
def test_while_loop_with_a_growing_state(start, limit):
    def step(state):
        n = cond(state["n"] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, state["n"])
        return {"n": n, "trail": op.Concat(state["trail"], n[None], axis=0)}

    @script()
    def collatz(n: INT64, limit: INT64):
        init = {"n": n, "trail": np.zeros(0, np.int64)}
        return while_loop(lambda state: state["n"] != 1, step, init, max_steps=limit)

    n, trail = start, []
    while n != 1 and len(trail) < limit:
        n = 3 * n + 1 if n % 2 else n // 2
        trail.append(n)
    check_compiled(collatz, [np.array(start), np.array(limit)], {"n": n, "trail": np.array(trail)})
    assert operators(checked_model(collatz).graph, nested=False).count("Loop") == 1


def test_a_cache_that_grows_for_a_known_count_has_a_known_shape():
    @script()
    def f(cache: FLOAT["P", 2], row: FLOAT[1, 2]):
        grown = while_loop(lambda c: True, lambda c: op.Concat(c, row, axis=0), cache, max_steps=3)
        return grown

    check_compiled(f, [X[0], X[1, :1]], np.concatenate([X[0], *[X[1, :1]] * 3]))
    assert shapes_of(checked_model(f).graph.output) == {"grown": "P + 3,2"}


def test_while_loop_counts_from_a_python_number():
    @script()
    def f(x: FLOAT["N"], n: INT64):
        return while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * x), (1, x))

    check_compiled(f, [X[0, 0], np.array(3)], (3, X[0, 0] ** 3))


def test_while_loop_needs_no_script():
    assert while_loop(lambda x: x < 100, lambda x: x * 2, np.array(3)) == 192
    assert while_loop(lambda x: x < 100, lambda x: x * 2, 3, max_steps=2) == 12


def test_a_loop_inside_a_scan():
    def halvings(_, x):
        return None, while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1), (x, 0))[1]

    check_compiled(
        scanning(halvings, None, FLOAT["T"]), [np.float32([8, 1, 3])], (None, np.array([3, 0, 2]))
    )


@pytest.mark.parametrize(
    ("test", "step", "message"),
    [
        (
            lambda s: s.low[0] < 9,
            lambda s: Pair(s.low + 9, s.high > 0),
            r"state\.high.*FLOAT.*BOOL",
        ),
        (lambda s: s.low[0] < 9, lambda s: s.low + 9, "Pair of 2"),
        (lambda s: s.low < 9, lambda s: s, "one element"),
        (lambda a, b: a < b, lambda s: s, "is given the state"),
    ],
)
def test_while_loop_refuses(test, step, message):
    @script()
    def f(x: FLOAT[2]):
        return while_loop(test, step, Pair(x, x))

    assert_refused(f, [X[0, 0]], message)
