"""ONNX's own node tests: each that onnxruntime passes still passes once it is simplified."""

from onnxscript_ext import simplify
from tests.support.models import node_tests
from tests.support.node_tests import check_each, passes


def problem_with(model, feeds, case):
    result = simplify(model)
    if not passes(result, feeds, case):
        return "wrong"
    return None if simplify(result) == result else "changed again"


def test_a_sample_of_the_node_tests():
    count, broken = check_each(problem_with, node_tests()[::7])
    assert count > 300
    assert not broken


if __name__ == "__main__":  # All of them: python -m tests.simplifier.test_backend_nodes
    checked, failures = check_each(problem_with, node_tests())
    print(*failures, f"{checked} models checked, {len(failures)} broken", sep="\n")
    raise SystemExit(bool(failures))
