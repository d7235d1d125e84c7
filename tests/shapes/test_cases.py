"""Small models with control flow, whose true shapes come from running them."""

import pytest

from onnxscript_ext.dims.algebra import equal
from onnxscript_ext.dims.parse import parse_dim
from onnxscript_ext.shapes import infer_shapes
from tests.shapes.judge import ENTRIES, dims_in, judge, problem_of


@pytest.mark.parametrize("name", ENTRIES)
def test_case(name):
    problem = problem_of(name)
    inferred = infer_shapes(problem.model)
    assert judge(problem, inferred)[0] == "solved"
    assert judge(problem, infer_shapes(problem.model, strict=True))[0] != "wrong"
    for output in inferred.graph.output:
        expected = ENTRIES[name]["expected"][output.name] or []
        for dim, text in zip(dims_in(output) or [], expected, strict=True):
            assert text == "?" or equal(dim, parse_dim(str(text)))


def test_the_judge_sees_a_wrong_shape():
    problem = problem_of("stale_output_shape")
    assert judge(problem, problem.model)[0] == "wrong"
