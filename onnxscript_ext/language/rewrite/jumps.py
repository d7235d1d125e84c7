"""Turning `break`, `continue` and early `return` into flags, which a tensor can decide.

A flag is true until a jump clears it, and the statements that the jump would skip run only
while it is true.
"""

from __future__ import annotations

import ast
import itertools
from dataclasses import dataclass

from onnxscript_ext.bytecode import PREFIX
from onnxscript_ext.language.rewrite.names import RESULT, UNRETURNED
from onnxscript_ext.language.rewrite.nodes import (
    Position,
    assign,
    at,
    blocks_of,
    constant,
    load,
    provided,
    refusal,
    statements_in,
)

Flags = dict[ast.stmt, str]
"""For a loop, the flag that ends it. For an `if`, the flag that a jump out of it clears."""


@dataclass(frozen=True)
class _Loop:
    unbroken: str
    unskipped: str  # The same flag, unless the loop has a `continue`.


_MAX_NESTED_JUMPS = 8


def lower_jumps(function: ast.FunctionDef) -> Flags:
    """Rewrite the function's body in place."""
    lowering = _Lowering()
    body, last = function.body, function.body[-1]
    early = any(isinstance(s, ast.Return) and s is not last for s in statements_in(body))
    if early:
        where, end = at(function), at(last)
        body = lowering.block([*body, ast.Return(None, **end)], ())
        start = [assign(RESULT, provided("unset", where), where), *_set([UNRETURNED], where)]
        function.body = [*start, *body, ast.Return(load(RESULT, end), **end)]
    else:
        final = [last] if isinstance(last, ast.Return) else []
        function.body = lowering.block(body[: len(body) - len(final)], ()) + final
    return lowering.flags


def leaves_finally(statement: ast.stmt) -> bool:
    """Whether this is a `try` with a jump out of its `finally`, which no flag can express."""
    return isinstance(statement, ast.Try | ast.TryStar) and bool(_jumps(statement.finalbody))


def _set(flags: list[str], where: Position, value: bool = True) -> list[ast.stmt]:
    return [assign(flag, constant(value, where), where) for flag in dict.fromkeys(flags)]


def _jumps(block: list[ast.stmt]) -> set[type]:
    """The kinds of jump that can leave the block."""
    found: set[type] = set()
    for statement in block:
        if isinstance(statement, ast.Return | ast.Break | ast.Continue):
            found.add(type(statement))
        elif isinstance(statement, ast.For | ast.While):
            found |= _jumps(statement.body) & {ast.Return} | _jumps(statement.orelse)
        else:
            for inner in blocks_of(statement):
                found |= _jumps(inner)
    return found


def _always_jumps(block: list[ast.stmt]) -> bool:
    for statement in block:
        if isinstance(statement, ast.Return | ast.Break | ast.Continue):
            return True
        if isinstance(statement, ast.If) and all(map(_always_jumps, blocks_of(statement))):
            return True
        test = statement.test if isinstance(statement, ast.While) else None
        is_endless = isinstance(test, ast.Constant) and bool(test.value)
        if is_endless and ast.Break not in _jumps(blocks_of(statement)[0]):
            return True
    return False


class _Lowering:
    def __init__(self) -> None:
        self.flags: Flags = {}
        self._serial = itertools.count()

    def block(self, block: list[ast.stmt], loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        # What follows a jump is nested under it, so a long row of jumps is cut into pieces.
        jumping = [index + 1 for index, statement in enumerate(block) if _jumps([statement])]
        cuts = [0, *jumping[_MAX_NESTED_JUMPS - 1 : -2 : _MAX_NESTED_JUMPS], len(block)]
        first, *others = (block[start:end] for start, end in itertools.pairwise(cuts))
        lowered = self._piece(first, loops)
        return lowered + [
            s for piece in others for s in self._guarded(_flag_in(loops), piece, loops)
        ]

    def _piece(self, block: list[ast.stmt], loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for index, statement in enumerate(block):
            if not _jumps([statement]):
                lowered += self._statement(statement, loops)
                continue
            rest = [] if _always_jumps([statement]) else block[index + 1 :]
            # If one arm always jumps, the rest belongs in the other, and needs no flag.
            if rest and isinstance(statement, ast.If):
                for arm, other in itertools.permutations(blocks_of(statement)):
                    if _always_jumps(arm):
                        other += rest
                        rest = []
            lowered += self._statement(statement, loops)
            return lowered + self._guarded(_flag_in(loops), rest, loops)
        return lowered

    def _guarded(
        self, flag: str, block: list[ast.stmt], loops: tuple[_Loop, ...]
    ) -> list[ast.stmt]:
        if not block:
            return []
        where = at(block[0])
        # Each arm knows the flag's value, and saying so spares the model that work.
        body = [*_set([flag], where), *self.block(block, loops)]
        guard = ast.If(load(flag, where), body, _set([flag], where, False), **where)
        self.flags[guard] = _flag_in(loops)
        return [guard]

    def _statement(self, statement: ast.stmt, loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        if isinstance(statement, ast.Return):
            where = at(statement)
            result = assign(RESULT, statement.value or constant(None, where), where)
            return [result, *_set(_all_flags(loops), where, False)]
        if isinstance(statement, ast.Break):
            return _set([loops[-1].unbroken, loops[-1].unskipped], at(statement), False)
        if isinstance(statement, ast.Continue):
            return _set([loops[-1].unskipped], at(statement), False)
        if isinstance(statement, ast.For | ast.While):
            return self._loop(statement, loops)
        if isinstance(statement, ast.If):
            self.flags[statement] = _flag_in(loops)
        if leaves_finally(statement):
            reason = "a jump out of `finally` cannot be converted"
            where = at(blocks_of(statement)[-1][0])
            return [refusal(reason, "Move it after the `try`.", where)]
        if isinstance(statement, ast.Try | ast.TryStar) and _jumps(statement.body):
            where = at(statement)
            test = load(_flag_in(loops), where)
            statement.orelse = statement.orelse and [ast.If(test, statement.orelse, [], **where)]
        for inner in blocks_of(statement):
            inner[:] = self.block(inner, loops)
        return [statement]

    def _loop(self, statement: ast.For | ast.While, loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        where, serial, jumps = at(statement), next(self._serial), _jumps(statement.body)
        unbroken = f"{PREFIX}unbroken{serial}"
        loop = _Loop(unbroken, f"{PREFIX}unskipped{serial}" if ast.Continue in jumps else unbroken)
        ends_early = bool(jumps - {ast.Continue})
        cleared = [unbroken] * ends_early + [loop.unskipped] * (ast.Continue in jumps)
        if ast.Return in jumps:
            cleared += _all_flags(loops)
        statement.body = _set(cleared, where) + self.block(statement.body, (*loops, loop))
        after, statement.orelse = statement.orelse, []
        if not ends_early:
            return [statement, *self.block(after, loops)]
        self.flags[statement] = unbroken
        return [*_set([unbroken], where), statement, *self._guarded(unbroken, after, loops)]


def _flag_in(loops: tuple[_Loop, ...]) -> str:
    return loops[-1].unskipped if loops else UNRETURNED


def _all_flags(loops: tuple[_Loop, ...]) -> list[str]:
    return [UNRETURNED, *(flag for loop in loops for flag in (loop.unbroken, loop.unskipped))]
