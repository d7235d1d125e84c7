"""Values at which a plain translation would differ from NumPy."""

import numpy as np
import pytest
from onnxruntime.capi._pybind_state import get_all_opkernel_def
from onnxscript import FLOAT

from onnxscript_ext import ConversionError, script
from onnxscript_ext.numpy_api.kernels import KERNELS
from tests.numpy_api.support import as_script, assert_as_numpy, check_line
from tests.support.sessions import default_session, runner

SIZES = [
    0,
    1e-300,
    1e-30,
    1e-9,
    1e-3,
    0.3,
    0.999,
    1,
    1.001,
    2.5,
    8,
    20,
    80,
    700,
    1e20,
    1e300,
    np.inf,
]
EXTREMES = np.array([*SIZES, *(-size for size in SIZES[1:]), np.nan])
BIG = np.array([2**62 + 1, 2**53 + 1, -(2**61) - 3, 2**32 - 1, 7])


def extremes(dtype):
    with np.errstate(over="ignore"):
        return EXTREMES.astype(dtype) + 0


def relative(dtype):
    """Tolerances that a small result cannot hide in."""
    info = np.finfo(dtype)
    return {"rtol": 40 * float(info.eps), "atol": 4 * float(info.tiny)}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_one_value_are_accurate_at_every_size(dtype):
    names = "log1p expm1 log2 log10 sinh cosh arcsin arccos arctan arcsinh arccosh arctanh trunc"
    line = ", ".join(f"np.{name}(x)" for name in names.split())
    check_line(line, relative(dtype), x=extremes(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_two_values_are_accurate_for_every_pair(dtype):
    names = ["hypot", "arctan2", "logaddexp", "fmax", "minimum", "heaviside", "copysign", "mod"]
    line = ", ".join(f"np.{name}(x[:, None], x)" for name in names)
    check_line(line, relative(dtype), x=extremes(dtype))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_parts_of_a_float_are_exact(dtype):
    x = np.append(extremes(dtype), [np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max])
    line = "np.nextafter(x[:, None], x), np.frexp(x), np.ldexp(x, -3), np.signbit(-x[:-3])"
    check_line(line, {"rtol": 0}, x=x)


def test_special_functions_are_accurate_in_their_tails():
    pytest.importorskip("scipy")
    names = ["erf", "erfc", "ndtr", "expit", "log_expit", "gammaln"]
    line = ", ".join(f"special.{name}(x)" for name in names)
    x = np.concatenate([EXTREMES[np.abs(np.abs(EXTREMES) - 1) > 0.01], np.arange(-7.1, 7, 0.25)])
    check_line(line, {"rtol": 1e-11, "atol": 1e-307}, x=x)


def test_logarithms_and_roots_of_exact_powers_are_whole():
    x = np.float32([2.0**n for n in range(-20, 40)])
    check_line("np.ceil(np.log2(x)), np.floor(np.log2(x))", {"rtol": 0}, x=x)
    check_line("np.floor(np.log10(x)), np.cbrt(x)[::3]", {"rtol": 0}, x=10.0 ** np.arange(16))


def test_integers_beyond_float64_stay_exact():
    check_line(
        "x.sum(), x.prod(), x.cumsum(), x.max(), np.power(x, 7), np.power(31, x % 50)", x=BIG
    )
    line = "x.sum(), x.max(), x.argmax(), np.where(y > 0, x, 1), np.less(y, x), np.equal(x, y)"
    check_line(line, x=BIG.astype(np.uint64), y=BIG - 1)


def test_integer_division_never_traps():
    x = np.array([np.iinfo(np.int64).min, -1, 0, 5])
    check_line("np.divmod(x[:, None], x), np.fmod(x[:, None], x)", x=x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_wins_a_reduction_wherever_it_stands(dtype):
    x = np.where(np.eye(20, 19), np.nan, np.arange(19)).astype(dtype)
    x[5, 2] = np.inf
    check_line("x.max(0), x.max(1), x.min(1), x.max(), x.argmax(1), x.argmin(0)", x=x)


def test_log_sum_exp_beside_infinities():
    x = np.float32(
        [[-np.inf, -200], [-np.inf, -np.inf], [np.inf, 1], [np.nan, 1], [np.inf, np.inf]]
    )
    check_line(
        "np.logaddexp.reduce(x, 1), np.logaddexp.reduce(x.T), np.logaddexp.reduce(x[2])", x=x
    )


def test_reductions_of_nothing():
    line = "x.mean(0), x.var(), x.any(0), x.all(), x.prod(0), x.cumprod(0), np.logaddexp.reduce(x)"
    check_line(line + ", x.max(0, initial=2), x.argmax(1)", x=np.zeros((0, 2), np.float32))


def test_an_initial_nan_is_passed_over_like_any_other():
    line = "np.nanmax(x, 1, initial=np.nan), np.nanmin(x, 1, initial=np.nan, where=x > 0)"
    check_line(line, x=np.float32([[4, np.nan, -2], [np.nan, np.nan, np.nan], [-1, -2, -3]]))


def test_the_dtype_of_a_ufunc_is_that_of_its_result():
    line = "np.isnan(x, dtype=bool), np.bitwise_count(k, dtype=np.uint8), np.sqrt(k, dtype='f')"
    check_line(line, x=np.float32([np.nan, 1]), k=np.array([300, 2**40 - 1]))


def test_the_places_of_a_trapezoid_may_have_another_rank():
    y = np.arange(18.0).reshape(2, 3, 3) ** 2
    check_line("np.trapezoid(y, y[0]), np.trapezoid(y[0], y, axis=-2)", y=y)


def test_a_weight_that_is_broadcast_counts_for_each_element():
    x = np.float32([[1, 2, 4], [3, 7, 5]])
    expected = np.average(x, weights=x[[0, 0]])
    assert_as_numpy(as_script("np.average(x, weights=x[:1])", x=x), [x], [expected])


def test_an_empty_list_holds_floats():
    check_line("np.append([], k), np.union1d(k, []), np.delete(k, [])", k=np.array([3, 1]))


def test_a_histogram_takes_weights_in_float16():
    check_line("np.histogram(x, 2, weights=x)", x=np.float16([1, 2, 8]))


def test_a_complex_sum_refuses_what_would_be_added_to_both_parts():
    x = np.float32([1, 2])
    with pytest.raises(ConversionError, match="takes no complex tensor"):
        as_script("np.fft.fft(x).sum(initial=1).imag", x=x)(x)


def test_integers_past_64_bits_are_the_same_eagerly_and_in_a_model():
    n = np.array(25)
    factorial = as_script("math.factorial(n)", n=n)
    with pytest.raises(ConversionError, match="does not fit in 64 bits"):
        factorial(n)
    with pytest.raises(Exception, match="out of data bounds"):
        runner(factorial.to_model_proto())(n)
    wrapped = np.array(25 * 2**61 % 2**64)
    assert_as_numpy(as_script("math.lcm(n, 2**61)", n=n), [n], [wrapped])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("rows", [[[1], [2]], [[1, 2], [4, 2]]])
def test_a_covariance_of_too_few_observations(rows):
    def covariance(x):
        return np.cov(x, ddof=x.shape[1])

    x = np.array(rows, np.float32)
    model = script(covariance).to_model_proto(x=FLOAT[x.shape])
    (found,) = default_session(model).run(None, {"x": x})
    np.testing.assert_array_equal(found, covariance(x))


def test_each_kernel_that_is_relied_on_exists():
    present = {
        (kernel.op_name, name)
        for kernel in get_all_opkernel_def()
        if kernel.domain == "" and kernel.version_range[0] <= 21 <= kernel.version_range[1]
        for names in kernel.type_constraints.values()
        for name in names
    }
    relied_on = {
        (operator, f"tensor({element.name.lower().replace('float16', 'float')})")
        for operator, elements in KERNELS.items()
        for element in elements
    }
    assert sorted(relied_on - present) == []
