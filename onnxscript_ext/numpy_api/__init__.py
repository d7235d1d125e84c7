"""NumPy's functions on tensors, with one family of them in each file.

A family registers itself when it is imported here. It is written with these modules:

- `registry`: ``@implements(np.max, np.amax, method="max")`` registers a function.
- `ufuncs`: ``@translates(np.tanh)`` registers an element-wise one, and promotes its arguments.
- `promotion` turns arguments into tensors of NumPy's dtypes, and `axes` reads ``axis``.
- `kernels`: ``kernel("Where", ...)`` calls an operator, also in dtypes that onnxruntime lacks.
"""

from onnxscript_ext.numpy_api import (  # noqa: F401
    creation,
    division,
)
from onnxscript_ext.numpy_api.overloads import OVERLOADS

__all__ = ["OVERLOADS"]
