"""Loops put together from updates, tests and counts: each formula is compared with real runs."""

import itertools
import os

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from onnxscript_ext.shapes import infer_shapes
from tests.shapes.oracle import check, shapes
from tests.shapes.support import model_of

GRID = [{"T": t, "P": p} for t, p in itertools.product([0, 1, 2, 3, 7], [0, 1, 8])]
# What a step makes of a state {0}. {1} is the other state, and `k` counts in twos.
UPDATES = {
    "keep": "{0}2 = Identity ({0})",
    "swap": "{0}2 = Identity ({1})",
    "replace": "{0}2 = Identity (x)",
    "grow": "{0}2 = Concat <axis = 0> ({0}, row)",
    "join": "{0}2 = Concat <axis = 0> ({1}, row)",
    "drain": "{0}2 = Slice ({0}, one, far)",
    "window": "{0}w = Concat <axis = 0> ({0}, row) {0}2 = Slice ({0}w, back, far)",
    "chunk": "{0}c = Slice (x, k, k2) {0}2 = Concat <axis = 0> ({0}, {0}c)",
    "pick": "{0}e = Add (k, one) {0}c = Slice (x, k, {0}e) {0}2 = Concat <axis = 0> ({0}, {0}c)",
}
# The test before the first step, and the one after each.
TESTS = {
    "none": ("go = Identity (yes)", "c2 = Identity (c)"),
    "counter": ("go = Less (zero, ts)", "c2 = Less (k2, ts)"),
    "at least once": ("go = Identity (yes)", "c2 = Less (k2, ts)"),
    "unequal": ("go = Less (nought, t)", "j = Add (i, unit) e = Equal (j, t) c2 = Not (e)"),
    "may miss": ("go = Identity (yes)", "j = Add (i, unit) e = Equal (j, t) c2 = Not (e)"),
    "short": ("go = Less (ps, ts)", "n = Shape <end = 1> (a2) c2 = Less (n, ts)"),
    "long": ("go = Greater (ps, two)", "n = Shape <end = 1> (a2) c2 = Greater (n, two)"),
    "both": ("go = Identity (yes)", "e = Less (k2, ts) f = Less (k2, ps) c2 = And (e, f)"),
}
COUNTS = {
    "T": "count = Identity (t)",
    "2T": "count = Add (t, t)",
    "T/2": "up = Add (ts, one) count = Div (up, two)",
    "9": "count = Mul (three, three)",
    "endless": "count = Squeeze (far)",
}


def loop_of(first, second, test, count):
    before, after = TESTS[test]
    updates = UPDATES[first].format("a", "b") + " " + UPDATES[second].format("b", "a")
    nodes = f"k2 = Add (k, two) {updates} {after}"
    body = f"f (int64 i, bool c, a, b, k) => (c2, a2, b2, k2) {{ {nodes} }}"
    loop = f"y, z, last = Loop <body = {body}> (count, go, p, x, zero)"
    return model_of(f"{before} {COUNTS[count]} {loop}")


@pytest.mark.parametrize(
    ("parts", "size"),
    [
        (("swap", "swap", "none", "2T"), "P"),
        (("chunk", "keep", "none", "T/2"), "P + T"),
        (("chunk", "keep", "counter", "endless"), "P + T"),
        (("pick", "keep", "counter", "endless"), "(T + 1)//2 + P"),
        (("grow", "keep", "unequal", "endless"), "P + T"),
        (("grow", "keep", "short", "endless"), "Max(T - P, 0) + P"),
        (("drain", "keep", "long", "endless"), "P - Max(P - 2, 0)"),
        (("swap", "swap", "none", "T"), None),
        (("window", "keep", "none", "T"), None),
        (("replace", "keep", "none", "T"), None),
        (("grow", "keep", "both", "endless"), None),
    ],
)
def test_the_state_has_a_formula(parts, size):
    model = loop_of(*parts)
    found = shapes(infer_shapes(model))["y"][0]
    assert found == size or (size is None and "_" not in found)
    assert check(model, GRID) == len(GRID)


@settings(max_examples=int(os.environ.get("SHAPE_EXAMPLES", "12")))
@given(*(st.sampled_from(list(table)) for table in (UPDATES, UPDATES, TESTS, COUNTS)))
def test_no_formula_is_wrong(first, second, test, count):
    assume(count != "endless" or test in ("counter", "at least once", "unequal", "both"))
    assert check(loop_of(first, second, test, count), GRID) == len(GRID)
