"""The rules for ``ai.onnx.ml`` and for onnxruntime's quantised operators, against real runs."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from onnxscript_ext import analyze_shapes, profile
from onnxscript_ext.reports.profiling import macs
from onnxscript_ext.shapes.op import RULES
from tests.support.arrays import f32, floats, ints
from tests.support.models import parse
from tests.support.sessions import run

TREE = """nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0],
    nodes_values = [0.0, 0.0, 0.0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0]"""
LEAVES = "{0}_treeids = [0, 0], {0}_nodeids = [1, 2], {0}_ids = [0, 1], {0}_weights = [1.0, 2.0]"


def numbers(count):
    return str([0.5] * count)


def support_vectors(classes, probabilities=False):
    pairs = classes * (classes - 1) // 2
    odds = f", prob_a = {numbers(pairs)}, prob_b = {numbers(pairs)}" * probabilities
    return f"""y, z = ai.onnx.ml.SVMClassifier <classlabels_ints = {list(range(classes))},
        vectors_per_class = {[1] * classes}, support_vectors = {numbers(2 * classes)},
        coefficients = {numbers(classes * (classes - 1))}, rho = {numbers(pairs)},
        kernel_type = "RBF", kernel_params = {numbers(3)}{odds}> (x)"""


CLASSICAL = [
    "y = ai.onnx.ml.Scaler <offset = [0.0], scale = [2.0]> (x)",
    'y = ai.onnx.ml.Normalizer <norm = "L1"> (x)',
    "y = ai.onnx.ml.Binarizer (x)",
    "y = ai.onnx.ml.Imputer <imputed_value_floats = [1.0]> (x)",
    f"y = ai.onnx.ml.LinearRegressor <coefficients = {numbers(6)}, targets = 3> (x)",
    f"""y = ai.onnx.ml.SVMRegressor <coefficients = {numbers(2)}, rho = [0.0], n_supports = 0,
        kernel_params = {numbers(3)}> (x)""",
    f"y = ai.onnx.ml.TreeEnsembleRegressor <{TREE}, {LEAVES.format('target')}, n_targets = 3> (x)",
    f"""y, z = ai.onnx.ml.TreeEnsembleClassifier <{TREE}, {LEAVES.format("class")},
        classlabels_strings = ["a", "b", "c"]> (x)""",
    f"""y, z = ai.onnx.ml.LinearClassifier <coefficients = {numbers(2)}, intercepts = [0.0],
        classlabels_ints = [0, 1]> (x)""",
    f"""y, z = ai.onnx.ml.LinearClassifier <coefficients = {numbers(6)}, intercepts = {numbers(3)},
        classlabels_strings = ["a", "b", "c"]> (x)""",
    support_vectors(2),
    support_vectors(4),
    support_vectors(4, probabilities=True),
    "y = ai.onnx.ml.ArrayFeatureExtractor (x, picks)",
    "y = ai.onnx.ml.FeatureVectorizer <inputdimensions = [2, 2]> (x, x)",
    "y = ai.onnx.ml.OneHotEncoder <cats_int64s = [0, 1, 2]> (x)",
]
X = "x, s, o"
QUANTIZED = [
    (f"QLinearAdd ({X}, row, s, o, s, o)", 0),
    (f"QLinearMul (row, s, o, {X}, s, o)", 0),
    (f"QLinearSigmoid ({X}, s, o)", 0),
    (f"QLinearLeakyRelu ({X}, s, o)", 0),
    (f"QLinearSoftmax <opset = 13> ({X}, s, o)", 0),
    (f"QLinearWhere (yes, {X}, {X}, s, o)", 0),
    (f"QLinearConcat <axis = 2> (s, o, {X}, {X})", 0),
    (f"QLinearGlobalAveragePool ({X}, s, o)", 0),
    (f"QLinearGlobalAveragePool <channels_last = 1> ({X}, s, o)", 0),
    (f"QLinearAveragePool <kernel_shape = [2, 2], strides = [2, 2]> ({X}, s, o)", 0),
    (f"QLinearAveragePool <kernel_shape = [2, 3], channels_last = 1> ({X}, s, o)", 0),
    ("NhwcMaxPool <kernel_shape = [2, 3]> (x)", 0),
    (f"QLinearConv <channels_last = 1> ({X}, filters, s, o, s, o)", 3 * 2 * 5 * 7 * 4),
    ("QGemm <transB = 1> (matrix, s, o, matrix, s, o)", 2 * 2 * 4),
    ('QGemm <transA = 1> (matrix, s, o, matrix, s, o, "", s, o)', 4 * 4 * 2),
]


def check_types(text, feeds, symbols, **weights):
    """Each output's inferred type is that of a real run. Gives the model."""
    model = parse(text, **weights)
    types = analyze_shapes(model).types
    for value, array in zip(model.graph.output, run(model, feeds), strict=True):
        dtype = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(array.dtype))
        sizes = ",".join(str(symbols.get(size, size)) for size in array.shape)
        assert types[value.name] == f"{dtype}[{sizes}]"
    return model


@pytest.mark.parametrize("node", CLASSICAL, ids=lambda node: node.split(".")[3].split()[0])
@pytest.mark.parametrize("shape", [(5, 2), (2,)])
def test_classical_operators(node, shape):
    text = f"(float[{'N,2' if shape[1:] else 2}] x) => ({node.split(' =')[0]}) {{ {node} }}"
    check_types(text, {"x": floats(*shape)}, {5: "N"}, picks=ints(1, 0, 1))


@pytest.mark.parametrize(("node", "count"), QUANTIZED)
def test_quantised_operators(node, count):
    weights = {"s": f32(0.1), "o": np.uint8(0), "yes": np.ones((5, 4), bool)}
    shapes = {"row": 4, "matrix": (2, 4), "filters": (7, 4, 1, 1)}
    weights |= {name: np.ones(shape, np.uint8) for name, shape in shapes.items()}
    text = f"(uint8[3,2,5,4] x) => (y) {{ y = com.microsoft.{node} }}"
    model = check_types(text, {"x": np.ones((3, 2, 5, 4), np.uint8)}, {}, **weights)
    assert profile(model).macs == count


def test_a_quantised_lstm():
    text = """(float[T,2,3] x) => (y, h) { y, h = com.microsoft.DynamicQuantizeLSTM
        <hidden_size = 4> (x, w, r, "", "", "", "", "", s, o, s, o) }"""
    weights = {"w": np.ones((1, 3, 16), np.uint8), "r": np.ones((1, 4, 16), np.uint8)}
    weights |= {"s": f32([0.1]), "o": np.zeros(1, np.uint8)}
    model = check_types(text, {"x": floats(5, 2, 3)}, {5: "T"}, **weights)
    assert profile(model, sizes={"T": 5}).macs == 5 * 2 * (3 + 4) * 16


def test_each_token_counts_for_its_own_experts():
    text = """(float[5,4] x, float[5,3] votes) => (y) {
        y = com.microsoft.MoE <k = 2> (x, votes, up, "", down) }"""
    model = parse(text, up=floats(3, 6, 4), down=floats(3, 4, 6))
    assert profile(model).macs == 5 * 2 * (4 * 6 + 6 * 4)


def test_each_operator_of_another_domain_that_has_a_shape_has_a_count():
    assert not [
        key for key in RULES if key[0] in macs._BY_DOMAIN and key[1] not in macs._BY_DOMAIN[key[0]]
    ]
