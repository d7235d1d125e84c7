"""A call of one script from another: a model-local function where it can be, else expanded."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.errors import ConversionError, Refusal
from onnxscript_ext.language.annotations import Attribute, Declared, check_dtypes
from onnxscript_ext.operators.attributes import make_attribute
from onnxscript_ext.shapes.types import (
    UNKNOWN,
    OptionalType,
    SequenceType,
    Type,
    symbols_in,
)
from onnxscript_ext.tensors.engines.attribute_values import AttributeParameters, reference_to
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.maybe_none import MaybeNone
from onnxscript_ext.tensors.operands import NUMERIC, adapt, operand
from onnxscript_ext.tensors.operators import apply, as_sequence, attribute_for
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced
from onnxscript_ext.tensors.views import as_any_part, as_view, may_overlap

if TYPE_CHECKING:
    from onnxscript_ext.language.scripts.definition import Definition


_PLAIN = (type(None), bool, int, float, str, np.generic)


class _TracedCalls(dict[Hashable, Any]):
    """The calls of scripts so far, by the script and the types of its arguments."""


def call_script(script: Definition, given: dict[str, Any]) -> Any:
    """The script's result for the arguments that a call gives it."""
    arguments = {
        name: argument(script.declared.get(name), value, (name,)) for name, value in given.items()
    }
    tracer = engine()
    if not isinstance(tracer, Tracer) or tracer.plan.inline or script.is_always_expanded:
        return script.run(arguments)
    attributes = script.attributes
    tensors = {name: value for name, value in arguments.items() if name not in attributes}
    values = {name: value for name, value in arguments.items() if name in attributes}
    if not all(isinstance(t, Tensor) and t.kind is Kind.TENSOR for t in tensors.values()):
        return script.run(arguments)
    if any(isinstance(tensor, MaybeNone) for tensor in tensors.values()):
        return script.run(arguments)
    if tracer.plan.generic_calls:
        by_name = _call_by_name(tracer, script, tensors, values)
        return script.run(arguments) if by_name is None else by_name
    if not all(isinstance(leaf, _PLAIN) for leaf in trees.flat(values)):
        return script.run(arguments)
    return _call_variant(tracer, script, tensors, values)


def argument(declared: Any, value: Any, path: trees.Path, *, is_bound: bool = False) -> Any:
    """What a script's parameter holds for this value. A bound number stays a Python number."""
    if isinstance(declared, Attribute):
        is_size = (
            isinstance(value, Traced) and value.dims == () and declared.type == ir.AttributeType.INT
        )
        return value.of_kind(Kind.NUMBER) if is_size else value  # As torch passes `x.shape[0]`.
    if (parts := trees.matched(value, declared)) is not None:
        items = [argument(wanted, part, (*path, key)) for key, part, wanted in parts]
        return trees.updated(value, items)
    if isinstance(declared, Declared) and declared.type != UNKNOWN:
        typed = _typed(declared.type, value)
        check_dtypes(declared, typed, path)
        return typed
    is_number = isinstance(value, bool | int | float) and not isinstance(value, np.generic)
    if not is_bound and (is_number or (isinstance(value, Tensor) and value.kind is Kind.NUMBER)):
        return operand(value).of_kind(Kind.CONSTANT)
    return value


def _typed(known: Type, value: Any) -> Any:
    if isinstance(known, OptionalType):
        return value if value is None or known.element is None else _typed(known.element, value)
    if isinstance(known, SequenceType):
        if not isinstance(value, list | tuple) or known.element is None:
            return value
        if not value:
            return apply("SequenceEmpty", dtype=getattr(known.element, "dtype", None))
        return as_sequence([_typed(known.element, item) for item in value])
    if not isinstance(value, (*NUMERIC, list, tuple, str)):
        return value
    tensor = operand(value)
    return tensor if tensor.kind is Kind.TENSOR else as_view(adapt(tensor, known.dtype), value)


@dataclass
class _Variant:
    """A script as traced for the types of one call."""

    function: ir.Function
    captured: list[ir.Value]
    result: Any
    outputs: list[Traced]
    inputs: dict[str, Traced]


