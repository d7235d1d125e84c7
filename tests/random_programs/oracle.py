"""What a program means: its own text, run by plain Python on NumPy.

Nothing here comes from the package or from onnxruntime. This file runs the text and its control
flow, `numerics.py` computes, and `rounding.py` tells how close a result must be.
"""

import ast
import collections
import functools
import re
import sys
import types
import zlib
from dataclasses import dataclass

import numpy as np

from tests.random_programs.numerics import Numerics, NumPy
from tests.random_programs.rounding import Undefined, checked, with_tolerances
from tests.random_programs.scopes import NUMPY

_MOST_STEPS = 3000
_TEST = re.compile(r" *(if|elif|while) ")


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


def _unchanged(function=None, **_):
    return function or _unchanged


def _hook(name, node, *arguments):
    """A call of the oracle's function of this name, in the place of the node."""
    parts = [x if isinstance(x, ast.AST) else ast.Constant(x) for x in arguments]
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), parts, []), node)


class _Rewriter(ast.NodeTransformer):
    """Sends operators and tests to the oracle."""

    def __init__(self):
        self._in_helper = None
        self.doubtful = set()
        """The line and a number for each `/`, `%`, and `+=` or the like."""

    def visit_Import(self, node):
        return None

    visit_ImportFrom = visit_Import

    def visit_FunctionDef(self, node):
        outer = self._in_helper
        if outer is None:
            self._in_helper = not {"script", "graph", "inline"} & {
                ast.unparse(decorator).partition("(")[0] for decorator in node.decorator_list
            }
        self.generic_visit(node)
        self._in_helper = outer
        return node

    def visit_AugAssign(self, node):
        """`y += 1` rebinds, unless a helper does it to a NumPy array."""
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        old = ast.Name(node.target.id, ast.Load())
        self.doubtful.add(place := (node.lineno, id(node)))
        left = _hook("_rebound", node, place, old)
        value = self.visit(ast.copy_location(ast.BinOp(left, node.op, node.value), node))
        rebinding = ast.copy_location(ast.Assign([node.target], value), node)
        if not self._in_helper:
            return rebinding
        return ast.copy_location(ast.If(_hook("_is_array", node, old), [node], [rebinding]), node)

    def visit_BinOp(self, node):
        place, sides = (node.lineno, id(node)), map(self.visit, (node.left, node.right))
        if isinstance(node.op, ast.Div | ast.Mod):
            self.doubtful.add(place)
        return _hook("_binary", node, place, type(node.op).__name__, *sides)

    def visit_Compare(self, node):
        self.generic_visit(node)
        if isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In):
            return node
        names = tuple(type(symbol).__name__ for symbol in node.ops)
        return _hook("_compare", node, names, node.left, *node.comparators)

    def visit_Call(self, node):
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "astype":
            return _hook("_cast", node, node.func.value, *node.args)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "copy":
            return _hook("_copy", node, node.func.value)
        if isinstance(node.func, ast.Name) and node.func.id == "int":
            return _hook("_integer", node, *node.args)
        return node

    def visit_If(self, node):
        self.generic_visit(node)
        node.test = _hook("_test", node, node.test, node.lineno)
        return node

    visit_While = visit_If


class Oracle:
    def __init__(self, text):
        self._lines = text.splitlines()
        self._sizes, self._steps, self._tests_tensor = {}, 0, {}
        self._numerics = numerics = Numerics()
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
            "dataclass": dataclass,
            "partial": functools.partial,
            "np": NumPy(numerics),
            "_integer": lambda x: int(numerics.cast(x, np.int64)),
            "op": self._operators(),
            "unroll": list,
            "stack": self._stack_of_list,
            "scan": self._scan,
            "while_loop": _while_loop,
            "cond": lambda test, then, otherwise, *xs: (then if test else otherwise)(*xs),
            "_binary": self._binary,
            "_cast": numerics.cast,
            "_compare": numerics.compare,
            "_copy": functools.partial(numerics.numpy, np.copy),
            "_is_array": numerics.is_array,
            "_rebound": self._rebound,
            "_test": self._test,
        }
        rewriter = _Rewriter()
        tree = ast.fix_missing_locations(rewriter.visit(ast.parse(text)))
        self._doubtful, self._is_onnxscripts = rewriter.doubtful, {}
        exec(compile(tree, "<oracle>", "exec"), names)
        self._main, self._bound, self.all_sizes = names["main"], names["BOUND"], names["SIZES"]

    def inputs(self, sizes):
        """The same values each time, for each name and shape."""
        feeds = {}
        for name, kind in self._main.__annotations__.items():
            random = np.random.default_rng(zlib.crc32(f"{name}{sizes}".encode()))
            values = random.integers(-4, 5, kind.sized(sizes))
            values = {"f": values / 2, "i": values, "b": values > 0}[kind.dtype.kind]
            feeds[name] = np.array(values, kind.dtype)
        return feeds

    def run(self, sizes, feeds):
        """The results, flat, and how far each of their elements may be off."""
        self._tests_tensor, self.shapeless = {}, set()
        return with_tolerances(functools.partial(self.results, sizes, feeds))

    def results(self, sizes, feeds, rounding):
        """The results of one run, flat."""
        self._sizes, self._numerics.rounding, self._steps = sizes, rounding, 0
        copies = {name: value.copy() for name, value in feeds.items()}
        with np.errstate(all="ignore"):
            return flattened(self._main(**self._bound, **copies))

    def may_warn(self, line):
        """Whether this line may have onnxscript's meaning, for all that the runs have shown."""
        return any(self._is_onnxscripts.get(at, True) for at in self._doubtful if at[0] == line)

    def _test(self, value, line):
        self._steps += 1
        if self._steps > _MOST_STEPS:  # A shrunk program may never end.
            raise Undefined("too long")
        self._tests_tensor[line] = self._tests_tensor.get(line, True) and hasattr(value, "dtype")
        return value

    def _rebound(self, place, old):
        """NumPy would change a value with axes in place. Another name may see it on any path."""
        self._is_onnxscripts[place] = self._is_onnxscripts.get(place) or np.ndim(old) > 0
        return old

    def _binary(self, place, name, left, right):
        if not self._is_onnxscripts.get(place):
            self._is_onnxscripts[place] = self._numerics.is_onnxscripts(name, left, right)
        return self._numerics.binary(name, left, right)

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
            return _mapped(lambda *leaves: checked(np.stack(leaves, axis)), *rows)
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
            **self._numerics.operators(),
            If=lambda test, then_branch, else_branch: (then_branch if test else else_branch)(),
            Loop=self._op_loop,
            Scan=_op_scan,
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
