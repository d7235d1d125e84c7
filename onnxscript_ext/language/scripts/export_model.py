"""A script as a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.builder.finish import finish_model
from onnxscript_ext.control.interpreting.splicing import CarriedMetadata
from onnxscript_ext.errors import ConversionError, Refusal, TypeMismatch
from onnxscript_ext.graphs.walk import all_graphs, defined_values
from onnxscript_ext.language.annotations import Declared, read_annotation
from onnxscript_ext.language.scripts.entry import convert
from onnxscript_ext.language.scripts.interface import (
    Outputs,
    add_inputs,
    collect_outputs,
    value_parameters,
)
from onnxscript_ext.operators.versions import DEFAULT_OPSET
from onnxscript_ext.runtime.sessions import max_opset
from onnxscript_ext.shapes.types import UNKNOWN, TensorType, innermost
from onnxscript_ext.targets.driver import fit
from onnxscript_ext.targets.opsets import check_opset
from onnxscript_ext.targets.runtimes import target_named
from onnxscript_ext.tensors.engines.tracer import Plan, Tracer
from onnxscript_ext.tensors.messages.cautions import warn

if TYPE_CHECKING:
    from onnxscript_ext.language.scripts.definition import Definition

MODEL_FIELDS = (
    "doc_string",
    "domain",
    "ir_version",
    "metadata_props",
    "model_version",
    "producer_name",
    "producer_version",
)

YIELDING_OPTIONS = ("runtime",)
"""The options that give way to a script's parameter of the same name."""


@dataclass
class ExportOptions:
    """The keywords of ``to_model_proto`` that are not parameters of the script."""

    io_types: Any = None
    input_types: Sequence[Any] | None = None
    output_types: Sequence[Any] | None = None
    value_infos: Mapping[str, Any] | None = None
    opset_version: int | None = None
    inline: bool = False
    optimize: bool = False
    runtime: str | None = None
    model_fields: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def names(cls) -> list[str]:
        return [*(f.name for f in fields(cls) if f.name != "model_fields"), *MODEL_FIELDS]

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> ExportOptions:
        own = {name: value for name, value in keywords.items() if name not in MODEL_FIELDS}
        return cls(**own, model_fields={k: v for k, v in keywords.items() if k in MODEL_FIELDS})


@dataclass
class Exported:
    model: ir.Model
    inputs: dict[str, Any]
    """For each parameter that became inputs, a nesting of `Declared`."""
    outputs: Any
    """The nesting of the result."""


def export_model(script: Definition, options: ExportOptions, *, is_kept: bool = False) -> Exported:
    """Convert the script, with the types of its parameters as the model's inputs.

    A model that ``is_kept``, and not written out at once, must outlast changes to the arrays.
    """
    target, opset = target_named(options.runtime), options.opset_version
    converted_to = None if options.runtime is None else opset
    if converted_to is not None:
        check_opset(converted_to)
        opset = max(converted_to, DEFAULT_OPSET)
    plan = Plan(script.standard_opset(opset), inline=options.inline or not target.functions)
    exported = convert(plan, lambda tracer: _trace(tracer, script, options, is_kept), script)
    model = exported.model
    if options.optimize or not target.loops:
        from onnxscript_ext.optimizer import optimize
        from onnxscript_ext.simplifier.premises import declared_ties

        model = exported.model = optimize(
            model, assume=declared_ties(model), runtime=options.runtime, opset_version=converted_to
        )
    elif options.runtime is not None:
        model = exported.model = fit(model, target, converted_to)
    script.describe(model)
    for name, value in options.model_fields.items():
        if name == "metadata_props":
            model.metadata_props.update(value)
        elif not isinstance(value, int if name in ("ir_version", "model_version") else str):
            raise ConversionError(f"the model's `{name}` cannot be {value!r}")
        else:
            setattr(model, name, value)
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.type is None or (isinstance(value.type, ir.TensorType) and value.shape is None):
            warn(
                f"the {'type' if value.type is None else 'rank'} of `{value.name}` in "
                f"`{script.name}` is unknown, so the model leaves it out and ONNX's checker "
                "will object. Give every input a shape, and every variable one rank on all paths."
            )
    return exported


