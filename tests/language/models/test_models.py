"""Existing models as scripts, callees, steps and bodies."""

import inspect
import pickle

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnxscript import FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import ConversionError, Error, from_onnx, load, save, scan, script, stack
from tests.support.arrays import f32, floats, i64
from tests.support.comparing import assert_same
from tests.support.models import operators, parse, shapes_of
from tests.support.scripts import check, check_compiled, checked_model, refused
from tests.support.sessions import runner

H, X = floats(3, 2), floats(4, 3, 2, seed=1)
SUMS = H + np.cumsum(X * f32([2, 3]), 0)


def cell(weight=(2, 3)):
    return parse(
        """cell (float[B,2] h, float[B,2] x) => (float[B,2] new, float[B,2] y) {
            a = Mul(x, w)  new = Add(h, a)  y = local.Flip(new) }
        <domain: "local", opset_import: ["" : 11]> Flip (a) => (b) { b = Neg(a) }""",
        11,
        w=f32(weight),
    )


def layers():
    return parse(
        """layers (float[B,20] x, float[B,20] z) => (float[B,20] y) {
            product = MatMul(x, w)  hidden = Relu(product)  y = Add(hidden, z) }""",
        w=floats(20, 20),
    )


@pytest.mark.parametrize("form", [lambda m: m, ir.from_proto, from_onnx])
def test_a_model_is_a_step_a_body_and_a_callee(form):
    @script
    def stepped(step, h: FLOAT["B", 2], X: FLOAT["T", "B", 2]):
        return scan(step, h, X)[1]

    @script
    def scanned(step, h: FLOAT["B", 2], X: FLOAT["T", "B", 2]):
        _, Y = op.Scan(h, X, body=step, num_scan_inputs=1)
        return Y

    @script
    def called(step, h: FLOAT["B", 2], X: FLOAT["T", "B", 2]):
        for x in X:
            h, _ = step(x=x, h=h)
        return h

    for outer, want in (stepped, -SUMS), (scanned, -SUMS), (called, SUMS[-1]):
        check(outer.specialize(step=form(cell())), [((H, X), want)])
    assert_same(scan(form(cell()), H, X)[1], -SUMS)


def test_names_that_clash_stay_apart_and_a_weight_is_stored_once():
    first, second = from_onnx(cell()), from_onnx(cell((5, 7)))

    @script
    def outer(h: FLOAT["B", 2], a: FLOAT["N", 2]):
        return second(first(h, h)[0], h)[0], first(a, a)[0]

    model = check(outer, [((H, X[0, :2]), (H * f32([8, 11]), X[0, :2] * f32([3, 4])))])
    assert len(model.graph.initializer) == 2
    assert list(shapes_of(model.graph.output).values()) == ["B,2", "N,2"]


def test_by_itself_a_model_keeps_its_names_and_metadata():
    model = parse("""(float[batch,2] "past.0.key", float[batch,2] "in") => (float[batch,2] "new.0")
        { "new.0" = Add("past.0.key", "in") }""")
    model.doc_string = "Adds."
    model.metadata_props.add(key="author", value="me")
    function = from_onnx(model)
    exported = checked_model(function)
    assert shapes_of(exported.graph.input) == {"past.0.key": "batch,2", "in": "batch,2"}
    assert shapes_of(exported.graph.output) == {"new.0": "batch,2"}
    assert (exported.doc_string, exported.metadata_props) == ("Adds.", model.metadata_props)
    for call in function, function.compile(), function.compile(optimize=True):
        assert_same(call(**{"in": H[:1], "past.0.key": H}), H + H[:1])  # `batch` is only a claim.


def test_a_symbol_that_two_inputs_share_proves_nothing():
    model = parse("(float[n] a, float[n] b) => (int64[1] size) { size = Shape(b) }")
    assert_same(from_onnx(model).compile(optimize=True)(floats(2), floats(5)), i64([5]))


