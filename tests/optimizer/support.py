"""Comparing loop models with their optimised forms in onnxruntime."""

import contextlib
import itertools
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext import optimize, simplify
from onnxscript_ext.optimizer.schedule import choice
from onnxscript_ext.runtime.sessions import RunError, Session
from onnxscript_ext.simplifier.premises import declared_ties
from tests.support.arrays import feeds
from tests.support.models import operators

SIZES = ({"T": 5, "B": 3}, {"T": 1, "B": 1}, {"T": 3, "B": 0}, {"T": 0, "B": 2})


def assert_same_at_sizes(model, optimized, sizes=SIZES, tolerance=1e-4):
    """Compare at each size that the original accepts. At the others, the process must survive."""
    before, after, compared = Session(model, threads=1), Session(optimized, threads=1), 0
    for size in sizes:
        if 0 in (size.get("T"), size.get("B")) and b"scan_input_axes" in model.SerializeToString():
            continue  # onnxruntime dies on such a Scan.
        inputs = feeds(model, size)
        try:
            expected = before.run(inputs)
        except RunError:
            with contextlib.suppress(RunError):
                after.run(inputs)
            continue
        for want, got in zip(expected, after.run(inputs), strict=True):
            pairs = zip(want, got, strict=True) if isinstance(want, list) else [(want, got)]
            for a, b in pairs:
                # An untyped Loop that does not run stacks a shapeless [0]. Simplifying types it.
                b = b.ravel() if a.shape == (0,) else b
                np.testing.assert_allclose(
                    b, a, tolerance, tolerance, err_msg=str(size), strict=True
                )
        compared += 1
    assert compared, "the original runs at none of the sizes"


def checked(model, sizes=SIZES, **options):
    """The optimised model and its report, after comparing it with the original."""
    report = []
    optimized = optimize(model, report=report, **options)
    tensors = [o.type.tensor_type for o in model.graph.output if o.type.HasField("tensor_type")]
    if all(tensor.HasField("shape") for tensor in tensors):  # The checker insists on a rank.
        onnx.checker.check_model(optimized, full_check=True)
    assert_same_at_sizes(model, optimized, sizes)
    return optimized, report


def check_every_way(model, sizes=SIZES):
    """Check each candidate, whatever the cost model thinks of it. Returns the rules applied."""
    rules, counts = set(), [2]
    for index in itertools.takewhile(lambda index: index < max(counts), itertools.count(1)):

        def forced(self, first, index=index):
            counts.append(len(self._ways))
            way = self._ways[min(index, len(self._ways) - 1)]
            return [choice._Branch(way), *[choice._Branch(self._plain)] * way.conditional]

        with mock.patch.object(choice.Choice, "_branches", forced):
            rules |= applied(checked(model, sizes)[1])
    return rules


def applied(report):
    return {note.rule for note in report if note.applied}


def reason(report, rule):
    return " ".join(note.reason for note in report if note.rule == rule and not note.applied)


def operators_if_equal(model):
    """The operators that are left for inputs whose axes of one name have one size."""
    return operators(simplify(model, assume=declared_ties(ir.from_proto(model))))
