"""Linear algebra on matrices that need pivoting, are large, or are singular."""

import numpy as np
import pytest
from onnxscript import DOUBLE

from onnxscript_ext import script
from tests.numpy_api.support import as_function, assert_as_numpy, check_line, in_numpy
from tests.support.models import operators

ALL = "np.linalg.solve(a, a.mT), np.linalg.inv(a), np.linalg.det(a), np.linalg.slogdet(a)"


@pytest.mark.parametrize(("size", "has_loop"), [(3, False), (12, True)])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_general_matrices_with_a_zero_diagonal(size, has_loop, batch):
    a = np.random.default_rng(size).normal(size=(*batch, size, size)) * (1 - np.eye(size))
    function = as_function(f"{ALL}, np.linalg.cholesky(a @ a.mT)", ["a"])
    typed = script(function).specialize(DOUBLE[a.shape])
    assert ("Loop" in operators(typed.to_model_proto())) == has_loop
    assert_as_numpy(typed, [a], in_numpy(function, [a]), rtol=1e-9, atol=1e-9)


def test_the_determinant_of_singular_and_undefined_matrices():
    a = np.array([[[1, 2], [2, 4]], [[0, 0], [0, 1]], [[1, 0], [0, np.nan]], [[0, 1], [1, 0]]])
    check_line("np.linalg.det(a), np.linalg.slogdet(a).logabsdet", a=a)


def test_where_numpy_raises_the_result_is_not_finite():
    typed = script(as_function("np.linalg.inv(a), np.linalg.cholesky(-a)", ["a"]))
    inverse, factor = typed.specialize(DOUBLE[2, 2]).compile()(np.array([[1.0, 2], [2, 4]]))
    assert not np.isfinite(inverse).any()
    assert np.isnan(np.diag(factor)).all()


def test_cholesky_reads_only_the_lower_triangle():
    check_line("np.linalg.cholesky(a)", a=np.array([[4, np.nan], [2, 5]]))
