"""Cases of the reductions, the statistics and the methods of ufuncs. `cases` explains the names."""

from tests.numpy_api.elementwise_cases import BINARY

_OVER_AXES = """
    all amax amin any average count_nonzero max mean min nanmax nanmean nanmin nanprod nanstd nansum
    nanvar prod ptp std sum var
"""
_METHODS = "all any max mean min prod std sum var"
# Rounding in one step of these decides whether the next one jumps.
_JUMPING = ("floor_divide", "fmod", "remainder", "power", "float_power")

CASES = [
    *(f"np.{name}(x, axes, keepdims=keepdims), np.{name}(x, axis)" for name in _OVER_AXES.split()),
    *(f"x.{name}(), x.{name}(-1)" for name in _METHODS.split()),
    *(
        f"np.{name}(x, axis, keepdims=keepdims), np.{name}(x, keepdims=keepdims)"
        for name in ("argmax", "argmin", "nanargmax", "nanargmin")
    ),
    *(
        f"np.{name}(x, axis), np.{name}(x)"
        for name in ("cumsum", "cumprod", "nancumsum", "nancumprod")
    ),
    *(f"np.{name}(x, axes, where=m)" for name in ("all", "any", "mean", "nanmean", "var")),
    *(
        f"np.{name}(x, axes, where=m, initial=1)"
        for name in ("max", "min", "prod", "sum", "nansum")
    ),
    *(
        f"np.{name}.reduce(x, axis, keepdims=keepdims), np.{name}.accumulate(x, axis), "
        f"np.{name}.outer(u, x){'  # integers' * (name in _JUMPING)}"
        for name in BINARY.split()
        if name != "arctan2"
    ),
    # Over more than two items, NumPy's vector code for this one reads a stale partial result.
    "np.arctan2.reduce(a[:2]), np.arctan2.accumulate(a[:2]), np.arctan2.outer(u, x)",
    "x.argmax(), x.argmin(axis), x.cumsum(axis), x.cumprod(axis)",
    "np.sum(x, axes, np.float64), x.mean(axes, np.float32), x.cumsum(dtype=np.float32)",
    "x.sum(axes, dtype=x.dtype), x.prod(axes, dtype=x.dtype), x.cumsum(dtype=x.dtype)",
    "np.sum([x, y], axis=0), np.max([s, u[0], 2]), np.maximum.reduce([x, y, z])",
    "np.var(x, axes, ddof=1), np.std(x, axis, correction=2), np.nanvar(x, axis, ddof=1)",
    "np.var(a, 1, mean=a.mean(1, keepdims=True))",
    "np.average(a, 1, u), np.average(a, weights=b, returned=True)  # wide finite",
    "np.average(t, (2, 1), a.T, keepdims=keepdims)  # wide finite",
    "np.logaddexp.reduce(x, axes, initial=0.5), np.bitwise_or.reduce(k, axes, where=m)",
    "np.subtract.reduce(x, axis, initial=3), np.add.reduce(x, None)",
    "np.cumulative_sum(x, axis=axis, include_initial=keepdims), np.cumulative_sum(u)",
    "np.cumulative_prod(x, axis=axis, include_initial=keepdims)",
    "np.diff(x, axis=axis), np.diff(x, 2), np.diff(x, prepend=0), np.diff(x, 1, axis, append=y)",
    "np.ediff1d(x), np.ediff1d(x, to_begin=s, to_end=u)",
    "np.trapezoid(x, axis=axis), np.trapezoid(a, u), np.trapezoid(x, y)  # floats",
    "np.nanmax(x, axes, where=m, initial=1), np.nanmin(x, initial=0)",
    "np.sum(x, axes, None, None, keepdims), x.var(axes, None, None, 1), x.max(None, None, True, 0)",
    "np.gradient(a, edge_order=2, axis=1)  # long finite",
    "np.gradient(a, np.cumsum(abs(u) + 1), edge_order=2, axis=1)  # long finite floats wide",
    "np.trapezoid(u, dx=0.5)",
    "np.gradient(t), np.gradient(a, 0.5, axis=-1)  # long",
    "np.gradient(a, np.cumsum(abs(u) + 1), axis=1)  # long finite floats wide",
    "np.unwrap(x * 3, axis=axis), np.unwrap(u, period=2.5)  # floats wide",
    "np.cov(a), np.cov(u, v), np.cov(a, rowvar=False, bias=True), np.cov(u, ddof=0)  # long",
    "np.corrcoef(a), np.corrcoef(u, v)  # long",
]
