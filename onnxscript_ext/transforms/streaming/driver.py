"""`stream`: interpreting the model of the whole sequence, to trace the model of one chunk."""

from __future__ import annotations

import json
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

import onnxscript_ext.transforms.streaming.rules  # noqa: F401  Fills RULES.
from onnxscript_ext.builder.finish import finish_model
from onnxscript_ext.control.interpreting.interpreter import Interpreter, NodeCall
from onnxscript_ext.dims.algebra import symbol
from onnxscript_ext.dims.assumptions import assumption_list
from onnxscript_ext.errors import ConversionError, Declined, Error, Refusal, require
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.files.loading import load
from onnxscript_ext.graphs.collector import collector_paused
from onnxscript_ext.graphs.models import to_whole_proto
from onnxscript_ext.graphs.names import NameSupply
from onnxscript_ext.graphs.source_lines import origin_of
from onnxscript_ext.graphs.walk import has_body, is_standard
from onnxscript_ext.operators.schemas import opset_version
from onnxscript_ext.shapes.inferencer import infer_model
from onnxscript_ext.shapes.inputs import InputShapes
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import (
    TensorType,
    constants,
    declared_symbols,
    symbols_in,
)
from onnxscript_ext.simplifier.driver import simplify_in_place
from onnxscript_ext.simplifier.premises import declared_ties
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.messages.locations import describe
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, size_of
from onnxscript_ext.tensors.tensor import Concrete, Tensor
from onnxscript_ext.transforms.streaming.clock import Clock, scaled
from onnxscript_ext.transforms.streaming.frames import Frames, Head, Padded, TotalSize
from onnxscript_ext.transforms.streaming.interface import Interface, Signal
from onnxscript_ext.transforms.streaming.lengths import length_at
from onnxscript_ext.transforms.streaming.pairs import Pairs
from onnxscript_ext.transforms.streaming.preparation import Whole, prepare, traced
from onnxscript_ext.transforms.streaming.runner import Stream
from onnxscript_ext.transforms.streaming.sites import NEEDS_TOTAL, RULES, Site
from onnxscript_ext.transforms.streaming.windows import realized

METADATA_KEY = "onnxscript_ext.stream"

_TIMED = (Frames, Head, Padded, Pairs, TotalSize)


@collector_paused()
def stream(
    model: Any,
    axis: str = "T",
    chunk: int | None = None,
    inputs: InputShapes | None = None,
    assume: Iterable[str] = (),
) -> Stream:
    """Turn a model of a whole sequence into one that takes it in chunks, and carries a state.

    What needs the whole future, or cannot be proved to stream, raises a ``ConversionError`` that
    names the node.

    Args:
        model: A script with typed inputs, a model, or the path of one. It is left as it was.
        axis: The symbol of the time axis in the shapes of the inputs.
        chunk: The number of frames in every chunk. By default each call may have its own.
        inputs: Shapes that replace the declared ones, as in ``simplify``.
        assume: Facts about the symbols of the whole sequence, as in ``simplify``.
    """
    is_count = isinstance(chunk, numbers.Integral) and not isinstance(chunk, bool) and chunk > 0
    if chunk is not None and not is_count:
        raise Error(f"`chunk` must be a positive number of frames, not {chunk!r}")
    whole = prepare(_as_model(model), axis, inputs, assumption_list(assume))
    multiple, chunk = whole.timing.multiple, chunk and int(chunk)
    if chunk and chunk % multiple:
        raise Error(f"`chunk` must be a multiple of {multiple} for this model, not {chunk}")
    opset = opset_version(whole.model.opset_imports) or 0
    try:
        result, interface = traced(opset, lambda tracer: _trace(tracer, whole, chunk))
    except Refusal as refusal:
        raise ConversionError("\n  ".join([refusal.reason, *refusal.advice])) from None
    _finish(result, interface)
    result.metadata_props.update(whole.model.metadata_props)
    result.metadata_props[METADATA_KEY] = json.dumps(interface.described())
    return Stream(to_whole_proto(result), interface)


def _as_model(model: Any) -> ir.Model:
    if isinstance(model, str | os.PathLike):
        return load(model)
    if isinstance(model, onnx.ModelProto | ir.Model):
        return working_copy(model)
    if not hasattr(model, "to_ir"):
        raise Error(f"`stream` takes a script, a model or a path, not a {type(model).__name__}")
    return working_copy(model.to_ir())


