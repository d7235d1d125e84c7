"""A Scan whose body calls an inline function that is passed in."""

import numpy as np
from onnxscript import INT64
from onnxscript import opset21 as op

from onnxscript_ext import graph, inline, script


@inline
def body_fun(sum_in, next):
    sum_out = sum_in + next
    scan_out = op.Identity(sum_out)
    return sum_out, scan_out


@script()
def cumulative_sum(body_fun, X: INT64["N"]):
    @graph()
    def Body(sum_in, next):
        return body_fun(sum_in, next)

    zero = op.Constant(value_int=0)
    _, result = op.Scan(zero, X, body=Body, num_scan_inputs=1)
    return result


model = cumulative_sum.specialize(body_fun=body_fun)

if __name__ == "__main__":
    X = np.arange(5)
    print("eager:   ", cumulative_sum(body_fun, X))
    print("exported:", model.compile()(X))
