"""Functions as the graph attributes of operators."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.control import rehearsal
from onnxscript_ext.control.conditions import choose
from onnxscript_ext.control.entry import callee
from onnxscript_ext.control.loops.loop import BareLoop
from onnxscript_ext.control.loops.loop_state import State
from onnxscript_ext.control.loops.scan import Scan
from onnxscript_ext.effects.watch import Watch, mark_escaped
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.loops import LoopLayout, Traversal
from onnxscript_ext.shapes.types import UNKNOWN, SequenceType, Type
from onnxscript_ext.tensors.bodies import is_body, register_graph_maker, register_runner
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.known import explain_unbound, python_value
from onnxscript_ext.tensors.operands import operand, settle_dtype
from onnxscript_ext.tensors.operators import apply, as_sequence
from onnxscript_ext.tensors.sizes import integer
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def as_function(value: Any, role: str) -> Callable[..., Any]:
    """Any kind of body as a function that the converter can call."""
    if not is_body(value):
        current = engine()
        if isinstance(current, Tracer) and isinstance(value, Tensor):
            explain_unbound(current, value, f"used as {role}")
        what = f"a tensor, {value.type}," if isinstance(value, Tensor) else trees.outline(value)
        raise Refusal(f"{role} must be a graph or function, but {what} is given")
    function: Callable[..., Any] = callee(value)
    return function


class GraphArgument:
    """A body, checked against the number of values that its operator gives it."""

    def __init__(self, value: Any, role: str, count: int | None, gets: str = "") -> None:
        self.function = as_function(value, role)
        self.name = getattr(self.function, "__name__", type(self.function).__name__).strip("<>")
        self.parameters: list[str] = []
        try:
            signature = inspect.signature(self.function)
        except (TypeError, ValueError):
            signature = None
        if signature is not None:
            formals = signature.parameters.values()
            self.parameters = [formal.name for formal in formals if formal.kind in _POSITIONAL]
            try:
                signature.bind(*range(len(self.parameters) if count is None else count))
            except TypeError:
                takes = ", ".join(signature.parameters) or "nothing"
                raise Refusal(
                    f"{role}, `{self.name}`, takes ({takes}) but is given {gets}"
                ) from None
        self.parameters += [f"input{k}" for k in range(len(self.parameters), count or 0)]

    def __call__(self, *args: Any) -> list[Any]:
        """The body's outputs, flat."""
        outputs = trees.flat(self.function(*args))
        if any(output is None for output in outputs):
            raise Refusal(f"`{self.name}` returns None, where a graph's outputs must be tensors")
        return outputs

    def at_least(self, outputs: list[Any], count: int, what: str) -> list[Any]:
        if len(outputs) < count:
            raise Refusal(f"`{self.name}` returns {_values(len(outputs))}, but must return {what}")
        return outputs


def _values(count: int, noun: str = "value") -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _plain(attributes: dict[str, Any], name: str, default: Any) -> Any:
    value = attributes.get(name, default)
    return (
        python_value(value, f"the attribute `{name}`").tolist()
        if isinstance(value, Tensor)
        else value
    )


def _traversals(attributes: dict[str, Any], side: str, count: int) -> list[Traversal]:
    columns = [
        _plain(attributes, f"scan_{side}_{key}", [0] * count) for key in ("axes", "directions")
    ]
    if any(len(column) != count for column in columns):
        raise Refusal(
            f"Scan has {_values(count, 'scan ' + side)}, and needs an axis and a direction for each"
        )
    return [(int(axis), bool(backwards)) for axis, backwards in zip(*columns, strict=True)]


def _scan(inputs: list[Any], attributes: dict[str, Any]) -> list[Tensor]:
    scanned = _plain(attributes, "num_scan_inputs", 0)
    layout = LoopLayout.of_scan(len(inputs), scanned) if isinstance(scanned, int) else None
    if layout is None:
        raise Refusal(
            f"`num_scan_inputs` is {scanned}, but Scan has {_values(len(inputs), 'input')}"
        )
    count = layout.state_count
    gets = f"{_values(count, 'state')} and {_values(scanned, 'slice')}"
    body = GraphArgument(attributes["body"], "the body of Scan", len(inputs), gets)
    names = body.parameters[layout.state]

    def step(state: State, slices: list[Tensor]) -> tuple[State, Any]:
        outputs = body.at_least(body(*state.values(), *slices), count, _values(count, "state"))
        return dict(zip(names, outputs[layout.updated], strict=False)), outputs[layout.rows]

    tensors = map(operand, inputs[layout.scanned])
    sources = list(
        zip(
            body.parameters[layout.scanned],
            tensors,
            _traversals(attributes, "input", scanned),
            strict=False,
        )
    )
    scan = Scan(
        body.name, step, (body.function,), sources, lambda n: _traversals(attributes, "output", n)
    )
    state, stacks = scan.run(_state(names, inputs))
    return [settle_dtype(value) for value in (*state.values(), *stacks)]


