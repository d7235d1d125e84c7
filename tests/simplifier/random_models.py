"""Random models full of what the simplifier rewrites, and a check of it on each.

python -m tests.simplifier.random_models FIRST LAST   # more seeds than the tests try
"""

import contextlib
import itertools
import math
import random

import numpy as np
import onnx

from onnxscript_ext import simplify
from tests.support.arrays import floats
from tests.support.comparing import assert_same
from tests.support.models import parse
from tests.support.seeds import check_seeds
from tests.support.sessions import default_session, plain_session

A, B = 5, 7  # The sizes that a model is written for. It is also tried on others.


class Writer:
    """Writes nodes as text. ``pool`` has the shape of each float tensor in scope."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.opset = self.random.choice([13, 15, 18, 21])
        self.numbers = itertools.count()
        self.weights = {}
        self.lines = []
        self.pool = {"x": (A, B, 2), "z": (B, 4), "w": (A, 1)}
        self.depth = 0

    def name(self):
        return f"v{next(self.numbers)}"

    def constant(self, value, dtype=np.int64):
        self.weights[name := self.name()] = np.array(value, dtype)
        return name

    def node(self, op, *inputs, shape=None):
        self.lines.append(f"{(name := self.name())} = {op} ({', '.join(inputs)})")
        if shape is not None:
            self.pool[name] = tuple(shape)
        return name

    def pick(self, fits=lambda shape: True):
        names = [name for name, shape in self.pool.items() if fits(shape)]
        name = self.random.choice(names[-2:] if self.random.random() < 0.6 else names)
        return name, self.pool[name]

    def size(self, size):
        """A vector that holds the size, read from some tensor's shape if one has it."""
        places = [(n, s.index(size)) for n, s in self.pool.items() if size in s]
        if not places or (size < A and self.random.random() < 0.5):
            return self.constant([size])
        name, axis = self.random.choice(places)
        size = self.node("Gather", self.node("Shape", name), self.constant(axis))
        return self.node("Unsqueeze", size, self.constant([0]))

    def sizes(self, shape):
        return self.node("Concat <axis = 0>", *map(self.size, shape))

    def reshape(self):
        name, shape = self.pick()
        new = self.random.sample(shape, len(shape)) if self.random.random() < 0.5 else list(shape)
        parts = list(map(self.size, new))
        if len(new) > 1 and self.random.random() < 0.5:
            new[-2:], parts[-2:] = [new[-2] * new[-1]], [self.node("Mul", *parts[-2:])]
        keeps_zero = self.opset > 13 and self.random.random() < 0.4
        if self.random.random() < 0.3:
            parts[self.random.randrange(len(parts))] = self.constant([-1])
            keeps_zero = False  # ONNX does not define -1 beside a literal 0.
        target = self.node("Concat <axis = 0>", *parts)
        self.node(f"Reshape {'<allowzero = 1>' * keeps_zero}", name, target, shape=new)

    def view(self):
        name, shape = self.pick()
        axis = self.random.randrange(len(shape))
        axes = self.constant([axis - len(shape) * self.random.randrange(2)])
        if shape[axis] == 1 and len(shape) > 1:
            self.node("Squeeze", name, axes, shape=shape[:axis] + shape[axis + 1 :])
        elif len(shape) < 4 and self.random.random() < 0.7:
            new = (*shape[:axis], 1, *shape[axis:])
            self.node("Unsqueeze", name, self.constant([axis]), shape=new)
        else:
            new = math.prod(shape[:axis]), math.prod(shape[axis:])
            self.node(f"Flatten <axis = {axis}>", name, shape=new)

    def transpose(self):
        name, shape = self.pick()
        order = self.random.sample(range(len(shape)), len(shape))
        self.node(f"Transpose <perm = {order}>", name, shape=[shape[axis] for axis in order])

    def cut(self):
        name, shape = self.pick()
        axis = self.random.randrange(len(shape))
        start, end, step = self.random.choice(
            [(0, shape[axis], 1), (0, A, 1), (1, 99, 1), (0, 99, 2), (-1, -99, -1), (0, 1, 1)]
        )
        new = list(shape)
        new[axis] = len(range(shape[axis])[start:end:step])
        if new[axis]:
            bounds = self.constant([start]), self.size(end)
            self.node(
                "Slice", name, *bounds, self.constant([axis]), self.constant([step]), shape=new
            )

    def join(self):
        # Parts of one tensor: onnxruntime leaves memory unset for an empty part that does not fit.
        name, shape = self.pick()
        rows = min(shape[0], self.random.choice([0, 1, A]))
        part = self.node("Slice", name, self.constant([0]), self.size(rows))
        self.node("Concat <axis = 0>", name, part, shape=(shape[0] + rows, *shape[1:]))

    def expand(self):
        name, shape = self.pick()
        new = [self.random.choice([1, A, 2]) if size == 1 else size for size in shape]
        self.node("Expand", name, self.sizes(new), shape=new)

    def source(self):
        shape = self.random.choice([(4,), (2, 4), (4, 40), (1,), (1, 1)])
        if self.random.random() < 0.5:
            self.pool[self.constant(floats(*shape), np.float32)] = shape
        else:
            shape = self.pick()[1]
            self.node("ConstantOfShape", self.sizes(shape), shape=shape)

    def arithmetic(self):
        name, shape = self.pick()
        other, rest = self.pick(lambda other: broadcasts(shape, other))
        if self.random.random() < 0.3:
            rest = self.random.choice([(), (1, 1), shape[-1:] if shape[-1] < A else ()])
            other = self.constant(np.full(rest, self.random.choice([0, 1, 0.5])), np.float32)
        op = self.random.choice(["Add", "Sub", "Mul", "Max"])
        self.node(op, *self.random.sample([name, other], 2), shape=np.broadcast_shapes(shape, rest))

    def unary(self):
        name, shape = self.pick()
        op = self.random.choice(["Neg", "Relu", "Identity", "Tanh", "Dropout", "Cast"])
        if op == "Cast":
            name, op = (
                self.node(f"Cast <to = {self.random.choice([1, 11])}>", name),
                "Cast <to = 1>",
            )
        self.node(op, name, shape=shape)

    def product(self):
        name, shape = self.pick(lambda shape: len(shape) == 2)
        if any(len(other) == 2 and other[0] == shape[1] for other in self.pool.values()):
            other, rest = self.pick(lambda other: len(other) == 2 and other[0] == shape[1])
            self.node("MatMul", name, other, shape=(shape[0], rest[1]))

    @contextlib.contextmanager
    def body(self, **inputs):
        saved = self.lines, self.pool
        self.lines, self.pool = [], {**self.pool, **inputs}
        self.depth += 1
        self.steps(self.random.randrange(4))
        yield self.lines
        self.depth -= 1
        self.lines, self.pool = saved

    def results(self, shapes):
        picked = [self.pick(lambda other, shape=shape: other == shape)[0] for shape in shapes]
        return [self.node(self.random.choice(["Identity", "Identity", "Sin"]), n) for n in picked]

    def condition(self):
        if self.random.random() < 0.3:
            return self.random.choice(["p", self.node("Not", "p")])
        sizes = self.size(self.pick()[1][0]), self.size(self.random.choice([0, 1, 2, A, B]))
        return self.node(self.random.choice(["Equal", "Less", "Greater"]), *sizes)

    def control(self, op, inputs, shapes, attributes):
        names = [self.name() for _ in shapes]
        self.lines.append(f"{', '.join(names)} = {op} ({', '.join(inputs)}) <{attributes}>")
        self.pool.update(zip(names, shapes, strict=True))

    def branch(self):
        condition, shapes, arms = self.condition(), [self.pick()[1] for _ in range(2)], []
        for side in ("then", "else"):
            with self.body() as lines:
                outputs = ", ".join(self.results(shapes))
                arms.append(f"{side}_branch = g () => ({outputs}) {{ {' '.join(lines)} }}")
        self.control("If", [condition], shapes, ", ".join(arms))

    def loop(self):
        initial, shapes = zip(*(self.pick() for _ in range(2)), strict=True)
        inner = {self.name(): shape for shape in shapes}
        trips = self.random.choice(["n", self.constant(0), self.constant(2), self.size(A)])
        step, going = self.name(), self.name()
        with self.body(**inner) as lines:
            row = self.pick()[1]
            *states, stacked = self.results([*shapes, row])
            declared = f"float[{','.join('?' * len(row))}] {stacked}"
            outputs = ", ".join([self.node("Identity", going), *states, declared])
            head = f"int64 {step}, bool {going}, {', '.join(inner)}"
            body = f"body = g ({head}) => ({outputs}) {{ {' '.join(lines)} }}"
        self.control("Loop", [trips, '""', *initial], [*shapes, row], body)
        # After no trips, the sizes of a row are whatever onnxruntime happened to infer.
        rows, _ = self.pool.popitem()
        self.node("Add", self.node("ReduceSum <keepdims = 0>", rows), initial[0], shape=shapes[0])

    def scan(self):
        (initial, shape), (rows, full) = self.pick(), self.pick(lambda shape: len(shape) > 1)
        inner = {self.name(): shape, self.name(): full[1:], self.name(): full[1:]}
        with self.body(**inner) as lines:
            row = self.pick()[1]
            outputs = ", ".join(self.results([shape, row]))
            body = f"body = g ({', '.join(inner)}) => ({outputs}) {{ {' '.join(lines)} }}"
        shapes = [shape, (full[0], *row)]
        self.control("Scan", [initial, rows, rows], shapes, f"num_scan_inputs = 2, {body}")

    def steps(self, count):
        kinds = [self.reshape, self.view, self.transpose, self.cut, self.join, self.expand]
        kinds += [self.source, self.arithmetic, self.arithmetic, self.unary, self.product]
        kinds += [self.branch, self.loop, self.scan] * (self.depth < 2)
        for _ in range(count):
            self.random.choice(kinds)()
            self.pool = {n: shape for n, shape in self.pool.items() if math.prod(shape) < 2000}


