"""The algebra of dimensions and its text, against Python's integers."""

import itertools
import operator
import os
import pickle

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from onnxscript_ext.dims.algebra import (
    equal,
    is_manageable,
    less_equal,
    maximum,
    minimum,
    substitute,
    symbol,
)
from onnxscript_ext.dims.facts import Facts, relate
from onnxscript_ext.dims.parse import parse_dim, parse_formula

seeded = settings(max_examples=3 * int(os.environ.get("SHAPE_EXAMPLES", "25")))
N, M = symbol("N"), symbol("M")
POINTS = [{"N": n, "M": m} for n, m in itertools.product([0, 1, 2, 3, 4, 7, 33], [0, 1, 2, 5, 8])]
SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
DIVISIONS = {"//": operator.floordiv, "%": operator.mod}
COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}

trees = st.recursive(
    st.sampled_from(["N", "M", "N"]) | st.integers(-4, 8),
    lambda tree: (
        st.tuples(st.sampled_from([*SIGNS, "+", "-", "Max", "Min"]), tree, tree)
        | st.tuples(
            st.sampled_from(list(DIVISIONS)),
            tree,
            st.sampled_from([2, 3, 4, -2, "M", ("+", "M", 1)]),
        )
    ),
    max_leaves=7,
)


def evaluate(tree, values, choices):
    if not isinstance(tree, tuple):
        return values.get(tree, tree)
    function = {**SIGNS, **DIVISIONS, **choices}[tree[0]]
    return function(*(evaluate(part, values, choices) for part in tree[1:]))


def dim_of(tree):
    return evaluate(tree, {"N": N, "M": M}, {"Max": maximum, "Min": minimum})


def text_of(tree):
    if not isinstance(tree, tuple):
        return f"({tree})"
    sign, a, b = tree[0], text_of(tree[1]), text_of(tree[2])
    return f"{sign}({a}, {b})" if sign.isalpha() else f"({a} {sign} {b})"


def samples(*forest):
    """Each point at which the trees are defined, with their values there."""
    for point in POINTS:
        try:
            yield point, *[evaluate(tree, point, {"Max": max, "Min": min}) for tree in forest]
        except ZeroDivisionError:
            continue


@seeded
@given(trees)
def test_arithmetic_and_text(tree):
    dim = dim_of(tree)
    assume(is_manageable(dim))
    parsed, reread = parse_formula(text_of(tree)), parse_formula(str(dim))
    assert reread == dim == pickle.loads(pickle.dumps(dim))
    for point, value in samples(tree):
        assert substitute(dim, point) == substitute(parsed, point) == value


@seeded
@given(trees, trees)
def test_comparisons_are_never_wrong(left, right):
    a, b = dim_of(left), dim_of(right)
    same, below = equal(a, b), less_equal(a, b)
    for _, x, y in samples(left, right):
        assert same in (None, x == y)
        assert below in (None, x <= y)


@seeded
@given(
    st.lists(st.tuples(trees, st.sampled_from(list(COMPARISONS)), trees), max_size=2), trees, trees
)
def test_comparisons_under_assumptions(premises, left, right):
    facts = Facts().assuming(*(relate(dim_of(x), sign, dim_of(y)) for x, sign, y in premises))
    a, b = dim_of(left), dim_of(right)
    same, below, short = facts.equal(a, b), facts.less_equal(a, b), facts.shorten(facts.simplify(a))
    sides = [side for x, _, y in premises for side in (x, y)]
    for point, x, y, *values in samples(left, right, *sides):
        pairs = zip(premises, values[::2], values[1::2], strict=True)
        if all(COMPARISONS[sign](u, v) for (_, sign, _), u, v in pairs):
            assert same in (None, x == y)
            assert below in (None, x <= y)
            assert substitute(short, point) == x


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (N // 2 + (N + 1) // 2, N),
        (minimum(N, 4) + maximum(N - 4, 0), N),
        (maximum(N, M) + minimum(N, M), N + M),
        ((N + 3) * M * 6 // (2 * N + 6), 3 * M),
        ((4 * N + 1) % 4, 1),
    ],
)
def test_identities_are_proved(a, b):
    assert equal(a, b)


def test_a_symbol_may_be_zero():
    assert less_equal(1, N) is None
    assert equal(N, M) is None
    assert equal(N + 1, 0) is False


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("floor(floor(H/2 - 1/2)/2) + 1", "(H + 3)//4"),
        ("ceiling(DynamicDimension.0/8)", "(DynamicDimension.0 + 7)//8"),
        ("Mod(lambda, 2) + Max(1, 0)", "lambda - 2*(lambda//2) + 1"),
        ("floor(0.5*N)", "N//2"),
        ("-2**2 + 2**3**2 + N**2", "N*N + 508"),
        ("2*`batch size`", "2*`batch size`"),
        ("12", "12"),
    ],
)
def test_formulas_of_exporters(text, written):
    assert str(parse_dim(text)) == written


@pytest.mark.parametrize("text", ["", " ", "?", "*", "None", "-1"])
def test_unknown_sizes(text):
    assert parse_dim(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "batch size",
        "class",
        "N +",
        "f(x)",
        "N//0",
        "1.5",
        "9**9**9",
        "a`b",
        "__import__('os')",
        "9" * 5000,
    ],
    ids=lambda text: text[:20],
)
def test_other_text_is_a_name(text):
    assert parse_dim(text) == symbol(text)
    assert str(symbol(text)) == text


@seeded
@given(st.text("Nx1 0+-*/%(),.`?") | st.text())
def test_any_text_is_read_back(text):
    dim = parse_dim(text)
    assume(dim is not None and is_manageable(dim))
    assert parse_dim(str(dim)) == dim
    assert parse_formula(str(2 * dim + 1)) == 2 * dim + 1


def test_deep_nesting_needs_no_recursion():
    assert parse_dim("floor(" * 5000 + "N" + " + 1)" * 5000) == N + 5000
    explosive = "*".join(f"(a{k} + b{k})" for k in range(60))
    assert parse_dim(explosive) == symbol(explosive)
