"""A mask that does not fit makes the model fail, also where only the run gives the sizes."""

import numpy as np
import pytest
from onnxscript import BOOL, FLOAT

from onnxscript_ext import script
from tests.support.sessions import runner


def assigning(value):
    def assign(x, mask):
        x = x.copy()
        x[mask] = value
        return x

    return assign


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("function", "fitting", "wrong"),
    [
        (lambda x, mask: x[mask], (3,), [(2,), (4,), (0,)]),
        (lambda x, mask: x[mask, [0]], (3,), [(2,)]),
        (lambda x, mask: x[mask], (3, 2), [(2, 2), (3, 1), (2, 3)]),
        (assigning(0), (3, 2), [(1, 2), (3, 1)]),
        (assigning(np.float32([7, 8])), (3,), [(2,)]),
    ],
)
def test_a_mask_must_fit(function, fitting, wrong, optimize):
    typed = script(function).specialize(FLOAT["N", "M"], BOOL[("K", "L")[: len(fitting)]])
    run = runner(typed.to_model_proto(optimize=optimize))
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    mask = np.resize([True, False], fitting)
    np.testing.assert_array_equal(run(x, mask)[0], function(x, mask))
    for shape in wrong:
        with pytest.raises(Exception, match="out of data bounds"):
            run(x, np.resize([True, False], shape))
