"""Random models of what onnxruntime fuses, and of near misses, run in a default session.

python -m tests.workarounds.random_fusions FIRST LAST   # more seeds than the tests try

Most sizes are equal, so that a rewrite that mixes up axes gives wrong numbers and not an error.
"""

import math

import numpy as np

from onnxscript_ext import simplify
from tests.simplifier.random_models import Writer, broadcasts
from tests.support.arrays import floats
from tests.support.models import parse
from tests.support.seeds import check_seeds
from tests.support.sessions import default_session, plain_session
from tests.workarounds.support import cured

INPUTS = {"v": (3,), "c": (1, 3, 3, 3), "w": (3, 3, 3), "z": (3, 3), "x": (3, 3)}


class FusionWriter(Writer):
    """Adds idioms, in which operands are sometimes swapped, or reached through idle nodes."""

    def __init__(self, seed):
        super().__init__(seed)
        self.pool = dict(INPUTS)

    def chance(self, probability):
        return self.random.random() < probability

    def number(self, value):
        """Mostly that scalar; sometimes with axes, or another number."""
        value = self.random.choice([0.5, 1, 3]) if self.chance(0.07) else value
        shape = self.random.choice([()] * 12 + [(1,), (1, 1), (3,)])
        self.pool = {(name := self.constant(np.full(shape, value), np.float32)): shape, **self.pool}
        return name

    def weight(self, *shape):
        name = self.constant(floats(*shape, seed=len(self.weights)), np.float32)
        self.pool = {name: shape, **self.pool}
        return name

    def pick(self, fits=lambda shape: True):
        return super().pick(lambda shape: len(shape) > 0 and fits(shape))

    def beside(self, name):
        """Some tensor that broadcasts with this one."""
        shape = self.pool[name]
        if self.chance(0.4):
            return self.weight(*self.random.choice([shape[-1:], shape[-1:], (1,), shape]))
        return self.pick(lambda other: broadcasts(shape, other))[0]

    def each(self, op, *names):
        """An elementwise node."""
        names = [self.idle(name) if self.chance(0.08) else name for name in names]
        if len(names) == 2 and self.chance(0.4 if op in ("Add", "Mul") else 0.06):
            names.reverse()
        return self.node(op, *names, shape=np.broadcast_shapes(*map(self.pool.get, names)))

    def idle(self, name):
        op, *rest = self.random.choice(
            [("Identity",), ("Cast <to = 1>",), ("Dropout",), ("Expand", self.constant([]))]
        )
        return self.node(op, name, *rest, shape=self.pool[name])

    def reduce(self, op, name, axes, keep):
        shape = self.pool[name]
        gone = [axis % len(shape) for axis in axes]
        new = [1 if k in gone else size for k, size in enumerate(shape) if keep or k not in gone]
        if self.opset < 18 and op != "ReduceSum":
            return self.node(f"{op} <keepdims = {keep}, axes = {axes}>", name, shape=new)
        return self.node(f"{op} <keepdims = {keep}>", name, self.constant(axes), shape=new)

    def reduction(self):
        name, shape = self.pick()
        op = self.random.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceLogSumExp"])
        self.reduce(op, name, [self.random.randrange(len(shape))], self.random.randrange(2))

    def matmul(self, left=None):
        left = left or self.pick()[0]
        shape = self.pool[left]
        right, other = self.pick(
            lambda s: s[-2:][0] == shape[-1] and broadcasts(s[:-2], shape[:-2])
        )
        if self.chance(0.3):
            right = self.weight(*other)
        return self.node("MatMul", left, right, shape=(np.ones(shape) @ np.ones(other)).shape)

    def dense(self):
        result = self.matmul()
        if self.chance(0.7):
            result = self.each(
                self.random.choice(["Add", "Add", "Sum"]), result, self.beside(result)
            )
        if self.chance(0.4):
            self.each(self.random.choice(["Relu", "Tanh", "Sigmoid", "LeakyRelu"]), result)

    def gemm(self):
        a, b, c = (self.pick(lambda shape: shape == (3, 3))[0] for _ in range(3))
        flags = f"transA = {self.random.randrange(2)}, transB = {self.random.randrange(2)}"
        self.node(
            f"Gemm <{flags}, beta = 0.5>", *[a, b, c][: self.random.randint(2, 3)], shape=(3, 3)
        )

    def scale(self):
        op, value = self.random.choice([("Mul", 2), ("Div", 2), ("Mul", 1), ("Add", 0), ("Sub", 0)])
        self.each(op, self.pick()[0], self.number(value))

    def reciprocal(self):
        name = self.pick()[0]
        self.each("Mul", name, self.each("Div", self.number(1), self.beside(name)))

    def clip(self):
        name = self.each("Relu", self.pick()[0])
        bounds = (self.constant(self.random.choice([-1, 0.5, 2]), np.float32) for _ in range(2))
        self.node("Clip", name, *bounds, shape=self.pool[name])

    def where(self):
        name = self.pick()[0]
        other = self.beside(name)
        test = self.node("Not", self.node("Less", name, self.weight(1)))
        shape = np.broadcast_shapes(self.pool[name], self.pool[other])
        self.node("Where", test, *self.random.sample([name, other], 2), shape=shape)

    def activation(self):
        x = self.pick()[0]
        x = self.each("Add", x, self.beside(x)) if self.chance(0.5) else x
        kind = self.random.randrange(3)
        if kind == 0:
            self.each("Mul", x, self.each("Sigmoid", self.each("Mul", x, self.number(1.702))))
            return
        if kind == 1:
            gate = self.each("Erf", self.each("Div", x, self.number(math.sqrt(2))))
        else:
            cube = self.each("Mul", self.each("Pow", x, self.number(3)), self.number(0.044715))
            inner = self.each("Mul", self.each("Add", x, cube), self.number(math.sqrt(2 / math.pi)))
            gate = self.each("Tanh", inner)
        a, b = self.random.sample([self.each("Add", gate, self.number(1)), self.number(0.5)], 2)
        self.each("Mul", self.each("Mul", x, a), b)

    def normalization(self):
        x = self.pick()[0]
        x = self.each("Add", x, self.beside(x)) if self.chance(0.5) else x
        rank = len(self.pool[x])
        axes = self.random.choice([[-1], [-1], [-1], [0], [-2, -1][-rank:], [rank - 1]])
        if self.opset > 17 and self.chance(0.3):
            op = f"LayerNormalization <axis = {axes[0]}>"
            self.node(op, x, self.beside(x), self.beside(x), shape=self.pool[x])
            return
        if self.chance(0.6):
            x = self.each("Sub", x, self.reduce("ReduceMean", x, axes, int(self.chance(0.9))))
        squares = self.each("Pow", x, self.number(2))
        variance = self.reduce("ReduceMean", squares, axes, int(self.chance(0.9)))
        spread = self.each("Sqrt", self.each("Add", variance, self.number(0.01)))
        if self.chance(0.7):
            x = self.each("Div", x, spread)
        else:
            x = self.each("Mul", x, self.each("Div", self.number(1), spread))
        self.each("Add", self.each("Mul", x, self.beside(x)), self.beside(x))

    def along_axis(self):
        name, shape = self.pick()
        op = self.random.choice(["Softmax", "LogSoftmax"])
        self.node(
            f"{op} <axis = {self.random.randrange(-len(shape), len(shape))}>", name, shape=shape
        )

    def gathers(self):
        name, shape = self.pick(lambda shape: 3 in shape)
        op, axis = f"Gather <axis = {shape.index(3)}>", shape.index(3)
        if self.chance(0.4):
            start, step = self.random.choice([(0, 1), (-1, 1), (2, -1), (-3, 1)])
            start = self.node("Add", self.node("Sub", "n", "n"), self.constant(start))
            limit = self.node("Add", start, self.constant(3 * step))
            self.node(op, name, self.node("Range", start, limit, self.constant(step)), shape=shape)
            return
        for index in self.random.sample(range(3), 3):
            index -= 3 * self.chance(0.2)
            kept = (1,) * self.chance(0.3)
            new = (*shape[:axis], *kept, *shape[axis + 1 :])
            self.node(op, name, self.constant(np.full(kept, index)), shape=new)

    def pad(self):
        name, shape = self.pick()
        if self.opset > 17:
            axes = self.random.sample(range(len(shape)), self.random.randint(1, len(shape)))
            amounts = self.constant([1] + [0] * (len(axes) - 1) + [-1] + [0] * (len(axes) - 1))
            self.node("Pad", name, amounts, '""', self.constant(axes), shape=shape)

    def image(self):
        name, shape = self.pick(lambda shape: len(shape) == 4 and shape[1:] == (3, 3, 3))
        pads = "pads = [1, 1, 1, 1], "
        if self.chance(0.5):
            name, pads = self.node("Pad", name, self.constant([0, 0, 1, 1] * 2)), ""
        op = self.random.choice(["Conv", "Conv", "MaxPool", "AveragePool"])
        weights = [self.weight(3, 3, 3, 3), self.weight(3)][: self.random.randint(1, 2)]
        op, weights = f"{op} <{pads}kernel_shape = [3, 3]>", weights if op == "Conv" else []
        name = self.node(op, name, *weights, shape=shape)
        for _ in range(self.random.randrange(3)):
            other = self.weight(3, 1, 1) if self.chance(0.5) else self.beside(name)
            name = self.each(self.random.choice(["Add", "Mul"]), name, other)

    def steps(self, count):
        kinds = [self.transpose] * 5 + [self.matmul, self.dense, self.scale] * 2
        kinds += [self.reshape, self.view, self.cut, self.expand, self.arithmetic, self.unary]
        kinds += [self.reduction, self.gemm, self.reciprocal, self.clip, self.where, self.pad]
        kinds += [self.activation, self.normalization, self.along_axis, self.gathers, self.image]
        kinds += [self.branch, self.loop] * (self.depth < 1)
        for _ in range(count):
            saved = len(self.lines), dict(self.pool)
            try:
                self.random.choice(kinds)()
            except (IndexError, ValueError, ZeroDivisionError):  # No tensor has a shape that fits.
                del self.lines[saved[0] :]
                self.pool = saved[1]


