"""What the tests of `scan`, `while_loop` and `cond` share."""

from typing import NamedTuple

import pytest
from onnxscript import FLOAT

from onnxscript_ext import ConversionError, scan, script
from tests.support.arrays import floats

X = floats(5, 3, 2)


SEQUENCE = FLOAT["T", "B", 2]


class Pair(NamedTuple):
    low: object
    high: object


def scanning(step, init, X_type=SEQUENCE, **options):
    @script()
    def scanned(X: X_type):
        state, Y = scan(step, init, X, **options)
        return state, Y

    return scanned


def assert_refused(function, arguments, message):
    """Both eagerly and at export."""
    with pytest.raises(ConversionError, match=message):
        function(*arguments)
    with pytest.raises(ConversionError, match=message):
        function.to_model_proto()
