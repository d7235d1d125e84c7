"""The inputs and outputs of a script that is being exported."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.errors import Refusal
from onnxscript_ext.language.annotations import Declared
from onnxscript_ext.shapes.types import UNKNOWN, OptionalType, TensorType, Type, symbols_in
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.known import UntypedInputs
from onnxscript_ext.tensors.operands import NUMERIC, adapt, operand, settle_dtype
from onnxscript_ext.tensors.tensor import Kind, Tensor

if TYPE_CHECKING:
    from onnxscript_ext.language.scripts.definition import Definition

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass
class Outputs:
    """What a script returned, as a model's outputs."""

    nesting: Any
    """The result, with True for each output and None where it returned None."""
    named: list[tuple[str, ir.Value]]
    declared: list[Declared | None]


def value_parameters(script: Definition, *, numbers_too: bool = False) -> list[str]:
    """The parameters that can be inputs. One with a default is not, unless it is typed."""
    attributes, defaults = script.attributes, script.defaults

    def is_input(name: str) -> bool:
        declared = script.declared.get(name)
        if name not in defaults:
            return declared is not None or script.signature.parameters[name].kind not in _VARIADIC
        if numbers_too and isinstance(defaults[name], bool | int | float | None):
            return True
        is_absent = isinstance(declared, Declared) and isinstance(declared.type, OptionalType)
        return declared is not None and not (is_absent and defaults[name] is None)

    return [
        name for name in script.signature.parameters if name not in attributes and is_input(name)
    ]


def add_inputs(tracer: Tracer, declared: dict[str, Any]) -> dict[str, Any]:
    """Make the model's inputs. Each parameter has a `Declared`, a nesting of them, or None."""
    inferencer = tracer.builder.inferencer
    types = [leaf.type for leaf in trees.present(declared)]
    inferencer.reserve(frozenset().union(*map(symbols_in, types)))

    def add(path: trees.Path, leaf: Declared | None) -> Tensor | None:
        if leaf is None and len(path) > 1:
            return None
        name = trees.flat_name(path)
        tensor = tracer.input(name, _with_named_sizes(tracer, name, leaf.type if leaf else UNKNOWN))
        if leaf is None:
            tracer.state(UntypedInputs).add(tensor.ir_value)
        tracer.functions.model_symbols |= symbols_in(tensor.type)
        return tensor

    arguments: dict[str, Any] = trees.refilled(
        declared, [add(*pair) for pair in trees.leaves(declared)]
    )
    return arguments


def _with_named_sizes(tracer: Tracer, name: str, known: Type) -> Type:
    """Name each blank size of an input, so that the outputs can say that they have it too."""
    if not isinstance(known, TensorType) or known.shape is None:
        return known
    fresh = tracer.builder.inferencer.fresh
    return TensorType(
        known.dtype, tuple(fresh(name) if size is None else size for size in known.shape)
    )


def collect_outputs(tracer: Tracer, script: Definition, result: Any) -> Outputs:
    """Flatten the result, and name each part."""
    annotation = script.declared.get("return")
    variables = script.body.rewritten and script.body.rewritten.returned
    named, declared = [], []
    for path, leaf in trees.leaves(result):
        if leaf is None:
            continue
        if not isinstance(leaf, (*NUMERIC, str)):
            raise Refusal(
                f"a model can return only tensors, but this returns {trees.outline(leaf)}"
            )
        wanted = _part(annotation, path)
        declared.append(wanted if isinstance(wanted, Declared) else None)
        value = tracer.value_of(settle_dtype(leaf))
        named.append((_output_name(variables, path), value))
    if not named:
        raise Refusal(f"`{script.name}` returns no tensor, so its model would have no output")
    return Outputs(
        trees.map_leaves(lambda leaf: None if leaf is None else True, result), named, declared
    )


def with_declared_dtypes(result: Any, annotation: Any) -> Any:
    """Give each returned number the dtype that the annotation declares."""

    def typed(path: trees.Path, leaf: Any) -> Any:
        declared = _part(annotation, path)
        if isinstance(declared, Declared) and declared.element and isinstance(leaf, NUMERIC):
            tensor = operand(leaf)
            return tensor if tensor.kind is Kind.TENSOR else adapt(tensor, declared.element)
        return leaf

    if annotation is None:
        return result
    return trees.refilled(result, [typed(*pair) for pair in trees.leaves(result)])


def _part(tree: Any, path: trees.Path) -> Any:
    for key in path:
        tree = dict(trees.children(tree) or ()).get(key)
    return tree


def _output_name(variables: Any, path: trees.Path) -> str:
    """The returned variable, else the keys that lead to the value, else its position."""
    rest = list(path)
    while isinstance(variables, tuple) and rest and isinstance(rest[0], int):
        variables = variables[rest.pop(0)]
    if isinstance(variables, str):
        return trees.flat_name((variables, *rest))
    if rest and isinstance(rest[0], str):
        return trees.flat_name(tuple(rest))
    return trees.flat_name((f"return_val{(path and path[0]) or ''}", *path[1:]))
