"""Slices of slices, and parts that are picked from a split."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simplifier.support import simplified
from tests.support.arrays import floats, ints
from tests.support.models import operator_counts, parse

BOUNDS = st.sampled_from([0, 1, 2, 5, -1, -2, -9, 2**63 - 1, -(2**63)])
CUTS = st.tuples(BOUNDS, BOUNDS, st.sampled_from([1, 1, 1, 2, -1]))


def sliced_twice(first, second, size):
    text = f"""(float[{size},2] x) => (float[?,2] y) {{
        h = Slice (x, a, b, axis, c) y = Slice (h, d, e, axis, f) }}"""
    numbers = dict(zip("abcdef", map(ints, (*first, *second)), strict=True))
    feeds = [{"x": floats(n, 2)} for n in (range(9) if size == "N" else [size])]
    return simplified(parse(text, axis=ints(0), **numbers), *feeds)


@settings(max_examples=120)
@given(CUTS, CUTS, st.sampled_from(["N", "N", 6]))
def test_two_slices_of_one_axis_keep_their_result(first, second, size):
    sliced_twice(first, second, size)


@pytest.mark.parametrize(
    ("first", "second", "size"),
    [
        ((1, 2**63 - 1, 1), (1, -1, 1), "N"),
        ((1, -1, 1), (1, -1, 2), "N"),
        ((2, 7, 1), (1, 3, 1), "N"),
        ((-7, -1, 2), (-2, 9, 1), 8),
        ((0, 99, 2), (0, 99, 2), 3),
        ((1, 99, 3), (1, 2, 1), 8),
    ],
)
def test_two_slices_of_one_axis_become_one(first, second, size):
    assert operator_counts(sliced_twice(first, second, size)) == {"Slice": 1}


def test_a_slice_of_a_strided_slice_may_be_empty():
    assert "Slice" not in operator_counts(sliced_twice((0, 99, 2), (3, 1, 1), 8))


def test_items_of_a_split_sequence_become_slices():
    text = """(float[B,5] x) => (float[B,2] y, float[B,1] z) {
        q = SplitToSequence <axis = -1> (x, two)
        y = SequenceAt (q, one) z = SequenceAt (q, last) }"""
    model = parse(text, two=2, one=1, last=-1)
    simplified(model, {"x": floats(3, 5)}, {"x": floats(0, 5)}, left="Slice Slice")
