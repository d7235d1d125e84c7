"""Nested loops whose state starts as a number, and so changes its dtype and rank."""

import numpy as np
from onnxscript import FLOAT

from onnxscript_ext import script


def test_nested_sums_that_start_from_zero():
    @script
    def sums(x: FLOAT[2, 3]):
        a = 0
        for _ in x:
            b = 0
            for _ in x:
                c = 0
                for _ in x:
                    d = 0
                    for _ in x:
                        e = 0
                        for row in x:
                            e = e + row * x
                        d = d + e
                    c = c + d
                b = b + c
            a = a + b
        return a

    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(sums.compile()(x), sums.function(x))
    assert sums.to_ir().graph.outputs[0].shape == [2, 3]
