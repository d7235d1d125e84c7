"""What programs written for onnxscript use beyond its language."""

import numpy as np
import onnx_ir as ir
import onnxscript
import pytest
from onnxscript import DOUBLE, FLOAT, INT64, opset9, opset16
from onnxscript import opset18 as op

from onnxscript_ext import ConversionError, script
from tests.support.arrays import floats
from tests.support.comparing import assert_close
from tests.support.scripts import check_compiled, checked_model, refused
from tests.support.sessions import runner


def scaled(x: FLOAT[2], y: FLOAT[2], alpha: float = 2.0) -> FLOAT[2]:
    return op.LeakyRelu(x * y, alpha=alpha)


@pytest.mark.parametrize("bound", [{}, {"y": np.float32([1, 2])}])
def test_function_ir_has_the_methods_of_onnxscripts(bound):
    theirs = onnxscript.script()(scaled).function_ir
    fn = script(scaled).specialize(**bound)
    ours = fn.function_ir
    assert isinstance(ours, type(theirs)) and ours is fn.function_ir
    assert ours.to_function_proto().name == fn.name
    assert ours.to_graph_proto().node[-1].op_type == "LeakyRelu"
    assert [(a.name, a.value) for a in ours.attrs] == [(a.name, a.value) for a in theirs.attrs]
    names = [formal.name for formal in theirs.ordered_inputs_and_attrs if formal.name not in bound]
    assert [formal.name for formal in ours.ordered_inputs_and_attrs] == names
    assert ours.outputs[0].name in ours.assigned_names
    assert ours.get_called_functions() == {}


@pytest.mark.parametrize("how", ["call", "call_inline"])
@pytest.mark.parametrize("is_default", [False, True])
def test_the_op_of_a_graph_builder_is_an_opset(how, is_default):
    x = ir.val("x", ir.DataType.FLOAT, [2])
    graph = ir.Graph([x], [], nodes=[], name="g", opset_imports={"": 19, "this": 1})
    builder = onnxscript.GraphBuilder(graph)
    ops = builder.op

    @script(default_opset=ops if is_default else None)
    def fn(v):
        return ops.Abs(v * v - 5)

    y = getattr(ops, how)(fn, x)
    y.type = x.type
    graph.outputs.append(y)
    model = ir.Model(graph, ir_version=10, functions=list(builder.functions.values()))
    assert_close(runner(ir.to_proto(model))(np.float32([1, 3])), np.float32([4, 4]))
    assert fn.function_ir.opset_imports[""] == 19
    assert fn(np.float32([1, 3])).tolist() == [4, 4]


def test_operators_that_onnxruntime_adds_to_the_default_domain():
    @script
    def rms(x: FLOAT["B", 4], w: FLOAT[4]):
        return op.SimplifiedLayerNormalization(x, w, axis=-1, epsilon=1e-9)

    @script
    def early(x: FLOAT["B", 4], w: FLOAT[4]):
        return opset16.LayerNormalization(x, w, epsilon=1e-9)

    @script
    def affine(x: FLOAT["B", 4]):
        y: FLOAT["B", 4] = opset9.Affine(x, alpha=2.0, beta=1.0)
        return y

    x, w = floats(2, 4), floats(4)
    check_compiled(rms, (x, w), x / np.sqrt((x * x).mean(-1, keepdims=True)) * w)
    centred = x - x.mean(-1, keepdims=True)
    check_compiled(early, (x, w), centred / x.std(-1, keepdims=True) * w)
    check_compiled(affine, (x,), 2 * x + 1)


def test_an_operator_that_onnxruntime_has_removed_is_refused():
    @script
    def fn(x: FLOAT[2]):
        return op.Affine(x)  # <- here

    with refused("opset 18 has no operator `Affine`"):
        fn.to_model_proto()


def test_range_takes_bounds_of_one_element():
    @script
    def fn(x: FLOAT["N"], step: INT64[1]):
        return op.Range([0], op.Shape(x), step)

    checked_model(fn)
    check_compiled(fn, (floats(5), np.int64([2])), np.int64([0, 2, 4]))


def test_input_types_replace_annotations():
    fn, types = script(scaled), [DOUBLE["N"], DOUBLE["N"]]
    model = checked_model(fn, input_types=types, output_types=types[:1])
    values = [*model.graph.input, *model.graph.output]
    assert {value.type.tensor_type.elem_type for value in values} == {DOUBLE.dtype}
    with pytest.raises(ConversionError, match="annotated as FLOAT"):
        fn.to_model_proto(input_types=types)


def test_a_seeded_operator_goes_on_drawing_as_in_a_session():
    @script
    def noise(x: FLOAT[3]):
        return op.RandomUniformLike(x, seed=4711.0)

    x, compiled = floats(3), noise.compile()
    eager = [noise(x).tolist() for _ in range(2)]
    assert eager == [compiled(x).tolist() for _ in range(2)]
    assert eager[0] != eager[1]
