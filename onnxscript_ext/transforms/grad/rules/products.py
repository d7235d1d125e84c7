"""Gradients of products of matrices and tensors, and of the determinant."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.algebra import einsum
from onnxscript_ext.numpy_api.axes import known_rank
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.transforms.grad.cotangents import (
    as_rows,
    sum_to,
)
from onnxscript_ext.transforms.grad.rules.support import (
    as_dtype_of,
    attributes_of,
    identity,
    inputs_of,
    op,
    spread_like,
)
from onnxscript_ext.transforms.grad.table import Step, rule


@rule("MatMul")
def _matmul(step: Step, g: Any) -> list[Any]:
    a, b = step.inputs
    if known_rank(b) == 2:  # One product serves all the batch axes of `a`, however many.
        return [g @ b.T, as_rows(a).T @ as_rows(g)]
    if known_rank(b) == 1:
        return [unsqueeze(g, [-1]) * b, layout.flattened(g) @ as_rows(a)]
    if known_rank(a) == 1:
        row = unsqueeze(g, [-2])
        return [sum_to(row @ b.mT, a), unsqueeze(a, [1]) * row]
    return [sum_to(g @ b.mT, a), sum_to(a.mT @ g, b)]


@rule("Gemm")
def _gemm(step: Step, g: Any) -> list[Any]:
    a, b, c = inputs_of(step, 3)
    alpha, beta, flips_a, flips_b = map(
        attributes_of(step).get, ("alpha", "beta", "transA", "transB")
    )

    def product(left: Any, flips_left: Any, right: Any, flips_right: Any) -> Any:
        return op("Gemm", left, right, alpha=alpha, transA=int(flips_left), transB=int(flips_right))

    return [
        product(b, flips_b, g, True) if flips_a else product(g, False, b, not flips_b),
        product(g, True, a, flips_a) if flips_b else product(a, not flips_a, g, False),
        None if c is None else sum_to(g if beta == 1 else g * beta, c),
    ]


@rule("Einsum")
def _einsum(step: Step, g: Any) -> list[Any]:
    terms, result = einsum.parsed(attributes_of(step)["equation"].replace(" ", ""), step.inputs)
    tensors, terms = einsum.without_broadcast_axes(step.inputs, terms)

    def gradient(index: int) -> Any:
        x = tensors[index]
        factors = [
            (g, result),
            *(p for k, p in enumerate(zip(tensors, terms, strict=True)) if k != index),
        ]
        labels: list[Any] = []
        for axis, label in enumerate(terms[index]):
            if label in labels:  # Only the diagonal was read.
                labels.append((label, axis))
                factors.append((identity(size_of(x, axis), g), [label, labels[-1]]))
                continue
            labels.append(label)
            if not any(label in term for _, term in factors):
                factors.append((as_dtype_of(layout.positions(size_of(x, axis)) >= 0, g), [label]))
        product = einsum.contracted([t for t, _ in factors], [term for _, term in factors], labels)
        return spread_like(sum_to(product, x), x)

    return [gradient(index) if wanted else None for index, wanted in enumerate(step.needed)]


@rule("Det")
def _determinant(step: Step, g: Any) -> list[Any]:
    return [unsqueeze(g * step.output, [-1, -2]) * np.linalg.inv(step.inputs[0]).mT]
