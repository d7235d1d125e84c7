"""Random expressions of a given type, as text."""

import math
from dataclasses import replace
from functools import partial

from tests.random_programs import helpers
from tests.random_programs.idioms import IDIOMS
from tests.random_programs.scopes import (
    ANY,
    FLOATS,
    NUMERIC,
    NUMPY,
    Accumulator,
    Array,
    Closure,
    Maybe,
    Nest,
    Number,
    Tensor,
    is_symbol,
    symbols,
)

COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")
INT = Number()


def _is_shorter(size, other):
    return isinstance(size, int) and isinstance(other, int) and size < other


class Expressions:
    def __init__(self, module, scope):
        self.module = module
        self.dice = module.dice
        self.scope = scope

    def has(self, feature):
        return feature in self.module.features

    # Types

    def any_dtype(self, among=(*NUMERIC, "BOOL")):
        return self.dice.pick(among) if self.dice.one_in(4) else self.module.dtype

    def any_size(self):
        return self.dice.pick([3, 2, 1, *symbols(*self.scope.variables.values()) * 2])

    def any_tensor(self, *, ragged=False):
        """Mostly of a shape that is at hand, so that values flow into one another."""
        shapes = [kind.shape[kind.is_ragged :] for _, kind in self.scope.values(Tensor)]
        if shapes and not self.dice.one_in(4):
            shape = self.dice.pick(shapes)
            shape = shape[self.dice.below(len(shape) + 1) :][-2:]
        else:
            shape = tuple(self.any_size() for _ in range(self.dice.below(3)))
        return Tensor(self.any_dtype(), (ANY, *shape) if ragged and self.dice.one_in(3) else shape)

    def any_tensors(self, *, ragged=False, nesting=2):
        if not nesting or not self.dice.one_in(4):
            return self.any_tensor(ragged=ragged)
        parts = (self.any_tensors(ragged=ragged, nesting=nesting - 1) for _ in range(2))
        return Nest(self.dice.pick(["tuple", "dict", "list", "Pair"]), tuple(parts))

    # Values

    def value(self, kind, depth=1):
        if isinstance(kind, Number):
            return self.fraction(depth) if kind.is_float else self.integer(depth)
        if isinstance(kind, Tensor):
            return self.tensor(kind, depth)
        if isinstance(kind, Maybe):
            return "None" if self.dice.one_in(2) else self.tensor(kind.tensor, depth)
        same = [name for name, other in self.scope.variables.items() if other == kind]
        if same and self.dice.one_in(4):
            return self.read(self.dice.pick(same))
        return kind.build([self.value(part, depth) for part in kind.parts])

    def read(self, text):
        name = text.split("[")[0].split(".")[0]
        self.scope.unread = [other for other in self.scope.unread if other != name]
        return text

    def recent(self, values):
        """One of the values, with a bias to the first."""
        text, kind = self.dice.pick(values[:2] if self.dice.one_in(2) else values)
        return self.read(text), kind

    def literal(self, dtype):
        if dtype == "BOOL":
            return self.dice.pick(["True", "False"])
        return self.dice.pick(
            ["1", "2", "0", "3", "(-1)", *["0.5", "(-1.5)", "1.0"] * (dtype in FLOATS)]
        )

    def size(self, size):
        if not is_symbol(size):
            return str(size)
        text, kind = self.dice.pick([v for v in self.scope.values(Tensor) if size in v[1].shape])
        axis = kind.shape.index(size)
        if axis == 0 and self.dice.one_in(2):
            return f"len({text})"
        return f"{text}.shape[{axis - len(kind.shape) * self.dice.one_in(3)}]"

    # Python numbers and conditions

    def integer(self, depth=1):
        dice = self.dice
        numbers = [value for value in self.scope.values(Number) if value[1] == INT]
        sized = [text for text, kind in self.scope.values(Tensor) if kind.shape]
        makers = {
            lambda: self.literal("INT64"): 2,
            lambda: self.recent(numbers)[0]: 5 * bool(numbers),
            lambda: dice.pick(["len({})", "{}.shape[-1]"]).format(dice.pick(sized)): 2
            * bool(sized),
        }
        if depth:
            deeper = lambda: self.integer(depth - 1)  # noqa: E731
            makers |= {
                lambda: f"({deeper()} {dice.pick('+-*')} {deeper()})": 3,
                lambda: f"({deeper()} {dice.pick(['%', '//'])} {dice.pick([2, 3, -2])})": 2,
                lambda: f"{dice.pick(['min', 'max'])}({deeper()}, {deeper()})": 1,
                lambda: f"int({self.tensor(Tensor(self.any_dtype()), 0)})": 1,
                lambda: f"({deeper()} if {self.condition(0)} else {deeper()})": 1,
            }
        return dice.first_of(makers)

    def fraction(self, depth=1):
        numbers = [value for value in self.scope.values(Number) if value[1].is_float]
        return self.dice.first_of(
            {
                lambda: self.literal("FLOAT"): 2,
                lambda: self.recent(numbers)[0]: 3 * bool(numbers),
                lambda: f"({self.integer(0)} / 2)": 1,
                lambda: f"({self.fraction(0)} {self.dice.pick('+-')} {self.fraction(0)})": 3
                * depth,
                lambda: f"float({self.tensor(Tensor(self.any_dtype()), 0)})": depth,
            }
        )

    def condition(self, depth=1):
        dice = self.dice
        scalar = Tensor(self.any_dtype(NUMERIC))
        deeper = lambda: self.condition(depth - 1)  # noqa: E731
        return dice.first_of(
            {
                lambda: self._comparison(Tensor("BOOL"), 1): 6,
                lambda: f"({self.integer(depth)} {dice.pick(COMPARISONS)} {self.integer(0)})": 4,
                lambda: self.tensor(Tensor("BOOL"), 0): 1,
                lambda: f"({deeper()} {dice.pick(['and', 'or'])} {deeper()})": 2 * depth,
                lambda: f"(not {deeper()})": depth,
                lambda: f"(-2 < {self.tensor(scalar, 0)} <= {self.operand(scalar, 0)})": depth,
                lambda: helpers.type_test(self): self.has("helpers") * (1 + self.scope.in_helper),
            }
        )

    # Tensors

    def tensor(self, kind, depth=1):
        if depth == 0:
            return self._leaf(kind)
        makers = {lambda kind, _: self._leaf(kind): 3, self._chosen: 1, self._joined: 1}
        makers[self._called] = 12
        if kind.is_ragged:
            makers |= {self._joined: 8, self._cut: 4}
        if kind.dtype == "BOOL":
            makers |= {self._comparison: 4, self._logic: 3}
        else:
            makers |= {self._arithmetic: 10, self._unary: 4, self._where: 1, self._product: 2}
        if self.has("helpers"):
            makers |= {partial(helpers.optional, self): 12, partial(helpers.looked_up, self): 2}
        makers |= {partial(self._idiom, name): 9 for name in IDIOMS if self.has(name)}
        return self.dice.first_of(makers, kind, depth)

    def _idiom(self, feature, kind, depth):
        fitting = [idiom for idiom in IDIOMS[feature] if idiom.fits(kind)]
        return self.dice.pick(fitting).text(self, kind, depth) if fitting else None

    def operand(self, kind, depth):
        """What can meet a tensor of this type, and leave its type as it is."""
        shape = kind.shape[kind.is_ragged :]
        if self.dice.one_in(4):
            shape = shape[self.dice.below(len(shape) + 1) :]
        smaller = replace(kind, shape=shape)
        sums = [v for v in self.scope.values(Accumulator) if v[1].tensor in (kind, smaller)]
        is_numeric = kind.dtype != "BOOL"
        return self.dice.first_of(
            {
                lambda: self.literal(kind.dtype): 2,
                lambda: self.tensor(smaller, depth): 6,
                lambda: self.array(smaller): 1,
                lambda: self.integer(depth): 2 * is_numeric,
                lambda: self.fraction(depth): kind.dtype in FLOATS,
                lambda: self.recent(sums)[0]: 4 * bool(sums),
            }
        )

    def array(self, kind):
        """A NumPy array that can meet a tensor of this dtype, if the sizes are fixed."""
        local = [name + a.suffix for name, a in self.scope.values(Array) if a.tensor == kind]
        return self.dice.pick(local) if local else self.weight(kind, adapts=True)

    def weight(self, kind, *, adapts=False):
        """A captured array. One that ``adapts`` may be float64 beside any float tensor."""
        if not kind.shape or not all(isinstance(size, int) for size in kind.shape):
            return None
        is_wide = adapts and kind.dtype in FLOATS and self.dice.one_in(2)
        key = ("float64" if is_wide else NUMPY[kind.dtype], kind.shape)
        known = self.module.weights.setdefault(key, [])
        if not known or self.dice.one_in(2):
            start = self.dice.below(5)
            values = [(start + k * k + k // 2) % 5 - 2 for k in range(math.prod(kind.shape))]
            known.append(self.module.fresh("W"))
            array = f"np.array({values}, np.{key[0]}).reshape({kind.shape})"
            self.module.lines.append(f"{known[-1]} = {array}")
        return self.dice.pick(known)

    def _leaf(self, kind):
        tensors = self.scope.values(Tensor)
        same = [value for value in tensors if value[1] == kind]
        if same and not self.dice.one_in(6):
            return self.recent(same)[0]
        if tensors and not self.dice.one_in(10):
            return self.converted(*self.recent(tensors), kind)
        constant = f"op.Constant(value_int={self.dice.between(0, 3)})"
        return self.converted(constant, Tensor("INT64"), kind)

    def converted(self, text, source, kind):
        """A tensor of the type ``kind`` that depends on ``text``, whose type is ``source``."""
        if kind.is_ragged and not source.is_ragged:
            first = source.shape[0] if source.shape else self.dice.pick([1, 2])
            whole = self.converted(text, source, replace(kind, shape=(first, *kind.shape[1:])))
            return f"{whole}[:0]" if self.dice.one_in(4) else whole
        if source.shape != kind.shape:
            if source.dtype == "BOOL":
                source = replace(source, dtype="INT64" if kind.dtype == "BOOL" else kind.dtype)
                text = f"op.Cast({text}, to={source.dtype}.dtype)"
            text = self._reshaped(text, source, kind.shape)
        if source.dtype == kind.dtype:
            return text
        if kind.dtype == "BOOL" and not self.dice.one_in(4):
            return f"({text} > 0)"
        return f"op.Cast({text}, to={kind.dtype}.dtype)"

    def _reshaped(self, text, source, shape):
        if source.shape[::-1] == shape:
            return f"{text}.T"
        text, source = self._summed(text, source, shape)
        index, wanted, kept = [], list(shape), []
        for size in source.shape:
            if size in wanted:
                gap = wanted.index(size)
                index += ["None"] * gap + [self.dice.pick([":", ":", "::-1"])]
                kept += [1] * gap + [size]
                wanted = wanted[gap + 1 :]
            elif wanted and _is_shorter(wanted[0], size):
                kept.append(wanted.pop(0))
                index.append(self.dice.pick([f":{kept[-1]}", f"{size - kept[-1]}:"]))
            else:
                index.append(self._position(size))
        index += ["None"] * len(wanted)
        kept += [1] * len(wanted)
        if set(index) - {":"}:
            if index[0] == ":" and self.dice.one_in(2):
                index[0] = "..."
            text = f"{text}[{', '.join(index)}]"
        return text if tuple(kept) == shape else self._expanded(text, source.dtype, kept, shape)

    def _summed(self, text, source, shape):
        """Without the axes that ``shape`` has no place for, and that may be too short to index."""
        wanted, axes = list(shape), []
        for axis, size in enumerate(source.shape):
            if size in wanted:
                wanted = wanted[wanted.index(size) + 1 :]
            elif (isinstance(size, str) and size not in self.scope.positive) or self.dice.one_in(4):
                axes.append(axis)
            elif wanted and _is_shorter(wanted[0], size):
                wanted.pop(0)
        if not axes:
            return text, source
        if source.shape[axes[0]] == ANY:  # So that the order of a stack's rows matters.
            text = f"op.CumSum({text}, 0)"
        rest = tuple(size for axis, size in enumerate(source.shape) if axis not in axes)
        which = f", {axes}" if rest or self.dice.one_in(2) else ""
        return f"op.ReduceSum({text}{which}, keepdims=0)", replace(source, shape=rest)

    def _position(self, size):
        if is_symbol(size):  # Each would fail if it were moved out of its loop.
            return self.dice.pick(["0", "-1", f"{self.integer(0)} % {self.size(size)}"])
        if not self.dice.one_in(3):
            return str(self.dice.between(-size, size - 1))
        scalars = [v for v in self.scope.values(Tensor) if v[1] == Tensor("INT64")]
        free = self.recent(scalars)[0] if scalars and self.dice.one_in(2) else self.integer(0)
        return f"{free} % {size}" + self.dice.pick(["", f" - {size}"])

    def _expanded(self, text, dtype, kept, shape):
        missing = [axis for axis, size in enumerate(shape) if size != kept[axis]]
        if len(missing) == 1 and self.dice.one_in(2):
            ramp = f"op.Cast(op.Range(0, {self.size(shape[missing[0]])}, 1), to={dtype}.dtype)"
            after = len(shape) - missing[0] - 1
            return f"({text} + {ramp}{'[:' + ', None' * after + ']' if after else ''})"
        sizes = [self.size(size) if k in missing else "1" for k, size in enumerate(shape)]
        return f"op.Expand({text}, [{', '.join(sizes)}])"

    def _between(self, kind, depth, symbols):
        sides = [self.tensor(kind, depth - 1), self.operand(kind, depth - 1)]
        left, right = sides[:: self.dice.pick([1, 1, -1])]
        return f"({left} {self.dice.pick(symbols)} {right})"

    def _arithmetic(self, kind, depth):
        if self.dice.one_in(5):
            symbol = self.dice.pick(["%", "//", "/"])
            divisor = self.dice.pick([2, -2] if symbol == "/" else [3, 2, -3])
            return f"({self.tensor(kind, depth - 1)} {symbol} {divisor})"
        return self._between(kind, depth, "++-*")

    def _comparison(self, kind, depth):
        return self._between(replace(kind, dtype=self.any_dtype(NUMERIC)), depth, COMPARISONS)

    def _logic(self, kind, depth):
        if self.dice.one_in(3):
            return f"(~{self.tensor(kind, depth - 1)})"
        return self._between(kind, depth, "&|^")

    def _unary(self, kind, depth):
        patterns = ["(-{})", "abs({})", "op.Identity({})", "op.Clip({}, -2, 3)", "op.Max({}, 0)"]
        patterns += ["op.Relu({})", "op.Floor({})"] * (kind.dtype == "FLOAT")
        patterns += ["op.CumSum({}, 0)", "{}[::-1]", "{}[..., ::-1]"] * bool(kind.shape)
        return self.dice.pick(patterns).format(self.tensor(kind, depth - 1))

    def _where(self, kind, depth):
        if kind.is_ragged:
            return None
        mask = self.tensor(replace(kind, dtype="BOOL"), depth - 1)
        other = self.literal(kind.dtype) if self.dice.one_in(2) else self.tensor(kind, 0)
        return f"op.Where({mask}, {self.tensor(kind, depth - 1)}, {other})"

    def _product(self, kind, depth):
        if not kind.shape or kind.shape[-1] == ANY:
            return None
        inner = kind.shape[-1] if self.dice.one_in(2) else self.any_size()
        left = self.tensor(replace(kind, shape=(*kind.shape[:-1], inner)), depth - 1)
        matrix = Tensor(kind.dtype, (inner, kind.shape[-1]))
        return f"({left} @ {self.array(matrix) or self.tensor(matrix, 0)})"

    def _chosen(self, kind, depth):
        then, otherwise = self.tensor(kind, depth - 1), self.tensor(kind, depth - 1)
        stacks = [v for v in self.scope.values(Tensor) if v[1].shape and v[1].row == kind]
        if stacks and self.dice.one_in(2):
            rows = self.recent(stacks)[0]
            index = self.dice.pick(["-1", "0", f"{self.integer(0)} % len({rows})"])
            return f"({rows}[{index}] if len({rows}) > 0 else {otherwise})"
        return f"({then} if {self.condition(0)} else {otherwise})"

    def _called(self, kind, depth):
        closures = self.scope.values(Closure)
        if not closures:
            return None
        name, closure = self.recent(closures)
        call = f"{name}({self.tensor(closure.parameter, depth - 1)})"
        return self.converted(call, closure.result, kind)

    def _joined(self, kind, depth):
        if kind.shape[:1] == (2,):
            return f"stack([{self.tensor(kind.row, 0)}, {self.tensor(kind.row, 0)}])"
        if not kind.is_ragged:
            return None
        more = self.tensor(kind, 0) if self.dice.one_in(4) else f"{self.tensor(kind.row, 0)}[None]"
        parts = [self.tensor(kind, depth - 1), more][:: self.dice.pick([1, -1])]
        return f"op.Concat({', '.join(parts)}, axis=0)"

    def _cut(self, kind, depth):
        whole = [v for v in self.scope.values(Tensor) if v[1].shape and v[1].row == kind.row]
        if whole and self.dice.one_in(3):
            text, source = self.recent(whole)
            dtype = self.dice.pick(["BOOL", "INT64"])
            picks = self.converted(text, source, Tensor(dtype, source.shape[:1]))
            return (
                f"{text}[{picks}]" if dtype == "BOOL" else f"{text}[{picks} % max(len({text}), 1)]"
            )
        start, stop = ("" if self.dice.one_in(3) else self.integer(0) for _ in range(2))
        step = self.dice.pick(["", "", ":2", ":-1", ":-2"])
        return f"{self.tensor(kind, depth - 1)}[{start}:{stop}{step}]"
