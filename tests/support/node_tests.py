"""Running ONNX's own node tests on what the package makes of their models."""

import copy

import numpy as np
import onnx

from onnxscript_ext.runtime.sessions import max_opset
from tests.support.sessions import plain_session


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def agree(got, want, case):
    if isinstance(want, list | tuple):
        return len(got) == len(want) and all(agree(*p, case) for p in zip(got, want, strict=True))
    if want is None or got is None:
        return got is want
    want = np.asarray(as_array(want))
    if got.shape != want.shape:
        return False
    if want.dtype.kind == "f":
        return np.allclose(got, want, case.rtol, case.atol, equal_nan=True)
    return np.array_equal(got, want)


def passes(model, feeds, case):
    try:
        return agree(plain_session(model).run(None, feeds), case.data_sets[0][1], case)
    except Exception:
        return False


def with_constants(model, constants):
    model = copy.deepcopy(model)
    model.ir_version = max(model.ir_version, 4)
    for value in [value for value in model.graph.input if value.name in constants]:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(constants[value.name], value.name)
        )
        model.graph.input.remove(value)
    return model


def variants(case):
    """The model and its feeds: with inputs left as inputs, and with tensors made constants."""
    model = copy.deepcopy(case.model)
    model.ir_version = min(model.ir_version, 13)
    for opset in model.opset_import:
        opset.version = min(opset.version, max_opset())
    names = [value.name for value in model.graph.input]
    feeds = dict(zip(names, map(as_array, case.data_sets[0][0]), strict=True))
    yield model, feeds

    tensors = {v.name: feeds[v.name] for v in model.graph.input if v.type.HasField("tensor_type")}
    yield with_constants(model, tensors), {k: v for k, v in feeds.items() if k not in tensors}


def check_each(problem_with, cases):
    """How many models that onnxruntime passes were checked, and what was wrong with any."""
    count, broken = 0, []
    for case in cases:
        for model, feeds in variants(case):
            if passes(model, feeds, case):
                count += 1
                try:
                    problem = problem_with(model, feeds, case)
                except Exception as error:
                    problem = f"{error!r:.300}"
                if problem:
                    broken.append(f"{case.name} ({len(feeds)} inputs): {problem}")
    return count, broken
