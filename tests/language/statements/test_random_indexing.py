"""Random indexing and assignment against NumPy. INDEXING_EXAMPLES=2000 tries more."""

import os

import numpy as np
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from onnxscript_ext import ConversionError, script
from tests.numpy_api.support import annotation, as_function, in_numpy
from tests.support.comparing import assert_same, leaves
from tests.support.scripts import checked_model
from tests.support.sessions import runner

EXAMPLES = int(os.environ.get("INDEXING_EXAMPLES", "30"))
many = settings(max_examples=EXAMPLES, deadline=None, suppress_health_check=list(HealthCheck))

_BASIC = [
    "0", "-1", "1", "i", "i - 1", ":", ":", "1:", ":-1", "::2", "::-1", "i:", "1:i", "-1:0:-2",
    "None",
]  # fmt: skip
_ADVANCED = [
    "J", "J - 1", "J[:, None]", "J[:0]", "J.astype(np.uint8)", "[0]", "[[0], [-1]]", "J > 0",
    "X > 2", "X[0] > 2", "X[..., 0] > 2", "X[:, 0] > 2", "True", "i > 0",
]  # fmt: skip
_VIEWS = ["Y", "Y.T", "Y.reshape(-1)", "Y.copy()", "Y if i > 0 else Y.copy()", "[Y][0]"]


@st.composite
def indices(draw, kinds=(_BASIC, _BASIC, _ADVANCED)):
    items = [
        draw(st.sampled_from(draw(st.sampled_from(kinds)))) for _ in range(draw(st.integers(1, 3)))
    ]
    if draw(st.integers(0, 3)) == 0:
        items.insert(draw(st.integers(0, len(items))), "...")
    return ", ".join(items)


@st.composite
def inputs(draw):
    """The arrays, and whether the model knows their sizes."""
    sizes = st.sampled_from([2, 3, 2, 3, 1, 0])
    shape = draw(st.lists(sizes, min_size=2, max_size=4))
    dtype = draw(st.sampled_from(["float32", "float64", "int64", "int16", "uint8", "bool"]))
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    arrays = {
        "X": rng.integers(0, 6, shape).astype(dtype),
        "J": rng.integers(0, 2, draw(sizes)),
        "i": np.array(draw(st.integers(0, 1))),
    }
    return arrays, draw(st.booleans())


@st.composite
def changes(draw, name):
    index = draw(indices())
    target = f"{name}[{index}]"
    if draw(st.integers(0, 4)) == 0:
        target = f"{name}[{draw(indices([_BASIC]))}][{index}]"
    value = draw(st.sampled_from(["1", "i > 0", f"X[{index}][::-1]", f"{target}[::-1]"]))
    forms = [f"{target} = {value}"] * 3
    forms += [f"{target} *= {value}", f"np.add.at({name}, np.s_[{index}], {value})"]
    return draw(st.sampled_from(forms))


def compare(lines, arrays, is_fixed, *, may_refuse=False):
    # NumPy treats an array with no axes as an index array, where a script sees an integer.
    function = as_function("\n    ".join(lines), arrays)
    try:
        expected = in_numpy(lambda X, J, i: function(X, J, i[()]), arrays.values())
    except (IndexError, ValueError, TypeError, DeprecationWarning):
        assume(False)
    types = [
        annotation(a.dtype, a.shape if is_fixed else tuple(f"{name}{k}" for k in range(a.ndim)))
        for name, a in arrays.items()
    ]
    typed = script(function).specialize(*types)
    for run in (lambda *args: runner(checked_model(typed))(*args), typed):
        try:
            assert_same(leaves(run(*arrays.values())), expected)
        except ConversionError as error:
            assume("a mask of 0 elements" not in str(error))  # NumPy lets it pass on any axis.
            if not may_refuse or "may share its memory" not in str(error):
                raise


@many
@given(indices(), inputs())
def test_indexing(index, given_inputs):
    compare([f"return X[{index}]"], *given_inputs)


@many
@given(changes("Y"), inputs())
def test_assignment_to_a_copy(change, given_inputs):
    compare(["Y = X.copy()", change, "return X, Y"], *given_inputs)


@many
@given(st.data(), inputs())
def test_assignment_beside_an_alias(data, given_inputs):
    view = data.draw(st.sampled_from(_VIEWS) | indices().map("Y[{}]".format))
    steps = [f"V = {view}", data.draw(changes(data.draw(st.sampled_from("YV"))))]
    steps += data.draw(st.lists(changes("Y"), max_size=1))
    result = data.draw(st.sampled_from(["Y, V", "Y", "V"]))
    compare(["Y = X.copy()", *steps, f"return {result}"], *given_inputs, may_refuse=True)
