"""Graphs as Python functions."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxscript_ext.dims.algebra import symbols_of
from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.constants import constant_of, is_constant
from onnxscript_ext.graphs.names import NameSupply
from onnxscript_ext.graphs.walk import has_body, is_standard, reads
from onnxscript_ext.operators.schemas import schema_of
from onnxscript_ext.operators.traits import BROADCASTING_SINCE
from onnxscript_ext.operators.versions import CAST_LIKE_SINCE
from onnxscript_ext.reports.source import syntax
from onnxscript_ext.reports.source.data import (
    WeightTable,
    annotation,
    attribute_value,
    elements,
    is_plain_number,
)
from onnxscript_ext.reports.source.syntax import assign, call, identifier_for, literal, text_of
from onnxscript_ext.reports.subject import UNBATCHED_SCAN_SINCE, Shapes
from onnxscript_ext.shapes.types import TensorType, declared_type, map_dims, without_shape

_MAX_NESTED_LENGTH = 48  # An expression that is longer gets a variable.
_LONGEST, _LONGEST_LOCAL = 64, 28  # Of the names made for inputs and weights, and for the rest.
_INFIX = {"Add": ast.Add, "Sub": ast.Sub, "Mul": ast.Mult, "Div": ast.Div, "MatMul": ast.MatMult}
_MADE_UP = re.compile(r"(val|value|tmp|return_val)?_?[0-9]*")


@dataclass
class Module:
    """What the functions of one source file share."""

    model: ir.Model
    shapes: Shapes
    version: int
    """Of ONNX's own operators."""
    symbols: set[str]
    """Those that the model's inputs declare."""
    reserved: list[str]
    """The names that no variable may hide."""
    opsets: dict[str, str]
    """The variable for each domain."""
    functions: dict[ir.OperatorIdentifier, str]
    weights: WeightTable = field(default_factory=WeightTable)


