"""Expressions that users write, as a table of patterns. To try another function, add a row.

A hole in braces is filled with a random expression:

    {x}            a tensor of the result's type
    {K M}          a tensor of the result's dtype with these axes; {} is a scalar
    {INT x}        the same with another dtype: INT, BOOL, ANY, or a name such as FLOAT
    {array K M}    a NumPy array if the sizes are fixed, else a tensor
    {#M}           the size of an axis
    {operand}      a number, array or tensor that leaves the result's type as it is
    {1|2|3}        one of these texts
    {dtype}        the result's dtype, as NumPy spells it; {DTYPE} as onnxscript does

`shape` names the result's axes, and None stands for any shape. Other letters get random sizes.
The axes F and G have fixed sizes, so they are never empty.
"""

import re
from dataclasses import dataclass

from tests.random_programs.scopes import FLOATS, INTEGERS, NUMERIC, NUMPY, Tensor

_HOLE = re.compile(r"\{(.*?)\}")
_FIXED_AXES = ("F", "G")
_DTYPES = {"INT": INTEGERS, "ANY": tuple(NUMPY), **{name: (name,) for name in NUMPY}}


@dataclass(frozen=True)
class Idiom:
    pattern: str
    shape: str | None = None
    dtypes: tuple = NUMERIC

    def fits(self, kind):
        if kind.dtype not in self.dtypes:
            return False
        if self.shape is None:  # Two ragged tensors may differ in length.
            return not kind.is_ragged or self.pattern.count("x}") == 1
        axes = self.shape.split()
        if kind.is_ragged or len(axes) != len(kind.shape):
            return False
        sizes = zip(axes, kind.shape, strict=True)
        return all(isinstance(size, int) for axis, size in sizes if axis in _FIXED_AXES)

    def text(self, writer, kind, depth):
        """An expression of this type, with its holes filled by the writer."""
        dice = writer.dice
        sizes = {"1": 1, "F": dice.between(2, 3), "G": dice.between(1, 3)}
        sizes.update(zip((self.shape or "").split(), kind.shape, strict=False))

        def size(axis):
            return sizes.setdefault(axis, writer.any_size())

        def fill(match):
            hole = match[1]
            if "|" in hole:
                return dice.pick(hole.split("|"))
            if hole.startswith("#"):
                return writer.size(size(hole[1:]))
            if hole in ("dtype", "DTYPE"):
                return f"np.{NUMPY[kind.dtype]}" if hole == "dtype" else f"{kind.dtype}.dtype"
            if hole == "operand":
                return writer.operand(kind, depth - 1)
            words = hole.split()
            prefix = words.pop(0) if words and words[0] in (*_DTYPES, "array") else None
            wanted = Tensor(
                dice.pick(_DTYPES.get(prefix, [kind.dtype])),
                kind.shape if words == ["x"] else tuple(map(size, words)),
            )
            array = writer.array(wanted) if prefix == "array" else None
            return array or writer.tensor(wanted, depth - 1)

        return _HOLE.sub(fill, self.pattern)


def _floats(pattern, shape=None):
    return Idiom(pattern, shape, FLOATS)


