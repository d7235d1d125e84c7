"""Each rule against onnxruntime, with random attributes and sizes that include 0 and 1."""

import itertools
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxscript_ext.errors import ShapeError
from onnxscript_ext.runtime.sessions import RunError, Session
from tests.shapes.oracle import check, make_feeds
from tests.support.models import parse

EXAMPLES = int(os.environ.get("SHAPE_EXAMPLES", "25"))
seeded = settings(max_examples=EXAMPLES)
GRID = [{"N": n, "M": m} for n, m in itertools.product([0, 1, 2, 3, 6, 7], [0, 1, 2, 5])]
FAR = [2**63 - 1, -(2**63), 2**31 - 1]
# `n` and `m` hold the sizes as vectors of one element.
SIZES = "n = Shape <end = 1> (x) m = Shape <start = 1> (x)"


def ints(name, *values, dtype="int64"):
    return (
        f"{name} = Constant <value = {dtype}[{len(values)}] {{{', '.join(map(str, values))}}}> ()\n"
    )


@st.composite
def integers(draw, name, depth=2):
    """Nodes that compute a vector of one integer from the sizes."""
    if depth == 0 or draw(st.integers(0, 3)) == 0:
        leaf = draw(st.sampled_from(["n", "m", "n", -3, -1, 0, 1, 2, 4]))
        return f"{name} = Identity ({leaf})\n" if isinstance(leaf, str) else ints(name, leaf)
    a, b = f"{name}a", f"{name}b"
    text = draw(integers(a, depth - 1))
    kind = draw(st.sampled_from(["Add", "Sub", "Mul", "Min", "Max", "divide", "unary", "where"]))
    if kind == "unary":
        return f"{text} {name} = {draw(st.sampled_from(['Neg', 'Abs']))} ({a})\n"
    if kind == "divide":
        operator = draw(st.sampled_from(["Div", "Mod", "Mod <fmod = 1>"]))
        return (
            f"{text} {ints(b, draw(st.sampled_from([2, 3, -2])))} {name} = {operator} ({a}, {b})\n"
        )
    text += draw(integers(b, depth - 1))
    if kind == "where":
        test = draw(st.sampled_from(["Less", "Equal", "GreaterOrEqual"]))
        arms = draw(st.sampled_from([f"{a}, {b}", f"{b}, {a}", f"n, {b}"]))
        return f"{text} {name}c = {test} ({a}, {b}) {name} = Where ({name}c, {arms})\n"
    return f"{text} {name} = {kind} ({a}, {b})\n"


def agree(inputs, nodes, opset=21, grid=GRID):
    """No claim is wrong, and a model is only refused if it runs for no size."""
    text = f"g ({inputs}) => (y) {{ {nodes} }}"
    model = parse(text, opset)
    try:
        check(model, grid)
    except ShapeError:
        for sizes in grid:
            assert not _runs(model, sizes)


def _runs(model, sizes):
    """An empty result does not count: for one, onnxruntime skips many checks."""
    try:
        return Session(model, threads=1, optimize=False).run(make_feeds(model, sizes))[0].size > 0
    except RunError:
        return False


@seeded
@given(integers("y", depth=3))
def test_arithmetic_on_sizes(nodes):
    agree("float[N,M] x", f"{SIZES} {nodes}")


@seeded
@given(integers("v"), st.sampled_from([2, 3, 5, 6, 9, 12, 13]), st.sampled_from([1, 50, 2**30]))
def test_casts_mind_overflow(nodes, to, scale):
    agree(
        "float[N,M] x",
        f"{SIZES} {nodes} {ints('k', scale)} w = Mul (v, k) c = Cast <to = {to}> (w)"
        " y = Cast <to = 7> (c)",
    )


@seeded
@given(
    integers("v"),
    st.sampled_from(["Mul", "Div", "Add"]),
    st.sampled_from([0.5, 2.0, 0.1, 3.0, -0.25]),
    st.sampled_from(["Floor", "Ceil", "Identity"]),
)
def test_sizes_computed_in_floats(nodes, operator, number, rounding):
    agree(
        "float[N,M] x",
        f"{SIZES} {nodes} {ints('k', number, dtype='float')} f = Cast <to = 1> (v)"
        f" w = {operator} (f, k) r = {rounding} (w) y = Cast <to = 7> (r)",
    )


def bound(name):
    return integers(name, depth=1) | st.sampled_from(FAR).map(lambda far: ints(name, far))


@seeded
@given(bound("s"), bound("e"), st.sampled_from([1, 1, 2, 3, -1, -2]))
def test_slice(start, end, step):
    agree(
        "float[N,M] x",
        f"{SIZES} {start} {end} {ints('z', 0)} {ints('k', step)} {ints('t', 5, 6, 7, 8)}"
        " u = Slice (t, s, e, z, k) y = Slice (x, s, e, z, k)",
    )


