"""Rewriting a syntax tree, so that its branches, loops and calls go through our hooks.

Each branch and loop body becomes a nested function that declares what it assigns `nonlocal`.
So the hook that gets it can call it as often as it likes, and reach the variables in its cells.
"""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from onnxscript_ext.bytecode import ITEM, PREFIX
from onnxscript_ext.language.rewrite.callees import Callees
from onnxscript_ext.language.rewrite.jumps import leaves_finally, lower_jumps
from onnxscript_ext.language.rewrite.liveness import Liveness, VariableRoles
from onnxscript_ext.language.rewrite.names import GIVEN, HOOKS
from onnxscript_ext.language.rewrite.nodes import (
    LOAD,
    STORE,
    assign,
    at,
    block_parameters,
    constant,
    hook,
    later,
    load,
    statements_in,
)
from onnxscript_ext.language.rewrite.stores import (
    PlaceRewriter,
    assigned_names,
    bound_names,
    changed_by,
    one_at_a_time,
    rebound_parameters,
)

_BOUND_TO_FRAME = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
_LEAVES = (ast.Name, ast.Constant, ast.expr_context, ast.operator, ast.cmpop, ast.unaryop)
_FLOW = (ast.If, ast.For, ast.While)
_TESTS: dict[type, tuple[str, bool]] = {
    ast.Is: ("is", False),
    ast.IsNot: ("is", True),
    ast.In: ("in", False),
    ast.NotIn: ("in", True),
}
_NEED_BLOCKS = (*_FLOW, ast.AugAssign, ast.Global, ast.Nonlocal, ast.Try, ast.With)


class RewriteOptions(NamedTuple):
    """What holds for a function and for all those that are defined in it."""

    callees: Callees
    is_helper: bool
    may_yield: bool
    variables: frozenset[str] = frozenset()
    """The names that belong to the function, or to a rewritten one around it."""


def rewrite_function(function: ast.FunctionDef, options: RewriteOptions) -> None:
    """Rewrite the function in place. If no block can leave its frame, only expressions change."""
    where, statements = at(function), list(statements_in(function.body))
    has_docstring = len(function.body) > 1 and ast.get_docstring(function, False) is not None
    opening = [function.body.pop(0)] if has_docstring else []
    opening.append(ast.Nonlocal([HOOKS], **where))
    assigned = assigned_names(function)
    options = options._replace(variables=options.variables | bound_names(function, assigned))
    given = rebound_parameters(function, assigned)
    keys, values = [constant(n, where) for n in given], [load(n, where) for n in given]
    noted = [assign(GIVEN, ast.Dict([*keys], [*values], **where), where)] if given else []
    if (options.may_yield and _is_generator(function)) or (
        options.is_helper and any(map(leaves_finally, statements))
    ):
        body = _ExpressionRewriter(function, options).block(function.body)
        function.body = opening + noted + body
        return
    shared = [name for s in statements if isinstance(s, ast.Nonlocal) for name in s.names]
    outer = [name for s in statements if isinstance(s, ast.Global) for name in s.names]
    facts: dict[ast.stmt, VariableRoles] = {}
    if any(isinstance(s, _FLOW) for s in statements):
        flags = lower_jumps(function)
        facts = Liveness(function, flags, set(shared), options.callees.keeps_no_argument).facts
    if shared:
        opening.append(ast.Nonlocal(shared, **where))
    if outer:
        opening.append(ast.Global(outer, **where))
        facts = {statement: fact.without(outer) for statement, fact in facts.items()}
    # An annotation makes a name local to the function without binding it.
    local = dict.fromkeys(n for fact in facts.values() for n in fact.assigned if n not in shared)
    opening += [
        ast.AnnAssign(ast.Name(name, STORE, **where), constant(None, where), None, 1, **where)
        for name in local
    ]
    body = _Rewriter(function, options, facts, outer).block(function.body)
    function.body = opening + noted + body


def _is_generator(function: ast.FunctionDef) -> bool:
    pending: list[ast.AST] = list(function.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return True
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)
    return False


