"""`verify` checks a default session, says where a difference begins, and knows rounding."""

import numpy as np
import pytest

from onnxscript_ext import Error, simplify, verify
from onnxscript_ext.errors import ModelWarning
from tests.support.arrays import floats, ints
from tests.support.models import parse

PRODUCT = "(float[3,3] A, float[3] v) => (float[3] y)"
ROUNDING = "Rounding alone can explain"
NOT_ROUNDING = "more than noise"


def complaint(*models, **options):
    with pytest.raises(Error) as caught:
        verify(*models, **options)
    return str(caught.value)


def test_a_model_that_is_wrong_only_in_a_default_session():
    good = parse(PRODUCT + "{ u = Tanh (v) p = MatMul (u, A) y = Sin (p) }")
    bad = parse(
        PRODUCT + "{ u = Tanh (v) t = Transpose <perm = [1, 0]> (A) p = MatMul (t, u) y = Sin (p) }"
    )
    for models in (good, bad), (bad,):
        message = complaint(*models)
        assert "optimisations off, but not with them on" in message
        assert "is 'p', from MatMul" in message and NOT_ROUNDING in message
    assert verify(bad, good) < 1e-6


def test_a_fault_of_the_default_session_inside_a_loop():
    bad = parse(
        """(float[T,3,3] X, float[3] v) => (float[3] y) {
        y = Scan (v, X) <num_scan_inputs = 1, body = b (float[3] h, float[3,3] A) => (float[3] g) {
            t = Transpose <perm = [1, 0]> (A) p = MatMul (t, h) g = Tanh (p) }> }"""
    )
    assert "is 'p', from MatMul, at step 0 of the Scan that gives 'y'" in complaint(bad)


def test_a_model_that_a_default_session_cannot_load():
    head = "(float[3] x, float[3] d) => (float[3] y)"
    text = "{ i = Identity (x) r = Div (one, d) m = Mul (i, r) y = Add (m, one) }"
    message = complaint(parse(head + text, one=np.float32(1)))
    assert "optimisations on" in message and "cannot load" in message


def test_the_first_value_is_found_under_other_names_and_past_fusions():
    head = "(float[B,4] x) => (float[B,4] y)"
    weights = {"w": floats(4, 4), "b": floats(4)}
    first = parse(head + "{ p = MatMul (x, w) q = Add (p, b) r = Tanh (q) y = Exp (r) }", **weights)
    second = parse(head + "{ r = Gemm (x, w, b) p = Sigmoid (r) y = Exp (p) }", **weights)
    message = complaint(first, second)
    assert "is 'r', from Tanh" in message and "optimisations off." in message


def nested(operator):
    return parse(
        f"""(float[2] x) => (float[2] y) {{
        y = Loop (five, "", x) <body = b (int64 t, bool c, float[2] h) => (bool d, float[2] g) {{
            d = Identity (c)  late = Greater (t, two)  s = Sin (h)
            g = If (late) <then_branch = a () => (float[2] u) {{
                    k = {operator} (s) u = Add (k, x) }},
                else_branch = e () => (float[2] w) {{ w = Neg (s) }}> }}> }}""",
        five=np.int64(5),
        two=np.int64(2),
    )


def test_the_step_and_the_branch_are_named():
    assert (
        "is 'k', from Cos, in a branch of the If that gives 'g', at step 3 of the Loop"
        in complaint(nested("Cos"), nested("Exp"))
    )


def test_a_weight_that_a_loop_carries_is_not_blamed():
    text = """(float[3] x) => (float[3] y) {
        y, kept = Loop (n, "", x, w) <body = b (int64 t, bool c, float[3] h, float[3] u)
            => (bool d, float[3] g, float[3] v) {
            d = Identity (c) v = Identity (u) k = Neg (u) m = Mul (h, k) g = Sin (m) }> }"""
    first, second = (
        parse(t, n=np.int64(3), w=floats(3)) for t in (text, text.replace("Sin", "Cos"))
    )
    assert "is 'g', from Sin, at step 0" in complaint(first, simplify(second))


def logistic(step, rate=3.9):
    return parse(
        f"""(float[8] x) => (float[8] y) {{ s = Sigmoid (x)
        y = Loop (n, "", s) <body = b (int64 t, bool c, float[8] h) => (bool d, float[8] g)
            {{ d = Identity (c) {step} }}> }}""",
        n=np.int64(100),
        r=np.float32(rate),
        one=np.float32(1),
    )


def test_chaos_is_told_from_a_fault_in_a_chaotic_model():
    step = "a = Sub (one, h) m = Mul (h, a) g = Mul (r, m)"
    reordered = "q = Mul (h, h) m = Sub (h, q) g = Mul (r, m)"
    assert ROUNDING in complaint(logistic(step), logistic(reordered))
    assert NOT_ROUNDING in complaint(logistic(step), logistic(step, 3.901))


def test_cancellation_is_told_from_a_fault():
    head, big = "(float[64] x) => (float[64] y)", np.float32(1e5)
    lossy = parse(head + "{ a = Add (x, k) y = Sub (a, k) }", k=big)
    assert ROUNDING in complaint(lossy, parse(head + "{ y = Identity (x) }"))
    assert NOT_ROUNDING in complaint(lossy, parse(head + "{ y = Neg (x) }"))


def test_rounding_that_only_the_default_session_changes_is_a_warning():
    folded = parse(
        """(float[1,4,9] x) => (float[1,4,9] y) {
        p = Conv (x, w) q = BatchNormalization (p, k, k, k, k) s = Mul (q, big) y = Sin (s) }""",
        w=floats(4, 4, 1),
        k=np.float32([0.3, 0.7, 1.1, 1.9]),
        big=np.float32(1e5),
    )
    with pytest.warns(ModelWarning, match=ROUNDING):
        assert verify(folded, folded) == 0


def sized(text, second="N"):
    return parse(f"(float[N] a, float[{second}] b) => (int64[1] y) {{ {text} }}")


def test_a_symbol_that_two_inputs_share_is_only_a_claim():
    first, second = sized("y = Shape (b)"), sized("y = Shape (a)")
    assert "accepts inputs that differ in 'N'" in complaint(first, second)
    assert verify(first, second, inputs={"a": ["N"], "b": ["N"]}) == 0
    assert verify(first, second, assume=["N == 3"]) == 0


def test_unequal_sizes_that_the_original_refuses_do_not_count():
    first = sized(
        "p = MatMul (a, b) s = Shape (b) z = Cast <to = 7> (p) k = Sub (z, z) y = Add (s, k)"
    )
    assert verify(first, sized("y = Shape (a)")) == 0


def test_a_size_of_one_that_broadcasts_is_tried():
    first = sized("s = Add (a, b) y = Shape (s)")
    assert "on a[1], b[" in complaint(first, sized("y = Shape (a)"))


def test_an_assumption_about_a_symbol_that_inputs_replaced():
    model = parse("(float[B,T] x) => (float[?,?] y) { y = Reshape (x, s) }", s=ints(0, -1))
    options = {"inputs": {"x": ["B", 5]}, "assume": ["T >= 1", "B >= 1"]}
    small = simplify(model, **options)
    assert verify(model, small, **options) == 0
    assert "no input has the symbol 'Q'" in complaint(model, small, assume=["Q >= 1"])
    assert "cannot hold" in complaint(model, small, inputs=options["inputs"], assume=["T >= 9"])
