"""Products at the sizes and in the forms that random inputs seldom reach."""

import itertools

import numpy as np
import pytest
from onnxscript import FLOAT

from onnxscript_ext import script
from tests.numpy_api.support import as_function, assert_as_numpy
from tests.support.scripts import checked_model
from tests.support.sessions import runner


@pytest.mark.parametrize(
    "equation", ["ab,cbd->acd", "bthd,bshd->bhts", "ni,ji,nj->n", "abac,db->cd", "abc,ca->"]
)
def test_einsum_of_empty_tensors_does_not_end_the_process(equation):
    terms = equation.partition("->")[0].split(",")
    names, letters = "xyz"[: len(terms)], sorted(set("".join(terms)))
    function = as_function(f"np.einsum({equation!r}, {', '.join(names)})", names)
    typed = script(function).specialize(*(FLOAT[tuple(term)] for term in terms))
    run = runner(checked_model(typed))
    for sizes in itertools.product((0, 2), repeat=len(letters)):
        shapes = [[sizes[letters.index(letter)] for letter in term] for term in terms]
        arrays = [np.arange(np.prod(shape), dtype="f").reshape(shape) for shape in shapes]
        np.testing.assert_array_equal(run(*arrays)[0], function(*arrays), strict=True)
        np.testing.assert_array_equal(typed(*arrays), function(*arrays))


def test_a_matrix_times_a_vector_is_written_the_fast_way_round():
    weights, h = np.arange(48, dtype="f").reshape(8, 6), np.arange(6, dtype="f")
    typed = script(as_function("W @ h, np.dot(W, h)", ["h"], W=weights)).specialize(FLOAT[6])
    products = [node for node in checked_model(typed).graph.node if node.op_type == "MatMul"]
    assert {node.input[0] for node in products} == {"h"}
    assert_as_numpy(typed, [h], [weights @ h] * 2)
