"""`verify` judges a loop that gathers rounding against float64."""

import numpy as np
import pytest

from onnxscript_ext import Error, verify
from tests.support.models import parse

HEAD = "(float[T] X, float h) => (float y)"
LOOP = parse(
    HEAD
    + """{ y = Scan (h, X) <num_scan_inputs = 1,
        body = b (float s, float x) => (float n) { n = Add (s, x) }> }"""
)
# Beside 2**16, float32 rounds each 0.01 down to 2**-7.
FEEDS = {"X": np.full(30_000, 0.01, np.float32), "h": np.array(2**16, np.float32)}


def wide_sum(factor):
    return parse(
        f"""{HEAD} {{ w = Cast <to = 11> (X) s = ReduceSum <keepdims = 0> (w) n = Cast <to = 1> (s)
        k = Constant <value_float = {factor}> () m = Mul (n, k) y = Add (m, h) }}"""
    )


def test_a_more_accurate_result_passes_and_the_difference_is_returned():
    drift = abs(np.cumsum(np.append(FEEDS["h"], FEEDS["X"]))[-1] - (2**16 + 300))
    assert drift > 40
    assert verify(LOOP, wide_sum(1.0), FEEDS) == pytest.approx(drift, abs=0.1)


@pytest.mark.parametrize(("factor", "options"), [(5.0, {}), (1.0, {"rtol": 0, "atol": 0})])
def test_a_much_less_accurate_result_fails_as_does_any_without_tolerance(factor, options):
    with pytest.raises(Error, match="output 'y' differs"):
        verify(LOOP, wide_sum(factor), FEEDS, **options)