def _trace(tracer: Tracer, whole: Whole, chunk: int | None) -> tuple[ir.Model, Interface]:
    graph, timing = whole.model.graph, whole.timing
    types = {value.name or "": whole.types.tensor_of(value) for value in graph.inputs}
    tracer.builder.inferencer.reserve(name for t in types.values() for name in symbols_in(t))
    signals = {
        name: _input_signal(whole, name, known)
        for name, known in types.items()
        if known.shape is None or timing.axes(known.shape)
    }
    size = chunk or symbol(timing.symbol)
    chunks = {name: TensorType(types[name].dtype, s.shape_for(size)) for name, s in signals.items()}
    tensors = {name: tracer.input(name, known) for name, known in (types | chunks).items()}
    name, lead = max(signals.items(), key=lambda item: item[1].rate)
    count = chunk or scaled(size_of(tensors[name], lead.axis), 1 / lead.rate)
    names = NameSupply()
    for value in (*graph.inputs, *graph.outputs):
        names.take(value.name or "")
    clock = Clock(tracer, timing, names, count)
    clock.advance(clock.position + (chunk or _checked(count, timing.multiple, signals, tensors)))

    given: dict[str, Any] = dict(tensors)
    for name, signal in signals.items():
        given[name] = clock.frames(tensors[name], signal.shape, signal.rate, 0)
    interpreter = Interpreter.of(whole.model).with_hook(_Hook(clock, whole))
    results = interpreter.run(graph, list(given.values()))
    outputs = {
        value.name or "": _output(clock, value, result)
        for value, result in zip(graph.outputs, results, strict=True)
    }
    named = {name: frames.tensor for name, frames in outputs.items()}
    named |= {f"new_{name}": clock.updates[name] for name in clock.states}
    values = [(name, tracer.value_of(tensor)) for name, tensor in named.items()]
    model = finish_model(tracer.builder, tracer.functions, graph.name or "stream", values)
    if [value.name for value in model.graph.outputs] != list(named):
        raise Refusal("an output of the model has the name of an input or of a state; rename it")
    described = {
        name: Signal(f.axis, f.rate, f.delay, f.shape, f.tensor.dtype.dtype)
        for name, f in outputs.items()
    }
    steady = {name: known for name, known in types.items() if name not in signals}
    growing = frozenset(clock.growing)
    return model, Interface(
        timing, chunk, signals, steady, described, clock.states, growing, clock.length_name
    )


def _input_signal(whole: Whole, name: str, known: TensorType) -> Signal:
    timing = whole.timing
    try:
        shape = require(known.known_shape, "it has no shape; give it one with `inputs`")
        axes, dtype = timing.axes(shape), require(known.dtype, "it has no dtype")
        require(len(axes) == 1, f"it has {len(axes)} time axes")
        length = shape[axes[0]]
        rate, far = timing.rate(length), timing.multiple * timing.shortest
        is_share = length_at(length, far) == far * rate
        require(is_share, f"its length, {length}, is no multiple or share of {timing.symbol}")
    except Declined as reason:
        raise Refusal(f"the input `{name}` cannot stream: {reason}") from None
    return Signal(axes[0], rate, 0, shape, dtype.numpy())


def _checked(
    count: Number, multiple: int, signals: Mapping[str, Signal], tensors: Mapping[str, Tensor]
) -> Number:
    """The size of the chunk, through a node that fails, with a telling name, if that is wrong."""
    if multiple == 1 and len(signals) == 1:
        return count
    whole_count = count - count % multiple
    excess = sum(
        abs(size_of(tensors[name], signal.axis) - scaled(whole_count, signal.rate))
        for name, signal in signals.items()
    )
    checked = apply("Gather", apply("Reshape", count, [1]), excess)
    node = checked.ir_value.producer()  # type: ignore[attr-defined]
    node.name = f"a_chunk_must_be_a_multiple_of_{multiple}_frames_and_equally_long_in_all_inputs"
    return checked


def _output(clock: Clock, value: ir.Value, result: Any) -> Frames:
    frames = realized(clock, result)
    if isinstance(frames, Frames) and not frames.is_folded:
        return frames
    raise Refusal(
        f"the output `{value.name}` cannot stream: it has not one axis that is time alone",
        "Leave it out, as with from_onnx(model, outputs=[...]).",
    )