def _state(names: Sequence[str], values: Sequence[Any]) -> State:
    """Make a loop's state of the values that its operator is given.

    As in onnxscript, a number that is given to an operator divides as a tensor does.
    """
    tensors = (operand(value) for value in values)
    return {
        name: tensor.of_kind(Kind.CONSTANT) if tensor.kind is Kind.NUMBER else tensor
        for name, tensor in zip(names, tensors, strict=False)
    }


def _loop(inputs: list[Any], attributes: dict[str, Any]) -> list[Tensor]:
    layout = LoopLayout.of_loop(len(inputs))
    trips, condition = [*inputs, None, None][layout.control]
    initial, count = inputs[layout.state], layout.state_count
    gets = f"the step's number, the condition and {_values(count, 'state')}"
    body = GraphArgument(attributes["body"], "the body of Loop", layout.state.stop, gets)
    names = body.parameters[layout.state]

    def step(counter: Tensor, going: Tensor, state: State) -> tuple[Any, State, list[Any]]:
        wanted = f"the condition and {_values(count, 'state')}"
        outputs = body.at_least(body(counter, going, *state.values()), layout.updated.stop, wanted)
        (more,), updated = outputs[layout.condition], outputs[layout.updated]
        return more, dict(zip(names, updated, strict=False)), outputs[layout.rows]

    limit = None if trips is None else integer(trips, "the trip count of Loop")
    loop = BareLoop(body.name, step, (body.function,), limit, condition)
    state, stacks = loop.run(_state(names, initial))
    return [settle_dtype(value) for value in (*state.values(), *stacks)]


def _if(inputs: list[Any], attributes: dict[str, Any]) -> list[Tensor]:
    if len(inputs) != 1:
        raise Refusal("If takes one input, its condition")
    then, otherwise = (
        GraphArgument(attributes[name], f"the {name} of If", 0, "nothing")
        for name in ("then_branch", "else_branch")
    )
    return [
        settle_dtype(value)
        for value in choose(
            inputs[0], then, otherwise, (then.function, otherwise.function), escapes=True
        )
    ]


def _sequence_map(inputs: list[Any], attributes: dict[str, Any]) -> list[Tensor]:
    gets = _values(len(inputs))
    body = GraphArgument(attributes["body"], "the body of SequenceMap", len(inputs), gets)
    tensors = [as_sequence(inputs[0]), *map(settle_dtype, inputs[1:])]
    current = engine()
    if isinstance(current, Tracer):
        types = [_item_type(tensor.type, first=k == 0) for k, tensor in enumerate(tensors)]
        graph = _graph(current, body, types)
        operator = ("", "SequenceMap", current.plan.opset)
        return current.run(operator, tensors, [ir.AttrGraph("body", graph)], len(graph.outputs))

    lengths = {len(tensor) for tensor in tensors if isinstance(tensor.type, SequenceType)}
    if len(lengths) != 1:
        raise Refusal("SequenceMap needs a sequence first, and all its sequences of one length")
    steps = [
        [
            settle_dtype(x)
            for x in body(*(t[k] if isinstance(t.type, SequenceType) else t for t in tensors))
        ]
        for k in range(lengths.pop())
    ]
    if steps:
        return [apply("SequenceConstruct", *column) for column in zip(*steps, strict=True)]
    traced = rehearsal.rehearse(lambda: _sequence_map(inputs, attributes), (body.function,))
    return [Concrete.sequence([], result.type.element.dtype) for result in traced]


def _item_type(known: Type, *, first: bool) -> Type:
    if isinstance(known, SequenceType):
        return known.element or UNKNOWN
    return UNKNOWN if first else known


def _graph(tracer: Tracer, body: GraphArgument, types: Sequence[Type]) -> ir.Graph:
    builder = tracer.builder
    watching = Watch(tracer, (body.function,)).over(repeats=True, escapes=True)
    with builder.inside(builder.new_scope()) as scope, watching as appended:
        inputs = [tracer.input(*pair) for pair in zip(body.parameters, types, strict=False)]
        outputs = [tracer.value_of(settle_dtype(output)) for output in body(*inputs)]
    mark_escaped(appended)
    return builder.close(scope, body.name, [tensor.ir_value for tensor in inputs], outputs)


def _untyped_graph(name: str, value: Any) -> ir.Graph:
    """A body for an operator of which we do not know what it gives the body."""
    if isinstance(value, onnx.GraphProto):
        return ir.serde.deserialize_graph(value)
    body = GraphArgument(value, f"the attribute `{name}`", None)
    current = engine()
    if isinstance(current, Tracer):
        return _graph(current, body, [UNKNOWN] * len(body.parameters))
    raise Refusal(
        f"eager mode cannot step through the graph `{name}` of this operator",
        "Run the whole model with .compile().",
    )


register_runner("If", 1, _if)
register_runner("Loop", 1, _loop)
register_runner("Scan", 9, _scan)
register_runner("SequenceMap", 17, _sequence_map)
register_graph_maker(_untyped_graph)
