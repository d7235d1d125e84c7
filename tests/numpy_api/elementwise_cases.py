"""Cases of the element-wise functions, of `math`, and of SciPy's. `cases` explains the names."""

UNARY = """
    absolute arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil conjugate cos cosh deg2rad
    degrees exp exp2 expm1 fabs floor frexp invert isfinite isinf isnan isneginf isposinf log log10
    log1p log2 logical_not modf nan_to_num negative positive rad2deg radians real imag rint round
    around fix sign signbit sin sinc sinh sqrt square tan tanh trunc iscomplexobj isrealobj
    isreal iscomplex bitwise_count bool_ float16 float32 float64
"""
BINARY = """
    add arctan2 bitwise_and bitwise_or bitwise_xor copysign divide equal float_power floor_divide
    fmax fmin fmod gcd greater greater_equal heaviside hypot lcm left_shift less less_equal
    logaddexp logaddexp2 logical_and logical_or logical_xor maximum minimum multiply nextafter
    not_equal power remainder right_shift subtract
"""
_TO_INTEGERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_MATH = """
    acos acosh asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs gamma
    lgamma log log10 log1p log2 radians sin sinh sqrt tan tanh ulp modf
"""
_MATH_OF_TWO = "atan2 copysign fmod hypot log nextafter pow remainder"
_SPECIAL = "erf erfc expit gammaln log_expit logit ndtr"

CASES = [
    *(f"np.{name}(x)" for name in UNARY.split()),
    *(f"np.{name}(x, y), np.{name}(w, x), np.{name}(x, 2)" for name in BINARY.split()),
    *(f"np.{name}(np.abs(x))  # finite" for name in _TO_INTEGERS.split()),
    "np.divmod(x, y), np.divmod.outer(u, v)",
    "np.ldexp(x, k - 2), np.ldexp.outer(u, j)",
    "np.reciprocal(x)  # floats",
    "np.reciprocal(x * 2 + 1)  # integers",
    "np.add(x, y, dtype=np.float64), np.multiply(2.5, x), np.less(x, -300), np.add([x, y], s)",
    "np.round(x, 2), x.round(-1), x.conj(), x.conjugate()  # wide",
    "np.nan_to_num(x, nan=2, posinf=3), np.nan_to_num(x, posinf=5, neginf=4)",
    "np.clip(x, 1, 3), x.clip(max=2), np.clip(x, 0, None), x.clip(-0.5, 1.5)",
    "np.clip(x, y, w), np.clip(x, s, 2), np.clip(k, -1000, 1000)",
    "np.where(m, x, y), np.where(x, w, 1), np.where(m, 0.5, x), np.where(m, 1, 0)",
    "np.where(a)",
    "np.array_equiv(a, u), np.array_equiv(a[:1], a), np.array_equiv(u[:2], u)",
    "x.real, x.imag, x.nbytes, x.itemsize",
    "np.select([m, x > 1], [x, w], 2)",
    "np.isclose(x, y), np.isclose(x, x, equal_nan=True), np.isclose(x, w, rtol=0.3, atol=0.55)",
    "np.allclose(x, y), np.allclose(x, x), np.allclose(x, x, equal_nan=True)",
    "np.array_equal(x, x), np.array_equal(x, x, equal_nan=True), np.array_equal(x, w)",
    "np.array_equal(a, a.T), np.array_equal(a, u), np.array_equal(u[:1], u)",
    "x.astype(np.result_type(x, w.dtype, 1.0)), x.astype(np.promote_types(x.dtype, np.float32))",
    "np.can_cast(x.dtype, w.dtype), np.isdtype(x.dtype, 'real floating'), x.dtype.type(k)",
    "x + np.finfo(x.dtype).eps  # floats",
    "np.minimum(x, np.iinfo(x.dtype).max)  # integers",
    "np.float64(s.item()), np.float64(a.item(0)), np.float64(a.item(0, -1))",
    "[np.float64(item) for row in a.tolist() for item in row]  # fixed filled",
    *(f"np.float64(math.{name}(s))  # floats" for name in _MATH.split()),
    *(f"np.float64(math.{name}(s, u[0]))  # floats" for name in _MATH_OF_TWO.split()),
    "math.isnan(s), math.isinf(s), math.isfinite(s), math.isclose(s, u[0], abs_tol=0.7)",
    "math.ceil(s), math.floor(s), math.trunc(s[()])  # finite",
    "math.frexp(s)[1], np.float64(math.ldexp(s, int(i)))  # finite",
    "math.gcd(s, len(u), 12), math.lcm(s, 4), math.isqrt(abs(s)), math.factorial(i)  # integers",
    "np.float64(math.fsum(u)), np.float64(math.dist(u, v))  # finite",
    "math.prod(u)  # wide filled",
    *(f"special.{name}(x)  # wide" for name in _SPECIAL.split()),
    "special.xlogy(x, y), special.softplus(x)  # floats wide",
    "special.softmax(x, axis), special.softmax(x, axis=axes)  # floats wide filled",
    "special.log_softmax(x, axis), special.log_softmax(x, axis=axes)  # floats wide finite filled",
    "special.logsumexp(x, axis, keepdims=keepdims), special.logsumexp(t, (0, -1))  # wide",
    "special.logsumexp(a, -1, b=b, return_sign=True)  # floats wide finite filled",
    "special.logsumexp(a, b=u)  # floats wide finite filled",
]
