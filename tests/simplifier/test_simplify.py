"""`simplify` as a whole: its arguments, random models, and damaged ones."""

import contextlib
import random

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnxscript_ext import Error, ShapeError, infer_shapes, optimize, simplify
from tests.simplifier.random_models import check_seed, random_model
from tests.support.arrays import floats
from tests.support.models import parse
from tests.support.sessions import plain_session

TEXT = "(float[B,2] x) => (float[B,2] y) { dead = Sin (x) a = Cast <to = 1> (x) y = Add (a, w) }"


def test_the_result_has_the_type_of_the_argument_which_is_left_alone():
    proto = parse(TEXT, w=floats(2))
    model = ir.from_proto(proto)
    before = str(model)
    assert isinstance(simplify(model, inputs={"x": [1, 2]}), ir.Model)
    assert isinstance(simplify(proto), onnx.ModelProto)
    assert str(model) == before


def test_the_report():
    report = []
    simplify(parse(TEXT, w=floats(2)), report=report)
    assert list(map(str, report)) == ["dead-node: Sin dead", "no-op: Cast a"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"inputs": {"X": [1, 2]}}, Error, "did you mean 'x'"),
        ({"inputs": {"x": [1, 3]}}, ShapeError, "Add"),
        ({"assume": ["b >= 1"]}, Error, "did you mean 'B'"),
        ({"report": True}, Error, "report must be a list"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        simplify(parse(TEXT, w=floats(2)), **options)


def test_the_items_of_a_sequence_may_differ_in_a_named_size():
    text = """(seq(float[N]) q) => (int64 y) { a = SequenceAt (q, i) b = SequenceAt (q, j)
        m = Size (a) n = Size (b) y = Sub (n, m) }"""
    result = simplify(parse(text, i=0, j=1))
    assert plain_session(result).run(None, {"q": [floats(2), floats(5)]}) == [3]


@pytest.mark.parametrize("rewrite", [simplify, optimize])
def test_a_formula_between_inputs_is_believed_only_from_the_user(rewrite):
    text = """(float[P] past, float["P + 1"] mask) => (int64 y) {
        m = Size (mask) p = Size (past) y = Sub (m, p) }"""
    result = rewrite(parse(text))
    assert plain_session(result).run(None, {"past": floats(2), "mask": floats(6)}) == [4]
    stated = rewrite(parse(text), inputs={"mask": ["P + 1"]})
    assert "Size" not in [node.op_type for node in stated.graph.node]


def test_a_call_keeps_the_place_of_an_output_that_it_omits():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        g (float[2] x) => (float[2] y) { y, "" = local.Both (x) }
        <domain: "local", opset_import: ["" : 21]>
        Both (a) => (b, c) { b = Neg (a) c = Abs (a) }""")
    for result in simplify(model), infer_shapes(model):
        assert np.array_equal(plain_session(result).run(None, {"x": floats(2)})[0], -floats(2))


def test_training_info_is_not_dropped():
    model = parse(TEXT, w=floats(2))
    model.training_info.add()
    with pytest.raises(Error, match="training_info"):
        simplify(model)


def test_random_models_keep_their_results():
    assert sum(map(check_seed, range(100))) > 400


def damage(model, generator):
    graphs = [model.graph, *(a.g for n in model.graph.node for a in n.attribute if a.g.node)]
    node = generator.choice(generator.choice(graphs).node)
    names = ["", *(name for other in model.graph.node for name in other.output)]
    names += [tensor.name for tensor in model.graph.initializer]
    number = generator.choice([-1, 0, 1, 3, -7, 2**31, 2**62, -(2**63)])
    kind = generator.randrange(7)
    if kind == 0 and node.input:
        node.input[generator.randrange(len(node.input))] = generator.choice(names)
    elif kind == 1:
        node.input.append(generator.choice(names))
    elif kind == 2:
        node.op_type = generator.choice(onnx.defs.get_all_schemas()).name
    elif kind == 3 and node.attribute:
        attribute = generator.choice(node.attribute)
        attribute.i = number
        attribute.ints[:1] = [number]
    elif kind == 4:
        model.opset_import[0].version = generator.choice([1, 6, 8, 9, 10, 11, 99, -1, 2**40])
    elif kind == 5 and node.input:
        del node.input[-1]
    elif integers := [t for t in model.graph.initializer if t.data_type == t.INT64]:
        generator.choice(integers).raw_data = number.to_bytes(8, "little", signed=True)


def test_damaged_models_get_an_answer_or_our_error():
    answers = 0
    for seed in range(150):
        damage(model := random_model(seed), random.Random(seed))
        with contextlib.suppress(Error):
            answers += bool(simplify(model))
    assert 25 < answers < 150
