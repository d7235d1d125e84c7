"""A model of an old opset means in a newer script what it means by itself."""

import numpy as np
import pytest
from onnxscript import FLOAT, opset13, opset21

from onnxscript_ext import Error, from_onnx, script, stack
from tests.support.arrays import f32, floats
from tests.support.comparing import assert_same
from tests.support.models import parse
from tests.support.scripts import check, checked_model, refused
from tests.support.sessions import runner

X = floats(2, 2, 5, 6)
WEIGHTS = {
    "two": f32([0.5, 2]),
    "up": f32([1, 1, 1.5, 2.5]),
    "down": f32([1, 1, 0.7, 0.4]),
    "mixed": f32([1, 1, 0.7, 2]),
    "places": np.ones((1, 1, 1, 2), np.int64),
    "news": floats(1, 1, 1, 2),
    "boxes": f32([[0, 1, 3, 4]]),
    "zero": np.zeros(1, np.int64),
    "grid": floats(2, 3, 3, 2) / 2,
}


def old_model(opset, nodes):
    weights = {name: array for name, array in WEIGHTS.items() if name in nodes}
    return parse(f"old (float[N,2,H,W] x) => (float y) {{ {nodes} }}", opset, **weights)


def caller(model, opset):
    model.graph.output[0].type.tensor_type.ClearField("shape")

    @script(default_opset=opset)
    def outer(x: FLOAT["N", 2, "H", "W"]):
        return model(x)  # <- here

    return outer


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "y = Softmax(x)"),
        (11, "y = LogSoftmax <axis = 2> (x)"),
        (11, "y = Hardmax <axis = -2> (x)"),
        (12, "y = Softmax <axis = 3> (x)"),
        (7, "y = Clip <min = -0.5> (x)"),
        (
            7,
            "d = Cast <to = 11> (x)  c = Pad <pads = [0,0,1,0,0,0,0,2], value = 3.0> (d) "
            "y = Cast <to = 1> (c)",
        ),
        (7, 'y = Pad <pads = [0,0,1,0,0,0,0,2], mode = "reflect"> (x)'),
        (7, "y = Upsample <scales = [1.0, 1.0, 2.0, 1.5]> (x)"),
        (9, 'y = Upsample <mode = "linear"> (x, up)'),
        (10, "y = Resize(x, up)"),
        (10, "y = Resize(x, down)"),
        (10, 'y = Resize <mode = "linear"> (x, mixed)'),
        (7, "y = BatchNormalization <spatial = 1> (x, two, two, two, two)"),
        (7, "y = Dropout <ratio = 0.3> (x)"),
        (7, "y = Slice <starts = [1], ends = [4], axes = [2]> (x)"),
        (7, "y, i = TopK <k = 2> (x)"),
        (9, "y = Scatter <axis = 3> (x, places, news)"),
        (7, "a, b, y = Split <axis = 3> (x)"),
        (11, "a, y = Split <axis = 3, split = [1, 5]> (x)"),
        (7, "u = Unsqueeze <axes = [0, 2]> (x)  y = Squeeze <axes = [2]> (u)"),
        (7, "s = ReduceSum <axes = [1]> (x)  m = ReduceMax(x)  y = Add(s, m)"),
        (7, "y = MaxPool <kernel_shape = [2, 2]> (x)"),
        (10, "y = RoiAlign <output_height = 2, output_width = 2> (x, boxes, zero)"),
        (16, 'y = GridSample <mode = "bicubic"> (x, grid)'),
        (17, "t = Transpose <perm = [0, 2, 3, 1]> (x)  y = DFT(t)"),
    ],
)
def test_an_old_operator_keeps_its_meaning(opset, nodes):
    model = old_model(opset, nodes)
    later = [caller(model, newer) for newer in (opset13, opset21) if newer.version > opset]
    want = runner(model)(X)
    for outer in later:
        assert_same(runner(checked_model(outer))(X), want, 1e-5)


def test_an_operator_with_no_equivalent_is_refused_by_name():
    outer = caller(old_model(10, '["odd"] y = Resize(x, mixed)'), opset21)
    with refused("Resize node 'odd' of `old` is written for opset 10"):
        outer.to_model_proto()


def test_a_newer_model_raises_the_opset_of_the_script():
    exported = checked_model(caller(old_model(20, "y = Gelu(x)"), opset13))
    assert exported.opset_import[0].version == 20


def test_a_model_by_itself_keeps_its_opset():
    model = parse("(float[N,3,2] x) => (float[N,3,2] y) { y = Softmax(x) }", 9)
    exported = checked_model(from_onnx(model))
    assert (exported.opset_import[0].version, len(exported.graph.node)) == (9, 1)


def test_two_versions_of_the_classical_operators_in_one_model():
    def scaler(version, scale):
        model = parse(
            "(float[N,1] x) => (float[N,1] y) "
            f"{{ y = ai.onnx.ml.Scaler <offset = [1.0], scale = [{scale}]> (x) }}"
        )
        model.opset_import.add(domain="ai.onnx.ml", version=version)
        return model

    first, second = scaler(1, 2.0), scaler(3, 5.0)

    @script
    def outer(x: FLOAT["N", 1]):
        return first(second(first(x)))

    assert_same(outer.compile()(f32([[3]])), f32([[28]]))


def test_a_model_by_itself_goes_to_a_later_opset_if_asked():
    model = parse("(float[N,2,H,W] x) => (float[N,2,H,W] y) { y = Softmax(x) }", 9)
    exported = checked_model(from_onnx(model), opset_version=17)
    assert exported.opset_import[0].version == 17
    assert_same(runner(exported)(X), runner(model)(X))


@pytest.mark.parametrize("form", [lambda model: model, from_onnx])
def test_an_old_model_does_not_hold_back_a_script_that_names_no_opset(form):
    model = parse("(float[H,W] x) => (float[H,W] y) { y = Relu(x) }", 7)
    step = form(model)

    @script
    def outer(xs: FLOAT["T", "H", "W"]):
        return stack([step(x)[::2] for x in xs])

    check(outer, [((X[0],), np.maximum(X[0], 0)[:, ::2])])


def test_before_opset_7_only_unchanged_operators_are_taken():
    negation = from_onnx(parse("(bool[1] x) => (bool[1] y) { y = Not(x) }", 1))
    check(negation, [((np.array([True]),), np.array([False]))])
    with pytest.raises(Error, match="Add node giving 'y' of `g` is written for opset 6"):
        from_onnx(parse("(float[1] x) => (float[1] y) { y = Add(x, x) }", 6))
