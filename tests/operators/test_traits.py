"""Each family of operators does what its name says, by the account of ONNX's own inference."""

import itertools

import onnx
import pytest

from onnxscript_ext.operators.schemas import NEWEST_OPSET, find_schema
from onnxscript_ext.operators.traits import BROADCASTING, ELEMENTWISE, REDUCTIONS, VIEWS

ATTRIBUTES = {"Cast": {"to": 1}, "BitShift": {"direction": "LEFT"}}


def inferred(name, *shapes):
    schema = find_schema("", name, NEWEST_OPSET)
    types = {
        f"x{k}": onnx.helper.make_tensor_type_proto(min(schema.input(k).dtypes), shape)
        for k, shape in enumerate(shapes)
    }
    node = onnx.helper.make_node(name, types, ["y"], **ATTRIBUTES.get(name, {}))
    result = onnx.shape_inference.infer_node_outputs(schema.native, node, types)["y"]
    return [dim.dim_value for dim in result.tensor_type.shape.dim]


def test_no_operator_is_in_two_families():
    for a, b in itertools.combinations([ELEMENTWISE, BROADCASTING, REDUCTIONS, VIEWS], 2):
        assert not a & b


@pytest.mark.parametrize("name", sorted(ELEMENTWISE))
def test_an_elementwise_operator_has_one_input_and_keeps_its_shape(name):
    if (schema := find_schema("", name, NEWEST_OPSET)) is None:
        pytest.skip("this version of onnx lacks the operator")
    assert schema.max_inputs == 1 and "axis" not in schema.attributes
    assert inferred(name, [2, 3]) == [2, 3]


@pytest.mark.parametrize("name", sorted(BROADCASTING))
def test_a_broadcasting_operator_stretches_each_input(name):
    shapes = [[2, 1], [3], [1]] if name == "Where" else [[2, 1], [3]]
    assert inferred(name, *shapes) == [2, 3]


@pytest.mark.parametrize("name", sorted(REDUCTIONS))
def test_a_reduction_takes_its_axes_as_an_attribute_and_later_as_an_input(name):
    assert "axes" in find_schema("", name, 11).attributes
    assert find_schema("", name, 18).input(1).name == "axes"
    assert inferred(name, [2, 3]) == [1, 1]
