"""Tensors and their engines, used directly as the layers above use them."""

import doctest
import sys

import numpy as np
import pytest

from onnxscript_ext.tensors import tensor
from onnxscript_ext.tensors.engines import tracer
from onnxscript_ext.tensors.engines.eager import Eager
from onnxscript_ext.tensors.engines.tracer import Plan, Tracer
from onnxscript_ext.tensors.tensor import Concrete, Tensor, install_methods


@pytest.mark.parametrize("module", [tensor, tracer])
def test_the_worked_examples_are_true(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_a_method_cannot_be_installed_twice():
    with pytest.raises(ValueError, match="`astype` already"):
        install_methods({"astype": len})


def test_a_higher_layer_can_install_numpys_hooks(monkeypatch):
    monkeypatch.setattr(Tensor, "__array_function__", None, raising=False)
    install_methods({"__array_function__": lambda self, function, *_: function.__name__})
    assert np.cumsum(Concrete(np.zeros(2))) == "cumsum"


def test_each_engine_keeps_its_own_state_for_each_owner():
    first, second = Tracer(Plan(18), sys._getframe()), Eager()
    first.state(list).append(1)
    assert (first.state(list), first.state(dict), second.state(list)) == ([1], {}, [])