class FunctionWriter:
    """Writes one script, with its bodies nested in it. No two of its variables share a name."""

    def __init__(self, module: Module, graph: ir.Graph) -> None:
        self._module = module
        self._root = graph
        self._opsets = module.model.opset_imports
        self._version = module.version
        self._supply = NameSupply()
        for name in module.reserved:
            self._supply.take(name)
        self.names: dict[ir.Value, str] = {}
        self._nested: dict[ir.Value, ast.expr] = {}
        """Values that are written in the one place where they are used."""
        self._typed: set[ir.Value] = set()
        """Values whose type is written out, because nothing would infer it."""
        interface = [*graph.inputs, *graph.outputs]
        for value in sorted(interface, key=lambda v: not syntax.is_identifier(v.name or "")):
            self._name(value)

    def script(self, name: str) -> ast.FunctionDef:
        """The function for the model's graph, or for one of its local functions."""
        graph, options = self._root, {"default_opset": syntax.dotted("op")}
        if graph is not self._module.model.graph:
            parameters = [ast.arg(self._name(value)) for value in graph.inputs]
            return syntax.function(name, call("script", **options), parameters, self._block(graph))
        parameters = [
            ast.arg(self._name(value), annotation(declared_type(value)))
            for value in graph.inputs
            if value.const_value is None
        ]
        types = [t for t in map(self._annotation, graph.outputs) if t is not None]
        returns = None
        if not any(map(is_standard, graph)):
            options["opset_version"] = literal(self._version)  # Else onnxscript takes the newest.
        if len(types) == len(graph.outputs):
            if any(map(has_body, graph)) and all(map(self._is_tensor, graph.outputs)):
                # onnxscript forgets the annotation of the results once it meets a nested function.
                options["output_types"] = ast.List(types)
            else:
                several = ast.Subscript(ast.Name("tuple"), ast.Tuple(types))
                returns = several if types[1:] else types[0]
        return syntax.function(
            name, call("script", **options), parameters, self._block(graph), returns
        )

    def _name(self, value: ir.Value) -> str:
        if value not in self.names:
            node = value.producer()
            hint = identifier_for(node.op_type.lower(), "value") if node else "value"
            is_local = node is not None and not value.is_graph_output()
            name = identifier_for(value.name or "", hint, _LONGEST_LOCAL if is_local else _LONGEST)
            self.names[value] = self._supply.take(name)
        return self.names[value]

    def _is_tensor(self, value: ir.Value) -> bool:
        return isinstance(self._module.shapes.type_of(value), TensorType)

    def _annotation(self, value: ir.Value) -> ast.expr | None:
        """Write what is proved of the value's type, in the symbols of the model's inputs."""
        inferencer = self._module.shapes.inferencer
        known = inferencer.type_of(value)
        if isinstance(known, TensorType) and known.dtype is None:
            known = without_shape(declared_type(value))
        symbols = self._module.symbols
        return annotation(map_dims(known, lambda dim: dim if symbols_of(dim) <= symbols else None))

    def _block(self, graph: ir.Graph) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        waiting = {value for value in graph.initializers.values() if self._needs_variable(value)}
        for node in graph:
            for value in reads(node) if waiting else ():
                if value in waiting:
                    waiting.remove(value)
                    statements += self._constant(value)
            if not is_constant(node):
                statements += self._statements(node)
            elif self._needs_variable(node.outputs[0]):
                statements += self._constant(node.outputs[0])
        results = [self._use(value) for value in graph.outputs]
        return [*statements, ast.Return(ast.Tuple(results) if results[1:] else results[0])]

    def _constant(self, value: ir.Value) -> Iterator[ast.stmt]:
        """Write a constant as ``op.Constant``.

        A nested function of onnxscript cannot read an array from a global.
        """
        tensor = constant_of(value)
        assert tensor is not None
        array = self._module.weights.expression(tensor, identifier_for(value.name or "", "weight"))
        constant = call("op.Constant", value=array)
        if self._nests(value, constant):
            self._nested[value] = constant
        else:
            yield assign([self._name(value)], constant)

    def _needs_variable(self, constant: ir.Value) -> bool:
        spelt_out = all(self._is_literal(node, index) for node, index in constant.uses())
        return constant.is_graph_output() or not spelt_out

    def _is_literal(self, node: ir.Node, index: int) -> bool:
        """Whether an input can be a Python number, and surely becomes the same tensor again."""
        value, schema = node.inputs[index], schema_of(node, self._opsets)
        tensor = None if value is None else constant_of(value)
        if tensor is None or schema is None or not is_standard(node) or not is_plain_number(tensor):
            return False
        if has_body(node):
            return False
        variable = schema.input(index).variable
        peers = [
            other
            for position, other in enumerate(node.inputs)
            if other is not None and position != index
            if variable is not None and schema.input(position).variable == variable
        ]
        if not peers:
            return tensor.dtype == ir.DataType.INT64 and index > 0
        # onnxscript gives a number the dtype of a tensor with CastLike.
        return self._version >= CAST_LIKE_SINCE and any(constant_of(p) is None for p in peers)

    def _use(self, value: ir.Value) -> ast.expr:
        return self._nested.pop(value, None) or ast.Name(self._name(value))

    def _argument(self, node: ir.Node, index: int) -> ast.expr:
        value = node.inputs[index]
        if value is None:
            return literal(None)
        tensor = constant_of(value) if self._is_literal(node, index) else None
        return self._use(value) if tensor is None else literal(elements(tensor))

    def _statements(self, node: ir.Node) -> Iterator[ast.stmt]:
        schema = schema_of(node, self._opsets)
        if is_standard(node, "Scan") and self._version < UNBATCHED_SCAN_SINCE:
            raise Error(
                "a script cannot express opset 8's Scan; convert the model to a later opset"
            )
        keywords: dict[str, ast.expr] = {}
        for name, attribute in sorted(node.attributes.items(), key=_then_first):
            if attribute.type == ir.AttributeType.GRAPH:
                if not is_standard(node, "Scan", "Loop", "If"):
                    self._typed.update(attribute.as_graph().outputs)
                yield (body := self._body(attribute.as_graph(), name))
                keywords[name] = ast.Name(body.name)
            else:
                weights = self._module.weights
                keywords[name] = attribute_value(attribute, weights, has_schema=schema is not None)
        inputs, outputs, holds_graph = list(node.inputs), list(node.outputs), has_body(node)
        while inputs and inputs[-1] is None and not holds_graph:
            inputs.pop()
        while outputs[1:] and not outputs[-1].name and not holds_graph:
            outputs.pop()
        arguments = [self._argument(node, index) for index in range(len(inputs))]
        value = self._infix(node, arguments) or syntax.call_with(
            self._callee(node), arguments, keywords
        )

        unpack = is_standard(node, "Split")
        if len(outputs) == 1 and not (unpack or holds_graph) and self._nests(outputs[0], value):
            self._nested[outputs[0]] = value
            return
        names = [self._name(v) if v.uses() or v.is_graph_output() else "_" for v in outputs]
        unknown = schema is None and node.op_identifier() not in self._module.functions
        typed = len(outputs) == 1 and (unknown or outputs[0] in self._typed)
        if typed and (declared := self._annotation(outputs[0])):
            yield ast.AnnAssign(ast.Name(names[0]), declared, value, simple=1)
        elif names:
            yield assign(names, value, unpack=unpack)

    def _body(self, graph: ir.Graph, attribute: str) -> ast.FunctionDef:
        name = self._supply.take(identifier_for(graph.name or attribute, "body"))
        parameters = [ast.arg(self._name(v), self._annotation(v)) for v in graph.inputs]
        return syntax.function(name, call("graph"), parameters, self._block(graph))

    def _callee(self, node: ir.Node) -> ast.expr:
        if (function := self._module.functions.get(node.op_identifier())) is not None:
            return ast.Name(function)
        opset = ast.Name(self._module.opsets["" if is_standard(node) else node.domain])
        if syntax.is_identifier(node.op_type) and node.op_type not in (
            "domain",
            "version",
            "cache",
        ):
            return ast.Attribute(opset, node.op_type)
        return call("Op", opset, literal(node.op_type))

    def _infix(self, node: ir.Node, arguments: list[ast.expr]) -> ast.expr | None:
        if not is_standard(node, *_INFIX) or node.attributes or self._version < BROADCASTING_SINCE:
            return None
        # Between constants or loop indices, and for `[2] * n`, Python's own meaning would apply.
        if all(v is None or constant_of(v) is not None for v in node.inputs):
            return None
        if any(isinstance(argument, ast.List) for argument in arguments):
            return None
        known = self._module.shapes.type_of(node.outputs[0])
        is_float = isinstance(known, TensorType) and known.dtype and known.dtype.is_floating_point()
        if node.op_type == "Div" and not is_float:
            return None
        return ast.BinOp(arguments[0], _INFIX[node.op_type](), arguments[1])

    def _nests(self, value: ir.Value, expression: ast.expr) -> bool:
        """Whether to write a value where it is used: if that is once, and its name says nothing."""
        node, uses = value.producer(), list(value.uses())
        if node is None or value in self.names or value in self._typed:
            return False
        if len(uses) + value.is_graph_output() != 1:
            return False
        if uses and uses[0].node.graph is not node.graph:
            return False
        name = (value.name or "").lower()
        made_up = node.op_type.lower() in name or _MADE_UP.fullmatch(name)
        if schema_of(node, self._opsets) is None or not (made_up or node.op_type == "Identity"):
            return False
        return len(text_of(expression)) <= _MAX_NESTED_LENGTH


def _then_first(item: tuple[str, ir.Attr]) -> bool:
    return item[0] == "else_branch"
