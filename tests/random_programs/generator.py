"""Whole random programs: the text of a module with a script `main`."""

import itertools
import random

from hypothesis import strategies

from tests.random_programs.arrays import changing_array
from tests.random_programs.assignments import STATEMENTS
from tests.random_programs.functions import Function
from tests.random_programs.idioms import IDIOMS
from tests.random_programs.scopes import FLOATS, NUMERIC, Closure, Dice, Nest, Scope, Tensor, leaves
from tests.random_programs.statements import indented

FEATURES = (*IDIOMS, *STATEMENTS, "helpers", "arrays")
"""Each program has about half of these, so that each is dense in some programs."""

HEADER = """\
from collections import namedtuple
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnxscript import BOOL, DOUBLE, FLOAT, INT32, INT64, opset{opset} as op

from onnxscript_ext import cond, graph, inline, scan, script, stack, unroll, while_loop

Pair = namedtuple("Pair", "first second")
"""


@strategies.composite
def programs(draw, features=FEATURES):
    """The Hypothesis strategy."""
    return _Module(Dice(lambda count: draw(strategies.integers(0, count - 1))), features).text()


def program(seed, features=FEATURES):
    """The same generator without Hypothesis, for long runs."""
    return _Module(Dice(random.Random(seed).randrange), features).text()


class _Module:
    """What the functions of one program share."""

    def __init__(self, dice, features):
        self.dice = dice
        self.features = [name for name in FEATURES if dice.one_in(2) and name in features]
        self.dtype = dice.pick(FLOATS if "reals" in self.features else ["FLOAT", *NUMERIC])
        self.fuel = dice.pick([2, 2, 3, 3, 3, 3, 3, 4, 4, 6])
        """How many more statements may come before all are simple."""
        self.lines = []
        self.weights = {}
        self.functions = {}
        self._count = itertools.count()

    def fresh(self, stem):
        return f"{stem}{next(self._count)}"

    def text(self):
        dice = self.dice
        main = Function(self, Scope())
        inputs = self._inputs(main)
        body = self._body(main)
        parameters = [*main.passed, *(f"{name}: {kind}" for name, kind in inputs.items())]
        sizes = [
            {"T": dice.pick([3, 2, 4]), "B": dice.pick([2, 3])},
            {"T": dice.pick([1, 2]), "B": dice.pick([1, 1, 3])},
            dice.pick([{"T": 0, "B": 2}, {"T": 0, "B": 2}, {"T": 2, "B": 0}, {"T": 0, "B": 0}]),
        ]
        lines = [
            HEADER.format(opset=dice.pick([21, 21, 18, 13, 15, 23])),
            *self.lines,
            "@script(default_opset=op)",
            f"def main({', '.join(parameters)}):",
            *indented(body),
            f"BOUND = dict({', '.join(f'{key}={value}' for key, value in main.passed.items())})",
            f"INLINE = {dice.one_in(4)}",
            f"SIZES = {sizes}",
        ]
        return "\n".join(lines) + "\n"

    def _inputs(self, main):
        row = self.dice.pick([(3,), (), ("B",), ("B", 3), ("B", 3), (2,), (1,)])
        inputs = {"X": Tensor(self.dtype, ("T", *row))}
        main.scope.variables.update(inputs)
        inputs["h"] = Tensor(self.dtype, row[self.dice.below(2) :])
        if self.dice.one_in(2):
            shape = self.dice.pick([(), ("T",), ("B",), ("B", "T"), (2, 3)])
            inputs["Z"] = Tensor(self.dice.pick([*NUMERIC, "BOOL"]), shape)
        main.scope.variables.update(inputs)
        main.scope.pinned.update(inputs)
        if not self.dice.one_in(4):
            main.scope.fixed.add("X")
        return inputs

    def _body(self, main):
        lines = [line for _ in range(self.dice.below(2)) for line in main.declaration()]
        main.scope.unread.clear()
        if self.dice.one_in(4):
            results = main.scope.assignable(lambda kind: isinstance(kind, Tensor | Nest))
            main.result = Nest("tuple", tuple(main.scope.variables[name] for name in results))
        while self.fuel > 0:
            self.fuel -= 1
            # What follows an early return is under a branch, where no array may change.
            if main.has("arrays") and not main.result and self.dice.one_in(2):
                lines += changing_array(main)
            lines += self.dice.first_of(main.compound())
        if main.result:
            return [*lines, *main.absorbed(), f"return {main.result.build(results)}"]
        results = [
            text
            for name, kind in main.scope.variables.items()
            for text, _ in leaves(name, kind)
            if not isinstance(kind, Closure | None) and name not in main.scope.fixed
        ]
        return [*lines, f"return ({', '.join(results)},)"]