def broadcasts(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False))


def random_model(seed):
    writer = Writer(seed)
    writer.steps(writer.random.randint(3, 10))
    picked = [writer.pick() for _ in range(3)]
    outputs = [f"float[{','.join('?' * len(s))}] {writer.node('Identity', n)}" for n, s in picked]
    head = (
        f"(float[A,B,2] x, float[B,4] z, float[A,1] w, int64 n, bool p) => ({', '.join(outputs)})"
    )
    return parse(head + "{\n" + "\n".join(writer.lines) + "}", writer.opset, **writer.weights)


def check_seed(seed):
    """Wherever the original runs, the result agrees, with onnxruntime's rewrites off and on.

    Returns how many runs were compared.
    """
    model = random_model(seed)
    try:
        original = plain_session(model)
    except Exception:
        return 0
    runs = []
    for index, (a, b) in enumerate(
        [(A, B), (A, B), (1, 1), (0, 3), (2, 0), (0, 0), (1, 2), (3, 1)]
    ):
        feeds = {"x": floats(a, b, 2), "z": floats(b, 4), "w": floats(a, 1)}
        feeds |= {"n": np.array(index % 3), "p": np.array(index % 2 == 0)}
        with contextlib.suppress(Exception):
            runs.append((feeds, original.run(None, feeds)))
    if runs:
        result = simplify(model)
        for session in (plain_session(result), default_session(result)):
            for feeds, expected in runs:
                assert_same(session.run(None, feeds), expected, tolerance=1e-4)
        onnx.checker.check_model(result)
        assert simplify(result) == result
        assert result.ByteSize() <= model.ByteSize() + 1000
    return len(runs)


if __name__ == "__main__":
    check_seeds(check_seed)
