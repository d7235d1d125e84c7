"""The walk over nodes and bodies that gives each value a type."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import onnx_ir as ir

import onnxscript_ext.shapes.rules  # noqa: F401  Fills RULES.
from onnxscript_ext.dims.algebra import Dim, Expr, is_manageable, symbol, symbols_of
from onnxscript_ext.dims.assumptions import assumption_list, parse_assumptions
from onnxscript_ext.dims.expr import SIGNED, FormulaTooLarge
from onnxscript_ext.dims.facts import Facts
from onnxscript_ext.graphs.collector import collector_paused
from onnxscript_ext.graphs.walk import all_graphs, bodies, defined_values, has_body
from onnxscript_ext.operators.dtypes import ABSENT, OPTIONAL, SEQUENCE, Kind, output_dtypes
from onnxscript_ext.operators.schemas import (
    NEWEST_STUDIED_OPSET,
    find_schema,
    is_studied,
    opset_version,
)
from onnxscript_ext.shapes.annotate import annotate
from onnxscript_ext.shapes.claims import Claims
from onnxscript_ext.shapes.control.call_rule import Calls
from onnxscript_ext.shapes.control.fixed_point import BodyPasses, LoopFacts
from onnxscript_ext.shapes.control.rank_cases import settle_rank
from onnxscript_ext.shapes.fallback import ask_onnx
from onnxscript_ext.shapes.findings import CannotRun, Failure, Path, Requirement
from onnxscript_ext.shapes.inputs import InputShapes, input_types
from onnxscript_ext.shapes.op import RULES, Op
from onnxscript_ext.shapes.typed_node import Undetermined
from onnxscript_ext.shapes.types import (
    UNKNOWN,
    Dims,
    SequenceType,
    TensorType,
    Type,
    as_tensor,
    declared_type,
    map_dims,
    type_of_tensor,
    without_shape,
)

_NEWEST = 2**31 - 1  # Stands for the version of a domain that is not imported.


class Outcome(NamedTuple):
    """The types of a body's outputs, and its first node that cannot run."""

    outputs: list[Type]
    failure: Failure | None


