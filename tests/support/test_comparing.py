"""The comparisons that most tests rest on see each kind of difference."""

import numpy as np
import pytest

from tests.support.arrays import f32, i64
from tests.support.comparing import assert_close, assert_same

A, B = f32([1, 2]), f32([3, 4])


@pytest.mark.parametrize("compare", [assert_same, assert_close])
@pytest.mark.parametrize(
    ("got", "want"),
    [
        (A, A + 1e-3),
        (A[None], A),
        (i64([1, 2]), i64([1, 3])),
        ([A], (A, B)),
        ([A, B], (B, A)),
        ((A, (B,)), ((A,), B)),
        ([[A, B], []], [[A], [B]]),
        ({"a": A}, {"b": A}),
        ((A, B), (A, None)),
    ],
)
def test_a_difference_is_seen(compare, got, want):
    with pytest.raises((AssertionError, ValueError)):
        compare(got, want)


def test_only_assert_close_takes_another_dtype():
    assert_close(A, np.float64(A))
    with pytest.raises(AssertionError):
        assert_same(A, np.float64(A))


def test_no_tolerance_means_equal():
    nearly = np.nextafter(A, B)
    assert_same(A, nearly)
    with pytest.raises(AssertionError):
        assert_same(A, nearly, tolerance=0)
