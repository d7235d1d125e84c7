"""What onnx_ir has no place for, and the notes on a file's values, pass through every tool."""

import hashlib

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxscript_ext as ox
from tests.support.arrays import f32, floats, ints
from tests.support.comparing import assert_same
from tests.support.models import parse
from tests.support.sessions import default_session, run

REWRITERS = [ox.infer_shapes, ox.simplify, ox.optimize]
ZIP_MAP = """(float[N,2] x) => (int64[N] label, seq(map(int64, float)) odds) {
    label, scores = ai.onnx.ml.LinearClassifier <coefficients = [1.0, 2.0, 3.0, -4.0],
        intercepts = [0.0, 1.0], classlabels_ints = [3, 7]> (x)
    same = Identity(scores)  odds = ai.onnx.ml.ZipMap <classlabels_int64s = [3, 7]> (same) }"""
FROM_MAP = """(map(string, float) m) => (float[1,2] y) {
    v = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (m)  y = Neg(v) }"""


def as_scikit_learn_writes(text):
    """ONNX's parser gives a map's values the shape of a scalar, and exporters give them none."""
    model = parse(text)
    for value in [*model.graph.input, *model.graph.output]:
        type_ = value.type.sequence_type.elem_type if value.name == "odds" else value.type
        if type_.HasField("map_type"):
            type_.map_type.value_type.tensor_type.ClearField("shape")
    return model


def sparse_model(in_constant, coordinates=False):
    indices = np.array([[0, 1], [19, 18]]) if coordinates else ints(1, 398)
    parts = numpy_helper.from_array(f32([2, 3]), "w"), numpy_helper.from_array(indices)
    sparse = helper.make_sparse_tensor(*parts, [20, 20])
    model = parse("(float[20,20] x) => (float[20,20] y) { n = Neg(w)  y = Add(x, n) }")
    if in_constant:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    return model


@pytest.mark.parametrize("tool", REWRITERS)
@pytest.mark.parametrize(
    ("text", "feeds"), [(ZIP_MAP, {"x": floats(3, 2)}), (FROM_MAP, {"m": {"b": 2.0}})]
)
def test_map_types_are_kept(tool, text, feeds):
    model = as_scikit_learn_writes(text)
    before = model.SerializeToString()
    result = tool(model)
    assert model.SerializeToString() == before
    assert result.graph.input == model.graph.input
    assert [v.type for v in result.graph.output] == [v.type for v in model.graph.output]
    assert_same(*(tuple(default_session(m).run(None, feeds)) for m in (result, model)))


def test_a_file_with_maps_is_read_described_verified_and_written(tmp_path):
    model = as_scikit_learn_writes(ZIP_MAP)
    ox.save(model, tmp_path / "a.onnx")
    loaded = ox.load(tmp_path / "a.onnx")
    assert "ZipMap" in ox.draw(loaded).dot and "ZipMap" in ox.to_source(loaded)
    assert ox.profile(loaded, sizes={"N": 3}).macs == 12
    assert ox.verify(loaded, ox.simplify(loaded)) == 0
    ox.save(loaded, tmp_path / "b.onnx")
    assert onnx.load(tmp_path / "b.onnx").graph.output == model.graph.output


def test_a_map_input_is_described_and_needs_feeds():
    model = as_scikit_learn_writes(FROM_MAP)
    assert "DictVectorizer" in ox.draw(model).dot and "DictVectorizer" in ox.to_source(model)
    assert ox.verify(model, ox.simplify(model), {"m": {"a": 1.0}}) == 0
    with pytest.raises(ox.Error, match="cannot make up a value for input 'm'"):
        ox.verify(model)


@pytest.mark.parametrize("tool", REWRITERS)
@pytest.mark.parametrize("in_constant", [False, True])
def test_sparse_tensors_stay_sparse(tool, in_constant):
    model, feeds = sparse_model(in_constant, coordinates=in_constant), {"x": floats(20, 20)}
    result = tool(model)
    assert result.ByteSize() < 400
    onnx.checker.check_model(result, full_check=in_constant)
    assert_same(run(result, feeds), run(model, feeds))


