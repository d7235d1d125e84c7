"""Running one operator on arrays."""

import numpy as np
import onnx_ir as ir
import pytest

from onnxscript_ext.runtime.kernels import kernel_for
from onnxscript_ext.runtime.sessions import RunError

SCALAR, VECTOR = (ir.DataType.FLOAT, 0), (ir.DataType.FLOAT, 1)


def as_it_is(model):
    return model


def kernel(name, *inputs, outputs=1, **attributes):
    given = ir.convenience.convert_attributes(attributes)
    return kernel_for(("", name, 21), inputs, given, outputs, as_it_is)


def test_an_input_can_be_left_out():
    feeds = {"0": np.float32([-5, 5]), "2": np.array(1, np.float32)}
    assert kernel("Clip", VECTOR, None, SCALAR).run(feeds)[0].tolist() == [-5, 1]


def test_one_kernel_serves_all_sizes():
    split = kernel("Split", VECTOR, outputs=2, num_outputs=2)
    assert kernel("Split", VECTOR, outputs=2, num_outputs=2) is split
    for size in (2, 6):
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(split.run({"0": x}), np.split(x, 2))


def test_the_sign_of_a_zero_attribute_is_kept():
    assert kernel("LeakyRelu", VECTOR, alpha=0.0) is not kernel("LeakyRelu", VECTOR, alpha=-0.0)


def test_an_operator_that_cannot_be_loaded():
    with pytest.raises(RunError, match="cannot load"):
        kernel("Not", VECTOR)
