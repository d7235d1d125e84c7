"""The inferencer's findings as plain data."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, Expr, symbol
from onnxscript_ext.dims.facts import Facts, Relation
from onnxscript_ext.graphs.walk import all_graphs, defined_values
from onnxscript_ext.shapes.findings import Failure, Requirement, describe_node, describe_path
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.shape_tensors import shape_tensors
from onnxscript_ext.shapes.types import (
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    declared_type,
    map_dims,
)


@dataclass(frozen=True)
class Constraint:
    """A condition on the symbols without which a node cannot run.

    ``path`` lists the bodies around the node, outermost first. ``implied_by`` holds assumptions
    that would guarantee the condition, if simple ones were found.
    """

    condition: str
    node: str
    path: tuple[str, ...]
    implied_by: tuple[str, ...]

    def __str__(self) -> str:
        hint = f", which holds if {' and '.join(self.implied_by)}" if self.implied_by else ""
        return f"{_place(self.node, self.path)} needs {self.condition}{hint}"


@dataclass(frozen=True)
class Mismatch:
    """A node that cannot run, in a branch that may never be taken."""

    reason: str
    node: str
    path: tuple[str, ...]

    def __str__(self) -> str:
        return f"{_place(self.node, self.path)} cannot run: {self.reason}"


@dataclass(frozen=True)
class StaleAnnotation:
    """A type in the file that the operators do not bear out."""

    value: str
    declared: str
    inferred: str

    def __str__(self) -> str:
        return f"'{self.value}' is declared as {self.declared} but is {self.inferred}"


@dataclass(frozen=True)
class ShapeAnalysis:
    """What ``analyze_shapes`` finds. ``types`` gives each value's type, as text, by its name."""

    types: dict[str, str]
    constraints: list[Constraint]
    mismatches: list[Mismatch]
    stale_annotations: list[StaleAnnotation]
    shape_tensors: list[str]


def analysis_of(model: ir.Model, inferencer: Inferencer) -> ShapeAnalysis:
    """The findings of an inference of the model, which must not have been annotated since."""
    values = [v for graph in all_graphs(model.graph) for v in defined_values(graph) if v.name]
    types: dict[str, str] = {}
    for value in values:
        types.setdefault(value.name or "", _text(inferencer, inferencer.type_of(value)))
    requirements = [f for f in inferencer.findings if isinstance(f, Requirement)]
    return ShapeAnalysis(
        types,
        list(dict.fromkeys(map(_constraint, requirements))),
        mismatches_of(inferencer),
        list(_stale(inferencer, values)),
        [value.name for value in shape_tensors(model) if value.name],
    )


def mismatches_of(inferencer: Inferencer) -> list[Mismatch]:
    """The nodes that cannot run but need not."""
    failures = [finding for finding in inferencer.findings if isinstance(finding, Failure)]
    found = [Mismatch(f.reason, describe_node(f.node), describe_path(f.path)) for f in failures]
    return list(dict.fromkeys(found))


def _text(inferencer: Inferencer, type_: Type) -> str:
    return str(map_dims(type_, inferencer.facts.shorten))


def _place(node: str, path: tuple[str, ...]) -> str:
    return " in ".join([node, *reversed(path)])


def _constraint(requirement: Requirement) -> Constraint:
    pairs = [(b, a) if isinstance(a, int) else (a, b) for a, b in requirement.pairs]
    return Constraint(
        " or ".join(f"{a} == {b}" for a, b in pairs),
        describe_node(requirement.node),
        describe_path(requirement.path),
        _multiples_that_settle(*pairs[0]),
    )


def _multiples_that_settle(a: Dim, b: Dim) -> tuple[str, ...]:
    """The assumptions, such as ``H % 4 == 0``, under which two sizes would be equal.

    Sizes that differ only by rounding agree once the symbols are multiples of the divisors.
    """
    divisors: dict[str, int] = {}
    for monomial, _ in gap.terms if isinstance(gap := a - b, Expr) else ():
        for atom in monomial:
            if atom.kind == "floor" and isinstance(divisor := atom.args[1], int):
                divisors.update({n: math.lcm(divisors.get(n, 1), divisor) for n in atom.names})
    facts = Facts().assuming(*(Relation(symbol(n) % d, "==") for n, d in sorted(divisors.items())))
    if not facts.equal(a, b):
        return ()
    return tuple(f"{name} % {divisor} == 0" for name, divisor in sorted(divisors.items()))


def _stale(inferencer: Inferencer, values: list[ir.Value]) -> Iterator[StaleAnnotation]:
    def disagree(declared: Type | None, inferred: Type | None) -> bool:
        if declared is None or inferred is None:
            return False
        if isinstance(declared, SequenceType | OptionalType):
            if isinstance(inferred, TensorType):
                return inferred.dtype is not None
            return type(declared) is not type(inferred) or disagree(
                declared.element, inferred.element
            )
        if not isinstance(inferred, TensorType):
            return declared.dtype is not None
        if declared.dtype and inferred.dtype and declared.dtype != inferred.dtype:
            return True
        if declared.shape is None or inferred.shape is None:
            return False
        # A symbol that no input has is only a name for a size, and claims nothing.
        return declared.rank != inferred.rank or any(
            (claim := inferencer.claims.in_terms_of_inputs(a)) is not None
            and b is not None
            and not inferencer.equal(claim, b)
            and not inferencer.invented_since(0, b)
            for a, b in zip(declared.shape, inferred.shape, strict=True)
        )

    for value in values:
        declared, inferred = declared_type(value), inferencer.type_of(value)
        if value not in inferencer.interface and disagree(declared, inferred):
            yield StaleAnnotation(value.name or "", str(declared), _text(inferencer, inferred))
