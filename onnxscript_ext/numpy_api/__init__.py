"""NumPy's functions on tensors, with one family of them in each file.

A family registers itself when it is imported here: a ufunc with `ufuncs.translates`, a method or
a hook of NumPy's with `tensor.install_methods`, and a function that NumPy does not hand to its
arguments in `OVERLOADS`.
"""

from onnxscript_ext.numpy_api import creation, division  # noqa: F401
from onnxscript_ext.numpy_api.overloads import OVERLOADS

__all__ = ["OVERLOADS"]