def test_control_flow_is_kept_as_it_is():
    model = parse("""(float[N,1] x, bool flat, int64 n) => (float[?] y) {
        picked = If(flat) <then_branch = t () => (float[?] a) { a = Squeeze(x, one) },
                           else_branch = e () => (float[?,1] b) { b = Neg(x) }>
        start = Reshape(picked, all)
        y = Loop(n, "", start) <body = b (int64 i, bool c, float[?] s) => (bool go, float[?] t) {
            go = Identity(c)  t = Concat <axis = 0> (s, start) }> }""",
        one=i64([1]), all=i64([-1]),
    )  # fmt: skip
    x = f32([[1], [2]])
    pairs = [((x, True, 1), f32([1, 2, 1, 2])), ((x, False, 0), f32([-1, -2]))]
    check(from_onnx(model), pairs)
    frozen = check(from_onnx(model).specialize(flat=False), [((x, 1), f32([-1, -2, -1, -2]))])
    assert operators(frozen, nested=False) == ["Neg", "Reshape", "Loop"]


@pytest.mark.parametrize("dtype", [ir.DataType.INT8, ir.DataType.INT4])
def test_contrib_operators_and_quantised_weights_in_a_loop(dtype):
    model = parse(
        """(float[B,2] x) => (float[B,50] y) {
            w = DequantizeLinear(q, scale)  p = MatMul(x, w)  y = com.microsoft.Gelu(p) }""",
        q=(np.arange(100) % 13 - 6).reshape(2, 50).astype(dtype.numpy()),
        scale=f32(0.1),
    )

    @script
    def step(x):
        return model(x)

    @script
    def outer(X: FLOAT["T", "B", 2]):
        return stack([step(x) for x in X])

    want = np.stack([runner(model)(x)[0] for x in X])
    for exported in outer.to_model_proto(), outer.to_model_proto(optimize=True):
        assert_same(runner(exported)(X), want, 1e-2)  # A merged product rounds `x` to 8 bits.
        assert dtype in [weight.data_type for weight in exported.graph.initializer]


def test_cutting():
    model, x, w = layers(), floats(3, 20, seed=1), floats(20, 20)
    head = check(from_onnx(model, outputs=["hidden"]), [((x,), np.maximum(x @ w, 0))])
    assert shapes_of([*head.graph.input, *head.graph.output]) == {"x": "B,20", "hidden": "B,20"}
    tail = check(from_onnx(model, inputs=["product"]), [((x, x), np.maximum(x, 0) + x)])
    assert [value.name for value in tail.graph.input] == ["product", "z"]
    assert not tail.graph.initializer
    free = from_onnx(model, inputs=["w"], outputs=["product", "w"])
    check(free, [((w.T, x), (x @ w.T, w.T))])
    assert model == layers()


def test_cutting_at_one_output_of_a_node_that_is_still_needed():
    model = parse("""(float[4] x) => (float[2] y) {
        a, b = Split <num_outputs = 2> (x)  y = Sub(a, b) }""")
    check(from_onnx(model, inputs=["a"]), [((f32([9, 9]), f32([1, 2, 3, 4])), f32([6, 5]))])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": ["hiden"]}, "no value 'hiden'.*hidden"),
        ({"inputs": ["x", "x"]}, "twice"),
        ({"outputs": []}, "no output"),
        ({"inputs": {"x": [1, 20]}}, "list of the names"),
    ],
)
def test_a_wrong_cut_is_refused(options, words):
    with pytest.raises(Error, match=words):
        from_onnx(layers(), **options)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"h": H}, "missing a required argument: 'x'"),
        ({"h": H, "x": H, "y": H}, "unexpected keyword argument 'y'"),
        ({"h": H, "x": H.astype(np.float64)}, r"`x` of `cell` must be FLOAT\[B,2\], but is DOUBLE"),
        ({"h": H, "x": X}, r"`x` of `cell` must be FLOAT\[B,2\], but is FLOAT\[4,3,2\]"),
        ({"h": H.T, "x": H}, r"`h` of `cell` must be FLOAT\[B,2\]"),
        ({"h": None, "x": H}, "but is None"),
    ],
)
def test_a_wrong_input_is_named_with_what_the_model_takes(arguments, words):
    with pytest.raises(ConversionError, match=words) as caught:
        from_onnx(cell())(**arguments)
    assert "`cell` takes (h: FLOAT[B,2], x: FLOAT[B,2])" in str(caught.value)