def random_model(seed):
    writer = FusionWriter(seed)
    writer.steps(writer.random.randint(2, 7))
    made = [name for name in writer.pool if name not in INPUTS and name not in writer.weights]
    picked = [*made[-1:], *writer.random.sample(made, min(len(made), writer.random.randrange(3)))]
    outputs = [writer.node("Identity", name) for name in picked or ["x"]]
    is_fixed, is_double = writer.chance(0.7), writer.chance(0.15)
    inputs = [
        f"float[{','.join(str(size) if is_fixed else f'N{size}' for size in shape)}] {name}"
        for name, shape in INPUTS.items()
    ]
    text = f"({', '.join(inputs)}, int64 n, bool p) => ({', '.join(outputs)})"
    text += "{\n" + "\n".join(writer.lines) + "}"
    weights = {name: array for name, array in writer.weights.items() if name in text}
    if is_double:
        text = text.replace("float[", "double[").replace("<to = 1>", "<to = 11>")
        weights = {k: a.astype(float) if a.dtype.kind == "f" else a for k, a in weights.items()}
    return parse(text, writer.opset, **weights), np.float64 if is_double else np.float32


def check_seed(seed):
    """In a default session, the cured and the simplified model agree with the plain original.

    Elements that are not finite, or that magnify rounding, are left out. Returns how many runs
    were compared.
    """
    model, dtype = random_model(seed)
    runs = []
    try:
        original = plain_session(model)
        for index in range(2):
            arrays = {k: floats(*s, seed=ord(k) + index).astype(dtype) for k, s in INPUTS.items()}
            if index:
                arrays["z"][0, 1] = -np.inf
            rest = {"n": np.array(2), "p": np.array(index == 0)}
            nearby = {k: a * (1 + 1e-5 * floats(*a.shape)) for k, a in arrays.items()}
            runs.append((arrays | rest, *(original.run(None, a | rest) for a in (arrays, nearby))))
    except Exception:
        return 0
    simplified = simplify(model)
    assert simplify(simplified) == simplified
    for name, result in {"cured": cured(model), "simplified": simplified}.items():
        session = default_session(result)
        for feeds, expected, shaken in runs:
            for got, want, near in zip(session.run(None, feeds), expected, shaken, strict=True):
                assert got.shape == want.shape, name
                stable = np.isfinite(want) & np.isclose(near, want, rtol=1e-3, atol=1e-3)
                np.testing.assert_allclose(got[stable], want[stable], 1e-2, 1e-2, err_msg=name)
    return len(runs)


if __name__ == "__main__":
    check_seeds(check_seed)
