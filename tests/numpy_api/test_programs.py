"""Whole programs convert unchanged, and give what NumPy gives."""

import numpy as np
import pytest

from onnxscript_ext import script
from tests.numpy_api.programs import PROGRAMS
from tests.support.comparing import leaves
from tests.support.scripts import checked_model
from tests.support.sessions import runner


def assert_as_numpy(results, expected):
    for got, want in zip(leaves(results), leaves(expected), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.filterwarnings("error::onnxscript_ext.ModelWarning")
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_agrees_eagerly_exported_and_optimised(program):
    converted, cases = script(program), PROGRAMS[program]
    assert_as_numpy(converted(*cases[0]), program(*cases[0]))
    for optimize in False, True:
        run = runner(checked_model(converted, optimize=optimize))
        for arguments in cases:
            assert_as_numpy(run(*arguments), program(*arguments))
