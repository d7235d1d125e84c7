"""NumPy's functions on tensors, with one family of them in each file.

A family registers itself when it is imported here. It is written with these modules:

- `registry`: ``@implements(np.max, np.amax, method="max")`` registers a function.
- `ufuncs`: ``@translates(np.tanh)`` registers an element-wise one, and promotes its arguments.
- `promotion` turns arguments into tensors of NumPy's dtypes, and `axes` reads ``axis``.
- `kernels`: ``kernel("Where", ...)`` calls an operator, also in dtypes that onnxruntime lacks.
"""

from onnxscript_ext.numpy_api import (  # noqa: F401
    assignment,
    comparisons,
    creation,
    cumulative,
    division,
    dtypes,
    einsum,
    elementwise,
    floats,
    fourier,
    joining,
    linalg,
    matrices,
    namespace,
    nan_reductions,
    norms,
    padding,
    products,
    python_math,
    quantiles,
    reductions,
    repeating,
    reshaping,
    searching,
    selection,
    sets,
    signals,
    sorting,
    special,
    splitting,
    statistics,
    taking,
    transcendental,
    ufunc_methods,
)
from onnxscript_ext.numpy_api.overloads import OVERLOADS
from onnxscript_ext.numpy_api.registry import overload_of

__all__ = ["OVERLOADS", "overload_of"]
