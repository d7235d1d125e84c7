"""NumPy's functions on tensors, with one family of them in each file of the subfolders.

A family registers itself when it is imported here. It is written with these modules:

- `registry`: ``@implements(np.max, np.amax, method="max")`` registers a function.
- `ufuncs`: ``@translates(np.tanh)`` registers an element-wise one, and promotes its arguments.
- `promotion` turns arguments into tensors of NumPy's dtypes, and `axes` reads ``axis``.
- `kernels`: ``kernel("Where", ...)`` calls an operator, also in dtypes that onnxruntime lacks.
"""

from onnxscript_ext.numpy_api import dtypes, namespace  # noqa: F401
from onnxscript_ext.numpy_api.algebra import (  # noqa: F401
    einsum,
    fourier,
    linalg,
    matrices,
    norms,
    products,
    signals,
)
from onnxscript_ext.numpy_api.arranging import (  # noqa: F401
    creation,
    joining,
    padding,
    repeating,
    reshaping,
    splitting,
)
from onnxscript_ext.numpy_api.indexing import assignment, searching, sets, sorting, taking  # noqa: F401
from onnxscript_ext.numpy_api.overloads import OVERLOADS
from onnxscript_ext.numpy_api.pointwise import (  # noqa: F401
    comparisons,
    division,
    elementwise,
    floats,
    python_math,
    selection,
    special,
    transcendental,
)
from onnxscript_ext.numpy_api.reducing import (  # noqa: F401
    cumulative,
    nan_reductions,
    quantiles,
    reductions,
    statistics,
    ufunc_methods,
)
from onnxscript_ext.numpy_api.registry import overload_of

__all__ = ["OVERLOADS", "overload_of"]
