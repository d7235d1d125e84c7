"""Scripts with a construct that some runtime refuses or gets wrong. Their oracle is eager mode."""

from onnxscript import FLOAT
from onnxscript import opset21 as op

from onnxscript_ext import scan, script, stack
from tests.support.arrays import floats

W = floats(3, 3)


@script()
def captures_an_input(X: FLOAT["T", 3], h: FLOAT[3]):
    return scan(lambda s, x: (op.Tanh(s * h + x),) * 2, h, X)


@script()
def affine_at_fixed_shapes(X: FLOAT[4, 3], h: FLOAT[3]):
    return scan(lambda s, ab: (ab[0] * s + ab[1],) * 2, h, (op.Sigmoid(X), X))


@script()
def appends_sometimes(X: FLOAT["T", 3], h: FLOAT[3]):
    kept = [h]
    for x in X:
        if x[0] > 0:
            kept.append(x + h)
    return stack(kept)


@script()
def grows_from_one_row(X: FLOAT["T", 3], h: FLOAT[3]):
    rows = h[None]
    for x in X:
        rows = op.Concat(rows, (x + op.ReduceSum(rows, [0], keepdims=0))[None], axis=0)
    return rows


grows_at_fixed_shapes = grows_from_one_row.specialize(X=FLOAT[4, 3])
appends_at_fixed_shapes = appends_sometimes.specialize(X=FLOAT[4, 3])


@script()
def reads_what_it_stacks(X: FLOAT["T", 3], h: FLOAT[3]):
    def step(s, x):
        y = s + x
        return op.Tanh(y), y

    return scan(step, h, X)


@script()
def counts_through_rows(X: FLOAT["T", 3], h: FLOAT[3]):
    for t in range(len(X)):
        h = op.Tanh(h @ W + X[t] * t)
    return h


@script()
def only_counts(X: FLOAT["T", 3], h: FLOAT[3]):
    for _ in range(len(X)):
        h = op.Tanh(h @ W)
    return h


@script()
def keeps_the_last_row(X: FLOAT["T", 3], h: FLOAT[3]):
    last = h
    for x in X:
        h, last = op.Tanh(h + x), x * 2
    return h, last


@script()
def skips_the_first_row(X: FLOAT["T", 3], h: FLOAT[3]):
    rows = [h]
    for x in X[1:]:
        h = h + x
        rows.append(h)
    return stack(rows)


@script()
def reverses(X: FLOAT["T", 3], h: FLOAT[3]):
    return X[::-1] + h


@script()
def einsums(X: FLOAT["T", 3], h: FLOAT[3]):
    def step(s, x):
        outer = op.Einsum(s, x, equation="j,i")
        return op.Tanh(op.Einsum(outer, W, x, equation="...j,jk,j->...k")[0]), s @ x

    return scan(step, h, X)


@script()
def branches(X: FLOAT["T", 3], h: FLOAT[3]):
    for x in X:
        if x[0] > 0:
            a = b = h + x
        else:
            a, b = h, x
        h = a * b
    return h


@script()
def nested(X: FLOAT["T", 3], h: FLOAT[3]):
    for x in X:
        for y in X:
            h = op.Tanh(h + x * y)
    return h


@script()
def ends_early(X: FLOAT["T", 3], h: FLOAT[3]):
    for x in X:
        if x[1] > 0:
            break
        h = h + x
    return h
