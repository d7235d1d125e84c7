"""Operators of signals, images and transformers: exact, and true in onnxruntime."""

import numpy as np
import pytest

from onnxscript_ext import simplify
from onnxscript_ext.shapes import infer_shapes
from tests.shapes.oracle import check, shapes
from tests.support.models import parse
from tests.support.sessions import runner

X = "float[B,S,16] x"
MS = "com.microsoft."


def sizes(name, *values, dtype="int64"):
    shape = f"[{len(values)}]" if len(values) > 1 else ""
    return f"{name} = Constant <value = {dtype}{shape} {{{', '.join(map(str, values))}}}> ()\n"


# The inputs, the nodes and the shape of `y`.
CASES = [
    (f"{X}, float[16] b", f"h = {MS}BiasGelu (x, b) y = {MS}QuickGelu (h)", ["B", "S", 16]),
    (f"{X}, float[16] g", f"y = {MS}SkipLayerNormalization (x, x, g)", ["B", "S", 16]),
    (f"{X}, float[16] g", "y = SimplifiedLayerNormalization (x, g)", ["B", "S", 16]),
    (X, f"y = {MS}FusedMatMul <transB = 1> (x, x)", ["B", "S", "S"]),
    (
        X,
        f"y = {MS}FusedMatMul <transA = 1, transBatchA = 1, transBatchB = 1> (x, x)",
        ["S", 16, 16],
    ),
    (
        f"{X}, uint8[6,1,8] w, float[6] k",
        f"y = {MS}MatMulNBits <K = 16, N = 6, bits = 4, block_size = 16> (x, w, k)",
        ["B", "S", 6],
    ),
    (
        f"{X}, uint8[16,6] w, float k",
        f"y = {MS}DynamicQuantizeMatMul (x, w, k)",
        ["B", "S", 6],
    ),
    (
        "uint8[9,16] w, int64[B,S] i, float[9,2] k",
        f"y = {MS}GatherBlockQuantized <block_size = 16> (w, i, k)",
        ["B", "S", 32],
    ),
    (
        "int32[B,S] i, float[9,16] w, float[16] g",
        f'y, m = {MS}EmbedLayerNormalization (i, "", w, w, "", g, g)',
        ["B", "S", 16],
    ),
    (
        f"{X}, float[16,24] w, float[24] b, float[2,B,2,P,4] p",
        f'h, y = {MS}Attention <num_heads = 2> (x, w, b, "", p)',
        [2, "B", 2, "P + S", 4],
    ),
    (
        f"{X}, float[B,2,P,8] p",
        f'h, k, y = {MS}MultiHeadAttention <num_heads = 2> (x, x, x, "", "", "", p, p)',
        ["B", 2, "P + S", 8],
    ),
    (
        'float[1,S,32] x, float[1,1,P,8] p, float["P + S"] mask',
        f"""{sizes("one", 1, dtype="int32")} n = Shape (mask) total = Cast <to = 6> (n)
        last = Sub (total, one)
        h, k, y = {MS}GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
            (x, "", "", p, p, last, total)""",
        [1, 1, "P + S", 8],
    ),
    (
        f"{X}, float[B,2,P,8] p",
        'h, k, y = Attention <q_num_heads = 2, kv_num_heads = 2> (x, x, x, "", p, p)',
        ["B", 2, "P + S", 8],
    ),
    (
        f"{X}, float[2,12,16] w, float[2,12,3] r",
        'y, h = LSTM <hidden_size = 3, direction = "bidirectional"> (x, w, r)',
        ["B", 2, "S", 3],
    ),
    ("float[B,S,1] x", f'{sizes("k", 2)} y = STFT (x, k, "", k)', ["B", "S//2", 2, 2]),
    ("float[B,S,1] x", "y = DFT <onesided = 1> (x)", ["B", "S//2 + 1", 2]),
    ("float[S] x", "n = Size (x) y = HannWindow (n)", ["S"]),
    ("float[B,8,S,P] x", "y = DepthToSpace <blocksize = 2> (x)", ["B", 2, "2*S", "2*P"]),
    ("int64[B] i, float[S] x, float[2] v", "n = Size (x) y = OneHot (i, n, v)", ["B", "S"]),
    (f"{X}, int64[P,2] i", "y = GatherND (x, i)", ["P", 16]),
    (X, "y = GlobalAveragePool (x)", ["B", "S", 1]),
    (
        "float[B,2,3] t, float[B,1,S,P] x",
        "s = Shape (x) g = AffineGrid (t, s) y = GridSample (x, g)",
        ["B", 1, "S", "P"],
    ),
]


@pytest.mark.parametrize(("inputs", "nodes", "expected"), CASES, ids=range(len(CASES)))
def test_exact_and_true(inputs, nodes, expected):
    model = parse(f"g ({inputs}) => (float[] y) {{ {nodes} }}", opset=23)
    assert shapes(infer_shapes(model))["y"] == expected
    assert check(model, [{"B": 2, "S": 5, "P": 3}]) == 1


@pytest.mark.parametrize("op_type", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_onnxruntimes_normalization_has_the_dtype_of_its_scale(op_type):
    nodes = f"h = {op_type} (x, g)  y = Cast <to = 10> (h)"
    model = parse(f"(float16[1,4] x, float[4] g) => (float16[1,4] y) {{ {nodes} }}", opset=16)
    feeds = np.array([[1, 2, 4, 8]], np.float16), np.ones(4, np.float32)
    got, want = runner(simplify(model))(*feeds), runner(model)(*feeds)
    np.testing.assert_array_equal(got, want, strict=True)
