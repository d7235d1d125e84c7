"""Making scripts of lines of NumPy, and comparing them with NumPy itself."""

import ast
import functools
import importlib.util
import linecache
import math
import warnings

import numpy as np
import onnx
import onnxscript

from onnxscript_ext import script
from tests.support.comparing import leaves
from tests.support.scripts import checked_model
from tests.support.sessions import runner

_TOLERANCES = {"float16": 1e-2, "float32": 3e-5, "float64": 1e-11}


def namespace(text):
    """The modules that a case may name."""
    names = {"np": np, "math": math}
    if "special." in text and importlib.util.find_spec("scipy"):
        names["special"] = importlib.import_module("scipy.special")
    return names


@functools.cache
def names_in(text):
    return {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}


def as_function(text, parameters, **constants):
    """A function with source, whose body is an expression or ends in a `return`."""
    body = text if "return " in text else f"return {text}"
    source = f"def case({', '.join(parameters)}):\n    {body}\n"
    file = f"<case {hash(source)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope = namespace(text) | constants
    exec(compile(source, file, "exec"), scope)
    return scope["case"]


def annotation(dtype, dims):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    kind = getattr(onnxscript, onnx.TensorProto.DataType.Name(code))
    return kind[dims] if dims else kind


def as_script(text, **arrays):
    """The line as a script for arrays like these, with each size a symbol of its axis."""
    types = [annotation(a.dtype, tuple("LMN"[3 - a.ndim :])) for a in arrays.values()]
    return script(as_function(text, arrays)).specialize(*types)


def in_numpy(function, arrays):
    """What NumPy gives, whatever it warns of."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        # Before 2.3, NumPy only warns of an index beyond an array if the result is empty.
        warnings.filterwarnings("error", "Out of bound index", DeprecationWarning)
        return [np.asarray(leaf) for leaf in leaves(function(*(a.copy() for a in arrays)))]


def assert_as_numpy(typed, arrays, expected, **tolerances):
    """The script gives NumPy's values, dtypes and shapes, both exported and eagerly."""
    exported = runner(checked_model(typed))(*arrays)
    narrow = {a.dtype.name for a in arrays}
    for results in (exported, leaves(typed(*arrays))):
        for got, want in zip(map(np.asarray, results), expected, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind == "f":
                loosest = max(_TOLERANCES.get(name, 0) for name in {want.dtype.name, *narrow})
                np.testing.assert_allclose(
                    got, want, **(tolerances or {"rtol": loosest, "atol": loosest})
                )
            else:
                np.testing.assert_array_equal(got, want)


def check_line(text, tolerances=None, **arrays):
    """Compare one line with NumPy on these arrays."""
    typed, values = as_script(text, **arrays), list(arrays.values())
    expected = in_numpy(as_function(text, arrays), values)
    assert_as_numpy(typed, values, expected, **(tolerances or {}))