def _movable(*nodes: ast.AST) -> bool:
    """Whether the expressions mean the same inside a lambda."""
    return not any(isinstance(n, _BOUND_TO_FRAME) for node in nodes for n in ast.walk(node))


def _unpacked_names(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for item in target.elts for name in _unpacked_names(item)]
    return [target.id] if isinstance(target, ast.Name) else []


def _split(node: ast.ListComp | ast.GeneratorExp) -> list[ast.expr]:
    """What a comprehension goes over, and the comprehension as a function of that.

    Its tests and further loops go into the item, as a tensor may decide them.
    """
    where, (first, *rest) = at(node), node.generators
    if rest:
        node.elt = hook("spliced", _split(type(node)(node.elt, rest, **where)), where)
    while first.ifs:
        node.elt = hook("kept", [first.ifs.pop(), later(node.elt)], where)
    iterable, first.iter, node.generators = first.iter, load(ITEM, where), [first]
    return [iterable, later(node)]


class _Rewriter:
    def __init__(
        self,
        function: ast.FunctionDef,
        options: RewriteOptions,
        facts: dict[ast.stmt, VariableRoles] | None = None,
        global_names: list[str] | None = None,
    ) -> None:
        self._function = function
        self._options = options
        self._facts = facts or {}
        self._globals = global_names
        self._places = PlaceRewriter(self.visit, options.variables)

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement in statements:
            new = self.visit(statement)
            result += new if isinstance(new, list) else [new]
        return result

    def visit(self, node: Any) -> Any:
        if isinstance(node, _LEAVES):
            return node
        return _VISITORS.get(type(node), _Rewriter.visit_parts)(self, node)

    def visit_parts(self, node: Any) -> Any:
        for field in node._fields:
            part = getattr(node, field, None)
            if isinstance(part, ast.AST):
                setattr(node, field, self.visit(part))
            elif isinstance(part, list) and part and isinstance(part[0], ast.stmt):
                part[:] = self.block(part)
            elif isinstance(part, list):
                part[:] = [self.visit(item) if isinstance(item, ast.AST) else item for item in part]
        return node

    # Control flow

    def _define(self, name: str, body: list[ast.stmt], owner: ast.stmt) -> ast.FunctionDef:
        where = at(owner)
        names = list(self._facts[owner].assigned)
        opening: list[ast.stmt] = [ast.Nonlocal([HOOKS, *names], **where)]
        if self._globals:
            opening.append(ast.Global(self._globals, **where))
        return ast.FunctionDef(PREFIX + name, block_parameters(where), opening + body, [], **where)

    def _drive(
        self, owner: ast.stmt, name: str, head: list[ast.expr], blocks: dict[str, list[ast.stmt]]
    ) -> list[ast.stmt]:
        where, summary = at(owner), tuple(self._facts[owner])
        functions = [self._define(key, body, owner) for key, body in blocks.items()]
        args = [*head, *(load(f.name, where) for f in functions), constant(summary, where)]
        return [*functions, ast.Expr(hook(name, args, where), **where)]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        arms = {"then": self.block(node.body), "otherwise": self.block(node.orelse)}
        return self._drive(node, "if", [self._test(node.test)], arms)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        where = at(node)
        bind = ast.Assign([node.target], load(ITEM, where), **where)
        body = self.block([bind, *node.body])
        return self._drive(node, "for", [self.visit(node.iter)], {"body": body})

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        test: list[ast.stmt] = [ast.Return(self._test(node.test), **at(node))]
        return self._drive(node, "while", [], {"test": test, "body": self.block(node.body)})

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        self.visit_parts(node)
        if node.handlers:
            where = at(node.handlers[0])
            passed_on = ast.ExceptHandler(
                hook("fatal", [], where), None, [ast.Raise(**where)], **where
            )
            node.handlers.insert(0, passed_on)
            node.body.insert(0, ast.Expr(hook("trying", [], where), **where))
        return node

    def visit_With(self, node: ast.With) -> ast.stmt:
        self.visit_parts(node)
        first, last = (ast.withitem(hook(name, [], at(node))) for name in ("revealing", "hiding"))
        node.items = [first, *node.items, last]
        return node

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        """Rewrite a `match`, so that its subject and its class patterns go through hooks.

        A pattern cannot hold a call, so each class in one is reached through a variable.
        """
        patterns = (part for case in node.cases for part in ast.walk(case.pattern))
        before: list[ast.stmt] = []
        for pattern in [part for part in patterns if isinstance(part, ast.MatchClass)]:
            where, name = at(pattern.cls), f"{PREFIX}class{len(before)}"
            before.append(assign(name, hook("pattern", [later(pattern.cls)], where), where))
            pattern.cls = ast.Attribute(load(name, where), "kind", LOAD, **where)
        node.subject = hook("matched", [self.visit(node.subject)], at(node))
        for case in node.cases:
            case.guard, case.body = case.guard and self.visit(case.guard), self.block(case.body)
        return [*before, node]

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        node.test = hook("assertion", [self._test(node.test)], at(node))
        return node

    # Conditions

    def _test(self, node: ast.expr) -> ast.expr:
        """Rewrite a condition. Only its truth matters, so its operands may differ in type."""
        if isinstance(node, ast.BoolOp) and _movable(*node.values[1:]):
            return self._short_circuit(node, [self._test(value) for value in node.values])
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return hook("not", [self._test(node.operand)], at(node))
        return hook("truth", [self.visit(node)], at(node))

    def _short_circuit(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        name, result = "and" if isinstance(node.op, ast.And) else "or", values[-1]
        for value in reversed(values[:-1]):
            result = hook(name, [value, later(result)], at(node))
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if not _movable(*node.values[1:]):
            return self.visit_parts(node)
        return self._short_circuit(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        node.operand = self.visit(node.operand)
        return hook("not", [node.operand], at(node)) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not _movable(node.body, node.orelse):
            return self.visit_parts(node)
        arms = [later(self.visit(arm)) for arm in (node.body, node.orelse)]
        return hook("choose", [self._test(node.test), *arms], at(node))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        chained = len(node.ops) > 1 and _movable(*node.comparators)
        self.visit_parts(node)
        where, last = at(node), node.comparators[-1]
        if len(node.ops) == 1 and type(node.ops[0]) in _TESTS:
            name, negated = _TESTS[type(node.ops[0])]
            test = hook(name, [node.left, last], where)
            return hook("not", [test], where) if negated else test
        if not chained:
            return node
        names = constant(tuple(type(op).__name__ for op in node.ops), where)
        return hook("chain", [names, node.left, *map(later, node.comparators)], where)

    # Assignments

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        if steps := one_at_a_time(node):
            return self.block(steps)
        where, target = at(node), node.targets[0]
        node.targets = [self.visit(target) for target in node.targets]
        node.value = self.visit(node.value)
        if not isinstance(target, ast.Name):
            # Named afterwards: an operator counts its outputs by the unpacking that follows it.
            names = [name for name in _unpacked_names(target) if not name.startswith(PREFIX)]
            calls = (hook("name", [load(n, where), constant(n, where)], where) for n in names)
            return [node, *(ast.Expr(call, **where) for call in calls)]
        if not isinstance(node.value, ast.Constant) and not target.id.startswith(PREFIX):
            node.value = hook("name", [node.value, constant(target.id, where)], where)
        return [node]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        where = at(node)
        if node.value is None:
            return ast.Pass(**where)
        plain = ast.Assign([node.target], node.value, **where)
        self.visit_Assign(plain)
        plain.value = hook("annotated", [plain.value, later(node.annotation)], where)
        return plain

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        where, target = at(node), node.target
        node.value = self.visit(node.value)
        kind = constant(type(node.op).__name__, where)
        if isinstance(target, ast.Subscript):
            args = [kind, self._places.of(target.value), self.visit(target.slice)]
            update = hook("update_item", args, where)
            return ast.Expr(ast.Call(update, [node.value], [], **where), **where)
        if isinstance(target, ast.Attribute):
            target.value = hook("changed", [self.visit(target.value)], where)
            if target.attr.startswith("__"):  # Only Python knows how it mangles the name.
                return node
            args = [kind, target.value, constant(target.attr, where)]
            update = hook("update_attribute", args, where)
            return ast.Expr(ast.Call(update, [node.value], [], **where), **where)
        name = target.id
        args = [kind, load(name, where), node.value, constant(name, where)]
        named = hook("name", [hook("update", args, where), constant(name, where)], where)
        return assign(name, named, where)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        link = node
        while isinstance(link.left, ast.BinOp):  # No recursion, however long the sum.
            link.right, link = self.visit(link.right), link.left
        link.left, link.right = self.visit(link.left), self.visit(link.right)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        node.value = self.visit(node.value)
        if not isinstance(node.ctx, ast.Load):
            node.value = hook("changed", [node.value], at(node))
        elif not node.attr.startswith("__"):
            node.value = hook("owner", [node.value, constant(node.attr, at(node))], at(node))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        if isinstance(node.ctx, ast.Store):
            node.value, node.slice = self._places.of(node.value), self.visit(node.slice)
            return node
        self.visit_parts(node)
        if isinstance(node.ctx, ast.Del):
            node.value = hook("changed", [node.value], at(node))
        node.value = hook("indexed", [node.value], at(node))
        return node

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.stmt:
        return ast.Pass(**at(node))  # It is declared once, at the top.

    def visit_Global(self, node: ast.Global) -> ast.stmt:
        return ast.Expr(hook("global", [], at(node)), **at(node))

    # Calls, lists and definitions

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if isinstance(node.value, ast.Call) and (changed := changed_by(node)):
            node.value = self._places.changing_call(node.value, changed)
            return node
        called = node.value.func if isinstance(node.value, ast.Call) else None
        node.value = self.visit(node.value)
        if not isinstance(called, ast.Name):
            return node
        return ast.If(hook("runs", [load(called.id, at(called))], at(node)), [node], [], **at(node))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        where, called = at(node), node.func
        first = node.args[0] if node.args else None
        generator = first if isinstance(first, ast.GeneratorExp) and _movable(first) else None
        fills_fresh_array = self._options.callees.fills_fresh_array(node)
        node.args = [self.visit(arg) for arg in node.args]
        for keyword in node.keywords:
            keyword.value = self.visit(keyword.value)
        own = [*self._function.args.posonlyargs, *self._function.args.args][:1]
        if fills_fresh_array:
            node.func = hook("fresh", [self.visit(called)], where)
        elif isinstance(called, ast.Attribute) and not called.attr.startswith("__"):
            args = [self.visit(called.value), constant(called.attr, where)]
            node.func = hook("method", args, where)
        elif isinstance(called, ast.Name) and called.id == "super" and own and not node.args:
            # Python's compiler, too, gives a function its `__class__` on seeing this name.
            implied = ast.Tuple([load("__class__", where), load(own[0].arg, where)], LOAD, **where)
            node.func = hook("super", [called, later(implied)], where)
        else:
            node.func = hook("call", [self.visit(called)], where)
        if generator:
            node.func = hook("consumer", [node.func], where)
            node.args[:1] = _split(generator)
        return node

    def visit_List(self, node: ast.List) -> ast.expr:
        self.visit_parts(node)
        return hook("list", [node], at(node)) if isinstance(node.ctx, ast.Load) else node

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        where, movable = at(node), _movable(node)
        self.visit_parts(node)
        if not movable:
            return hook("list", [node], where)
        return hook("comprehension", _split(node), where)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        node.args.defaults = [self.visit(default) for default in node.args.defaults]
        node.decorator_list = [self.visit(decorator) for decorator in node.decorator_list]
        rewrite_function(node, self._options)
        return node

    def visit_ClassDef(self, node: ast.stmt) -> ast.stmt:
        return node

    visit_AsyncFunctionDef = visit_ClassDef


class _ExpressionRewriter(_Rewriter):
    """Rewrites only expressions, and leaves control flow to Python, as a generator needs."""

    def visit(self, node: Any) -> Any:
        return self.visit_parts(node) if isinstance(node, _NEED_BLOCKS) else super().visit(node)


_VISITORS = {
    getattr(ast, name.removeprefix("visit_")): method
    for name, method in vars(_Rewriter).items()
    if name.startswith("visit_") and name != "visit_parts"
}
