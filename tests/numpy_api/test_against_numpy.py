"""Every supported call against NumPy. ``NUMPY_EXAMPLES=50`` tries each on more inputs."""

import ast
import os

import pytest
from hypothesis import HealthCheck, Phase, given, note, reject, settings

from onnxscript_ext import script
from onnxscript_ext.numpy_api.pointwise.python_math import MATH
from onnxscript_ext.numpy_api.registry import FUNCTIONS, METHODS, SPECIAL, name_of
from tests.numpy_api.cases import CASES, inputs
from tests.numpy_api.manual import REFUSING_METHODS
from tests.numpy_api.support import (
    annotation,
    as_function,
    assert_as_numpy,
    in_numpy,
    names_in,
    namespace,
)

EXAMPLES = int(os.environ.get("NUMPY_EXAMPLES", "1"))


@pytest.mark.parametrize("case", CASES)
def test_a_call_gives_what_numpy_gives(case):
    if "special." in case:
        pytest.importorskip("scipy")

    @settings(
        max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
    )
    @given(inputs(case))
    def compare(drawn):
        typed = {name: pair for name, pair in drawn[0].items() if name in names_in(case)}
        function = as_function(case, typed, **drawn[1])
        arrays = [array for array, _ in typed.values()]
        try:
            expected = in_numpy(function, arrays)
        except (ArithmeticError, IndexError, TypeError, ValueError):
            reject()
        note(f"used: {typed} {drawn[1]}")
        types = [annotation(array.dtype, dims) for array, dims in typed.values()]
        assert_as_numpy(script(function).specialize(*types), arrays, expected)

    compare()


def test_every_supported_call_has_a_case():
    called, attributes, dotted = set(), set(), set()
    for case in CASES:
        for node in ast.walk(ast.parse(case)):
            if isinstance(node, ast.Attribute):
                text = ast.unparse(node)
                dotted.add(text)
                if "(" in text or text.partition(".")[0] not in ("np", "math", "special"):
                    attributes.add(node.attr)
                elif text.startswith("np."):
                    called.add(eval(text, namespace("")))
    missing = [name_of(function) for function in FUNCTIONS if function not in called]
    missing += [f"x.{name}" for name in METHODS if name not in attributes | REFUSING_METHODS]
    missing += [f"math.{name}" for name in MATH if f"math.{name}" not in dotted]
    missing += [f"special.{name}" for name in SPECIAL if f"special.{name}" not in dotted]
    assert not missing, " ".join(missing)
