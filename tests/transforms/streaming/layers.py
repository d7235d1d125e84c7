"""Random stacks and branches of layers, each from ``[B, 2, T]`` to ``[B, 2, some length]``."""

import numpy as np
from hypothesis import strategies as st

from tests.support.models import parse

END = 2**62


class Network:
    """Writes a model in ONNX's text, with choices that Hypothesis makes."""

    def __init__(self, draw):
        self.draw, self.lines, self.weights = draw, [], {}
        self.rng = np.random.default_rng(0)

    def number(self, low, high):
        return self.draw(st.integers(low, high))

    def choice(self, *options):
        return self.draw(st.sampled_from(options))

    def constant(self, value):
        name = f"c{len(self.weights)}"
        self.weights[name] = np.asarray(value)
        return name

    def weight(self, *shape):
        return self.constant(self.rng.normal(0, 0.4, shape).astype(np.float32))

    def op(self, op_type, *inputs, **attributes):
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        listed = ", ".join(f"{k} = {v!r}".replace("'", '"') for k, v in attributes.items())
        result = f"v{len(self.lines)}"
        self.lines.append(f"{result} = {op_type} {listed and f'<{listed}>'} ({', '.join(names)})")
        return result

    def length(self, x):
        return self.op("Gather", self.op("Shape", x), 2)

    def model(self, result):
        body = "\n".join([*self.lines, f"y = Identity({result})"])
        return parse(f"(float[B,2,T] x) => (float[B,2,N] y) {{ {body} }}", 19, 9, **self.weights)


