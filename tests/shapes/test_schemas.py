"""No rule answers for an attribute, an input or a version of an operator that it does not know."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state

from onnxscript_ext import Error, ModelWarning, analyze_shapes, optimize, simplify
from onnxscript_ext.operators import schemas
from onnxscript_ext.shapes import proofs
from onnxscript_ext.shapes.op import RULES
from onnxscript_ext.shapes.rules.microsoft_signatures import SIGNATURES
from tests.support.arrays import floats
from tests.support.models import operator_counts, parse
from tests.support.sessions import run


@pytest.mark.parametrize("function", [analyze_shapes, simplify, optimize])
@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Transpose <Perm = [1, 0, 2]> (x)", "attribute 'Perm'.*did you mean 'perm'"),
        ("ReduceSum <axes = [0]> (x)", "attribute 'axes' at this opset"),
        ("Relu <alpha = 0.1> (x)", "there are no attributes"),
    ],
)
def test_an_attribute_that_the_schema_lacks_is_an_error(function, node, message):
    with pytest.raises(Error, match=message):
        function(parse(f"(float[2,3,4] x) => (float[] y) {{ y = {node} }}"))


def test_one_that_runtimes_ignore_is_a_warning():
    model = parse("(float[2,3] x, float[3] g) => (y) { y = LayerNormalization <eps = 1.0> (x, g) }")
    with pytest.warns(ModelWarning, match="attribute 'eps'"):
        assert analyze_shapes(model).types["y"] == "FLOAT[2,3]"


@pytest.mark.parametrize("node", ["Gelu <halve = 1> (x)", "Gelu (x, x)"])
def test_an_unknown_part_of_a_contrib_operator_gives_no_shape(node):
    model = parse(f"(float[2] x) => (int64[1] n) {{ y = com.microsoft.{node}  n = Shape (y) }}")
    with pytest.warns(ModelWarning, match="has the unknown (attribute 'halve'|input 1)"):
        assert "Shape" in operator_counts(simplify(model))


def test_each_contrib_rule_has_a_signature_that_onnxruntime_bears_out():
    assert set(SIGNATURES) == {name for domain, name in RULES if domain == "com.microsoft"}
    found = onnxruntime_pybind11_state.get_all_operator_schema()
    theirs = {schema.name: schema for schema in found if schema.domain == "com.microsoft"}
    for name, (inputs, attributes) in SIGNATURES.items():
        assert inputs <= len(theirs[name].inputs)
        assert set(attributes.split()) <= set(theirs[name].attributes)


@pytest.mark.parametrize(("sliding", "capacity", "total"), [(1, 4, 10), (1, 6, 3), (0, 4, 5)])
def test_the_size_of_a_cache(sliding, capacity, total):
    model = parse(f"""(float[1,1,16] q, float[1,1,8] k, float[1,1,{capacity},8] past, int32[1] n)
        => (keys) <int32 total = {{{total}}}> {{
        y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1,
            local_window_size = 4, sliding_window_cache = {sliding}> (q, k, k, past, past, n, total)
    }}""")
    feeds = {"q": floats(1, 1, 16), "k": floats(1, 1, 8), "past": floats(1, 1, capacity, 8)}
    (keys,) = run(model, {**feeds, "n": np.int32([total - 1])})
    assert analyze_shapes(model).types["keys"] == f"FLOAT[1,1,{keys.shape[2]},8]"


def test_a_version_that_no_rule_knows_is_left_alone(monkeypatch):
    model = parse("(float[2,3] x) => (float[2,3] y) { t = Transpose (x)  y = Transpose (t) }")
    assert "Transpose" not in operator_counts(simplify(model))
    monkeypatch.setattr(schemas, "NEWEST_STUDIED_OPSET", 20)
    monkeypatch.setattr(proofs, "_is_studied_at", proofs._is_studied_at.__wrapped__)  # Uncached.
    assert operator_counts(simplify(model)) == {"Transpose": 2}


@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        ((2, 3, 3), "t = Gemm (x, w)  y = BatchNormalization (t, s, b, b, s)"),
        ((2, 3, 3), "t = Transpose <perm = [0, 2, 1]> (x)  p = Gemm (t, w)  y = Add (p, b)"),
        *(
            (
                shape,
                f"""y = Scan (x) <num_scan_inputs = 1,
                    body = step (r) => (o) {{ o = Gemm <transA = {flag}> (r, w, b) }}>""",
            )
            for shape in [(3, 3), (3, 3, 3, 3)]
            for flag in (0, 1)
        ),
    ],
)
def test_a_gemm_of_opset_29_takes_any_rank(shape, nodes):
    weights = {"w": floats(3, 3), "s": np.float32([1, 2, 3]), "b": floats(3)}
    model = parse(f"(float{list(shape)} x) => (y) {{ {nodes} }}", 29, **weights)
    before, after = (
        ReferenceEvaluator(m).run(None, {"x": floats(*shape)})[0] for m in (model, optimize(model))
    )
    np.testing.assert_allclose(after, before, 1e-4, 1e-4, strict=True)