def test_a_wrong_input_in_an_export_is_refused_at_the_call():
    step = cell()

    @script
    def outer(h: FLOAT["B", 2], x: INT64["B", 2]):
        return step(h, x)  # <- here

    with refused("`x` of `cell` must be FLOAT"):
        outer.to_model_proto()


def test_external_weights_are_not_read_and_are_stored_once(tmp_path, monkeypatch):
    save(layers(), path := tmp_path / "layers.onnx", external_data=True)
    first, second, bare = from_onnx(path), from_onnx(path), load(path)

    @script
    def outer(x: FLOAT["B", 20]):
        return bare(second(first(x, x), x), x)

    with monkeypatch.context() as patch:
        patch.setattr(ir.ExternalTensor, "_load", lambda self: pytest.fail("it was read"))
        (weight,) = outer.to_ir().graph.initializers.values()
    assert isinstance(weight.const_value, ir.ExternalTensor)

    x = want = floats(3, 20, seed=1)
    for _ in range(3):
        want = np.maximum(want @ floats(20, 20), 0) + x
    check_compiled(outer, (x,), want, 1e-4)
    assert_same(runner(outer.to_model_proto())(x), want, 1e-4)
    outer.save(tmp_path / "outer.onnx")
    assert (tmp_path / "outer.onnx.data").stat().st_size == 20 * 20 * 4
    assert_same(from_onnx(tmp_path / "outer.onnx")(x), want, 1e-4)
    with pytest.raises(Error, match="path of its file"):
        from_onnx(onnx.load(path, load_external_data=False))


def test_a_later_change_to_the_proto_does_not_reach_the_script():
    model, x = layers(), floats(3, 20)
    function, (want,) = from_onnx(model), runner(model)(x, x)
    model.graph.initializer[0].raw_data = bytes(1600)
    check(function, [((x, x), want)])


def test_the_rank_of_an_unknown_operator_is_the_files_and_is_checked():
    model = parse("(float[N,2] x) => (float[N,2] y) { y = custom.Mystery(x) }")

    @script
    def outer(x: FLOAT["N", 2]):
        y = model(x)
        return y * y.ndim

    assert len(outer.to_model_proto().graph.output[0].type.tensor_type.shape.dim) == 2
    assert "Reshape" in operators(outer.to_model_proto())
    assert operators(from_onnx(model).to_model_proto()) == ["Mystery"]


def test_a_model_is_pickled_with_its_weights(tmp_path):
    save(layers(), path := tmp_path / "layers.onnx", external_data=True)
    x = floats(3, 20)
    data = pickle.dumps(from_onnx(path).specialize(z=x))
    (tmp_path / "layers.onnx.data").unlink()
    check(pickle.loads(data), [((x,), runner(layers())(x, x)[0])])


def test_a_parameter_may_have_any_name():
    """`language/models/function.py` sets a private field of `inspect.Parameter` for this."""
    function = from_onnx(parse('(float self, float "a.0") => (float y) { y = Sub(self, "a.0") }'))
    assert str(inspect.signature(function)) == "(self, a.0)"
    for call in function, function.compile():
        assert call(**{"a.0": 1, "self": 3}) == 2


def test_a_map_is_returned_as_dicts():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
        odds (float[B,2] x) => (float[B,2] y, seq(map(int64, float)) odds) {
            y = Neg(x)  odds = ai.onnx.ml.ZipMap <classlabels_int64s = [3, 7]> (x) }"""
    )
    classify, x = from_onnx(model), f32([[1, 2]])
    for call in (classify, classify.compile()):
        assert call(x)[1] == [{3: 1, 7: 2}]
    first = script(lambda x: classify(x)[0]).specialize(FLOAT["B", 2])
    assert first(x).tolist() == first.compile()(x).tolist() == [[-1, -2]]
