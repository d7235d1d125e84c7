"""Scripts, compiled functions and layers can be pickled and copied."""

import copy
import pickle
from collections.abc import Sequence

import numpy as np
import pytest
from onnxscript import FLOAT, INT64
from onnxscript import opset18 as op

from onnxscript_ext import Error, inline, rnn, script
from tests.support.arrays import f32, i64
from tests.support.comparing import assert_close

X = f32([[1, 2], [3, 4]])


@script(default_opset=op)
def scaled(x: FLOAT["T", 2], scale=2.0):
    return x * scale


def plain(x: FLOAT["T", 2]):
    return x * 2


@inline
def doubled(x):
    return x + x


@script
def applied(x, function):
    return function(x)


class Model:
    def __init__(self):
        self.weight = f32(2)
        self.run = self.forward

    @script
    def forward(self, x: FLOAT["T", 2]):
        return x * self.weight


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [pickled, copy.copy, copy.deepcopy])
def test_scripts(duplicate):
    typed = applied.specialize(FLOAT["T", 2], doubled)
    for original in (scaled.specialize(scale=f32(2)), script(plain), typed, Model().run):
        twin = duplicate(original)
        assert_close(twin(X), 2 * X)
        assert twin.to_model_proto() == original.to_model_proto()
    assert_close(duplicate(scaled)(X, 3.0), 3 * X)
    assert_close(duplicate(doubled)(X), 2 * X)


def test_generic_types():
    typed = applied.specialize(Sequence[FLOAT[2]], len)
    assert pickled(typed).to_model_proto() == typed.to_model_proto()


def test_a_deep_copy_has_its_own_weights():
    model = Model()
    twin = copy.deepcopy(model)
    twin.weight[...] = 5
    assert_close([model.run(X), twin.run(X)], [2 * X, 5 * X])


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_a_compiled_function_needs_no_script(duplicate):
    @script
    def row(x: FLOAT["T", 2], index: INT64):
        return {"row": x[index]}

    twin = duplicate(row.compile(threads=1))
    assert_close(twin(X, index=i64(1)), {"row": X[1]})
    with pytest.raises(Error, match=r"x\[index\]"):
        twin(X, 2)


def test_a_local_script_is_copied_but_not_pickled():
    local = script(lambda x: x * 2)
    assert_close(copy.deepcopy(local)(X), 2 * X)
    with pytest.raises(pickle.PicklingError, match="top level of a module"):
        pickle.dumps(local)


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_layers(duplicate):
    layer = rnn.Stacked(rnn.RNN(summing), summing)
    assert_close(duplicate(layer)(X[:, None], (X[:1], X[:1])), layer(X[:, None], (X[:1], X[:1])))


@script
def summing(h, x):
    return h + x, h


def test_a_copy_keeps_the_attributes_that_were_set_on_a_script():
    original = script(plain)
    original.initial_state, original.__doc__ = np.zeros, "Doubles."
    twin = copy.copy(original)
    assert (twin.initial_state, twin.__doc__) == (np.zeros, "Doubles.")
    twin.initial_state = np.ones
    assert original.initial_state is np.zeros
