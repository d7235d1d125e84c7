"""Calling an ONNX operator: arguments, dtypes, attributes and versions."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import onnx_ir as ir

from onnxscript_ext.bytecode import unpacked_count
from onnxscript_ext.errors import Refusal
from onnxscript_ext.operators.attributes import make_attribute
from onnxscript_ext.operators.schemas import (
    Formal,
    Schema,
    find_schema,
)
from onnxscript_ext.shapes.types import innermost
from onnxscript_ext.tensors import bodies
from onnxscript_ext.tensors.engines.attribute_values import AttributeParameters, Reference
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.known import python_value
from onnxscript_ext.tensors.messages.kept_meanings import warn_of_power
from onnxscript_ext.tensors.operands import (
    DOUBLE,
    FLOAT,
    INT64,
    adapt,
    adapt_like,
    common_dtype,
    is_float,
    is_integer,
    natural_dtype,
    operand,
    settle_dtype,
    unify,
)
from onnxscript_ext.tensors.opsets import OLDEST_OWN_OPSET, adapt_call, check_exists
from onnxscript_ext.tensors.tensor import ARRAY_KINDS, Kind, Tensor, Traced

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_KEEP_PRECISION = ("Cast", "CastLike")


class Operator:
    """``op.Relu``, as rewritten code calls it."""

    def __init__(self, domain: str, name: str, version: int | None) -> None:
        self.identity = (domain, name, version)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call_operator(*self.identity, args, kwargs, caller=sys._getframe(1))


def apply(name: str, *inputs: Any, **attributes: Any) -> Tensor:
    """Call a standard operator on the user's behalf, and give its one output."""
    result: Tensor = call_operator("", name, None, inputs, attributes)
    return result


def call_operator(
    domain: str,
    name: str,
    version: int | None,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    *,
    outputs: int | None = None,
    caller: FrameType | None = None,
) -> Any:
    """Call an operator, and give its one output or a tuple of several.

    ``version`` is None for a call of our own. ``caller`` may show how many results are unpacked.
    """
    current = engine()
    used = current.version_for(domain, version)
    written = version or max(used, OLDEST_OWN_OPSET)
    schema = find_schema(domain, name, written)
    if schema is None:
        check_exists(domain, name, version, written)
    elif written == used and not kwargs and _needs_no_checks(schema, args):
        return current.run((domain, name, used), args, (), 1)[0]
    inputs, attributes = _bind(schema, args, kwargs)
    if schema and written != used:
        schema, inputs, attributes = adapt_call(schema, written, used, inputs, attributes)

    if outputs is None and caller and (schema is None or schema.max_outputs > 1):
        outputs = unpacked_count(caller.f_code, caller.f_lasti)
    if schema and schema.has_bodies and (run := bodies.runner_for(domain, schema)):
        _check_required(schema, attributes)
        results = run(inputs, attributes)
    else:
        tensors = _coerce(schema, inputs)
        if caller and (domain, name) == ("", "Pow"):
            _check_power(*tensors)
        count = _count_outputs(schema, tensors, attributes, outputs)
        made = [_attribute(schema, key, value) for key, value in attributes.items()]
        if schema and schema.attributes:
            _check_required(schema, attributes)
        results = current.run((domain, name, used), tensors, made, count)
    variadic = schema is not None and schema.max_outputs > len(schema.outputs)
    return results[0] if len(results) == 1 and not (outputs and variadic) else tuple(results)


def _needs_no_checks(schema: Schema, args: Sequence[Any]) -> bool:
    """Whether the call can go straight to the engine, as ``op.Tanh(x)`` and most others can."""
    if schema.attributes or schema.max_outputs > 1 or len(args) != len(schema.inputs):
        return False
    if schema.name == "Pow":
        return False
    for arg in args:  # noqa: SIM110  Twice as fast as all().
        if not isinstance(arg, Tensor) or arg.kind is not Kind.TENSOR:
            return False
    return True


def _check_power(base: Tensor | None, exponent: Tensor | None) -> None:
    if base is None or exponent is None:
        return
    if is_integer(base.element) and is_float(exponent.element):
        warn_of_power(exponent)


