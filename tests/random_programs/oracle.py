"""What a program means: its own text, run by plain Python on NumPy.

Nothing here comes from the package or from onnxruntime. The language's stated differences from
NumPy are in `_binary` and `_Rewriter`. Numbers stay small multiples of a power of two, so every
result is exact in any order of evaluation, and no comparison depends on rounding.
"""

import ast
import collections
import functools
import operator
import re
import sys
import types
import zlib
from dataclasses import dataclass

import numpy as np

from tests.random_programs.scopes import NUMPY

_LARGEST, _FINEST, _MOST_ELEMENTS, _MOST_STEPS = 2**13, 2**7, 400, 3000
_TEST = re.compile(r" *(if|elif|while) ")


class Undefined(Exception):
    """On these inputs the program has no result, or none that is exact."""


@dataclass(frozen=True)
class _Type:
    """Stands for FLOAT and FLOAT["T", 3]."""

    dtype: np.dtype
    shape: tuple = ()
    __iter__ = None

    def __getitem__(self, shape):
        return _Type(self.dtype, shape if isinstance(shape, tuple) else (shape,))

    def sized(self, sizes):
        return tuple(sizes.get(size, size) for size in self.shape)


_TYPES = {name: _Type(np.dtype(dtype)) for name, dtype in NUMPY.items()}


def flattened(tree):
    if not isinstance(tree, tuple | list | dict):
        return [tree]
    parts = tree.values() if isinstance(tree, dict) else tree
    return [leaf for part in parts for leaf in flattened(part)]


def _mapped(function, *trees):
    first = trees[0]
    if isinstance(first, dict):
        return {key: _mapped(function, *(tree[key] for tree in trees)) for key in first}
    if not isinstance(first, tuple | list):
        return function(*trees)
    parts = [_mapped(function, *group) for group in zip(*trees, strict=True)]
    return first._make(parts) if hasattr(first, "_make") else type(first)(parts)


def _exact(value):
    array = np.asarray(value)
    if array.size > _MOST_ELEMENTS or (array.size and abs(array).max() > _LARGEST):
        raise Undefined("too large")
    if array.dtype.kind == "f" and (array * _FINEST % 1).any():
        raise Undefined("too fine")
    return value


def _unchanged(function=None, **_):
    return function or _unchanged


class _Rewriter(ast.NodeTransformer):
    def visit_Import(self, node):
        return None

    visit_ImportFrom = visit_Import

    def visit_AugAssign(self, node):
        """Tensors are immutable, so `y += 1` rebinds."""
        old = ast.Name(node.target.id, ast.Load())
        value = self.visit(ast.copy_location(ast.BinOp(old, node.op, node.value), node))
        return ast.copy_location(ast.Assign([node.target], value), node)

    def visit_BinOp(self, node):
        parts = [ast.Constant(type(node.op).__name__), *map(self.visit, (node.left, node.right))]
        return ast.copy_location(ast.Call(ast.Name("_binary", ast.Load()), parts, []), node)

    def visit_If(self, node):
        self.generic_visit(node)
        node.test = ast.Call(
            ast.Name("_test", ast.Load()), [node.test, ast.Constant(node.lineno)], []
        )
        return node

    visit_While = visit_If


_OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "MatMult": operator.matmul,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
}


