"""Arrays for tests: written out, or random with a seed."""

import numpy as np
from onnx import helper

YES, NO = np.array(True), np.array(False)


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def ints(*values):
    return np.array(values, np.int64)


def ones(*shape):
    return np.ones(shape, np.float32)


def rand(*shape, seed=0):
    """Uniform between -1 and 1."""
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def floats(*shape, seed=0, dtype=np.float32):
    """Standard normal, and different for each shape."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def feeds(model, sizes):
    """Random floats; integers from 0 to 2 unless ``sizes`` has the input itself."""
    rng, result = np.random.default_rng(1), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        random = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 3, shape)
        result[value.name] = np.asarray(sizes.get(value.name, random)).astype(dtype)
    return result
