"""ONNX's own node tests: each that onnxruntime passes still passes through `from_onnx`."""

import warnings

from onnxscript import opset21

from onnxscript_ext import ModelWarning, from_onnx, script
from tests.support.models import node_tests
from tests.support.node_tests import agree, check_each, passes
from tests.support.sessions import default_session


def at_a_later_opset(model):
    """The export of a script that only calls the model, at opset 21 or later."""

    inner = from_onnx(model)

    @script(default_opset=opset21)
    def outer():
        return inner()

    return outer.to_model_proto()


def runs_by_default(model, feeds):
    try:
        default_session(model).run(None, feeds)
    except Exception:
        return False
    return True


def problem_with(model, feeds, case):
    with warnings.catch_warnings(action="ignore", category=ModelWarning):
        return first_problem(model, feeds, case)


def first_problem(model, feeds, case):
    function = from_onnx(model)
    exported = function.to_model_proto()
    if [value.name for value in exported.graph.input] != list(feeds):
        return "other inputs"
    if not passes(exported, feeds, case):
        return "the export is wrong"
    if runs_by_default(model, feeds):  # Eager mode is a default session.
        results = function(**feeds)
        outputs = results if isinstance(results, tuple) else [results]
        if not agree(outputs, case.data_sets[0][1], case):
            return "eager mode is wrong"
    is_adaptable = case.name != "test_scan_sum"  # The Scan of opset 8 has a batch axis.
    if is_adaptable and not feeds and not passes(at_a_later_opset(model), feeds, case):
        return "it is wrong at a later opset"
    return None


def test_a_sample_of_the_node_tests():
    count, broken = check_each(problem_with, node_tests()[::23])
    assert count > 90
    assert not broken


if __name__ == "__main__":  # All of them: python -m tests.language.models.test_backend_nodes
    checked, failures = check_each(problem_with, node_tests())
    print(*failures, f"{checked} models checked, {len(failures)} broken", sep="\n")
    raise SystemExit(bool(failures))
