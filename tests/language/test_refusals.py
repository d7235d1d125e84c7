"""What cannot be converted is refused, with the user's line."""

import collections
import contextlib
import itertools
from typing import Optional

import numpy as np
import pytest
from onnxscript import BOOL, DOUBLE, FLOAT, INT64
from onnxscript import opset21 as op

from onnxscript_ext import ConversionError, ShapeError, graph, inline, scan, script, stack
from tests.support.scripts import refused


def test_scan_body_arity():
    """Scan supplies one state and one element, but the body takes three values."""

    @graph()
    def Body(total, x, extra):
        return total + x + extra, total

    @script()
    def fn(X: FLOAT["N"]):
        total, _ = op.Scan(0.0, X, body=Body, num_scan_inputs=1)  # <- here
        return total

    with refused(r"takes .total, x, extra. but is given 1 state and 1 slice"):
        fn.to_model_proto()


def test_scan_state_changes_dtype():
    """The state enters the body as FLOAT and leaves it as DOUBLE."""

    @script()
    def fn(X: FLOAT["N"], start: FLOAT):
        @graph()
        def Body(total, x):
            return op.Cast(total + x, to=DOUBLE.dtype), x * 2

        total, _ = op.Scan(start, X, body=Body, num_scan_inputs=1)  # <- here
        return total

    with refused(r"`total` enters the loop as FLOAT.. but leaves it as DOUBLE"):
        fn.to_model_proto()


def test_loop_variable_changes_dtype():
    """A variable carried by a tensor loop starts as FLOAT and becomes INT64."""

    @script()
    def fn(X: FLOAT["N"], n: INT64):
        for i in range(n):  # <- here
            X = op.Cast(X, to=INT64.dtype)
        return X

    with refused(r"`X` enters the loop as FLOAT.N. but leaves it as INT64.N."):
        fn.to_model_proto()


def test_set_in_one_branch():
    """A variable is set in one branch only and read afterwards."""

    @script(default_opset=op)
    def fn(X: FLOAT["N"], c: BOOL):
        if c:
            y = X + 1
        return y * 2  # <- here

    with refused(r"`y` is set in only one branch"):
        fn.to_model_proto()


def test_recursion_on_tensor_condition():
    """The depth of the recursion depends on a tensor."""

    @inline
    def factorial(n):
        if n <= 1:
            return n * 0 + 1
        return n * factorial(n - 1)  # <- here

    @script(default_opset=op)
    def fn(n: INT64):
        return factorial(n)

    with refused(r"nested more than 30 deep"):
        fn.to_model_proto()


def test_graph_parameter_not_bound():
    """A script is exported while its graph parameter has no value."""

    @script()
    def fn(body, X: FLOAT["N"]):
        total, _ = op.Scan(0.0, X, body=body, num_scan_inputs=1)  # <- here
        return total

    with refused(r"specialize.body="):
        fn.to_model_proto()


def test_tensor_given_as_graph():
    """A tensor is passed for a parameter that is used as a body."""

    @script()
    def scan(body, X):
        total, _ = op.Scan(0.0, X, body=body, num_scan_inputs=1)
        return total

    @script(default_opset=op)
    def fn(X: FLOAT["N"]):
        return scan(X, X)  # <- here

    with refused(r"must be a graph or function, but a tensor"):
        fn.to_model_proto()


def test_graph_chosen_by_tensor():
    """Which graph a variable holds depends on a tensor."""

    @graph()
    def Sum(acc, x):
        return acc + x, acc

    @graph()
    def Product(acc, x):
        return acc * x, acc

    @script()
    def fn(X: FLOAT["N"], c: BOOL):
        body = Sum if c else Product  # <- here
        total, _ = op.Scan(1.0, X, body=body, num_scan_inputs=1)
        return total

    with refused(r"the function `Sum` if a tensor condition holds"):
        fn.to_model_proto()


def test_a_generator_branches_on_a_tensor():
    def magnitudes(x):
        if x < 0:  # <- here
            yield -x
        yield x

    @script(default_opset=op)
    def fn(x: FLOAT):
        return next(magnitudes(x))

    with refused("a generator function, .* cannot branch"):
        fn.to_model_proto()


def test_matmul_mismatch_in_body():
    """Rows of length 3 meet a 4 x 2 matrix inside a body."""
    W = np.ones((4, 2), np.float32)

    @graph()
    def Cell(h, x):
        h = h + x @ W  # <- here
        return h, h

    @script()
    def fn(cell, X: FLOAT["N", 3], h: FLOAT[2]):
        _, states = op.Scan(h, X, body=cell, num_scan_inputs=1)
        return states

    with refused(r"MatMul"):
        fn.specialize(cell=Cell).to_model_proto()


def test_value_leaks_from_body():
    """A value of a body is carried out in a list and used outside the body."""

    @script()
    def fn(X: FLOAT["N"]):
        seen = []

        @graph()
        def Body(total, x):
            seen.append(x * 2)
            return total + x, total

        total, _ = op.Scan(0.0, X, body=Body, num_scan_inputs=1)
        return total + seen[0]  # <- here

    with refused(r"escaped"):
        fn.to_model_proto()


