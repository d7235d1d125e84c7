"""The oracle's arithmetic: Python's operators, `np` and `op`, all computed by NumPy.

The language's stated differences from NumPy are here, and nothing comes from the package.
"""

import functools
import itertools
import operator

import numpy as np

from tests.random_programs.rounding import Rounding, Undefined, checked, is_float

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
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Eq": operator.eq,
    "NotEq": operator.ne,
}


def _from_whole(x, divisor=1):
    return x / divisor - np.round(x / divisor)


_MARGINS = {
    **dict.fromkeys([operator.floordiv, operator.mod, np.mod, np.fmod, np.floor], _from_whole),
    **{_OPERATORS[name]: operator.sub for name in ("Lt", "LtE", "Gt", "GtE", "Eq", "NotEq")},
}
"""The functions that jump. Each maps its operands to what is 0 at a jump."""


def _log_sum_exp(x, axes, *, keepdims):
    return np.logaddexp.reduce(x, axes[0], keepdims=bool(keepdims))


def _softmax(x, *, axis):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def _log_softmax(x, *, axis):
    return x - _log_sum_exp(x, [axis], keepdims=1)


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def _gemm(a, b, c=0, *, alpha=1.0, transA=0, transB=0):
    return alpha * ((a.T if transA else a) @ (b.T if transB else b)) + c


def _reduction(function):
    def reduce(x, axes=None, *, keepdims):
        return function(x, axes and tuple(axes), keepdims=bool(keepdims)).astype(x.dtype)

    return reduce


_ERRORS = {
    **dict.fromkeys([np.exp, np.reciprocal, np.expm1, np.log1p, np.hypot], abs),
    **dict.fromkeys(
        [np.log, np.logaddexp, np.sin, np.cos, _sigmoid, _softmax], lambda y: 1 + abs(y)
    ),
    **dict.fromkeys([_log_softmax, _log_sum_exp], lambda y: 1 + abs(y)),
    np.tanh: np.sign,
}
"""The functions that kernels approximate. Each maps a result to the scale of its error."""

_COMPUTING_OPERATORS = {
    "CumSum": lambda x, axis: np.cumsum(x, axis, x.dtype),
    "Exp": np.exp,
    "Floor": np.floor,
    "Gemm": _gemm,
    "Log": np.log,
    "LogSoftmax": _log_softmax,
    "Reciprocal": np.reciprocal,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _reduction(np.max),
    "ReduceMean": _reduction(np.mean),
    "ReduceSum": _reduction(np.sum),
    "Sigmoid": _sigmoid,
    "Softmax": _softmax,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
}
_COPYING_OPERATORS = {
    "Clip": np.clip,
    "Concat": lambda *parts, axis: checked(np.concatenate(parts, axis)),
    "Constant": lambda value_int: np.int64(value_int),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)),
    "Identity": lambda x: x,
    "Max": np.maximum,
    "Min": np.minimum,
    "Range": np.arange,
    "Relu": lambda x: np.maximum(x, 0),
    "Reshape": np.reshape,
    "Shape": lambda x: np.array(x.shape, np.int64),
    "Squeeze": lambda x, axes: np.squeeze(x, tuple(axes)),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Where": np.where,
}


def _owner(value):
    return value if getattr(value, "base", None) is None else value.base


def _is_numeric(value):
    return isinstance(value, int | float | np.ndarray | np.generic)


class Numerics:
    """Computes on tensors and on NumPy's own arrays, which take the dtype of a tensor.

    Both are NumPy arrays here, so it remembers which are not tensors.
    """

    def __init__(self):
        self.rounding = Rounding()
        self._arrays = {}

    def is_array(self, value):
        return id(_owner(value)) in self._arrays

    def is_tensor(self, value):
        return isinstance(value, np.ndarray | np.generic) and not self.is_array(value)

    def operators(self):
        """The members of `op` that take no graph."""
        computing = {n: functools.partial(self._node, f) for n, f in _COMPUTING_OPERATORS.items()}
        return computing | _COPYING_OPERATORS | {"Cast": self.cast}

    def _node(self, function, *operands, **options):
        return self.call(function, *self._adapted(operands), **options)

    def _adapted(self, operands):
        """The operands, with each array at the dtype of a float tensor among them."""
        like = [x.dtype for x in operands if self.is_tensor(x) and is_float(x)]
        return [x.astype(like[0]) if like and self.is_array(x) else x for x in operands]

    def call(self, function, *operands, **options):
        """The function's result, with the noise of this run."""
        if function in _MARGINS and any(map(is_float, operands)):
            operands = [self.rounding.used(x) for x in operands]
            self.rounding.decided(_MARGINS[function](*operands))
        error = _ERRORS.get(function)
        if function in (operator.truediv, np.divide) and np.any(
            abs(np.frexp(operands[1])[0]) != 0.5
        ):
            error = abs  # 3 / 3 may be computed as 3 * (1 / 3).
        return self.rounding.computed(
            functools.partial(function, **options), *operands, error=error
        )

    def cast(self, x, to):
        if is_float(x) and np.dtype(to).kind != "f":
            if not np.isfinite(x).all():
                raise Undefined("an infinity is cast to an integer")
            x = self.rounding.used(x)
            self.rounding.decided(x if np.dtype(to).kind == "b" else _from_whole(x))
        return self.call(lambda x: np.asarray(x).astype(to), x)

    def compare(self, names, *operands):
        """A comparison, which may be a chain."""
        for name, pair in zip(names, itertools.pairwise(operands), strict=True):
            function = _OPERATORS[name]
            result = self.call(function, *pair) if all(map(_is_numeric, pair)) else function(*pair)
            if len(names) > 1 and not result:
                break
        return result

    def is_onnxscripts(self, name, left, right):
        """Whether this operator has onnxscript's meaning on these operands, and not Python's."""
        if not (self.is_tensor(left) or self.is_tensor(right)):
            return False
        return name == ("Mod" if is_float(left) or is_float(right) else "Div")

    def binary(self, name, left, right):
        """An operator of Python's. A float tensor gives its dtype to the other side."""
        tensors = [x for x in (left, right) if self.is_tensor(x)]
        function = _OPERATORS[name]
        if self.is_onnxscripts(name, left, right):
            dtype = tensors[0].dtype
            function = np.fmod if name == "Mod" else lambda a, b: np.trunc(a / b).astype(dtype)
        if like := [x.dtype for x in tensors if is_float(x)]:
            left, right = (x.astype(like[0]) if hasattr(x, "dtype") else x for x in (left, right))
        return self._classified(self.call(function, left, right), tensors)

    def numpy(self, function, *operands, **options):
        """A function of NumPy's. Tensors are promoted as NumPy does it, and arrays adapt."""
        listed = (x for part in operands for x in (part if isinstance(part, list) else [part]))
        tensors = [x for x in listed if self.is_tensor(x)]
        if not tensors:
            return self._classified(function(*operands, **options), tensors)
        return self._classified(self._node(function, *operands, **options), tensors)

    def _classified(self, result, tensors):
        """What is made from arrays alone is an array, and so is a float made from integers."""
        from_integers = is_float(result) and not any(map(is_float, tensors))
        if from_integers or (isinstance(result, np.ndarray) and not tensors):
            self._arrays[id(_owner(result))] = _owner(result)
        return result


class NumPy:
    """Stands for `np`, and sends each call through the numerics."""

    def __init__(self, numerics):
        self._numerics = numerics

    def __getattr__(self, name):
        member = getattr(np, name)
        if isinstance(member, type) or not callable(member):
            return member
        return functools.partial(self._numerics.numpy, member)