@seeded
@given(integers("s", 1), integers("e"), st.sampled_from([1, 2, -1, -3]))
def test_range(start, end, step):
    agree(
        "float[N,M] x",
        f"{SIZES} {start} {end} k = Constant <value_int = {step}> ()"
        " s0 = Squeeze (s) e0 = Squeeze (e) y = Range (s0, e0, k)",
    )


@seeded
@given(
    st.lists(
        st.sampled_from(["n", "m", "nm", "rest", "zero", "one", "two", "less"]),
        min_size=1,
        max_size=3,
    ),
    st.booleans(),
)
def test_reshape(target, literal_zero):
    agree(
        "float[N,M] x",
        f"{SIZES} {ints('rest', -1)} {ints('zero', 0)} {ints('one', 1)} {ints('two', 2)}"
        f" nm = Mul (n, m) less = Sub (n, one) t = Concat <axis = 0> ({', '.join(target)})"
        f" y = Reshape <allowzero = {int(literal_zero)}> (x, t)",
    )


shapes = st.lists(st.sampled_from(["N", "M", "1", "2"]), min_size=1, max_size=3).map(",".join)


@seeded
@given(
    shapes,
    shapes,
    st.sampled_from(
        [
            "y = Add (a, b)",
            "s = Mul (a, b) y = Sum (s, b, a)",
            "y = MatMul (a, b)",
            "y = Gemm <transB = 1> (a, b)",
            "y = Concat <axis = -1> (a, b)",
            "s = Shape (b) y = Expand (a, s)",
            "s = Shape (b) y = Tile (a, s)",
            "s = Shape (b) y = Reshape (a, s)",
            'y = Einsum <equation = "...i,...i->..."> (a, b)',
            "s = SequenceConstruct (a, b) y = ConcatFromSequence <axis = 0> (s)",
        ]
    ),
)
def test_two_operands(a, b, nodes):
    agree(f"float[{a}] a, float[{b}] b", nodes)


@seeded
@given(
    shapes,
    st.integers(-2, 2),
    st.sampled_from(
        [
            "y = Flatten <axis = AXIS> (x)",
            "y = Squeeze (x, axes)",
            "y = Squeeze (x)",
            "y = Unsqueeze (x, axes)",
            "y = ReduceSum <keepdims = 0> (x, axes)",
            "y = ArgMax <axis = AXIS> (x)",
            "y = Gather <axis = AXIS> (x, axes)",
            "y, z = Split <axis = AXIS, num_outputs = 2> (x)",
            "y, z, w = Split <axis = AXIS, num_outputs = 3> (x)",
            "y, z = TopK <axis = AXIS> (x, two)",
            "y, z, w = LayerNormalization <axis = AXIS> (x, x)",
            'y = Pad (x, pads, "", axes)',
            "y = NonZero (x)",
            "s = SplitToSequence <axis = AXIS, keepdims = 0> (x) y = SequenceLength (s)",
            "k = Squeeze (two) s = SplitToSequence <axis = AXIS> (x, k) y = SequenceLength (s)",
        ]
    ),
)
def test_along_an_axis(shape, axis, nodes):
    constants = ints("axes", axis) + ints("two", 2) + ints("pads", 2, -1)
    agree(f"float[{shape}] x", constants + nodes.replace("AXIS", str(axis)))


@seeded
@given(
    st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"]),
    st.integers(1, 4),
    st.integers(1, 3),
    st.integers(1, 2),
    st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID", (0, 0), (1, 1), (0, 1), (2, 0)]),
    st.booleans(),
)
def test_windows(operator, kernel, stride, dilation, padding, round_up):
    attributes = f"kernel_shape = [{kernel}], strides = [{stride}], dilations = [{dilation}], "
    attributes += (
        f'auto_pad = "{padding}"' if isinstance(padding, str) else f"pads = {list(padding)}"
    )
    if operator.endswith("Pool"):
        node = f"y = {operator} <{attributes}, ceil_mode = {int(round_up)}> (x)"
    else:
        node = f"y = {operator} <{attributes}> (x, w)"
    grid = [{"N": n} for n in range(10)]
    agree(f"float[1,1,N] x, float[1,1,{kernel}] w", node, grid=grid)


@pytest.mark.parametrize("scale", [0.5, 0.6, 0.7, 1 / 3, 1.5, 2, 2.1])
@pytest.mark.parametrize("size", ["N", 10])
def test_resize(scale, size):
    nodes = ints("scales", 1.0, float(scale), dtype="float") + 'y = Resize (x, "", scales)'
    agree(f"float[1,{size}] x", nodes, grid=[{"N": n} for n in range(1, 41)])