def test_tensor_as_attribute():
    """An attribute has to be known at conversion, but is given a tensor."""

    @script()
    def fn(X: FLOAT["N", 3], axis: INT64):
        return op.Softmax(X, axis=axis)  # <- here

    with refused(r"the attribute `axis`"):
        fn.to_model_proto()


def test_unknown_operator():
    """The operator's name is misspelt."""

    @script()
    def fn(X: FLOAT["N"]):
        return op.Rellu(X)  # <- here

    with refused(r"Did you mean Relu"):
        fn.to_model_proto()


def test_condition_with_many_elements():
    """The condition of an if has three elements."""

    @script(default_opset=op)
    def fn(X: FLOAT[3]):
        if X > 0:  # <- here
            X = X * 2
        return X

    with refused(r"must have one element"):
        fn.to_model_proto()


def test_the_message_names_the_state_and_where_it_changed():
    @inline
    def cell(h, x):
        return op.Cast(h + x, to=DOUBLE.dtype)

    @script
    def rnn(X: FLOAT["T", "B", 64], h: FLOAT["B", 64]):
        for x in X:
            h = cell(h, x)
        return h

    with pytest.raises(ConversionError) as caught:
        rnn.to_model_proto()
    line = cell.function.__code__.co_firstlineno
    assert str(caught.value).splitlines() == [
        "the state `h` enters the loop as FLOAT[B,64] but leaves it as DOUBLE[B,64]",
        f'  File "{__file__}", line {line + 6}, in rnn',
        "    for x in X:",
        f"  `h` became DOUBLE at {__file__}:{line + 2}, in cell, called from line {line + 7}",
        "  Cast it back, or start from a DOUBLE state.",
    ]


def test_a_shape_mismatch_is_also_a_shape_error():
    @script
    def fn(X: FLOAT[3], Y: FLOAT[4]):
        return X + Y

    with pytest.raises(ShapeError):
        fn.to_model_proto()


def changes_through_a_helper(X, c, n):
    counts = collections.Counter()
    for _ in range(n):  # <- here
        collections.Counter.update(counts, "a")
    return X * counts["a"]


def assigns_a_nonlocal(X, c, n):
    count = 0

    def bump():
        nonlocal count
        count += 1

    if c:  # <- here
        bump()
    return X * count


def draws_in_a_loop(X, c, n):
    rng = np.random.default_rng(0)
    for _ in range(n):  # <- here
        X = X + rng.normal(size=3)
    return X


def advances_an_iterator(X, c, n):
    scales = iter([1, 2, 3])
    for _ in range(n):
        X = X * next(scales)  # <- here
    return X


def changes_a_tensor(X, c, n):
    X[0] = 1  # <- here
    return X


def cuts_a_fraction(X, c, n):
    return op.Mul(n, 0.5)  # <- here


def cuts_a_quotient(X, c, n):
    return op.Add(n, len(X[:n]) / 2)  # <- here


def mixes_dtypes(X, c, n):
    return X + n.astype(np.float64)  # <- here


def looks_up_an_index(X, c, n):
    for i in range(n):
        X = X * {0: 2}.get(i, 1)  # <- here
    return X


def asserts_a_tensor(X, c, n):
    assert c  # <- here
    return X


def raises_under_a_tensor(X, c, n):
    try:
        if c:
            raise ValueError("negative")  # <- here
    except ValueError:
        X = -X
    return X


def returns_on_one_path(X, c, n):
    if c:  # <- here
        return X


def reads_a_loop_variable(X, c, n):
    for i in range(n):
        y = X * i
    return y  # <- here


def calls_a_tensor(X, c, n):
    return X(c)  # <- here


def adds_a_function(X, c, n):
    return X + calls_a_tensor  # <- here


def calls_a_method(X, c, n):
    return X.tobytes()  # <- here


def calls_numpy(X, c, n):
    return np.linalg.eigvals(X)  # <- here


def changes_what_a_tensor_chose(X, c, n):
    a, b = [X], [X]
    (a if c else b).append(X)  # <- here
    return stack(a)


def suppresses_under_a_tensor(X, c, n):
    with contextlib.suppress(KeyError):
        if c:
            X = X + {}["a"]  # <- here
    return X


def advances_a_counter(X, c, n):
    counter = itertools.count()
    for _ in range(n):
        X = X * next(counter)  # <- here
    return X


def advances_through_a_helper(X, c, n):
    take = itertools.count().__next__
    for _ in range(n):  # <- here
        X = X + take()
    return X


def changes_a_used_array(X, c, n):  # <- here
    weight = np.ones(3, np.float32)
    X = X * weight
    np.multiply(weight, 3, out=weight)
    return X


def resumes_an_iterator(X, c, n):
    pairs = zip(X, X)
    for a, b in pairs:
        if a > b:
            break
    for a, b in pairs:  # <- here
        X = X + a
    return X


def divides_a_number_that_becomes_a_tensor(X, c, n):
    k = 7
    for _ in range(n):  # <- here
        X, k = X + float(k / 2), n
    return X


