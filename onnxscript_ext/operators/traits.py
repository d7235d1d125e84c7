"""Families of standard operators that treat their inputs' axes alike.

Shape inference, batching and the like each keep their own table of rules, and register one rule for
a whole family. So an operator that is added to a family here is known to all of them. No operator
is in two families.
"""

from __future__ import annotations


def names(text: str) -> frozenset[str]:
    """A set of operators, written with spaces between their names."""
    return frozenset(text.split())


ELEMENTWISE = names(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Cos Cosh Elu Erf Exp Expm1
    Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not
    Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
    ThresholdedRelu"""
)
"""These have one input, and compute each element of the result from the element in its place."""

BROADCASTING = names(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"""
)
"""These broadcast all their inputs as NumPy does, and then work element by element."""

BROADCASTING_SINCE = 7
"""Before this opset, attributes said how to broadcast."""

REDUCTIONS = names(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare"""
)
"""These combine the elements along ``axes``, which is an attribute or, later, the second input."""

VIEWS = names("Flatten Reshape Squeeze Unsqueeze")
"""These give the elements of their first input, in the same order, under another shape."""

DEFAULT_ACTIVATIONS = {
    "GRU": ("Sigmoid", "Tanh"),
    "LSTM": ("Sigmoid", "Tanh", "Tanh"),
    "RNN": ("Tanh",),
}
"""The recurrent operators, each with the activations that one direction has by default."""
