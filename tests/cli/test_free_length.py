import onnx

from tests.transforms.test_rolling import elman, stacked


def test_the_length_of_an_unrolled_model_is_freed_and_checked(run):
    onnx.save(elman(), "steps.onnx")
    options = ("--free-length", "T", "--typical", "T=200", "--check")
    result = run("optimize", "steps.onnx", "-o", "out.onnx", *options)
    assert result.status == 0, result.err
    assert "roll-steps" in result.out
    assert onnx.load("out.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_param == "T"


def test_a_length_that_is_built_in_names_the_node(run, folder):
    onnx.save(elman(lambda d, states: d.Reshape(stacked(d, states), [10, -1])), "steps.onnx")
    result = run("optimize", "steps.onnx", "-o", "out.onnx", "--free-length", "T")
    assert result.status != 0 and "Reshape node" in result.err
    assert not (folder / "out.onnx").exists()
