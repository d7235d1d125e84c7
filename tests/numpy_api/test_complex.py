"""Complex numbers and arrays beside tensors: they keep their imaginary part, or are refused."""

import numpy as np
import pytest
from onnxscript import DOUBLE, FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import ConversionError, script
from tests.numpy_api.support import as_function, assert_as_numpy, in_numpy
from tests.support.scripts import checked_model, warned
from tests.support.sessions import runner

C = np.exp(1j * np.arange(1, 5))
ARRAYS = [np.array([1.5, -2, 0.25, 3]), np.array([2, 0, 3, 1])]


@pytest.mark.parametrize(
    "value",
    [
        "x * C - C[1] * x + C / x + x / C",
        "(C - x) * (k - 1j) + (2j - x[0])",
        "np.dot(C, x) + x @ C + x.dot(C) + np.outer(k, C)",
        "np.exp(-2j * np.pi * k / len(x)) * np.fft.fft(x * C)",
        "np.multiply(x, 1j * k) ** 3 + np.square(C[k]) + C[k[0]]",
        "np.where(x > 0, x + 1j, 0) + np.where(k > 1, C, x)",
        "np.cumsum(np.concatenate([x, x + 1j * k, C])) + np.stack([C, x]).sum()",
    ],
)
def test_complex_arithmetic_is_numpys(value):
    function = as_function(f"z = {value}; return z.real, z.imag", "xk", C=C)
    typed = script(function).specialize(DOUBLE[4], INT64[4])
    assert_as_numpy(typed, ARRAYS, in_numpy(function, ARRAYS))


def test_a_float32_signal_stays_float32():
    def shifted(x):
        turn = np.exp(-2j * np.pi * np.fft.fftfreq(len(x)))
        return np.fft.ifft(np.fft.fft(x) * turn).real

    (y,) = runner(checked_model(script(shifted).specialize(FLOAT["N"])))(np.float32([1, 2, 3]))
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, [3, 1, 2], atol=1e-5)


@pytest.mark.parametrize(
    "line",
    [
        "np.convolve(x, C)",
        "np.einsum('i,i', x, C)",
        "x == C",
        "op.Mul(x, C)",
        "C ** x",
        "np.sum(x * C, initial=1).real",
        "y = x + 1; y[:] = C; return y",
        "np.ones(len(x), complex).imag",
        "return C if x[0] > 0 else x",
    ],
)
def test_the_imaginary_part_is_never_dropped(line):
    typed = script(as_function(line, "x", C=C, op=op)).specialize(DOUBLE["N"])
    with pytest.raises(ConversionError, match="complex"):
        typed.to_model_proto()


def test_an_update_that_another_name_would_see_warns():
    def shifted(x):
        z = other = x * 1j
        z += 1  # <- here
        alone = x * 1j
        alone += 1
        return other.real, z.real, alone.real

    with warned("`other` shares"):
        script(shifted).to_model_proto(x=FLOAT[2])
