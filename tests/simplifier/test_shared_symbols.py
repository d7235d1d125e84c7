"""A name that several axes of the inputs share is a claim, which runtimes do not check."""

import numpy as np
import pytest

from onnxscript_ext import Error, simplify
from tests.simplifier.support import simplified
from tests.support.arrays import floats
from tests.support.comparing import assert_same
from tests.support.models import operator_counts, parse
from tests.support.sessions import run

CROP = """(float[B,S] ids, float[B,S] mask) => (float[?,?] y)
    <int64[1] zero = {0}, int64[1] one = {1}> {
    n = Shape <start = 1> (ids)  y = Slice (mask, zero, n, one) }"""


def test_sizes_of_one_name_may_differ():
    simplified(parse(CROP), {"ids": floats(1, 2), "mask": floats(3, 5)}, left="Shape Slice")


def test_two_axes_of_one_input_may_differ():
    model = parse("""(float[N,N] x) => (float[?,?] y) {
        t = Transpose (x)  shape = Shape (t)  y = Reshape (x, shape) }""")
    simplified(model, {"x": floats(2, 3)})


def test_the_items_of_a_sequence_may_differ_from_a_tensor():
    model = parse("""(seq(float[N]) xs, float[N] x) => (float[?] y) <int64 i = {0}> {
        item = SequenceAt (xs, i)  shape = Shape (x)  y = Expand (item, shape) }""")
    assert "Expand" in operator_counts(simplify(model))


@pytest.mark.parametrize(
    "options",
    [
        {"assume": ["S == S"]},
        {"assume": ["S == 4"]},
        {"inputs": {"ids": [1, "S"], "mask": [1, "S"]}},
        {"inputs": {"ids": [1, "T"], "mask": ["B", "T"]}},
    ],
)
def test_the_user_can_say_that_they_are_equal(options):
    result = simplify(parse(CROP), **options)
    assert operator_counts(result) == {"Identity": 1}


@pytest.mark.parametrize(
    "options", [{"assume": ["S >= 1"]}, {"assume": ["B == B"]}, {"inputs": {"ids": [1, "S"]}}]
)
def test_saying_something_else_does_not_tie_them(options):
    feeds = {"ids": floats(1, 2), "mask": floats(1, 5)}
    assert_same(run(simplify(parse(CROP), **options), feeds), run(parse(CROP), feeds))


def test_an_assumption_holds_for_each_axis_of_the_name():
    model = parse("""(float[N] a, float[N] b) => (bool y) <int64 two = {2}> {
        m = Size (a)  n = Size (b)  p = Greater (m, two)  q = Greater (n, two)  y = And (p, q) }""")
    assert "Size" not in operator_counts(simplify(model, assume=["N >= 3"]))


def test_a_tie_of_an_unknown_name_is_refused():
    with pytest.raises(Error, match="no input has the symbol 'T'"):
        simplify(parse(CROP), assume=["T == T"])


def test_an_operator_can_prove_that_they_are_equal():
    model = parse("""(float[2,K] a, float[K,2] b) => (float[2,2] y, bool[1] same) {
        y = MatMul (a, b)  m = Shape <start = 1> (a)  n = Shape <end = 1> (b)  same = Equal (m, n)
    }""")
    assert "Equal" not in operator_counts(simplified(model, {"a": floats(2, 3), "b": floats(3, 2)}))


def test_a_branch_that_is_not_taken_proves_nothing():
    model = parse("""(float[2,K] a, float[K,2] b, bool go) => (float[2,?] y, bool[1] same) {
        y = If (go) <then_branch = t () => (p) { p = MatMul (a, b) },
                     else_branch = e () => (q) { q = Neg (a) }>
        m = Shape <start = 1> (a)  n = Shape <end = 1> (b)  same = Equal (m, n)
    }""")
    simplified(model, {"a": floats(2, 3), "b": floats(4, 2), "go": False})


def test_a_merged_decoder_serves_the_prompt_and_the_steps_after_it():
    model = parse("""(float[batch,sequence,4] x, float[batch,sequence] mask,
        float[batch,past,4] cache, bool cached) => (float[batch,?,4] y, float[batch,?,4] present)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] end = {9223372036854775807}> {
        present = If (cached) <then_branch = t () => (a) { a = Concat <axis = 1> (cache, x) },
                               else_branch = e () => (b) { b = Identity (x) }>
        new = Shape <start = 1, end = 2> (x)
        total = Shape <start = 1> (mask)
        first = Sub (total, new)
        own = Slice (mask, first, end, one)
        two = Add (one, one)
        rows = Unsqueeze (own, two)
        keys = Transpose <perm = [0, 2, 1]> (present)
        scores = MatMul (x, keys)
        columns = Unsqueeze (mask, one)
        masked = Mul (scores, columns)
        mixed = MatMul (masked, present)
        y = Mul (mixed, rows)
    }""")
    prompt = {"x": floats(2, 3, 4), "mask": floats(2, 3), "cache": floats(1, 0, 4), "cached": False}
    step = {
        "x": floats(2, 1, 4),
        "mask": floats(2, 4),
        "cache": floats(2, 3, 4),
        "cached": np.True_,
    }
    simplified(model, prompt, step)
