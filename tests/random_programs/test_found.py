"""The smallest example of each kind of fault that random programs have found."""

import textwrap

import pytest

from tests.random_programs.comparison import compare
from tests.random_programs.generator import HEADER

FOOTER = """
BOUND, INLINE = {}, False
SIZES = [{"T": 3, "B": 2}, {"T": 1, "B": 1}, {"T": 0, "B": 2}, {"T": 2, "B": 0}]
"""

FOUND = {
    "a comprehension that ignores its item": """
        def main(X: INT64["T"]):
            return stack([X for x in X])  # rows: INT64[T]
    """,
    "a reversed Python range beside a tensor": """
        def main(X: FLOAT["T"], h: FLOAT):
            for i, x in zip(reversed(range(2)), X):
                h = h + i * x
            return h
    """,
    "a loop of no steps that indexes its own axis": """
        def main(X: FLOAT["T", "B"]):
            ys = []
            for i, x in enumerate(X):
                ys.append(x - X[0] + X[(i + 1) % len(X)])
            return stack(ys)  # rows: FLOAT[B]
    """,
    "a comprehension of no steps that indexes its own axis": """
        def main(X: FLOAT["T", "B"]):
            return stack([x - X[-1] for x in X])  # rows: FLOAT[B]
    """,
    "an If whose result is a known size": """
        def main(X: FLOAT["T"], h: FLOAT):
            return len(X) if h > 0 else len(X + h)
    """,
    "numbered and zipped ranges of no steps": """
        def main(X: FLOAT["T"], h: FLOAT):
            ys = []
            for i, (j, k) in enumerate(zip(range(len(X)), range(2))):
                ys.append(h + i * j - k)
            return stack(ys)  # rows: FLOAT
    """,
    "a numbered range beside a tensor": """
        def main(X: FLOAT["T"], h: FLOAT):
            for (i, j), x in zip(enumerate(range(2, 5)), X):
                h = h * i + j * x
            return h
    """,
    "the rows of a Loop whose count has no formula": """
        def main(y: FLOAT["B"], h: FLOAT):
            ys = []
            for i in range(int(h * h) // 9):
                ys.append(y + i)
            return stack([-row for row in stack(ys)])  # rows: FLOAT[B]
    """,
    "the remainder of a size beside a number that becomes a tensor": """
        def main(X: FLOAT["T"], h: FLOAT):
            total, n = 1, 0
            for x in X:
                if total > x:
                    X, n = X + total, n + 1
                h = h + 5 % len(X) + n % 2
                total = total + x
            return h, total
    """,
    "a nested function's own variable with the name of a list outside": """
        def main(X: FLOAT["T"], h: FLOAT):
            def twice(x):
                ys = x + x
                return ys

            for x in X:
                ys = []
                if x > 0:
                    ys.append(twice(x))
                h = h + op.ReduceSum(stack(ys), keepdims=0)  # rows: FLOAT
            return h
    """,
    "one list of two rows a step, and one of one row": """
        def main(X: FLOAT["T", "B"], h: FLOAT["B"]):
            twice = []
            once = []
            for x in X:
                twice.append(h)
                once.append(x)
                twice.append(x)
            first = stack(twice)  # rows: FLOAT[B]
            return first, stack(once)  # rows: FLOAT[B]
    """,
    "casts there and back, whose result only a body reads": """
        def main(X: INT32["T", 3], h: INT32[3], n: INT32):
            for x in X:
                h *= int(op.Cast(n, to=DOUBLE.dtype))
            return h
    """,
    "a body in a function with a name that its caller has": """
        def total(X, h):
            for k in range(len(X)):
                y = X[k]
                h = h + y
            return h

        @script(default_opset=op)
        def main(X: FLOAT["T"], h: FLOAT):
            y = X + 1
            return total(y, h)
    """,
    "a truth that each step flips": """
        def main(X: FLOAT["T"], h: FLOAT):
            odd, both, either = True, True, False
            for x in X:
                odd ^= True
                both, either = both & odd, either | odd
            return odd, both, either
    """,
    "a remainder of integers beside a number that becomes a tensor": """
        def main(X: FLOAT["T"], h: FLOAT):
            total, k = 0, 0
            for i in range(len(X)):
                for x in X:
                    total, k = total + x, k + 1
                total = total + X[k % 1]
            return total + h
    """,
    "a variable that only the path of a nested break leaves unset": """
        def main(X: FLOAT["T"], h: FLOAT):
            for _ in range(len(X)):
                for x in X:
                    if x > h:
                        if x > 1:
                            break
                        y = x
                    else:
                        y = -x
                    h = h + y
            return h
    """,
    "a name that a closure reads, used again at another dtype": """
        def main(X: FLOAT["T"], h: FLOAT):
            x = op.Cast(h, to=INT32.dtype)
            for x in X:
                double = lambda: x + x
                h = h + double()
            return h
    """,
    "a branch that ends in an If on constants": """
        def main(X: FLOAT["T"], h: FLOAT):
            y = X
            if len(X) > 0:
                one = op.Cast(op.Constant(value_int=1), to=FLOAT.dtype)
                y = X + h if one < 0 else op.Expand(one, [2])
            return op.Concat(X, y, axis=0)
    """,
    "a float64 array as the operand of an operator": """
        def main(X: FLOAT["T", 2]):
            return op.Gemm(X, np.ones((2, 3)), np.arange(3.0))
    """,
    "an assignment by two index tensors, before scatters had reductions": """
        def main(X: FLOAT["T", 2]):
            Y = X.copy()
            Y[np.arange(len(X)), np.arange(len(X)) % 2] = X[:, 0] + 1
            return Y
    """,
    "the gradient of a branch that only inference decides": """
        def main(h: FLOAT):
            two = op.Cast(op.Constant(value_int=2), to=FLOAT.dtype)
            return h[None] if two < 0 else op.Expand(h, [2])
    """,
    "a matrix state beside a state that is the same after each step": """
        def main(X: FLOAT["T"], h: FLOAT, Z: BOOL["T"]):
            total = op.Expand(h, [len(X), len(X)])
            for _ in Z:
                Z = X.astype(np.bool)
                total = total + Z
            return Z, total
    """,
    "state that would grow in a loop of no steps": """
        def main(h: FLOAT, Z: BOOL):
            items, steps = np.ones(3, np.float32), 0
            while True:
                if not steps:
                    break
                steps += 1
                items = op.Concat(items, h[None], axis=0)
                if Z or h > 0:
                    break
            return items
    """,
    "a comprehension beside a loop of no steps": """
        def main(X: FLOAT["T"], h: FLOAT):
            copied = stack([x for x in X])  # rows: FLOAT
            number = 0.0
            for _ in range(-1):
                x = np.min(h, -1)
            return h, copied, number
    """,
}


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("name", FOUND)
def test_program(name, opset):
    text = HEADER.format(opset=opset) + "@script(default_opset=op)"
    text += textwrap.dedent(FOUND[name]) + FOOTER
    assert [str(failure) for failure in compare(text)] == []
