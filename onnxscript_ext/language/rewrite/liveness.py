"""Which variables a branch or loop assigns, and which of them are read afterwards.

This only keeps graphs small. A variable that is wrongly thought dead is unbound at run time,
so reading it is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from onnxscript_ext.bytecode import PREFIX
from onnxscript_ext.language.rewrite.jumps import Flags
from onnxscript_ext.language.rewrite.nodes import blocks_of
from onnxscript_ext.language.rewrite.stores import assigned_names, bound_names, stored_roots

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_NAMING = (ast.ExceptHandler, ast.MatchAs, ast.MatchStar, *_FUNCTIONS)


@dataclass
class Effects:
    """What a statement or block does to variables."""

    reads: set[str]
    """Read before being assigned, on some path."""
    assigns: dict[str, bool]
    """Assigned on some path, in order of appearance, each with whether only `+=` does it."""
    kills: set[str]
    """Assigned on every path."""
    kills_unless: dict[str, set[str] | None] = field(default_factory=dict)
    """For a flag, what else every path assigns that does not clear it. None if all do clear it."""

    def kills_under(self, flag: str | None) -> set[str] | None:
        """What is assigned wherever the flag still holds."""
        more = self.kills_unless.get(flag or "", set())
        return None if more is None else self.kills | more


class VariableRoles(NamedTuple):
    """The variables that an `if` or a loop assigns, and those of them in each role."""

    assigned: tuple[str, ...] = ()
    live: tuple[str, ...] = ()
    """Read later, which for a loop includes its next step."""
    after_loop: tuple[str, ...] = ()
    """Read after this loop, or after the loop around this `if`."""
    flag: str | None = None
    """The one that ends this loop, or that a jump out of this `if` clears."""
    added_to: tuple[str, ...] = ()
    """Assigned by `+=` alone."""
    for_closures: tuple[str, ...] = ()
    """Live only because a nested function might be called later."""
    stored_to: tuple[str, ...] = ()
    """Assigned only through their items, which gives a new value to none but an array."""

    def without(self, names: list[str]) -> VariableRoles:
        """The facts about the other variables."""
        parts: list[Any] = [
            tuple(n for n in part if n not in names) if isinstance(part, tuple) else part
            for part in self
        ]
        return VariableRoles(*parts)


class Liveness:
    """The facts about each `if`, `for` and `while` of a function that has no jumps left."""

    def __init__(
        self,
        function: ast.FunctionDef,
        flags: Flags,
        shared: set[str],
        keeps_no_argument: Callable[[ast.Call], bool],
    ) -> None:
        self.facts: dict[ast.stmt, VariableRoles] = {}
        self._flags = flags
        self._effects: dict[ast.stmt, Effects] = {}
        self._rebindable = shared | bound_names(function, assigned_names(function))
        self._always = shared | _read_by_closures(function, keeps_no_argument)
        self._annotate(function.body, set(), set())

    def _annotate(self, block: list[ast.stmt], live_out: set[str], after_loop: set[str]) -> None:
        live = set(live_out)
        for statement in reversed(block):
            self._reached(statement, live)
            effects = self._of_statement(statement)
            if inner_blocks := blocks_of(statement):
                inner_live = live if isinstance(statement, ast.If) else live | effects.reads
                is_loop = isinstance(statement, ast.For | ast.While)
                later = live if is_loop else after_loop
                roots = stored_roots(statement)
                stored = [n for n in roots if n in self._rebindable and n not in effects.assigns]
                added = tuple(name for name, only_added in effects.assigns.items() if only_added)
                effects = replace(effects, assigns=effects.assigns | dict.fromkeys(stored, False))
                self.facts[statement] = VariableRoles(
                    tuple(effects.assigns),
                    self._among(effects, inner_live),
                    self._among(effects, later),
                    self._flags.get(statement),
                    added,
                    tuple(name for name in self._among(effects, set()) if name not in inner_live),
                    tuple(stored),
                )
                if is_loop and statement in self._flags:
                    inner_live = inner_live | {self._flags[statement]}
                for inner in inner_blocks:
                    self._annotate(inner, inner_live, later)
            live -= effects.kills
            live |= effects.reads

    def _reached(self, statement: ast.stmt, live_out: set[str]) -> None:
        """Do nothing. A subclass overrides this to learn what is read after each statement."""

    def _among(self, effects: Effects, live: set[str]) -> tuple[str, ...]:
        return tuple(name for name in effects.assigns if name in live or name in self._always)

    def _of_block(self, block: list[ast.stmt], first: Effects | None = None) -> Effects:
        total = first or Effects(set(), {}, set())
        for statement in block:
            effects, flag = self._of_statement(statement), _flag_tested(statement)
            killed = total.kills_under(flag)
            total.reads |= effects.reads - (total.kills if killed is None else killed)
            _add(total.assigns, effects.assigns)
            total.kills |= effects.kills
            for name, more in effects.kills_unless.items():
                known = total.kills_unless.get(name, set())
                total.kills_unless[name] = None if more is None or known is None else known | more
        return total

    def _of_statement(self, statement: ast.stmt) -> Effects:
        if statement not in self._effects:
            self._effects[statement] = self._compute(statement)
        return self._effects[statement]

    def _compute(self, statement: ast.stmt) -> Effects:
        if isinstance(statement, ast.If):
            then, otherwise = map(self._of_block, blocks_of(statement))
            reads = _plain(statement.test).reads | then.reads | otherwise.reads
            assigns = _add(_plain(statement.test).assigns, then.assigns, otherwise.assigns)
            unless = {
                flag: _common(then.kills_under(flag), otherwise.kills_under(flag))
                for flag in then.kills_unless | otherwise.kills_unless
            }
            return Effects(reads, assigns, then.kills & otherwise.kills, unless)
        if isinstance(statement, ast.For | ast.While):
            is_for = isinstance(statement, ast.For)
            head = _plain(statement.iter if isinstance(statement, ast.For) else statement.test)
            target = _plain(statement.target) if isinstance(statement, ast.For) else None
            body = self._of_block(statement.body, target)
            first, second = (body, head) if is_for else (head, body)
            assigns = _add(first.assigns, second.assigns)
            return Effects(head.reads | body.reads, assigns, set())
        effects = _plain(statement)
        if blocks_of(statement):
            effects.kills = set()
        elif isinstance(statement, ast.Assign) and getattr(statement.value, "value", None) is False:
            effects.kills_unless = {name: None for name in effects.kills if name.startswith(PREFIX)}
        return effects


def _flag_tested(statement: ast.stmt) -> str | None:
    """The flag, if this is the `if` that skips statements after a jump."""
    test = statement.test if isinstance(statement, ast.If) else None
    return test.id if isinstance(test, ast.Name) and test.id.startswith(PREFIX) else None


def _common(a: set[str] | None, b: set[str] | None) -> set[str] | None:
    return b if a is None else a if b is None else a & b


def _add(assigns: dict[str, bool], *others: dict[str, bool]) -> dict[str, bool]:
    for other in others:
        for name, only_added in other.items():
            assigns[name] = only_added and assigns.get(name, True)
    return assigns


def _plain(root: ast.AST) -> Effects:
    """The effects of a node, whatever the order in which its parts run."""
    effects = Effects(set(), {}, set())
    is_sum = isinstance(root, ast.AugAssign) and isinstance(root.op, ast.Add)
    added = getattr(root, "target", None) if is_sum else None
    pending = [(root, True)]
    while pending:
        node, own_scope = pending.pop()
        name = None
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):
                effects.reads.add(node.id)
            name = None if isinstance(node.ctx, ast.Load) else node.id
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            effects.reads.add(node.target.id)
        elif isinstance(node, ast.AnnAssign) and node.value is None:
            continue
        elif isinstance(node, ast.alias):
            name = (node.asname or node.name).partition(".")[0]
        elif isinstance(node, (*_NAMING, ast.MatchMapping)):
            name = getattr(node, "name", None) or getattr(node, "rest", None)
        if name and own_scope:
            effects.assigns[name] = node is added and name not in effects.assigns
            effects.kills.add(name)
        inner_scope = own_scope and not isinstance(node, _FUNCTIONS)
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            body = node.body if isinstance(node.body, list) else [node.body]
            effects.reads |= _free_names(node.args, body)
            inside = set(body)
            children = [child for child in children if child not in inside]
        for child in reversed(children):
            is_target = isinstance(node, ast.comprehension) and child is node.target
            pending.append((child, inner_scope and not is_target))
    return effects


def _free_names(parameters: ast.arguments, body: Sequence[ast.AST]) -> set[str]:
    """What a nested function reads of the variables around it."""
    parts = list(map(_plain, body))
    own = {name for part in parts for name in part.assigns}
    own.update(node.arg for node in ast.iter_child_nodes(parameters) if isinstance(node, ast.arg))
    for node in (inner for statement in body for inner in ast.walk(statement)):
        if isinstance(node, ast.Nonlocal):
            own.difference_update(node.names)
    return {name for part in parts for name in part.reads} - own


def _read_by_closures(
    function: ast.FunctionDef, keeps_no_argument: Callable[[ast.Call], bool]
) -> set[str]:
    """Names that a nested function may read at any later time.

    A decorated one takes their values when it is made.
    """
    names: set[str] = set()
    arguments: set[ast.AST] = set()
    for node in ast.walk(function):
        if isinstance(node, ast.Call) and keeps_no_argument(node):
            arguments.update(node.args, (keyword.value for keyword in node.keywords))
        is_plain = isinstance(node, ast.FunctionDef) and not node.decorator_list
        is_closure = is_plain or isinstance(node, ast.Lambda | ast.GeneratorExp)
        if is_closure and node is not function and node not in arguments:
            names |= _plain(node).reads
    return names
