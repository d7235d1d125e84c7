"""``np.einsum``, and the contraction of tensors that other products share."""

from __future__ import annotations

import collections
import re
import string
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.axes import known_rank
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array, promote
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.operators.equations import split_equation
from onnxscript_ext.tensors.axes import squeeze
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import as_rearranged_view

Labels = Sequence[Hashable]
"""A name for each axis of a tensor. Axes with one name run together."""

_EQUATION = re.compile(r"(?:[a-zA-Z,]|\.\.\.)*(?:->(?:[a-zA-Z]|\.\.\.)*)?")
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Factor(NamedTuple):
    tensor: Tensor
    labels: Labels

    def in_order(self, labels: Labels) -> _Factor:
        """The same factor with these of its axes, in this order. The others are summed."""
        if len(labels) < len(self.labels):
            return _Factor(_as_one_node([self], labels), labels)
        return _Factor(layout.transposed(self.tensor, map(self.labels.index, labels)), labels)


def contracted(tensors: Sequence[Tensor], terms: Sequence[Labels], result: Labels) -> Tensor:
    """The product of tensors of one dtype, summed over the labels that the result lacks."""
    factors = list(map(_Factor, tensors, terms))
    sizes = [size for tensor in tensors for size in layout.dims_of(tensor)]
    if len(factors) > 1 and all(terms) and all(isinstance(n, int) and n for n in sizes):
        return _as_one_node(factors, result)
    product, *rest = factors
    for k, factor in enumerate(rest, 1):
        later = [label for other in rest[k:] for label in other.labels]
        product = _paired(product, factor, {*result, *later})
    return product.in_order(result).tensor


def _paired(left: _Factor, right: _Factor, needed: set[Hashable]) -> _Factor:
    """The product of two factors, whose axes are first put in the order of a MatMul's.

    onnxruntime's Einsum ends the process if it must transpose an empty tensor itself.
    """
    ours, theirs = dict.fromkeys(left.labels), dict.fromkeys(right.labels)
    batch = [k for k in ours if k in theirs and k in needed]
    summed = [k for k in ours if k in theirs and k not in needed]
    rows = [k for k in ours if k not in theirs and k in needed]
    columns = [k for k in theirs if k not in ours and k in needed]
    pair = left.in_order(batch + rows + summed), right.in_order(batch + summed + columns)
    labels = batch + rows + columns
    if all(factor.labels for factor in pair):
        return _Factor(_as_one_node(pair, labels), labels)
    return _Factor(kernel("Mul", *(factor.tensor for factor in pair)), labels)


def _as_one_node(factors: Sequence[_Factor], result: Labels) -> Tensor:
    letters = _letters([label for factor in factors for label in factor.labels])
    *inputs, output = (
        "".join(letters[label] for label in labels)
        for labels in (*(factor.labels for factor in factors), result)
    )
    tensors = [factor.tensor for factor in factors]
    product: Tensor = kernel("Einsum", *tensors, equation=f"{','.join(inputs)}->{output}")
    return product


def _letters(labels: Labels) -> dict[Hashable, str]:
    """A small letter for each label, as every runtime takes those. The user's own are kept."""
    distinct = list(dict.fromkeys(labels))
    spare = [letter for letter in string.ascii_lowercase if letter not in distinct]
    if len(distinct) > len(string.ascii_lowercase):
        raise Refusal("a product of tensors can have at most 26 different axes")
    return {k: k if isinstance(k, str) and k.islower() else spare.pop(0) for k in distinct}


@implements(np.einsum)
def _einsum(*operands: Any, dtype: Any = None, optimize: Any = False) -> Tensor:
    equation, *given = operands if isinstance(operands[0], str) else _as_equation(operands)
    tensors = promote(*given) if dtype is None else [as_array(x, dtype) for x in given]
    terms, result = parsed(equation.replace(" ", ""), tensors)
    product = contracted(*without_broadcast_axes(tensors, terms), result)
    is_view = len(terms) == 1 and set(terms[0]) == set(result)
    return as_rearranged_view(product, given[0]) if is_view else product


def _as_equation(operands: Sequence[Any]) -> tuple[Any, ...]:
    """The call in which a list of axes follows each tensor, as one with an equation."""

    def spelt(axes: Any) -> str:
        return "".join("..." if axis is ... else _LETTERS[axis] for axis in axes)

    result = f"->{spelt(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spelt, operands[1::2])) + result, *operands[:-1:2]


def parsed(equation: str, tensors: Sequence[Tensor]) -> tuple[list[Labels], Labels]:
    """The labels of each tensor and of the result. Those for ``...`` are negative numbers."""
    if not _EQUATION.fullmatch(equation):
        raise Refusal(f"{equation!r} is no equation for np.einsum")
    written, right = split_equation(equation)
    if len(written) != len(tensors):
        raise TypeMismatch(f"{equation!r} is not an equation for {len(tensors)} tensors")

    def labels(term: str, skipped: int) -> Labels:
        before, dots, after = term.partition("...")
        if skipped < 0 or (skipped and not dots) or "." in after:
            shapes = ", ".join(str(tensor.type) for tensor in tensors)
            raise TypeMismatch(f"{equation!r} does not name each axis of {shapes}")
        return [*before, *range(-skipped, 0), *after]

    skips = [
        known_rank(x) - len(t.replace("...", "")) for t, x in zip(written, tensors, strict=True)
    ]
    terms = list(map(labels, written, skips))
    result = labels(right, max(skips))
    letters = set(filter(str.isalpha, right))
    if len(set(result)) < len(result) or not letters <= set().union(*written):
        raise Refusal(f"the result of {equation!r} must name axes of the inputs, once each")
    return terms, result


def without_broadcast_axes(
    tensors: Sequence[Tensor], terms: Sequence[Labels]
) -> tuple[list[Tensor], list[Labels]]:
    """Drop each axis of size 1 that meets a larger one, which ONNX's Einsum does not promise."""
    sizes: dict[Hashable, list[Any]] = collections.defaultdict(list)
    for tensor, term in zip(tensors, terms, strict=True):
        for label, size in zip(term, layout.dims_of(tensor), strict=True):
            if size != 1 and any(layout.differ(size, other) for other in sizes[label]):
                raise TypeMismatch(
                    f"np.einsum is given the sizes {sizes[label][0]} and {size} for one axis"
                )
            sizes[label] += [size] * (size != 1)
    kept_tensors, kept_terms = list(tensors), list(terms)
    for k, (tensor, term) in enumerate(zip(tensors, terms, strict=True)):
        idle = [at for at, n in enumerate(layout.dims_of(tensor)) if n == 1 and sizes[term[at]]]
        kept_tensors[k] = squeeze(tensor, idle)
        kept_terms[k] = [label for at, label in enumerate(term) if at not in idle]
    return kept_tensors, kept_terms
