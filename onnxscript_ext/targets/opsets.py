"""Writing a finished model at another opset."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.control.interpreting.definitions import by_definition, has_definition
from onnxscript_ext.control.interpreting.interpreter import Interpreter
from onnxscript_ext.errors import Error, require
from onnxscript_ext.graphs.constants import TO_THE_END, fixed_constant_of
from onnxscript_ext.graphs.inlining import expand_calls
from onnxscript_ext.graphs.producers import input_of, operands
from onnxscript_ext.graphs.walk import all_nodes, is_standard
from onnxscript_ext.operators.attributes import make_attribute
from onnxscript_ext.operators.schemas import Schema, find_schema, opset_version, schema_of
from onnxscript_ext.operators.versions import adapt
from onnxscript_ext.runtime.sessions import max_opset
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import SequenceType, TensorType, constants
from onnxscript_ext.targets.fitting import Fitting, drop_unused_imports, insert_before
from onnxscript_ext.targets.lowerings.fourier import fourier_axis
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment

OLDEST_OPSET = 13

_SHAPE_SLICES_SINCE = 15
_ALONG_ONE_AXIS_SINCE_13 = ("Hardmax", "LogSoftmax", "Softmax")


def check_opset(version: object) -> None:
    """Refuse an ``opset_version`` that no model can be converted to."""
    if not isinstance(version, int) or not OLDEST_OPSET <= version <= max_opset():
        raise Error(f"the opset must be from {OLDEST_OPSET} to {max_opset()}, not {version!r}")


def expand_newer_operators(fitting: Fitting, version: int) -> None:
    """Replace the operators that this opset lacks by their definitions, and expand all calls."""
    if opset_version(fitting.model.opset_imports) == version:
        return
    expand_calls(fitting.model)
    while newer := [n for n in _standard(fitting) if not find_schema("", n.op_type, version)]:
        fitting.rewrite(newer, functools.partial(_expand_definition, version))


def convert_opset(fitting: Fitting, version: int) -> None:
    """Write each node at this opset, and refuse one that has no form there."""
    model = fitting.model
    if opset_version(model.opset_imports) == version:
        return
    if version < _SHAPE_SLICES_SINCE:
        sliced = [n for n in _standard(fitting) if n.op_type == "Shape" and n.attributes]
        fitting.rewrite(sliced, _slice_shape)
    fitting.rewrite(_standard(fitting), functools.partial(_convert, version))
    model.opset_imports.pop("ai.onnx", None)
    model.opset_imports[""] = version
    fitting.remove_unused()
    drop_unused_imports(model)


def _standard(fitting: Fitting) -> list[ir.Node]:
    return list(filter(is_standard, all_nodes(fitting.model.graph)))


def _expand_definition(version: int, proofs: Proofs, node: ir.Node) -> None:
    """Replace an operator by the function that ONNX defines it as."""
    reason = f"opset {version} has no such operator"
    schema = require(schema_of(node, proofs.opsets), reason)
    require(has_definition(schema) and all(value.name for value in node.outputs), reason)
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    emit, interpreter = Emitter(proofs), Interpreter(proofs.opsets)
    results = emit.compute(
        lambda *x: by_definition(interpreter, schema, x, attributes, len(node.outputs)),
        *node.inputs,
    )
    Fragment(emit, results).replace(node)


def _slice_shape(proofs: Proofs, node: ir.Node) -> None:
    emit, attributes = Emitter(proofs), node.attributes
    start, end = attributes.get_int("start", 0), attributes.get_int("end", TO_THE_END)
    sizes = emit.op("Slice", emit.op("Shape", *operands(node)), [start], [end])
    Fragment(emit, [sizes]).replace(node)


def _convert(version: int, proofs: Proofs, node: ir.Node) -> None:
    """Give the node the inputs and attributes that mean the same at the other opset."""
    reason = f"opset {version} cannot say the same"
    source = require(schema_of(node, proofs.opsets), reason)
    target = require(find_schema("", node.op_type, version), reason)
    if source.since == target.since:
        return
    require(_has_a_form(proofs, node, source, target), reason)
    _check_types(proofs, node, target, version)
    if source.name == "DFT" and target.since < source.since:
        is_irfft = all(node.attributes.get_int(name, 0) for name in ("inverse", "onesided"))
        require(not is_irfft, reason)
        node.attributes["axis"] = ir.AttrInt64("axis", fourier_axis(proofs, node))
        node.resize_inputs(2 if input_of(node, 1) else 1)
        return
    if source.name in _ALONG_ONE_AXIS_SINCE_13 and source.since < 13:
        # It worked on all axes from `axis` on, which is the same if that is the last.
        axis, rank = node.attributes.get_int("axis", 1), proofs.type_of(node.inputs[0]).rank
        require(axis == -1 or axis + 1 == rank, reason)
        node.attributes["axis"] = ir.AttrInt64("axis", -1)
        return
    if source.has_bodies:
        require(source.name != "Scan" or source.since >= 9, reason)
        return
    inputs: list[Any] = [
        _as_numbers(proofs, value)
        if value and source.input(index).name in target.attributes
        else value
        for index, value in enumerate(node.inputs)
    ]
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    _restate(proofs, node, target, inputs, given)
    modes = {
        name: given.pop(name) for name in list(given) if _is_known(name, given, source, target)
    }
    for name, formal in source.attributes.items():
        if name not in target.attributes and given.get(name, ()) == formal.default:
            del given[name]
    inputs, given = require(adapt(source, target, inputs, given), reason)

    emit = Emitter(proofs)
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        if isinstance(value, float):  # A bound of Clip, or the ratio of Dropout.
            dtype = require(proofs.type_of(node.inputs[0]).dtype, reason)
            with np.errstate(over="ignore"):
                value = emit.constant(np.array(value, dtype.numpy()))
        is_value = isinstance(value, ir.Value | None)
        node.replace_input_with(index, value if is_value else emit.value(value))
    insert_before(node, emit)
    node.attributes.clear()
    for name, value in (given | modes).items():
        node.attributes[name] = make_attribute(name, value, target.attributes[name].type)


def _has_a_form(proofs: Proofs, node: ir.Node, source: Schema, target: Schema) -> bool:
    """Whether the node keeps to the limits of the target that only its text states."""
    first, is_older = proofs.type_of(input_of(node, 0)), target.since < source.since
    if source.name == "BatchNormalization" and min(source.since, target.since) < 14:
        return len(node.outputs) == 1  # More meant training, with other statistics.
    if source.name == "Gemm" and is_older and source.since >= 29:
        return first.rank == 2
    if source.name == "Mod" and is_older and source.since >= 28:
        is_integer = first.dtype is not None and first.dtype.is_integer()
        return is_integer or bool(node.attributes.get_int("fmod", 0))
    return not target.native.deprecated


def _as_numbers(proofs: Proofs, value: ir.Value) -> Any:
    """The contents of a value that must become an attribute, or the value if they are not known."""
    tensor = fixed_constant_of(value)
    if tensor is not None:
        return tensor.numpy().tolist()
    numbers = constants(proofs.type_of(value).data)
    return value if numbers is None or proofs.type_of(value).rank != 1 else list(numbers)


def _is_known(name: str, given: dict[str, Any], source: Schema, target: Schema) -> bool:
    """Whether an attribute is a mode that the target knows. Only a schema's text lists modes."""
    if not isinstance(mode := given[name], str) or name not in target.attributes:
        return False
    texts = (schema.native.attributes[name].description for schema in (source, target))
    in_source, in_target = (re.search(rf"\b{re.escape(mode)}\b", text) for text in texts)
    return bool(in_target or not in_source)