IDIOMS = {
    "products": [
        Idiom("({K} @ {K})", ""),
        Idiom("({K} @ {array K M} @ {M})", ""),
        Idiom("({array M K} @ {K})", "M"),
        Idiom("({K M}.T @ {K})", "M"),
        Idiom("({K M}.T @ {array K})", "M"),
        Idiom("({array K M}.T @ {K})", "M"),
        Idiom("({K} @ {M K}.T)", "M"),
        Idiom("({M K} @ {K} + {operand})", "M"),
        Idiom("(({K M}.T * {2|-1}) @ {K})", "M"),
        Idiom("(op.Transpose({K M}) @ ({2|3} * {K}))", "M"),
        Idiom("({K M}.T @ {K N})", "M N"),
        Idiom("({M K} @ {array N K}.T + {array N})", "M N"),
        Idiom("({N K} @ {K M}).T", "M N"),
        Idiom("({M}[:, None] @ {N}[None])", "M N"),
        Idiom("(op.Transpose({M K N}, perm=[0, 2, 1]) @ {K})", "M N"),
        _floats("({K} @ {K} {*|/} {2|0.5})", ""),
        _floats("({K M}.T @ {K} {*|/} {2|0.5})", "M"),
        _floats("({0.5|2} * {K} @ {array K M})", "M"),
        _floats("op.Gemm({K M}, {array K N}, {array N}, transA=1, alpha={0.5|1.0})", "M N"),
        _floats("op.Gemm({M K}, {N K}, transB=1)", "M N"),
    ],
    "reshapes": [
        Idiom("op.Reshape({x}, op.Shape({x}))"),
        Idiom("op.Reshape({1 1}, op.Shape({}))", ""),
        Idiom("op.Reshape({M 1}, [{#M}])", "M"),
        Idiom("op.Reshape({1 F}, [-1])", "F"),
        Idiom("op.Reshape({F 1}, op.Reshape(op.Shape({F})[0], [1]))", "F"),
        Idiom("op.Reshape({F 1}, op.Unsqueeze(op.Squeeze(op.Shape({F}), [0]), [0]))", "F"),
        Idiom("op.Reshape({G F}, [{#F}, -1])", "F G"),
        Idiom("op.Reshape(op.Reshape({G F}, [-1]), [-1, {#G}])", "F G"),
        Idiom("op.Reshape({G F}.T, op.Shape({F G}))", "F G"),
        Idiom("op.Squeeze(op.Transpose({N 1 M}), [1])", "M N"),
    ],
    "reals": [
        _floats("op.Tanh({x})"),
        _floats("op.Tanh({x} + {operand})"),
        _floats("op.Sigmoid({x})"),
        _floats("(op.Sigmoid({x}) * {operand})"),
        _floats("(1 / (1 + np.exp(-np.clip({x}, -4, 4))))"),
        _floats("op.Exp(-abs({x}))"),
        _floats("op.Exp(op.Clip({x}, -3, 2))"),
        _floats("op.Sqrt(abs({x}))"),
        _floats("op.Log(abs({x}) + {1|0.5})"),
        _floats("({x} {*|/|+} {0.1|3.0|-0.7})"),
        _floats("({operand} / (abs({x}) + {1|0.5}))"),
        _floats("({x} / op.Sqrt(abs({x}) + 1e-2))"),
        _floats("({x} * (1 / (abs({x}) + 1)))"),
        _floats("({op.Identity|}(1 / (abs({x}) + 1)) * op.Identity({x}))"),
        _floats("(op.Cast({x}, to={DTYPE}) * op.Reciprocal(abs({x}) + 1))"),
        _floats("(0.9 * {x} + 0.1 * {x})"),
        _floats("op.{Softmax|LogSoftmax}({x}, axis={0|-1})", "M"),
        _floats("op.{Softmax|LogSoftmax}({x}, axis={0|-1})", "M N"),
        _floats("op.{ReduceLogSumExp|ReduceMean}({F}, [0], keepdims=0)", ""),
        _floats("op.{ReduceLogSumExp|ReduceMean}({F M}, [0], keepdims=0)", "M"),
        _floats("op.{ReduceLogSumExp|ReduceMean}({M F}, [-1], keepdims=0)", "M"),
        _floats("op.Tanh({K} @ {array K M} + {operand})", "M"),
        _floats("op.Tanh({M K} @ {array K N} + {operand})", "M N"),
        _floats("({M K} @ {K} {*|/} {0.1|3.0})", "M"),
    ],
    "infinities": [
        _floats("op.Max(op.Where({BOOL x}, {x}, -np.inf), {x})"),
        _floats("op.Min({x} + op.Where({BOOL x}, np.inf, {x}), 3)"),
        _floats("op.Clip({x}, {-np.inf|-1}, {np.inf|2})"),
        _floats("op.Exp(op.Where({BOOL x}, -np.inf, -abs({x})))"),
        _floats("op.{Sigmoid|Tanh}(op.Where({BOOL x}, {x}, {np.inf|-np.inf}))"),
        _floats("(1 / op.Where({BOOL x}, abs({x}) + 1, np.inf))"),
        _floats("op.Softmax(op.Where(op.Range(0, {#M}, 1) < 2, {x}, -np.inf), axis=0)", "M"),
        _floats(
            "op.Max(op.{ReduceLogSumExp|ReduceMax}("
            "op.Where({BOOL F M}, {F M} - {0|200}, -np.inf), [0], keepdims=0), -300)",
            "M",
        ),
        _floats(
            "op.Max(op.{ReduceLogSumExp|ReduceMax}("
            "op.Where({BOOL F}, {F} - {0|200}, -np.inf), [0], keepdims=0), -300)",
            "",
        ),
        Idiom("(op.Where({x}, {FLOAT x}, np.inf) {<|==|>=} np.inf)", dtypes=("BOOL",)),
    ],
    "mixed": [
        _floats("({x} {+|-|*} {INT x})"),
        _floats("({INT x} {+|-|*} {x})"),
        _floats("({x} {*|+|-} {BOOL x})"),
        _floats("({BOOL x} * {x})"),
        _floats("({x} * (1 - {BOOL x}))"),
        _floats("({x} / (abs({INT}) + 1))"),
        _floats("({x} + {INT x} {*|+} {0.5|-1.5})"),
        _floats("({INT x} / {2.0|0.5} - {x})"),
        _floats("({INT K} @ {K M})", "M"),
        Idiom("({FLOAT x} {<|>=|==} {INT x})", dtypes=("BOOL",)),
    ],
    "numpy": [
        Idiom("{ANY x}.astype({dtype})", dtypes=tuple(NUMPY)),
        Idiom("np.{mod|fmod}({x}, {3|-2|2})"),
        Idiom("np.{mod|fmod}({x}, {1|-2} * (abs({x}) + 1))"),
        _floats("np.{mod|fmod}({x}, {1.5|-0.5})"),
        _floats("np.divide({x}, {2|3|-0.5})"),
        _floats("np.divide({x}, abs({x}) + 1)"),
        _floats("({x} {+|*} np.divide({INT x}, {2|-4|3}))"),
        _floats("np.divide({INT x}, abs({INT}) + 1).astype({dtype})"),
        Idiom("np.divide({FLOAT x}, abs({INT64}) + 1)", dtypes=("DOUBLE",)),
        Idiom("np.{maximum|minimum|add|subtract}({x}, {x})"),
        Idiom("np.{abs|negative|square|zeros_like|ones_like}({x})"),
        Idiom("np.where({BOOL x}, {x}, {x})"),
        Idiom("np.clip({x}, -1, {0|2})"),
        Idiom("np.{sort|flip}({x}, {0|-1})", "M N"),
        Idiom("np.cumsum({x}, {0|-1}, dtype={dtype})", "M N"),
        Idiom("np.roll({x}, {1|-2}, 0)", "M"),
        Idiom("np.{tril|triu}({x}, {0|1|-1})", "M N"),
        Idiom("np.diff(np.pad({x}, (1, 0)))", "M"),
        Idiom("np.concatenate([{x}, {K}])[:{#M}]", "M"),
        Idiom("np.{max|min}(np.stack([{x}, {x}], -1), -1)"),
        Idiom("np.{max|min}({M F}, {1|-1})", "M"),
        Idiom("np.sum({K M}, 0, dtype={dtype})", "M"),
        Idiom("np.sort({F})[:1][0]", ""),
        Idiom("np.outer({M}, {N})", "M N"),
        Idiom("np.einsum('mk,nk->mn', {M K}, {N K})", "M N"),
        Idiom("np.{argmax|argmin}({INT M F}, -1)", "M", ("INT64",)),
        Idiom("np.argsort({INT x}, kind='stable')", "M", ("INT64",)),
        Idiom("np.{any|all}({BOOL M K}, 1)", "M", ("BOOL",)),
        _floats("np.{tanh|sin|cos}({x})"),
        _floats("np.{log1p|sqrt}(abs({x}))"),
        _floats("np.{logaddexp|hypot}({x}, {x})"),
        _floats("np.{mean|var}({F M}, 0)", "M"),
    ],
    "indexing": [
        Idiom("{F}[{INT64 x} % {#F}]"),
        Idiom("{F G}[{INT64 x} % {#F}, {INT64 x} % {#G} - {#G}]"),
        Idiom("{M F}[np.arange({#M}), {INT64 M} % {#F}]", "M"),
        Idiom("{F N G}[{INT64 M} % {#F}, :, {0|-1}]", "M N"),
        Idiom("{F M}[{INT64} % {#F}, ..., None][::-1, 0]", "M"),
        Idiom("np.take_along_axis({M F}, {INT64 M N} % {#F}, 1)", "M N"),
        Idiom("np.sum({K M}[{BOOL K}], 0, dtype={dtype})", "M"),
        Idiom("np.sum({K M}[{BOOL K M}], dtype={dtype})", ""),
    ],
}
"""By feature. The oracle knows all of `np`; a new member of `op` needs a row in `numerics.py`."""
