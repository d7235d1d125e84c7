"""A script as a function, for models that onnxscript or torch.onnx put together."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.builder.finish import finish_function
from onnxscript_ext.effects.snapshots import Snapshot
from onnxscript_ext.errors import ConversionError, Refusal
from onnxscript_ext.language.annotations import Declared
from onnxscript_ext.language.interop.onnxscript import with_their_methods
from onnxscript_ext.language.interop.torch import TORCH_OPSET, record_call
from onnxscript_ext.language.scripts.calls import argument
from onnxscript_ext.language.scripts.entry import convert
from onnxscript_ext.language.scripts.interface import add_inputs, collect_outputs, value_parameters
from onnxscript_ext.shapes.types import OptionalType, declared_type, without_shape
from onnxscript_ext.tensors.engines.attribute_values import AttributeParameters
from onnxscript_ext.tensors.engines.tracer import Plan, Tracer
from onnxscript_ext.tensors.operands import BOOL, cast
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced

if TYPE_CHECKING:
    from onnxscript_ext.language.scripts.definition import Definition

Generic = tuple[ir.Function, Any]
"""A function, and the nesting of its outputs."""


def export_function(script: Definition, *, stands_alone: bool) -> Generic:
    """The function for inputs of any shape or, if it cannot do without, of the annotated ones."""
    start = script.snapshot()

    def attempt(with_shapes: bool, earlier: Snapshot | None = None) -> Generic:
        plan = Plan(script.standard_opset(None), inline=stands_alone, generic_calls=True)
        return convert(plan, lambda tracer: _trace(tracer, script, with_shapes), script, earlier)

    try:
        return attempt(with_shapes=False)
    except ConversionError:
        return attempt(with_shapes=True, earlier=start)


def _trace(tracer: Tracer, script: Definition, with_shapes: bool) -> Generic:
    def loosened(declared: Declared | None) -> Declared | None:
        if declared is None:
            return None
        known = declared.type
        if isinstance(known, OptionalType) and known.element is not None:
            known = known.element  # It means an input that a call may leave out.
        return Declared(known if with_shapes and not declared.is_bare else without_shape(known))

    names = value_parameters(script, numbers_too=True)
    arguments = add_inputs(
        tracer, trees.map_leaves(loosened, {n: script.declared.get(n) for n in names})
    )
    attributes = script.attributes
    for name, attribute in attributes.items():
        arguments[name] = _attribute_input(tracer, attribute, script.declared[name].is_bool)
    return _finished(tracer, script, arguments, list(attributes.values()))


def _attribute_input(tracer: Tracer, attribute: ir.Attr, is_bool: bool) -> Tensor:
    """The tensor for an attribute that has no value yet.

    It serves as a number to compute with, and as a reference to pass on.
    """
    key = (
        "value"
        if attribute.type == ir.AttributeType.TENSOR
        else f"value_{attribute.type.name.lower()}"
    )
    reference = ir.RefAttr(key, attribute.name, attribute.type)
    tensor = tracer.run(("", "Constant", tracer.plan.opset), [], [reference], 1)[0]
    assert isinstance(tensor, Traced)
    kind = Kind.TENSOR if attribute.type == ir.AttributeType.TENSOR else Kind.NUMBER
    tensor = cast(tensor, BOOL) if is_bool else tensor
    tracer.state(AttributeParameters).without_value[tracer.value_of(tensor)] = attribute
    return tensor.of_kind(kind)


def _finished(
    tracer: Tracer, script: Definition, arguments: dict[str, Any], attributes: list[ir.Attr]
) -> Generic:
    outputs = collect_outputs(tracer, script, script.run(arguments))
    tracer.builder.weights.detach()
    function = finish_function(
        tracer.builder, script.domain, script.name, outputs.named, attributes
    )
    function.doc_string = script.body.__doc__
    function.meta["opset_version"] = script.opset.version
    return with_their_methods(function, script.signature.parameters), outputs.nesting


def name_by_contents(function: ir.Function) -> str:
    """A name that only an equal function has.

    onnxscript and torch.onnx take two functions of one name to be the same.
    """
    digest = hashlib.blake2b(
        ir.serde.serialize_function(function).SerializeToString(), digest_size=6
    )
    return f"{function.name}_{digest.hexdigest()}"


def record_in_other_graph(script: Definition, given: dict[str, Any]) -> Any:
    """Call the script on values of a graph that another exporter, such as torch's, builds."""
    values = [leaf for leaf in trees.flat(given) if isinstance(leaf, ir.Value)]

    def trace(tracer: Tracer) -> Generic:
        if tracer.plan.opset != TORCH_OPSET:
            raise Refusal(
                f"`{script.name}` uses an operator that needs opset {tracer.plan.opset}, "
                f"but torch.onnx takes only functions of opset {TORCH_OPSET}"
            )
        declared = {f"input{k}": Declared(declared_type(value)) for k, value in enumerate(values)}
        supply = iter(add_inputs(tracer, declared).values())
        inner = trees.map_leaves(lambda x: next(supply) if isinstance(x, ir.Value) else x, given)
        arguments = {
            n: argument(script.declared.get(n), v, (n,), is_bound=True) for n, v in inner.items()
        }
        return _finished(tracer, script, arguments, [])

    plan = Plan(TORCH_OPSET, inline=True)
    function, nesting = convert(plan, trace, script)
    function.name = name_by_contents(function)
    return trees.with_present(nesting, record_call(function, script.opset, values))