def _trace(tracer: Tracer, script: Definition, options: ExportOptions, is_kept: bool) -> Exported:
    opset = tracer.plan.opset
    if not isinstance(opset, int) or not 1 <= opset <= max_opset():
        raise Refusal(f"the opset is {opset!r}, but onnxruntime has opsets 1 to {max_opset()}")
    defaults = script.defaults
    for name in script.attributes:
        if name not in defaults:
            raise Refusal(
                f"the attribute parameter `{name}` has no value, and a model has no attributes",
                f"Give it a default, or bind it with .specialize({name}=...).",
            )
    declared = _declared_inputs(script, options)
    retyped = [name for name, known in declared.items() if known != script.declared.get(name)]
    retyped += ["return"] if options.output_types else []
    outputs = collect_outputs(tracer, script, script.run(add_inputs(tracer, declared), retyped))
    for value in tracer.builder.root.inputs:
        if innermost(tracer.builder.inferencer.type_of(value)).dtype is None:
            raise Refusal(
                f"the input `{value.name}` has no element type",
                f'Annotate it, as in {value.name}: FLOAT["N"], or give it a type or a value with '
                f".specialize({value.name}=...).",
            )
    _claim_outputs(tracer, outputs, options)
    if is_kept:
        tracer.builder.weights.detach()
    model = finish_model(tracer.builder, tracer.functions, script.name, outputs.named)
    model.metadata_props.update(tracer.state(CarriedMetadata))
    _claim_values(model, options)
    return Exported(model, declared, outputs.nesting)


def _declared_inputs(script: Definition, options: ExportOptions) -> dict[str, Any]:
    declared = {name: script.declared.get(name) for name in value_parameters(script)}
    if options.input_types is not None:
        names = list(declared)
        if len(options.input_types) > len(names):
            names = value_parameters(script, numbers_too=True)
        if len(options.input_types) > len(names):
            raise Refusal(
                f"`input_types` has {len(options.input_types)} types for the inputs {names}"
            )
        declared |= {
            name: _type(hint) for name, hint in zip(names, options.input_types, strict=False)
        }
    if options.io_types is not None:
        untyped = [name for name, known in declared.items() if known in (None, Declared(UNKNOWN))]
        declared |= dict.fromkeys(untyped, _type(options.io_types))
    return {name: declared[name] for name in script.signature.parameters if name in declared}


def _type(hint: Any) -> Any:
    declared = read_annotation(hint)
    if not all(isinstance(leaf, Declared) for leaf in trees.flat(declared)):
        raise Refusal(f'{hint!r} is not a type such as FLOAT["N"]')
    return declared


def _claim_outputs(tracer: Tracer, outputs: Outputs, options: ExportOptions) -> None:
    """What the user says of an output fills in only what inference does not know."""
    claims = outputs.declared
    if options.output_types is not None:
        if len(options.output_types) > len(claims):
            raise Refusal(
                f"`output_types` has {len(options.output_types)} types for {len(claims)} outputs"
            )
        claims = [*map(_type, options.output_types), *claims[len(options.output_types) :]]
    fallback = None if options.io_types is None else _type(options.io_types)
    for (name, value), claim in zip(outputs.named, claims, strict=True):
        tensor = tracer.tensor_for(value)
        element = innermost(tensor.type).dtype
        if claim and element and innermost(claim.type).dtype not in (None, element):
            raise TypeMismatch(
                f"the output `{name}` is declared as {claim.type}, but is {tensor.type}"
            )
        claim = claim or fallback
        if claim and tensor.dims is None and isinstance(tensor.type, TensorType):
            shape = getattr(claim.type, "shape", None)
            known = claim.type if element is None else TensorType(element, shape)
            tracer.believe(tensor, known, with_shape=not claim.is_bare)


def _claim_values(model: ir.Model, options: ExportOptions) -> None:
    if not options.value_infos:
        return
    by_name = {
        value.name: value for graph in all_graphs(model.graph) for value in defined_values(graph)
    }
    for name, hint in options.value_infos.items():
        _type(hint)
        claimed, value = hint.to_ir_type_and_shape(), by_name.get(name)
        if value is None:
            warn(f"`value_infos` names `{name}`, which the model does not have")
        elif value.type not in (None, claimed.type):
            raise TypeMismatch(
                f"`value_infos` gives `{name}` the type {claimed.type}, but it is {value.type}"
            )
        elif value.shape is None:
            value.type, value.shape = claimed.type, claimed.shape
