"""The operators of ``ai.onnx.ml`` that onnx leaves without a shape, or shapes unlike onnxruntime.

Most take a matrix with a row for each sample, and a vector counts as one sample.
"""

from __future__ import annotations

import functools

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, product
from onnxscript_ext.shapes.op import Op, rule
from onnxscript_ext.shapes.types import TensorType, Type

_rule = functools.partial(rule, domain="ai.onnx.ml")
_Attr = ir.AttributeType


def _samples(op: Op) -> Dim:
    shape = op.shape(0, at_least=1)
    return shape[0] if shape[1:] else 1


def _count(op: Op, name: str, kind: ir.AttributeType) -> int:
    return len(op.attribute(name, kind) or ())


def _classes(op: Op, integers: str) -> tuple[TensorType, int]:
    """The type of a classifier's labels, and how many classes there are."""
    texts = _count(op, "classlabels_strings", _Attr.STRINGS)
    op.dtypes = (ir.DataType.STRING if texts else ir.DataType.INT64, *op.dtypes[1:])
    return op.tensor([_samples(op)]), texts or _count(op, integers, _Attr.INTS)


@_rule("Binarizer Imputer Normalizer Scaler")
def same_shape(op: Op) -> Type:
    return op.tensor(op.input(0).shape)


@_rule("LinearRegressor")
def linear_regressor(op: Op) -> Type:
    return op.tensor([_samples(op), op.integer("targets", 1)])


@_rule("SVMRegressor")
def support_vector_regressor(op: Op) -> Type:
    return op.tensor([_samples(op), 1])


@_rule("TreeEnsemble TreeEnsembleRegressor")
def tree_regressor(op: Op) -> Type:
    return op.tensor([_samples(op), op.integer("n_targets", 0) or None])


@_rule("TreeEnsembleClassifier")
def tree_classifier(op: Op) -> list[Type]:
    labels, classes = _classes(op, "classlabels_int64s")
    return [labels, op.tensor([_samples(op), classes], output=1)]


@_rule("LinearClassifier")
def linear_classifier(op: Op) -> list[Type]:
    labels, classes = _classes(op, "classlabels_ints")
    scores = _count(op, "intercepts", _Attr.FLOATS)
    # One score between two classes is given for both.
    width = 2 if (scores, classes) == (1, 2) else scores
    return [labels, op.tensor([_samples(op), width or None], output=1)]


@_rule("SVMClassifier")
def support_vector_classifier(op: Op) -> list[Type]:
    labels, classes = _classes(op, "classlabels_ints")
    has_vectors = any(op.integers("vectors_per_class", []))
    by_pairs = has_vectors and classes > 2 and not _count(op, "prob_a", _Attr.FLOATS)
    width = classes * (classes - 1) // 2 if by_pairs else classes
    return [labels, op.tensor([_samples(op), width if classes > 1 else None], output=1)]


@_rule("ArrayFeatureExtractor")
def extract_features(op: Op) -> Type:
    return op.tensor([*(op.shape(0, at_least=1)[:-1] or [1]), product(op.shape(1))])


@_rule("FeatureVectorizer")
def join_features(op: Op) -> Type:
    return op.tensor([_samples(op), sum(op.integers("inputdimensions"))])


@_rule("DictVectorizer")
def vectorize_map(op: Op) -> Type:
    keys = _count(op, "string_vocabulary", _Attr.STRINGS)
    return op.tensor([1, keys or _count(op, "int64_vocabulary", _Attr.INTS)])


@_rule("CastMap")
def cast_map(op: Op) -> Type:
    dtypes = {"TO_STRING": ir.DataType.STRING, "TO_INT64": ir.DataType.INT64}
    width = op.integer("max_map", 1) if op.string("map_form", "DENSE") == "SPARSE" else None
    return TensorType(dtypes.get(op.string("cast_to", "TO_FLOAT"), ir.DataType.FLOAT), (1, width))