class Inferencer:
    """Infers one node at a time, or whole graphs. Symbols are shared by all that it sees.

    With ``strict``, each result holds for all sizes, including 0. Without it, a few formulas take
    the shorter form that holds for positive sizes, and a file is believed about unknown operators.
    """

    def __init__(
        self,
        opsets: Mapping[str, int],
        functions: Mapping[ir.OperatorIdentifier, ir.Function] = MappingProxyType({}),
        assume: Iterable[str] = (),
        *,
        strict: bool = False,
    ) -> None:
        self.opsets = opsets
        self.functions = functions
        self.strict = strict
        self.types: dict[ir.Value, Type] = {}
        self.attributes: Mapping[str, ir.Attr | None] = {}
        """What reference attributes stand for: None if left out, missing if unknown."""
        self.loops: dict[ir.Node, LoopFacts] = {}
        self.findings: list[Requirement | Failure] = []
        self.failed: set[ir.Node] = set()
        """The nodes that cannot run, including those in dead branches."""
        self.opaque: set[ir.Node] = set()
        """The nodes whose operator is unknown."""
        self.interface: set[ir.Value] = set()
        """A model's inputs, whose declarations are the premise: ``annotate`` leaves them alone."""
        self.claims = Claims(self)
        self.facts, assumed = parse_assumptions(assume)
        self.path: Path = ()
        self.calls = Calls(self)
        self.trials = BodyPasses()
        self._taken: set[str] = set(assumed)
        self._invented: dict[str, int] = {}
        self._next_suffix: dict[str, int] = {}

    # Symbols

    def reserve(self, names: Iterable[str]) -> None:
        """Keep ``fresh`` from using these names."""
        self._taken.update(names)

    def is_taken(self, name: str) -> bool:
        """Whether a symbol of that name is reserved, or was made by ``fresh``."""
        return name in self._taken

    def fresh(self, hint: str = "", *, signed: bool = False) -> Expr:
        """A symbol that is unique in this model."""
        hint = SIGNED if signed else hint or "unk"
        number = self._next_suffix.get(hint, 0)
        while (name := f"{hint}_{number}") in self._taken:
            number += 1
        self._next_suffix[hint] = number + 1
        self._taken.add(name)
        self._invented[name] = len(self._invented)
        return symbol(name)

    def mark(self) -> int:
        """Note how many symbols have been made so far, for ``invented_since``."""
        return len(self._invented)

    def invented_since(self, mark: int, dim: Dim | None) -> bool:
        """Whether the dimension has a symbol that ``fresh`` made after the mark."""
        return any(self._invented.get(name, -1) >= mark for name in symbols_of(dim))

    def outside(self, mark: int, type_: Type) -> Type:
        """The type without the symbols made since the mark, which mean nothing out there."""
        if mark == self.mark():
            return type_
        return map_dims(type_, lambda dim: None if self.invented_since(mark, dim) else dim)

    def vagueness(self, dim: Dim) -> tuple[int, int]:
        """A key that sorts equal sizes: numbers, the user's symbols, then ours from the oldest."""
        if isinstance(dim, int):
            return -1, 0
        return max(self._invented.get(name, -1) for name in dim.names), dim.length

    def equal(self, a: Dim | None, b: Dim | None) -> bool | None:
        """Whether two sizes are equal under the assumptions; None if unknown."""
        return None if a is None or b is None else self.facts.equal(a, b)

    def less_equal(self, a: Dim | None, b: Dim | None) -> bool | None:
        """Whether ``a <= b`` under the assumptions; None if unknown."""
        return None if a is None or b is None else self.facts.less_equal(a, b)

    def broadcasts_into(self, shape: Dims | None, target: Dims | None) -> bool:
        """Whether broadcasting with ``shape`` surely leaves ``target`` as it is."""
        if shape is None or len(shape) > len(target or ()):
            return False
        pairs = zip(reversed(shape), reversed(target or ()), strict=False)
        return all(size == 1 or self.equal(size, other) for size, other in pairs)

    # Values

    def type_of(self, value: ir.Value) -> Type:
        """What is known of the value."""
        known = self.types.get(value)
        if known is not None:
            return known
        return UNKNOWN if value.const_value is None else type_of_tensor(value.const_value)

    def tensor_of(self, value: ir.Value | None) -> TensorType:
        """What is known of a tensor. Nothing, for any other value and for an absent input."""
        return UNKNOWN if value is None else as_tensor(self.type_of(value))

    def taken_branch(self, node: ir.Node) -> bool | None:
        """Which way an If always goes: True for ``then_branch``. None if that is open."""
        condition = self.tensor_of(node.inputs[0]).scalar
        return bool(condition) if isinstance(condition, int) else None

    def resolve(self, reference: ir.Attr) -> ir.Attr | None:
        """What a reference attribute stands for; None if the call leaves it out."""
        name = reference.ref_attr_name or ""
        if name not in self.attributes:
            raise Undetermined
        return self.attributes[name]

    def annotate(self, graph: ir.Graph) -> None:
        """Write what is proved on every value of the graph, at every depth."""
        annotate(self, graph)

    # Nodes

    def infer_node(self, node: ir.Node) -> None:
        """Set the types of the node's outputs, and of all values in its bodies."""
        try:
            self._infer(node)
        except CannotRun as error:
            raise error.failure.error() from None

    def _infer(self, node: ir.Node, *, shapeless: bool = False) -> None:
        inputs: list[Type | None] = []
        kinds: list[Kind] = []
        arguments = self.calls.arguments
        for value in node.inputs:
            type_ = None if value is None else self.types.get(value) or self.type_of(value)
            if arguments and value is not None and arguments.get(value, ()) is None:
                type_ = None
            inputs.append(without_shape(type_) if shapeless and type_ else type_)
            if isinstance(type_, TensorType):
                kinds.append(type_.dtype)
            elif type_ is None:
                kinds.append(ABSENT)
            else:
                kinds.append(SEQUENCE if isinstance(type_, SequenceType) else OPTIONAL)

        domain, op_type, outputs = node.domain, node.op_type, node.outputs
        version = opset_version(self.opsets, domain) or _NEWEST
        dtypes, problem = output_dtypes(domain, op_type, version, tuple(kinds), len(outputs))
        op = Op(self, node, version, inputs, dtypes)
        function = self.functions.get(node.op_identifier()) if self.functions else None
        since, rule = RULES.get((domain, op_type), (0, None))
        if version > NEWEST_STUDIED_OPSET and not is_studied(find_schema(domain, op_type, version)):
            rule = None
        results: Type | Sequence[Type]
        try:
            if function is not None and find_schema(domain, op_type, version) is None:
                results = self.calls.infer(op, function)
            elif problem is not None:
                op.fail(problem)
            elif rule is not None and op.version >= since:
                results = rule(op)
            else:
                results = self._without_rule(op)
        except (Undetermined, FormulaTooLarge):
            results = ()
            self.forget_bodies(node)

        if not isinstance(results, list | tuple):
            results = (results,)  # type: ignore[assignment]
        assert isinstance(results, Sequence)
        for index, value in enumerate(outputs):
            result = results[index] if index < len(results) else TensorType(op.dtypes[index], None)
            self.types[value] = result if inputs and result is inputs[0] else self._settled(result)

    def _without_rule(self, op: Op) -> Sequence[Type]:
        node = op.node
        for body in bodies(node):
            self.infer_body(node, "body", body, [self._claimed(value) for value in body.inputs])
        if find_schema(node.domain, node.op_type, op.version) is not None:
            return ask_onnx(op)
        self.opaque.add(node)
        return [self._claimed(value) for value in node.outputs]

    def _claimed(self, value: ir.Value) -> Type:
        """The type that the file declares for an unknown operator's result, as far as trusted."""
        return without_shape(declared_type(value)) if self.strict else self.claims.believed(value)

    def _settled(self, type_: Type) -> Type:
        """Name each unknown dimension, so that later nodes can tell that theirs is the same."""
        if not isinstance(type_, TensorType):
            return map_dims(type_, lambda dim: dim if is_manageable(dim) else None)
        for dim in type_.shape or ():
            if dim is None or not is_manageable(dim):
                break
        else:
            if not type_.data or all(dim is None or is_manageable(dim) for dim in type_.data):
                return type_
        bounded = map_dims(type_, lambda dim: dim if is_manageable(dim) else None)
        assert isinstance(bounded, TensorType) and bounded.shape is not None
        shape = tuple(self.fresh() if dim is None else dim for dim in bounded.shape)
        return TensorType(type_.dtype, shape, bounded.data)

    def forget_bodies(self, node: ir.Node) -> None:
        """Drop what an earlier visit found in the node's bodies."""
        for body in bodies(node):
            for graph in all_graphs(body):
                for value in defined_values(graph):
                    self.types.pop(value, None)

    # Graphs

    def infer_graph(self, graph: ir.Graph, inputs: Sequence[Type]) -> Outcome:
        """Infer every node from the types of the graph's inputs."""
        for value in graph.initializers.values():
            if value.const_value is not None:
                self.types[value] = type_of_tensor(value.const_value)
        self.types.update(zip(graph.inputs, inputs, strict=True))
        failure = self.infer_nodes(list(graph))
        return Outcome([self.type_of(value) for value in graph.outputs], failure)

    def infer_nodes(self, nodes: Sequence[ir.Node]) -> Failure | None:
        """Infer nodes in order, and give the first that cannot run. Others go on without shapes."""
        failure = None
        for index, node in enumerate(nodes):
            self.failed.discard(node)
            try:
                self._infer(node)
                if node.op_type == "If" and not self.strict and settle_rank(self, nodes, index):
                    self._infer(node)
            except CannotRun as error:
                failure = failure or error.failure
                self.failed.add(error.failure.node)
                self._give_up(node)
        return failure

    def _give_up(self, node: ir.Node) -> None:
        self.types.update(dict.fromkeys(node.outputs, UNKNOWN))
        self.forget_bodies(node)
        # A second try at a node with a body would double the time with each level of nesting.
        if not has_body(node) and node.op_identifier() not in self.functions:
            with contextlib.suppress(CannotRun):
                self._infer(node, shapeless=True)

    def infer_body(
        self,
        node: ir.Node,
        name: str,
        body: ir.Graph,
        inputs: Sequence[Type],
        facts: Facts | None = None,
    ) -> Outcome:
        """Infer a body of the node, under more facts if any are given."""
        # Where the outside does not know an element type, the body may declare it.
        inputs = [
            TensorType(value.dtype, type_.shape)
            if isinstance(type_, TensorType)
            and type_.dtype is None
            and isinstance(value.type, ir.TensorType)
            else type_
            for value, type_ in zip(body.inputs, inputs, strict=True)
        ]
        with self._inside(node, name, facts or self.facts), self.calls.entering(body):
            return self.infer_graph(body, inputs)

    @contextlib.contextmanager
    def _inside(self, node: ir.Node, name: str, facts: Facts) -> Iterator[None]:
        saved = self.path, self.facts
        self.path, self.facts = (*self.path, (node, name)), facts
        try:
            yield
        finally:
            self.path, self.facts = saved


def infer_model(
    model: ir.Model,
    *,
    inputs: InputShapes | None = None,
    assume: Iterable[str] = (),
    strict: bool = False,
) -> Inferencer:
    """Infer a whole model. Nothing in it changes but the inputs that ``inputs`` overrides."""
    inferencer, failure = attempt_model(model, inputs=inputs, assume=assume, strict=strict)
    if failure is not None:
        raise failure.error()
    return inferencer


@collector_paused()
def attempt_model(
    model: ir.Model,
    *,
    inputs: InputShapes | None = None,
    assume: Iterable[str] = (),
    strict: bool = False,
) -> tuple[Inferencer, Failure | None]:
    """``infer_model``, but the first node that cannot run is given back, and not raised."""
    assume = assumption_list(assume)
    inferencer = Inferencer(model.opset_imports, model.functions, assume, strict=strict)
    declared = [declared_type(value) for value in model.graph.inputs]
    types = input_types(model, inputs, assume, inferencer)
    inferencer.claims.set_inputs(declared, types)
    inferencer.interface.update(model.graph.inputs)
    return inferencer, inferencer.infer_graph(model.graph, types).failure
