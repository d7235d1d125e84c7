"""A Scan whose body is defined at module level and passed in."""

import numpy as np
import onnx
from onnxscript import INT64
from onnxscript import opset21 as op

from onnxscript_ext import graph, script


@graph()
def Body(sum_in, next):
    sum_out = sum_in + next
    scan_out = op.Identity(sum_out)
    return sum_out, scan_out


@script()
def cumulative_sum(body_graph, X: INT64["N"]):
    zero = op.Constant(value_int=0)
    _, result = op.Scan(zero, X, body=body_graph, num_scan_inputs=1)
    return result


model = cumulative_sum.specialize(body_graph=Body)

if __name__ == "__main__":
    X = np.arange(5)
    print(onnx.printer.to_text(model.to_model_proto()))
    print("eager:   ", cumulative_sum(Body, X))
    print("exported:", model.compile()(X))