def _bind(
    schema: Schema | None, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Sort the arguments into inputs and attributes. As in onnxscript, either can go either way."""
    inputs = list(args)
    attributes = dict(kwargs)
    if schema and not schema.variadic and len(inputs) > len(schema.inputs):
        extra = inputs[len(schema.inputs) :]
        del inputs[len(schema.inputs) :]
        if len(extra) > len(schema.attributes):
            raise Refusal(f"{schema.name} takes at most {len(schema.inputs)} inputs")
        for key, value in zip(schema.attributes, extra, strict=False):
            if attributes.setdefault(key, value) is not value:
                raise Refusal(f"{schema.name} is given `{key}` twice")
    if schema and attributes:
        for key in [key for key in attributes if key not in schema.attributes]:
            _place(schema, inputs, key, attributes.pop(key), len(args))
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs, {key: value for key, value in attributes.items() if value is not None}


def _place(schema: Schema, inputs: list[Any], key: str, value: Any, positional: int) -> None:
    names = [formal.name for formal in schema.inputs]
    if key not in names:
        takes = ", ".join([*names, *schema.attributes])
        raise Refusal(f"{schema.name} has no input or attribute `{key}`", f"It takes {takes}.")
    index = names.index(key)
    if index < positional:
        raise Refusal(f"{schema.name} is given `{key}` twice")
    inputs += [None] * (index + 1 - len(inputs))
    inputs[index] = value


def _check_required(schema: Schema, attributes: dict[str, Any]) -> None:
    for key, formal in schema.attributes.items():
        if formal.required and key not in attributes:
            raise Refusal(f"{schema.name} needs the attribute `{key}`")


def _coerce(schema: Schema | None, inputs: list[Any]) -> list[Tensor | None]:
    """Give numbers and arrays the dtype of the tensors that share their type variable."""
    if schema is None:
        return [None if value is None else settle_dtype(value) for value in inputs]
    for index, formal in enumerate(schema.inputs):
        if formal.required and (index >= len(inputs) or inputs[index] is None):
            raise Refusal(f"{schema.name} needs its input `{formal.name}`")
    if all(isinstance(value, Tensor) and value.kind is Kind.TENSOR for value in inputs):
        return inputs

    formals = [schema.input(index) for index in range(len(inputs))]
    tensors = [_operand(*pair) for pair in zip(inputs, formals, strict=True)]
    given = [(t, formal) for t, formal in zip(tensors, formals, strict=True) if t is not None]

    def settle(tensor: Tensor, formal: Formal) -> Tensor:
        group = [t for t, other in given if formal.variable and other.variable == formal.variable]
        settled = [t for t in group if t.kind is Kind.TENSOR]
        if settled:
            like = next((t for t in settled if t.element), settled[0])
            return adapt_like(tensor, like, is_compared=schema.name in _COMPARISONS)
        return adapt(tensor, _own_dtype(schema, formal, group or [tensor], [t for t, _ in given]))

    return [
        tensor if tensor is None or tensor.kind is Kind.TENSOR else settle(tensor, formal)
        for tensor, formal in zip(tensors, formals, strict=True)
    ]


def _operand(value: Any, formal: Formal) -> Tensor | None:
    if value is None:
        return None
    return as_sequence(value) if formal.takes_sequence and not formal.dtypes else operand(value)


def as_sequence(value: Any) -> Tensor:
    """An ONNX sequence, which may be given as a Python list of tensors."""
    if not isinstance(value, list | tuple):
        return operand(value)
    items, kind = unify([operand(item) for item in value]) if value else ([], Kind.TENSOR)
    return apply("SequenceConstruct", *(settle_dtype(item.of_kind(kind)) for item in items))


def _own_dtype(
    schema: Schema, formal: Formal, group: list[Tensor], everything: list[Tensor]
) -> ir.DataType | None:
    """The dtype for numbers and arrays that share their type variable with no tensor."""
    element: ir.DataType | None = common_dtype(group)
    if all(tensor.kind not in ARRAY_KINDS for tensor in group):
        others = [tensor for tensor in everything if tensor.kind is Kind.TENSOR]
        beside = [innermost(tensor.type).dtype for tensor in others]
        if schema.name == "SequenceInsert" and formal.variable == "T":
            return beside[0]
        precise = schema.name in _KEEP_PRECISION or DOUBLE in beside
        if element == DOUBLE and not precise:
            element = natural_dtype(group[0].of_kind(Kind.NUMBER)) if len(group) == 1 else FLOAT
    if element in formal.dtypes or not formal.dtypes:
        return element
    integers = (INT64, ir.DataType.INT32) if element and element.is_integer() else ()
    return next(d for d in (*integers, FLOAT, *sorted(formal.dtypes)) if d in formal.dtypes)


def _count_outputs(
    schema: Schema | None,
    inputs: list[Tensor | None],
    attributes: dict[str, Any],
    unpacked: int | None,
) -> int:
    if schema is None:
        return unpacked or 1
    if schema.name == "Split":
        sizes = inputs[1].dims if len(inputs) > 1 and inputs[1] is not None else None
        if sizes and isinstance(sizes[0], int):
            return sizes[0]
        if isinstance(attributes.get("num_outputs"), int):
            return int(attributes["num_outputs"])
        if isinstance(attributes.get("split"), Sequence):
            return len(attributes["split"])
        if unpacked is None:
            raise Refusal("the number of Split's outputs is not known", "Unpack them: a, b = ...")
        if "num_outputs" in schema.attributes and len(inputs) == 1:
            attributes.setdefault("num_outputs", unpacked)
    count = unpacked or schema.min_outputs or 1
    if not schema.min_outputs <= count <= schema.max_outputs:
        raise Refusal(f"{schema.name} cannot have the {count} outputs that are unpacked here")
    return count


def _attribute(schema: Schema | None, name: str, value: Any) -> ir.Attr:
    return attribute_for(name, value, schema.attributes[name].type if schema else None)


def attribute_for(name: str, value: Any, wanted: ir.AttributeType | None) -> ir.Attr:
    """The value as an attribute, or as a reference if it is an attribute parameter."""
    current = engine()
    referred = None
    if isinstance(current, Tracer):
        parameters = current.state(AttributeParameters)
        if isinstance(value, Reference) and parameters.holds(value):
            referred = value.attribute
        elif isinstance(value, Traced):
            referred = parameters.without_value.get(value.ir_value)
    if referred is not None and wanted in (None, referred.type):
        return ir.RefAttr(name, referred.name, referred.type)
    if wanted == ir.AttributeType.GRAPH or (wanted is None and bodies.is_body(value)):
        return ir.AttrGraph(name, bodies.untyped_graph(name, value))
    use = f"the attribute `{name}`"
    if isinstance(value, Tensor):
        value = python_value(value, use)
        value = value if wanted == ir.AttributeType.TENSOR else value.tolist()
    elif isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
        value = [python_value(v, use).item() if isinstance(v, Tensor) else v for v in value]
    return make_attribute(name, value, wanted)
