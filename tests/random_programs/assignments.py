"""Statements that assign to items of arrays and containers, as a table of patterns.

The holes are those of `idioms.py`. A name after `$` is made fresh, and `$y` is the result.
"""

import re

from tests.random_programs.idioms import Idiom
from tests.random_programs.scopes import NUMERIC, Tensor

_BOX = ["@dataclass", "class $Box:", "    value: object", "    count: int"]

STATEMENTS = {
    "assignment": [
        Idiom("$y = {x}.copy(); $y[{BOOL x}] = {1|-2}", "M"),
        Idiom("$y = {x}.copy(); $y[{BOOL x}] {+|*}= 2", "M N"),
        Idiom("$y = {x}.copy(); $y[{BOOL M}] = {N}", "M N"),
        Idiom("$y = {x}.copy(); $y[{1:|:-1|::2|::-2}] {=|+=} {}", "M"),
        Idiom("$y = {x}.copy(); $y[1:] = $y[:-1] + 1", "M N"),
        Idiom("$y = {x}.copy(); $y[:, {INT64} % {#F}] {=|-=} {M}", "M F"),
        Idiom("$y = {x}.copy(); $y[{INT64 K} % {#F}] {=|+=} {K}", "F"),
        Idiom("$y = {x}.copy(); $y[{INT64 K} % {#F}, {INT64 K} % {#G}] = {K}", "F G"),
        Idiom("$y = {x}.copy(); if {BOOL}:;     $y[{0|-1}] = {M}", "F M"),
        Idiom("$y = np.zeros_like({x}); for $t in range({#M}):;     $y[$t] = {x}[$t] + {N}", "M N"),
        Idiom(
            "$y = {x}.copy(); for $t in range(1, {#M}):;     $y[$t] {=|+=} $y[$t - {1|2}] - {}", "M"
        ),
        Idiom(
            "$y = {x}.copy(); for $t in range({#M} - 2, -1, -1):;     $y[$t] -= $y[$t + 1]", "M N"
        ),
        Idiom(
            "$y = {x}.copy(); for $t, $v in enumerate({M}):;     if $v > 0:;         $y[$t] = $v",
            "M",
        ),
        Idiom("$y = {x}.copy(); for $v in {K}:;     $y[0] += $v;     $y[-1] = $y[0] - $y[-1]", "F"),
        Idiom("$y = {x}.copy(); for $k in {INT64 K}:;     $y[$k % {#F}] {=|+=} {N}", "F N"),
        Idiom(
            "$y = {x}.copy(); for $i in range(1, {#M}):;     for $j in range({0|1}, {#N}):"
            ";         $y[$i, $j] += max($y[$i - 1, $j], $y[$i, $j - 1])",
            "M N",
        ),
    ],
    "containers": [
        Idiom("$d = dict(a={x}); for $v in {K}:;     $d['a'] = $d['a'] + $v; $y = $d['a']"),
        Idiom("$s = [{x}, {x}]; if {BOOL}:;     $s[{0|1}] = {x}; $y = $s[0] - $s[1]"),
        Idiom("$s = [{x}]; for $v in {K}:;     $s.append($s[-1] + $v); $y = $s[{0|-1}]"),
        Idiom(
            "$s = [{x}]; for $v in {K}:;     if $v > 0:;         $s.append({x} + $v)"
            ";     elif len($s) > 1:;         $s.pop(); $y = $s[-1]"
        ),
        Idiom("$s = [{N}]; for $v in {K N}:;     $s.append($v); $y = np.stack($s[::-1])[0]", "N"),
        Idiom(
            "$s = [{F}]; for $v in {K M}:;     $s.append($v[$v > 0]); $y = np.concatenate($s)[-1]",
            "",
        ),
        Idiom(
            "$p = None; for $v in {K N}:;     $p = $v if $p is None else $p - $v"
            "; $y = {N} if $p is None else $p",
            "N",
        ),
        Idiom("$y = {} + sum($v * 2 for $v in {K} if $v > 0)", ""),
        Idiom(
            "$b = $Box({x}, 2); for $v in {K}:;     $b.value = $b.value + $v * $b.count"
            ";     {$b.count += 1|pass}; $y = $b.value"
        ),
    ],
}
"""By feature. A semicolon ends a line."""


def assigning(writer):
    """The lines of a pattern that fits a random type, and then a variable that has its result."""
    dice, names = writer.dice, {}
    shape = tuple(writer.any_size() for _ in range(dice.pick([1, 2, 1, 2, 0])))
    kind = Tensor(writer.any_dtype(NUMERIC), shape)
    rows = [row for name in STATEMENTS if writer.has(name) for row in STATEMENTS[name]]
    rows = [row for row in rows if row.fits(kind)]
    if not rows:
        return None

    def fresh(match):
        return names.setdefault(match[1], writer.module.fresh(f"{match[1]}_of"))

    text = re.sub(r"\$(\w+)", fresh, dice.pick(rows).text(writer, kind, 1))
    if "Box" in names:
        writer.module.lines += [line.replace("$Box", names["Box"]) for line in _BOX]
    return [*text.split("; "), f"{writer.target(kind)} = {names['y']}"]
