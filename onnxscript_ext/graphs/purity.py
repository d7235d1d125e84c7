"""Which nodes may be folded, merged, moved or run a different number of times."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from onnxscript_ext.graphs.constants import fixed_constant_of
from onnxscript_ext.graphs.walk import GRAPH_ATTRIBUTES, bodies
from onnxscript_ext.operators.schemas import is_studied, schema_of

_KNOWN_DOMAINS = ("", "ai.onnx.ml")
_RANDOM = ("Bernoulli", "Multinomial")  # And all whose name starts with Random.


class Purity:
    """Tells the nodes whose results depend on nothing but what they read."""

    def __init__(
        self,
        opsets: Mapping[str, int],
        functions: Mapping[ir.OperatorIdentifier, ir.Function] | None = None,
    ) -> None:
        self._opsets = opsets
        self._functions = functions or {}
        self._pure_functions: dict[ir.OperatorIdentifier, bool] = {}

    def is_pure(self, node: ir.Node) -> bool:
        """False if the node, a body of it or a function it calls is random or unknown."""
        return self._is_pure(node, self._opsets)

    def _is_pure(self, node: ir.Node, opsets: Mapping[str, int]) -> bool:
        if node.op_identifier() in self._functions:
            pure = self._is_pure_function(node.op_identifier())
        else:
            pure = _is_deterministic(node, opsets)
        graphs = [a for a in node.attributes.data.values() if a.type in GRAPH_ATTRIBUTES]
        if not pure or not graphs:
            return pure
        if any(attribute.is_ref() for attribute in graphs):
            return False
        return all(self._is_pure(inner, opsets) for body in bodies(node) for inner in body)

    def _is_pure_function(self, identifier: ir.OperatorIdentifier) -> bool:
        if identifier not in self._pure_functions:
            function = self._functions[identifier]
            opsets = {**self._opsets, **function.opset_imports}
            self._pure_functions[identifier] = False  # The answer for one that calls itself.
            self._pure_functions[identifier] = all(self._is_pure(n, opsets) for n in function)
        return self._pure_functions[identifier]


def _is_deterministic(node: ir.Node, opsets: Mapping[str, int]) -> bool:
    if node.domain not in _KNOWN_DOMAINS or (schema := schema_of(node, opsets)) is None:
        return False
    if not is_studied(schema):
        return False
    if node.op_type == "Dropout":
        return schema.since >= 7 and not _may_be_training(node)
    return not node.op_type.startswith("Random") and node.op_type not in _RANDOM


def _may_be_training(dropout: ir.Node) -> bool:
    mode = dropout.inputs[2] if len(dropout.inputs) > 2 else None
    if mode is None:
        return False
    tensor = fixed_constant_of(mode)
    return tensor is None or isinstance(tensor, ir.ExternalTensor) or bool(tensor.numpy().any())
