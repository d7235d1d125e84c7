"""ONNX's own node tests: each that onnxruntime passes still passes once it is simplified."""

import copy

import numpy as np
import onnx

from onnxscript_ext import simplify
from onnxscript_ext.runtime.sessions import max_opset
from tests.support.models import node_tests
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


def variants(case):
    """The model and its feeds: with inputs left as inputs, and with tensors made constants."""
    model = copy.deepcopy(case.model)
    model.ir_version = min(model.ir_version, 13)
    for opset in model.opset_import:
        opset.version = min(opset.version, max_opset())
    names = [value.name for value in model.graph.input]
    feeds = dict(zip(names, map(as_array, case.data_sets[0][0]), strict=True))
    yield model, feeds

    model, feeds = copy.deepcopy(model), dict(feeds)
    model.ir_version = max(model.ir_version, 4)
    for value in [value for value in model.graph.input if value.type.HasField("tensor_type")]:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(feeds.pop(value.name), value.name)
        )
        model.graph.input.remove(value)
    yield model, feeds


def check(cases):
    """How many models were checked, and the names of those that broke."""
    count, broken = 0, []
    for case in cases:
        for model, feeds in variants(case):
            if passes(model, feeds, case):
                count += 1
                try:
                    result = simplify(model)
                    assert passes(result, feeds, case), "wrong"
                    assert simplify(result) == result, "changed again"
                except Exception as error:
                    broken.append(f"{case.name} ({len(feeds)} inputs): {error!r:.200}")
    return count, broken


def test_a_sample_of_the_node_tests():
    count, broken = check(node_tests()[::7])
    assert count > 300
    assert not broken


if __name__ == "__main__":  # All of them: python -m tests.simplifier.test_backend_nodes
    checked, failures = check(node_tests())
    print(*failures, f"{checked} models checked, {len(failures)} broken", sep="\n")
    raise SystemExit(bool(failures))