def declares_a_global(X, c, n):
    global YES  # <- here
    return X


def never_ends(X, c, n):
    count = 0
    while count >= 0:  # <- here
        count += 1
    return X


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (changes_through_a_helper, "`counts` gains or loses a key"),
        (assigns_a_nonlocal, "`count` is changed"),
        (draws_in_a_loop, "random generator"),
        (advances_an_iterator, "this iterator from outside is changed"),
        (advances_a_counter, "this iterator from outside is changed"),
        (changes_a_tensor, "the argument `X` may share its memory"),
        (cuts_a_fraction, "0.5 would be changed"),
        (cuts_a_quotient, "would be cut to INT64"),
        (mixes_dtypes, r"FLOAT\[3\] and DOUBLE"),
        (looks_up_an_index, "a key"),
        (asserts_a_tensor, "cannot assert"),
        (raises_under_a_tensor, "whether or not it would run"),
        (returns_on_one_path, "None if not"),
        (reads_a_loop_variable, "Set it before the loop"),
        (calls_a_tensor, "is called"),
        (adds_a_function, "where a tensor is needed"),
        (calls_a_method, "no attribute `tobytes`"),
        (calls_numpy, "np.linalg.eigvals"),
        (changes_what_a_tensor_chose, "which variables share it"),
        (suppresses_under_a_tensor, "whether or not it would run"),
        (advances_through_a_helper, "iterator `take` is changed"),
        (changes_a_used_array, "`weight` is changed after"),
        (resumes_an_iterator, "looped over already"),
        (divides_a_number_that_becomes_a_tensor, "Write np.divide"),
        (declares_a_global, "`global`"),
        (never_ends, "more than 100,000 times"),
    ],
)
def test_refusal(function, words):
    with refused(words):
        script(function).specialize(FLOAT[3], BOOL, INT64).to_model_proto()


def test_an_input_needs_a_type_and_an_attribute_a_value():
    @script  # <- here
    def fn(X, alpha: float):
        return X * alpha

    with refused("attribute parameter `alpha` has no value"):
        fn.to_model_proto(X=FLOAT[3])
    with refused("`X` has no element type"):
        fn.to_model_proto(alpha=2.0)


def test_a_keyword_is_a_parameter_or_an_option():
    @script  # <- here
    def fn(X: FLOAT[3], inline=False):
        return X

    with refused("both a parameter"):
        fn.to_model_proto(inline=True)
    with refused("neither"):
        fn.to_model_proto(bodi=None)
    with refused("bound already"):
        fn.specialize(inline=True).specialize(inline=False)


@pytest.mark.parametrize("version", [99, "18"])
def test_an_opset_that_cannot_be_loaded(version):
    fn = script(lambda x: x + 1).specialize(FLOAT)  # <- here
    with refused("onnxruntime has opsets 1 to"):
        fn.to_model_proto(opset_version=version)


def test_a_scalar_tensor_as_a_key():
    @script
    def fn(k: INT64):
        return k * {1: 10}.get(k, 0)  # <- here

    assert fn(np.array(1)) == 10
    with refused("is used as a key"):
        fn.to_model_proto()


@pytest.mark.parametrize("compute", [np.spacing, lambda X: X.tobytes()])
def test_a_handler_cannot_hide_what_only_an_array_can_do(compute):
    @script
    def fn(X: FLOAT["N"]):
        try:
            return compute(X)  # <- here
        except Exception:
            return X

    with refused("no translation|no attribute"):
        fn.to_model_proto()


def test_a_jump_out_of_finally():
    @script
    def fn(X: FLOAT["N"], flag: BOOL):
        try:
            return X
        finally:
            if flag:  # <- here
                return -X  # noqa: B012

    with refused("a jump out of `finally`"):
        fn.to_model_proto()


def test_a_state_with_no_batch_axis_under_lengths():
    @script
    def fn(X: FLOAT["T", 2, 2], lengths: INT64[2]):
        return scan(lambda n, x: (n + 1, x * n), 0.0, X, lengths=lengths)  # <- here

    with refused("needs a batch axis"):
        fn.to_model_proto()
    with refused("needs a batch axis"):
        fn(np.ones((3, 2, 2), np.float32), np.array([3, 1]))


@pytest.mark.parametrize("test", [lambda b: b == None, lambda b: isinstance(b, np.ndarray)])  # noqa: E711
def test_an_optional_is_tested_other_than_with_is(test):
    @script
    def fn(X: FLOAT[2], bias: Optional[FLOAT[2]]):
        return X if inline(test)(bias) else -X  # <- here

    with refused("whether this optional is None"):
        fn.to_model_proto()


def test_the_state_that_changes_dtype_is_named_beside_one_that_a_closure_reads():
    @script
    def fn(X: FLOAT["T"], total: FLOAT, count: INT64):
        last = total
        previous = lambda: last  # noqa: E731
        for x in X:  # <- here
            total = total + previous()
            last = x
            count = op.CastLike(count, x)
        return total + count

    with refused(r"`count` enters the loop as INT64"):
        fn.to_model_proto()