def _call_variant(
    tracer: Tracer, script: Definition, tensors: dict[str, Tensor], values: dict[str, Any]
) -> Any:
    declared = script.attributes
    given = {name: value for name, value in values.items() if value is not None}
    attributes = [attribute_for(name, value, declared[name].type) for name, value in given.items()]
    inputs = [tracer.value_of(tensor) for tensor in tensors.values()]
    types = dict(zip(tensors, map(tracer.builder.inferencer.type_of, inputs), strict=True))
    key: Hashable = (script.identity, tuple(types.items()), repr(values))
    variant, seen = tracer.state(_TracedCalls).get(key, (None, None))
    if variant is None or not seen.is_unchanged():
        seen = script.snapshot()  # The script may read what has changed since.
        variant = _trace_variant(tracer, script, types, values)
    if variant is None:
        seen.rewind()
        return script.run(values | tensors)
    if not isinstance(variant, _Variant):
        return variant[0]
    # A size that the function itself finds out differs from call to call, and so must its symbol.
    outer = frozenset().union(tracer.functions.model_symbols, *map(symbols_in, types.values()))
    own_symbols = any(symbols_in(output.type) - outer for output in variant.outputs)
    if not own_symbols and all(value.const_value is not None for value in variant.captured):
        tracer.state(_TracedCalls)[key] = variant, seen

    domain, name, overload = variant.function.identifier()
    count = len(variant.outputs)
    node = ir.Node(
        domain, name, [*inputs, *variant.captured], attributes, overload=overload, num_outputs=count
    )
    tracer.builder.add(node, tracer.here())
    made = {}
    for value, output in zip(node.outputs, variant.outputs, strict=True):
        tracer.builder.inferencer.types[value] = output.type
        made[id(output)] = tracer.tensor_for(value, output.kind)
        if viewed := [tensors[n] for n, own in variant.inputs.items() if may_overlap(own, output)]:
            as_any_part(made[id(output)], *viewed)
    return trees.map_leaves(lambda leaf: made.get(id(leaf), leaf), variant.result)


def _trace_variant(
    tracer: Tracer, script: Definition, types: dict[str, Type], values: dict[str, Any]
) -> _Variant | tuple[Any] | None:
    """The function for these arguments, or just the result if there is no tensor in it.

    None if no function could return the result, so that the call must be expanded.
    """
    builder, call = tracer.builder, object()
    declared = script.attributes
    known = {name: attribute.value for name, attribute in declared.items()} | values
    actual = {n: make_attribute(n, v, declared[n].type) for n, v in known.items() if v is not None}
    defaults = script.defaults
    arguments = {
        name: reference_to(attribute, values.get(name, defaults.get(name)), call)
        for name, attribute in actual.items()
    }
    saved = tracer.state(AttributeParameters).call, builder.inferencer.attributes
    tracer.state(AttributeParameters).call, builder.inferencer.attributes = call, actual
    try:
        with builder.inside(builder.new_scope(is_function=True)) as scope:
            inputs = {name: tracer.input(name, known_type) for name, known_type in types.items()}
            result = script.run(values | arguments | inputs)
            if not _can_be_returned(result):
                return None
            outputs = list({id(x): x for x in trees.flat(result) if isinstance(x, Traced)}.values())
            returned = [tracer.value_of(output) for output in outputs]
        if not outputs:
            return (result,)
        graph = builder.close(scope, script.name, scope.inputs, returned)
        passed = map(builder.inferencer.tensor_of, builder.captures[graph])
        if any(known.dtype and known.dtype > ir.DataType.BFLOAT16 for known in passed):
            return None  # onnxruntime's functions take no INT4, nor the other newer dtypes.
    finally:
        tracer.state(AttributeParameters).call, builder.inferencer.attributes = saved
    tracer.version_for(script.domain, None if script.domain == "" else script.opset.version)
    defined = tracer.functions.define(script.domain, script.name, graph, list(declared.values()))
    return _Variant(*defined, result, outputs, inputs)


def _can_be_returned(result: Any) -> bool:
    """Whether a local function could return all of this result.

    An object, a closure or a list that a loop filled may hold tensors out of sight.
    """
    if isinstance(result, TrackedList) and result.has_run:
        return False
    parts = trees.children(result)
    if parts is None:
        return isinstance(result, (*_PLAIN, *NUMERIC)) and not isinstance(result, MaybeNone)
    return all(_can_be_returned(part) for _, part in parts)


def _call_by_name(
    tracer: Tracer, script: Definition, tensors: dict[str, Tensor], values: dict[str, Any]
) -> Any:
    """Add a call that only names the script, or give None if that would not do.

    In a FunctionProto on its own, a callee is whatever function the model has by that name.
    """
    key = (script.domain, script.name)
    if (
        script.is_specialised
        or tracer.state(_TracedCalls).setdefault(key, script.identity) is not script.identity
    ):
        return None
    try:
        function, nesting = script.generic
    except ConversionError:  # It needs what only this call can tell it.
        return None
    if [value.name for value in function.inputs] != list(tensors):
        return None
    declared = script.attributes
    try:
        attributes = [
            attribute_for(n, v, declared[n].type) for n, v in values.items() if v is not None
        ]
    except Refusal:
        return None
    version = tracer.version_for(script.domain, script.opset.version)
    operator = (script.domain, function.name, version)
    return trees.refilled(
        nesting, tracer.run(operator, list(tensors.values()), attributes, len(function.outputs))
    )