class Oracle:
    def __init__(self, text):
        self._lines = text.splitlines()
        self._sizes, self._steps, self._tests_tensor = {}, 0, {}
        self.filled = set()
        """The lines that have stacked a list with rows in it, in any run."""
        self.shapeless = set()
        """The lines of the last run that stacked a list that a test on Python values may empty.

        Code that such a test skips is never converted, so nothing tells the shape of the rows.
        """
        names = {
            **_TYPES,
            **dict.fromkeys(("script", "graph", "inline"), _unchanged),
            "namedtuple": collections.namedtuple,
            "partial": functools.partial,
            "np": np,
            "op": self._operators(),
            "unroll": list,
            "stack": self._stack_of_list,
            "scan": self._scan,
            "while_loop": _while_loop,
            "cond": lambda test, then, otherwise, *xs: (then if test else otherwise)(*xs),
            "_binary": self._binary,
            "_test": self._test,
        }
        tree = ast.fix_missing_locations(_Rewriter().visit(ast.parse(text)))
        exec(compile(tree, "<oracle>", "exec"), names)
        self._main, self._bound, self.all_sizes = names["main"], names["BOUND"], names["SIZES"]
        self._captured = {id(value): value for value in names.values() if type(value) is np.ndarray}

    def inputs(self, sizes):
        """The same values each time, for each name and shape."""
        feeds = {}
        for name, kind in self._main.__annotations__.items():
            random = np.random.default_rng(zlib.crc32(f"{name}{sizes}".encode()))
            values = random.integers(-4, 5, kind.sized(sizes))
            values = {"f": values / 2, "i": values, "b": values > 0}[kind.dtype.kind]
            feeds[name] = np.array(values, kind.dtype)
        return feeds

    def run(self, sizes):
        """The results, flat."""
        self._sizes, self._steps, self._tests_tensor, self.shapeless = sizes, 0, {}, set()
        return flattened(self._main(**self._bound, **self.inputs(sizes)))

    def _test(self, value, line):
        self._steps += 1
        if self._steps > _MOST_STEPS:  # A shrunk program may never end.
            raise Undefined("too long")
        self._tests_tensor[line] = self._tests_tensor.get(line, True) and hasattr(value, "dtype")
        return value

    def _binary(self, name, left, right):
        sides = [left, right]
        tensors = [x for x in sides if hasattr(x, "dtype") and id(x) not in self._captured]
        if not tensors:
            return _exact(_OPERATORS[name](left, right))
        dtype = tensors[0].dtype
        left, right = (x.astype(dtype) if id(x) in self._captured else x for x in sides)
        if name == "Div" and dtype.kind == "i":
            return np.trunc(left / right).astype(dtype)
        if name == "Mod" and dtype.kind == "f":
            return np.fmod(left, right)
        return _exact(_OPERATORS[name](left, right))

    def _calling_line(self):
        frame = sys._getframe()
        while frame.f_code.co_filename != "<oracle>":
            frame = frame.f_back
        return self._lines[frame.f_lineno - 1]

    def _noted_rows(self):
        """The types that the comment on the calling line gives to the rows of empty stacks."""
        note = self._calling_line().partition("# rows: ")[2]
        return (eval(text, _TYPES | self._sizes) for text in note.split("; ") if text)

    def _stack_of_list(self, rows, axis=0):
        line = sys._getframe(1).f_lineno
        if rows:
            self.filled.add(line)
        elif name := re.search(r"stack\((\w+)", self._lines[line - 1]):
            made = max(k for k in range(line) if self._lines[k].endswith(f" {name[1]} = []"))
            tests = [k + 1 for k in range(made, line) if _TEST.match(self._lines[k])]
            if not all(self._tests_tensor.get(test) for test in tests):
                self.shapeless.add(line)
        return self._stack(rows, self._noted_rows(), axis)

    def _stack(self, rows, noted, axis=0):
        if len(rows):
            return _mapped(lambda *leaves: _exact(np.stack(leaves, axis)), *rows)
        kind = next(noted)
        return np.moveaxis(np.zeros((0, *kind.shape), kind.dtype), 0, axis)

    def _scan(self, step, state, xs, *, axis=0, reverse=False, lengths=None, allow_empty=False):
        noted, count = self._noted_rows(), flattened(xs)[0].shape[axis]
        if count == 0 and not allow_empty:
            raise Undefined("a bare Scan of no steps")
        if count == 0:  # One step on zeros shows how the outputs are nested.
            example = step(state, _mapped(lambda x: x.sum(axis, x.dtype), xs))[1]
            return state, _mapped(lambda _: self._stack([], noted, axis), example)
        rows = [None] * count
        for k in reversed(range(count)) if reverse else range(count):
            new, rows[k] = step(
                state, _mapped(functools.partial(np.take, indices=k, axis=axis), xs)
            )
            if lengths is not None:
                new = np.where(k < lengths, new.T, state.T).T
                rows[k] = np.where(k < lengths, rows[k].T, np.zeros_like(rows[k]).T).T
            state = new
        return state, self._stack(rows, noted, axis)

    def _op_loop(self, limit, going, *state, body):
        noted, rows = self._noted_rows(), []
        while len(rows) < limit and going:
            going, *results = body(np.int64(len(rows)), np.True_, *state)
            state, row = results[: len(state)], results[len(state) :]
            rows.append(row)
        if rows:
            return _one_or_all([*state, *self._stack(rows, noted)])
        if re.search(r"# rows: .*\b[TB]\b", self._calling_line()):
            raise Undefined("a bare Loop of no steps loses the symbolic sizes of its rows")
        return _one_or_all([*state, *(self._stack([], iter([kind])) for kind in noted)])

    def _operators(self):
        return types.SimpleNamespace(
            Cast=lambda x, to: np.asarray(x).astype(to),
            Clip=np.clip,
            Concat=lambda *parts, axis: _exact(np.concatenate(parts, axis)),
            Constant=lambda value_int: np.int64(value_int),
            CumSum=lambda x, axis: _exact(np.cumsum(x, axis, x.dtype)),
            Expand=lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)),
            Floor=np.floor,
            Identity=lambda x: x,
            If=lambda test, then_branch, else_branch: (then_branch if test else else_branch)(),
            Loop=self._op_loop,
            Max=np.maximum,
            Range=np.arange,
            ReduceSum=lambda x, axes=None, *, keepdims: _exact(
                np.sum(x, axes and tuple(axes), x.dtype, keepdims=bool(keepdims))
            ),
            Relu=lambda x: np.maximum(x, 0),
            Scan=_op_scan,
            Where=np.where,
        )


def _one_or_all(results):
    return results[0] if len(results) == 1 else tuple(results)


def _while_loop(test, step, state, *, max_steps):
    steps = 0
    while test(state) and steps < max_steps:
        state, steps = step(state), steps + 1
    return state


def _op_scan(*inputs, body, num_scan_inputs, scan_input_directions=(), scan_output_directions=()):
    def directed(columns, directions):
        return [x[::-1] if directions and directions[k] else x for k, x in enumerate(columns)]

    state, xs = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    if not len(xs[0]):
        raise Undefined("a bare Scan of no steps")
    rows = []
    for slices in zip(*directed(xs, scan_input_directions), strict=True):
        results = body(*state, *slices)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    stacks = [np.stack(column) for column in zip(*rows, strict=True)]
    return _one_or_all([*state, *directed(stacks, scan_output_directions)])
