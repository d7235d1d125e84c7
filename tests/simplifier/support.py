"""Checking a simplified model against the original."""

from collections import Counter

import onnx

from onnxscript_ext import simplify
from tests.support.comparing import assert_same
from tests.support.models import operator_counts
from tests.support.sessions import run

FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]> '


def simplified(model, *feeds, left=None, **options):
    """The simplified model, once all that `simplify` promises is checked.

    ``left`` lists every operator that may remain.
    """
    before = model.SerializeToString()
    result = simplify(model, **options)
    assert model.SerializeToString() == before
    onnx.checker.check_model(result, full_check=True)
    for feed in feeds:
        assert_same(run(result, feed), run(model, feed), tolerance=1e-4)
    if "inputs" not in options:
        assert result.graph.input == model.graph.input
        assert result.graph.output == model.graph.output
    assert result.ByteSize() <= len(before) + 300
    assert simplify(result, **options) == result
    if left is not None:
        assert operator_counts(result) == Counter(left.split())
    return result