def conv(net, x, keeps_length=False):
    size, dilation, group = net.number(1, 4), net.number(1, 3), net.choice(1, 2)
    reach = dilation * (size - 1)
    before = net.number(0, reach)
    after, stride = (reach - before, 1) if keeps_length else (net.number(0, 4), net.number(1, 3))
    how = {"strides": [stride], "dilations": [dilation], "group": group, "pads": [before, after]}
    return net.op("Conv", x, net.weight(2, 2 // group, size), net.weight(2), **how)


def same_conv(net, x):
    return conv(net, x, keeps_length=True)


def dense_transposed(net, x):
    stride = net.number(1, 3)
    size = stride + net.number(0, 3)
    before = net.number(0, size - stride)
    how = {"strides": [stride], "pads": [before, size - stride - before]}
    return net.op("ConvTranspose", x, net.weight(2, 2, size), net.weight(2), **how)


def transposed(net, x):
    size, stride = net.number(1, 4), net.number(1, 3)
    how = {"strides": [stride], "dilations": [net.number(1, 2)]}
    how |= {"pads": [net.number(0, 2), net.number(0, 2)]}
    how |= {"output_padding": [net.number(0, stride - 1)]}
    return net.op("ConvTranspose", x, net.weight(2, 2, size), net.weight(2), **how)


def dense_strided(net, x):
    stride = net.number(2, 3)
    size = stride + net.number(0, 2)
    before = net.number(0, size - stride)
    how = {"strides": [stride], "pads": [before, size - stride - before]}
    return net.op("Conv", x, net.weight(2, 2, size), net.weight(2), **how)


def pool(net, x):
    size, kind = net.number(2, 4), net.choice("MaxPool", "AveragePool", "LpPool")
    how = {"kernel_shape": [size], "strides": [net.number(1, size)]}
    how |= {"pads": [net.number(0, size // 2), net.number(0, size // 2)]}
    if kind != "LpPool":
        how["ceil_mode"] = net.number(0, 1)
    if kind == "AveragePool":
        how["count_include_pad"] = net.number(0, 1)
    return net.op(kind, x, **how)


def resize(net, x):
    mode = net.choice("nearest", "linear")
    factor = net.choice(2, 3, 0.5)
    how = {"coordinate_transformation_mode": net.choice("asymmetric", "half_pixel"), "mode": mode}
    how["nearest_mode"] = net.choice("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    return net.op("Resize", x, "", np.array([1, 1, factor], np.float32), **how)


def interpolated(net, x):
    """Linear interpolation, spelt out as PyTorch's exporter does."""
    factor, half = net.choice(2, 4), np.float32(0.5)
    positions = net.op("Cast", net.op("Range", 0, net.op("Mul", net.length(x), factor), 1), to=1)
    centres = net.op("Mul", net.op("Add", positions, half), np.float32(1 / factor))
    places = net.op("Clip", net.op("Sub", centres, half), np.float32(0))
    left = net.op("Cast", places, to=7)
    right = net.op("Clip", net.op("Add", left, 1), "", net.op("Sub", net.length(x), 1))
    share = net.op("Sub", places, net.op("Cast", left, to=1))
    a, b = (net.op("Gather", x, indices, axis=2) for indices in (left, right))
    return net.op("Add", a, net.op("Mul", net.op("Sub", b, a), share))


def framed(net, x):
    size = net.number(1, 4)
    starts = net.op("Range", 0, net.op("Sub", net.length(x), size - 1), net.number(1, 3))
    indices = net.op("Add", net.op("Unsqueeze", starts, [1]), list(range(size)))
    return net.op("MatMul", net.op("Gather", x, indices, axis=2), net.weight(size))


def pad(net, x):
    pads, fill = [0, 0, net.number(0, 3), 0, 0, net.number(0, 3)], np.float32(net.choice(0, 1.5))
    return net.op("Pad", x, pads, fill, mode=net.choice("constant", "edge", "reflect"))


def crop(net, x):
    bounds = [net.number(0, 3)], [net.choice(END, -1, -3)]
    return net.op("Slice", x, *bounds, [2], [net.number(1, 2)])


def shift(net, x):
    shape = net.op("Concat", net.op("Shape", x, end=2), [2], axis=0)
    part = net.op("Expand", net.weight(1, 2, 2), shape)
    if net.choice(True, False):
        return net.op("Concat", part, net.op("Slice", x, [0], [-2], [2]), axis=2)
    return net.op("Concat", net.op("Slice", x, [2], [END], [2]), part, axis=2)


def running_mean(net, x):
    counts = net.op("Cast", net.op("Range", 1, net.op("Add", net.length(x), 1), 1), to=1)
    return net.op("Div", net.op("CumSum", x, 2, exclusive=net.number(0, 1)), counts)


def table(net, x):
    rows = net.op("Slice", net.weight(2, 5000), [0], net.op("Shape", x, start=2), [1])
    return net.op("Add", x, rows)


def folded(net, x):
    rows = net.op("Transpose", x, perm=(order := net.choice([0, 2, 1], [2, 0, 1])))
    mixed = net.op("Gemm", net.op("Reshape", rows, [-1, 2]), net.weight(2, 2), net.weight(2))
    back = net.op("Reshape", net.op("Tanh", mixed), net.op("Shape", rows))
    return net.op("Transpose", back, perm=np.argsort(order).tolist())


def shuffle(net, x):
    rows = net.op("MatMul", net.op("Transpose", x, perm=[0, 2, 1]), net.weight(2, 4))
    return net.op("Transpose", net.op("Reshape", rows, [0, -1, 2]), perm=[0, 2, 1])


def recurrent(net, x):
    kind, gates = net.choice(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    weights = net.weight(1, 2 * gates, 2), net.weight(1, 2 * gates, 2), net.weight(1, 4 * gates)
    shape = net.op("Concat", [1], net.op("Shape", x, end=2), axis=0)
    start = ("", net.op("Expand", net.weight(2), shape)) if net.choice(True, False) else ()
    rows = net.op(kind, net.op("Transpose", x, perm=[2, 0, 1]), *weights, *start, hidden_size=2)
    return net.op("Transpose", net.op("Squeeze", rows, [1]), perm=[1, 2, 0])


def scan(net, x):
    start, k = net.op("Expand", net.weight(2), net.op("Shape", x, end=2)), len(net.lines)
    net.lines.append(
        f"""last{k}, rows{k} = Scan <num_scan_inputs = 1, scan_input_axes = [2],
            scan_output_axes = [2], body = step (float[?,2] h{k}, float[?,2] x{k})
            => (float[?,2] n{k}, float[?,2] y{k}) {{
                m{k} = MatMul(h{k}, {net.weight(2, 2)})  s{k} = Add(m{k}, x{k})
                n{k} = Sin(s{k})  y{k} = Neg(n{k}) }}> ({start}, {x})"""
    )
    return f"rows{k}"


def attention(net, x):
    rows, positions = net.op("Transpose", x, perm=[0, 2, 1]), net.op("Range", 0, net.length(x), 1)
    distances = net.op("Sub", net.op("Unsqueeze", positions, [1]), positions)
    visible = net.op("GreaterOrEqual", distances, -net.number(0, 2))
    if net.choice(True, False):
        visible = net.op("And", visible, net.op("Less", distances, net.number(1, 5)))
    scores = net.op("MatMul", net.op("MatMul", rows, net.weight(2, 2)), x)
    hidden = np.float32(net.choice(-np.inf, -3.4e38, -1e9))
    weights = net.op("Softmax", net.op("Where", visible, scores, hidden))
    return net.op("Transpose", net.op("MatMul", weights, rows), perm=[0, 2, 1])


def activation(net, x):
    return net.op(net.choice("Tanh", "Sigmoid", "Softplus"), x)


KEEPING = (same_conv, shift, running_mean, table, folded, recurrent, scan, attention, activation)


def branches(net, x):
    arms = [stack(net, x, KEEPING, 0, 2) for _ in range(2)]
    return net.op(net.choice("Add", "Max"), *arms)


def tight_branches(net, x):
    return net.op("Add", *(stack(net, x, (same_conv, activation), 0, 2) for _ in range(2)))


ALL = (interpolated, framed, conv, transposed, pool, resize, pad, crop, shuffle, branches, *KEEPING)
TIGHT = (same_conv, dense_strided, dense_transposed, shuffle, tight_branches, scan, folded)
"""Layers in which the latest frame that can matter always does."""


def stack(net, x, layers, least, most):
    for _ in range(net.number(least, most)):
        x = net.choice(*layers)(net, x)
    return x


@st.composite
def networks(draw, layers):
    net = Network(draw)
    return net.model(stack(net, "x", layers, 1, 4))