class _Hook:
    """Carries out a node of the whole model on a chunk."""

    def __init__(self, clock: Clock, whole: Whole) -> None:
        self._clock, self._whole, self._proofs = clock, whole, Proofs(whole.types)

    def __call__(self, call: NodeCall) -> Sequence[Any]:
        try:
            return self._results(call)
        except Declined as reason:
            node = call.node
            name = node.name or next(filter(None, (value.name for value in node.outputs)))
            place = [f"It is at {describe(origin)}."] if (origin := origin_of(node)) else []
            raise Refusal(f"the {node.op_type} `{name}` cannot stream: {reason}", *place) from None

    def _results(self, call: NodeCall) -> Sequence[Any]:
        node, clock = call.node, self._clock
        captured = call.captures.values() if has_body(node) else ()
        timed = [value for value in (*call.inputs, *captured) if isinstance(value, _TIMED)]
        if not timed:
            is_random = is_standard(node) and not self._proofs.is_pure(node)
            require(not is_random, "it would draw other random numbers for each chunk")
            return call.run()
        if (known := self._from_type(node)) is not None:
            return [known]
        only_sizes = all(isinstance(value, TotalSize) for value in timed)
        shapes = [self._proofs.shape_of(value) or () for value in node.outputs]
        is_size = only_sizes and not any(map(clock.timing.axes, shapes))
        if is_size or is_standard(node, "Shape", "Size") or _is_only_measured(node):
            return [TotalSize()] * len(node.outputs)

        require(node.graph is self._whole.model.graph, "it reads the whole sequence in a loop")
        require(
            not is_standard(node, "If"),
            "its branch is chosen at run time; fix the sizes that decide it with `inputs`, or "
            "freeze the input that does",
        )
        require(not is_standard(node, "Loop"), "it does not read one frame at each step")
        found = RULES.get(node.op_type) if is_standard(node) else None
        rule = require(found, "there is no rule for streaming this operator")
        inputs = []
        for index, value in enumerate(call.inputs):
            require(not isinstance(value, TotalSize) or index in rule.sizes, NEEDS_TOTAL)
            is_allowed = rule.takes_pairs or not isinstance(value, Pairs)
            require(is_allowed, "it works on a matrix of all frames by all frames")
            inputs.append(value if rule.takes_padded and index == 0 else realized(clock, value))
        return rule.apply(Site(call, inputs, clock, self._whole.types))

    def _from_type(self, node: ir.Node) -> Tensor | None:
        """The node's result, if it holds sizes that are inferred and do not depend on time."""
        known = self._proofs.type_of(node.outputs[0])
        shape, data = constants(known.shape), known.data
        if len(node.outputs) > 1 or shape is None or data is None or known.dtype is None:
            return None
        if None in data or self._clock.timing.axes(data):
            return None
        if (fixed := constants(data)) is not None:
            return Concrete(np.array(fixed, known.dtype.numpy()).reshape(shape))
        sizes = apply("Reshape", list(map(self._clock.size, data)), list(shape))
        return apply("Cast", sizes, to=known.dtype)


def _is_only_measured(node: ir.Node) -> bool:
    """Whether nothing reads the node's results but for their shapes, which are inferred."""
    return all(
        not value.is_graph_output() and all(is_standard(use.node, "Shape") for use in value.uses())
        for value in node.outputs
    )


def _finish(model: ir.Model, interface: Interface) -> None:
    """Simplify the model of chunks, declare its shapes, and make its `length` optional."""
    graph = model.graph
    symbols = declared_symbols(graph.inputs) - interface.growing
    positive = [f"{symbol(name)} >= 1" for name in sorted(symbols)]
    simplify_in_place(model, assume=[*declared_ties(model), *positive])
    infer_model(model, assume=positive).annotate(graph)
    inputs = {value.name: value for value in graph.inputs}
    for value in graph.outputs:
        name = value.name or ""
        if name in interface.outputs:
            size = interface.chunk or symbol(interface.timing.symbol)
            dims = interface.outputs[name].shape_for(size)
            value.shape = ir.Shape([dim if isinstance(dim, int) else str(dim) for dim in dims])
        elif not symbols_in(interface.states[name.removeprefix("new_")]) & interface.growing:
            value.shape = inputs[name.removeprefix("new_")].shape
    length = inputs[interface.length]
    length.const_value = ir.tensor(np.array(-1, np.int64), name=interface.length)
    graph.register_initializer(length)
