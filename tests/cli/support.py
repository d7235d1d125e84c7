"""Running the command."""

import os
import subprocess
import sys
from typing import NamedTuple

SCRIPTS = '''\
"""Größen."""
import numpy as np
from onnxscript import FLOAT, INT64, opset21 as op
from onnxscript_ext import graph, script

print("loading")

@graph()
def Body(sum_in, next):
    sum_out = sum_in + next
    return sum_out, op.Identity(sum_out)

@script()
def cumulative_sum(body_graph, X: INT64["N"]):
    zero = op.Constant(value_int=0)
    _, result = op.Scan(zero, X, body=body_graph, num_scan_inputs=1)
    return result

@script()
def project(x, W, times=1):
    y = x @ W * times
    return y
'''


class Result(NamedTuple):
    status: int
    out: str
    err: str


def command(*arguments, **environment):
    """The command in a process of its own, with pipes for its output."""
    done = subprocess.run(
        [sys.executable, "-m", "onnxscript_ext", *arguments],
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, "PYTHONIOENCODING": "utf-8", **environment},
        timeout=120,
    )
    return Result(done.returncode, done.stdout, done.stderr)
