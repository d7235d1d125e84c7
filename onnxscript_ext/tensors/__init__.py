"""Tensors, and the two engines that compute on them: one runs kernels, and one records nodes."""

# Python runs this file before any other of the package, so no tensor is seen without its methods.
from onnxscript_ext.tensors.syntax import methods  # noqa: F401
