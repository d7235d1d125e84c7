"""A dataclass in a loop's state keeps the numbers that no step changes as Python's."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from onnxscript import FLOAT

from onnxscript_ext import scan, script, while_loop
from tests.support.scripts import check

X = np.float32([[1, 2], [3, 5], [0, 1]])


@dataclass
class Settings:
    axis: int
    table: np.ndarray
    steps: int = 0


def use(settings, x):
    assert isinstance(settings.table, np.ndarray)
    return np.cumsum(x, settings.axis) + settings.table.tolist()[settings.axis]


def advance(state, x):
    settings, total = state
    return replace(settings, steps=settings.steps + 1), total + use(settings, x)


def by_scan(start, X):
    return scan(lambda state, x: (advance(state, x), None), start, X)[0]


def by_while(start, X):
    return while_loop(lambda s: s[0].steps < len(X), lambda s: advance(s, X[s[0].steps]), start)


def by_for(state, X):
    for x in X:
        state = advance(state, x)
    return state


@pytest.mark.parametrize("loop", [by_scan, by_while, by_for])
def test_only_what_changes_becomes_a_tensor(loop):
    def main(X: FLOAT["T", 2], loop=loop):
        settings, total = loop((Settings(-1, np.float32([7, 8])), X[0]), X)
        return use(settings, total) + settings.steps

    check(script(main), [((X,), main(X, by_for))])


def test_an_array_that_a_step_changes_in_place_is_carried():
    def main(X: FLOAT["T", 2]):
        state = Settings(0, np.zeros(2, np.float32))
        for x in X:
            state.table[0] += 1
            state.table += x
        return state.table

    check(script(main), [((X,), main(X))])
