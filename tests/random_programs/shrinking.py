"""Makes a failing program small, by edits of its syntax tree that keep the failure."""

import ast
import copy
import re

from tests.random_programs.generator import HEADER

_NO_VALUE = re.compile(r"(op|np|BOOL|DOUBLE|FLOAT|INT\d+)(\.\w+)?|'.*'")


def shrunk(text, still_fails):
    """The smallest program found for which ``still_fails(text)``."""
    head = text.splitlines(keepends=True)[: HEADER.count("\n")]
    tree = ast.parse(_notes_as_code(text[len("".join(head)) :]))

    def is_kept():
        candidate = _text(head, tree)
        return _stacks_are_filled(candidate) and still_fails(candidate)

    size = None
    while size != (size := len(ast.unparse(tree))):
        for node in _top_down(tree):
            for field, value in list(ast.iter_fields(node)):
                _shrink_field(node, field, value, is_kept)
    return _text(head, tree)


def _stacks_are_filled(text):
    return all(f"{name}.append(" in text for name in re.findall(r"stack\((\w+)", text))


def _notes_as_code(text):
    """Comments would not survive in the tree."""
    return re.sub(r"= (.*)  # rows: (.*)", r'= NOTED(\1, "\2")', text)


def _text(head, tree):
    code = re.sub(r"""NOTED\((.*), ['"](.*)['"]\)\n""", r"\1  # rows: \2\n", ast.unparse(tree))
    return "".join(head) + code.replace("\n\n", "\n") + "\n"


def _top_down(node):
    """Without the annotations and the sizes."""
    if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "SIZES":
        return
    if not isinstance(node, ast.arg | ast.Dict):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _top_down(child)


def _shrink_field(node, field, value, still_fails):
    def attempt(new):
        old = getattr(node, field)
        setattr(node, field, new)
        if still_fails():
            return True
        setattr(node, field, old)
        return False

    if isinstance(value, ast.expr) and field != "func":
        while any(map(attempt, _simpler(getattr(node, field)))):
            pass
    elif isinstance(value, list) and field not in ("decorator_list", "targets"):
        for index in reversed(range(len(value))):
            items = getattr(node, field)
            choices = _replacements(items[index], isinstance(node, ast.Call))
            any(attempt([*items[:index], *new, *items[index + 1 :]]) for new in choices)


def _replacements(item, is_argument):
    if isinstance(item, ast.stmt):
        yield []
        if isinstance(item, ast.If | ast.For | ast.While):
            yield from filter(None, (item.body, item.orelse))
        if not isinstance(item, ast.Pass):
            yield [ast.Pass()]
    elif isinstance(item, ast.expr | ast.arg | ast.keyword):
        if not is_argument or isinstance(item, ast.keyword):
            yield []
        yield from ([simpler] for simpler in _simpler(item))


def _simpler(expression):
    """The operands of an expression, and the variables in it."""
    if isinstance(expression, ast.Name | ast.arg | ast.keyword) or "NOTED" in ast.unparse(
        expression
    ):
        return []
    parts = [n for n in ast.iter_child_nodes(expression) if isinstance(n, ast.expr)]
    names = {n.id: n for n in ast.walk(expression) if isinstance(n, ast.Name)}
    usable = [*names.values(), *(part for part in parts if not isinstance(part, ast.Name))]
    return [copy.deepcopy(part) for part in usable if not _NO_VALUE.fullmatch(ast.unparse(part))]
