"""Calls of local functions in and around a loop."""

import onnx
import pytest

from tests.optimizer.support import applied, checked

LEAKY = "leaky<k: float = 0.7>(p) => (q) { q = LeakyRelu<alpha: float = @k>(p) }"
OUTER = "outer<j>(p) => (q) { q = local.leaky<k: float = @j>(p) }"
PAIR = "pair(p) => (q, r) { q = Abs(p) r = Neg(q) }"


def scan(step, results="last, Y"):
    return f"{results} = Scan<num_scan_inputs = 1, body = g(s, x) => (n, y) {{ {step} }}>(h, X)"


CASES = {
    "a default behind a reference, in the loop": (
        scan("t = local.outer(x) n = Add(s, t) y = local.outer<j = 0.1>(n)"),
        [LEAKY, OUTER],
    ),
    "a default behind a reference, outside the loop": (
        scan("t = local.leaky(x) n = Add(s, t) y = Neg(n)", "a, Z")
        + " last = local.outer<j = 0.2>(a) Y = local.outer(Z)",
        [LEAKY, OUTER],
    ),
    "the names of the model": (
        scan("t = local.clash(x) n = Add(s, t) y = Neg(n)", "a, Y") + " last = local.clash(a)",
        ["clash(X) => (h) { Y = Abs(X) last = Sqrt(Y) h = Neg(last) }"],
    ),
    "a blank output": (scan('t, u = local.pair(x) n = Add(s, t) "", y = local.pair(n)'), [PAIR]),
    "a reference in the body": (
        "a, Z = local.run<k = 0.3>(h, X) last, Y = local.run(a, Z)",
        [
            "run<k: float = 0.6>(h, X) => (last, Y) {"
            + scan("t = LeakyRelu<alpha: float = @k>(x) n = Add(s, t) y = Neg(n)")
            + "}"
        ],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_expanding_a_call_keeps_its_meaning(name):
    nodes, functions = CASES[name]
    imports = 'opset_import: ["": 21, "local": 1]'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, {imports}>"
        f"m (float[B,4] h, float[T,B,4] X) => (float[B,4] last, float[T,B,4] Y) {{ {nodes} }}"
        + "".join(f'<domain: "local", {imports}> {function}' for function in functions)
    )
    model.graph.output[0].doc_string = "the last state"
    optimized, report = checked(model)
    assert {"inline", "native"} <= applied(report)
    assert optimized.graph.output[0].doc_string == "the last state"