@pytest.mark.parametrize("in_constant", [False, True])
def test_a_sparse_tensor_is_described_and_saved(in_constant, tmp_path):
    model = sparse_model(in_constant)
    assert "Neg" in ox.draw(model).dot and "def g" in ox.to_source(model)
    assert ox.profile(model).parameters == 400
    ox.save(model, tmp_path / "m.onnx", external_data=True)
    assert [(file.name, file.stat().st_size < 400) for file in tmp_path.iterdir()] == [
        ("m.onnx", True)
    ]


@pytest.mark.parametrize(("size", "message"), [(2, "is damaged"), (2**40, "too large")])
def test_a_bad_sparse_tensor_is_refused(size, message):
    model = sparse_model(in_constant=False)
    model.graph.sparse_initializer[0].dims[0] = size
    with pytest.raises(ox.Error, match=message):
        ox.simplify(model)


@pytest.mark.parametrize("tool", REWRITERS)
@pytest.mark.parametrize("inputs", [None, {"x": [2, 3]}])
def test_denotations_and_notes_on_quantisation_are_kept(tool, inputs):
    model = parse("""(float[B,3] x) => (float[B,3] y) <float scale = {0.5}, float h = {0.5},
        float[B,3] r> { r = Mul(x, h)  y = Neg(r) }""")
    for value in *model.graph.input, *model.graph.output, *model.graph.value_info:
        value.type.denotation = "TENSOR"
        for dim in value.type.tensor_type.shape.dim[:1]:
            dim.denotation = "DATA_BATCH"
    note = model.graph.quantization_annotation.add(tensor_name="r")
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    graph = tool(model, inputs=inputs).graph
    assert list(graph.quantization_annotation) == [note]
    assert "scale" in [weight.name for weight in graph.initializer]
    types = [value.type for value in (*graph.input, *graph.output, *graph.value_info)]
    found = [(type_.denotation, type_.tensor_type.shape.dim[0].denotation) for type_ in types]
    assert found == [("TENSOR", "DATA_BATCH")] * 3


@pytest.mark.parametrize("tool", REWRITERS)
def test_the_annotation_of_an_unknown_operator_is_kept(tool):
    model = parse("(float[B,3] x) => (float[B,6] y) <float[B,6] t> { t = custom.F(x) y = Neg(t) }")
    assert tool(model).graph.value_info == model.graph.value_info


def test_the_checksum_of_a_data_file_stays_true(tmp_path):
    def checksums(model):
        (weight,) = model.graph.initializer
        assert "onnxscript_ext.sha1" not in [entry.key for entry in weight.metadata_props]
        return [entry.value for entry in weight.external_data if entry.key == "checksum"]

    model = parse("(float[400] x) => (float[400] y) { y = Add(x, w) }", w=floats(400))
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="a.bin")
    digest = hashlib.sha1((tmp_path / "a.bin").read_bytes()).hexdigest()
    model.graph.initializer[0].external_data.add(key="checksum", value=digest)
    (tmp_path / "a.onnx").write_bytes(model.SerializeToString())
    assert [checksums(tool(model)) for tool in REWRITERS] == [[digest]] * 3

    ox.save(ox.simplify(ox.load(tmp_path / "a.onnx")), tmp_path / "b.onnx")
    written = hashlib.sha1((tmp_path / "b.onnx.data").read_bytes()).hexdigest()
    assert checksums(onnx.load(tmp_path / "b.onnx", load_external_data=False)) == [written]
    ox.save(ox.load(tmp_path / "a.onnx"), tmp_path / "c.onnx", external_data=False)
    assert checksums(onnx.load(tmp_path / "c.onnx")) == []
