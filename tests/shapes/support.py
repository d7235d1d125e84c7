"""The text of small models with control flow, over inputs x[T,2] and p[P,2]."""

from tests.support.models import parse

PRELUDE = """
    zero = Constant <value_ints = [0]> ()  one = Constant <value_ints = [1]> ()
    two = Constant <value_ints = [2]> ()   far = Constant <value_ints = [9223372036854775807]> ()
    back = Constant <value_ints = [-6]> () yes = Constant <value = bool {1}> ()
    three = Constant <value_int = 3> ()    nought = Constant <value_int = 0> ()
    unit = Constant <value_int = 1> ()     row = Constant <value = float[1,2] {1, 2}> ()
    ts = Shape <end = 1> (x)  t = Squeeze (ts)  ps = Shape <end = 1> (p)
"""


def model_of(nodes, outputs="float[] y"):
    return parse(f"g (float[T,2] x, float[P,2] p) => ({outputs}) {{ {PRELUDE} {nodes} }}")


def loop(nodes, trips="t", start="p"):
    body = f"b (int64 i, bool c, s) => (c2, s2) {{ c2 = Identity (c) {nodes} }}"
    return f"y = Loop <body = {body}> ({trips}, yes, {start})"


def branch(condition, then, otherwise):
    arms = f"then_branch = a () => (u) {{ {then} }}, else_branch = b () => (v) {{ {otherwise} }}"
    return f"{condition} y = If <{arms}> (k)"
