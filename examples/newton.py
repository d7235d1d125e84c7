"""Newton's method for any function: it stops when all the roots are found."""

import numpy as np
from onnxscript import DOUBLE
from onnxscript import opset21 as op

from onnxscript_ext import script, while_loop


@script()
def newton(f, derivative, guess: DOUBLE["N"], tolerance=1e-12):
    root = while_loop(
        lambda x: op.ReduceMax(abs(f(x))) > tolerance,
        lambda x: x - f(x) / derivative(x),
        guess,
        max_steps=50,
    )
    return root


@script()
def cube_root(a: DOUBLE["N"]):
    root = newton(lambda x: x**3 - a, lambda x: 3 * x**2, a)
    return root


if __name__ == "__main__":
    print(cube_root.compile()(np.array([2.0, 27.0, -8.0])))
