"""An Einsum's equation is read as NumPy reads it."""

import numpy as np
import pytest

from onnxscript_ext.operators.equations import equation_labels
from tests.support.arrays import floats


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("kj, ji", [(2, 3), (3, 4)]),
        ("aB", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("...ij,j...", [(5, 6, 2, 3), (3, 6)]),
        ("i...j,...j->j...i", [(2, 3), (4, 5, 3)]),
    ],
)
def test_the_labels_give_the_same_sum(equation, shapes):
    arrays = [floats(*shape) for shape in shapes]
    terms, result = equation_labels(equation, [array.ndim for array in arrays])

    def letters(labels):
        return "".join(label if isinstance(label, str) else "XYZ"[label] for label in labels)

    explicit = f"{','.join(map(letters, terms))}->{letters(result)}"
    np.testing.assert_allclose(np.einsum(explicit, *arrays), np.einsum(equation, *arrays), 1e-5)