def _restate(
    proofs: Proofs, node: ir.Node, target: Schema, inputs: list[Any], given: dict[str, Any]
) -> None:
    """Say without a newer attribute what is proved to need none."""
    missing = given.keys() - target.attributes.keys()
    if "allowzero" in missing:
        shape = proofs.shape_of(node.outputs[0])
        if shape is not None and all(proofs.inferencer.less_equal(1, size) for size in shape):
            del given["allowzero"]
    if "noop_with_empty_axes" in missing and isinstance(inputs[-1], list) and inputs[-1]:
        del given["noop_with_empty_axes"]
    if "num_outputs" in missing:
        sizes = [proofs.required_shape(value)[given.get("axis", 0)] for value in node.outputs]
        if all(isinstance(size, int) for size in sizes):
            inputs[1:] = [sizes]
        if len(inputs) > 1 or len(set(sizes)) == 1:
            del given["num_outputs"]
    elif "num_outputs" in target.attributes and not input_of(node, 1) and "split" not in given:
        given["num_outputs"] = len(node.outputs)


def _check_types(proofs: Proofs, node: ir.Node, target: Schema, version: int) -> None:
    places = [(target.output(index), value) for index, value in enumerate(node.outputs)]
    if target.inputs:
        count = len(node.inputs) if target.variadic else len(target.inputs)
        places += [(target.input(k), value) for k, value in enumerate(node.inputs[:count]) if value]
    for formal, value in places:
        known = proofs.inferencer.type_of(value)
        if isinstance(known, TensorType):
            fits = known.dtype is None or known.dtype in formal.dtypes
        else:
            kind = "seq(" if isinstance(known, SequenceType) else "optional("
            fits = any(text.startswith(kind) for text in formal.types)
        require(fits, f"at opset {version} it does not take {known}")
