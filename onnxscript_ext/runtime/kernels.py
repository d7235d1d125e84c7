"""Running one operator on arrays, as eager mode and constant folding do.

Each call that differs in more than sizes and data gets a model of one node, which is kept loaded.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import onnx
import onnx_ir as ir

from onnxscript_ext.operators.versions import DEFAULT_OPSET
from onnxscript_ext.runtime.sessions import LightSession, RunError

MAX_KERNELS = 512
"""How many models stay loaded. The one that has not run for longest makes way."""

InputKind: TypeAlias = tuple[ir.DataType, int] | bytes | None
"""A tensor's dtype and rank, any other serialized TypeProto, or None if the input is left out."""

Repair: TypeAlias = Callable[[onnx.ModelProto], onnx.ModelProto]
_AttributeKey: TypeAlias = tuple[str, Any] | bytes

_Type = ir.AttributeType
_HASHABLE_ATTRIBUTES = (_Type.INT, _Type.STRING)  # Not floats, since 0.0 == -0.0.
_IR_VERSION = 10


def kernel_for(
    operator: tuple[str, str, int],
    inputs: tuple[InputKind, ...],
    attributes: Sequence[ir.Attr],
    outputs: int,
    repair: Repair,
) -> LightSession:
    """A session that runs the operator, which is given as domain, name and version.

    Its inputs are named by their positions: "0", "1" and so on. ``repair`` rewrites the model
    before it is loaded, to avoid kernels that are wrong. Raises RunError.
    """
    keys = tuple(map(_key, attributes)) if attributes else ()
    return _loaded(operator, inputs, keys, outputs, repair)


def _key(attribute: ir.Attr) -> _AttributeKey:
    """The attribute in a hashable form. The common kinds skip serialization, which is slow."""
    if attribute.type in _HASHABLE_ATTRIBUTES:
        return attribute.name, attribute.value
    if attribute.type == _Type.INTS and attribute.value:
        return attribute.name, tuple(attribute.value)
    return bytes(ir.serde.serialize_attribute(attribute).SerializeToString())


@functools.lru_cache(maxsize=MAX_KERNELS)
def _loaded(
    operator: tuple[str, str, int],
    inputs: tuple[InputKind, ...],
    attributes: tuple[_AttributeKey, ...],
    outputs: int,
    repair: Repair,
) -> LightSession:
    model = functools.partial(_model, operator, inputs, attributes, outputs)
    try:
        return LightSession(repair(model(ranked=False)))
    except RunError:  # An operator that is defined by a function may need the ranks.
        return LightSession(repair(model(ranked=True)))


def _model(
    operator: tuple[str, str, int],
    inputs: tuple[InputKind, ...],
    attributes: tuple[_AttributeKey, ...],
    outputs: int,
    *,
    ranked: bool,
) -> onnx.ModelProto:
    domain, name, version = operator
    declared = [
        onnx.helper.make_value_info(str(index), onnx.TypeProto.FromString(known))
        if isinstance(known, bytes)
        else onnx.helper.make_tensor_value_info(
            str(index), known[0], [None] * known[1] if ranked else None
        )
        for index, known in enumerate(inputs)
        if known is not None
    ]
    names = ["" if known is None else str(index) for index, known in enumerate(inputs)]
    results = [onnx.ValueInfoProto(name=f"result{index}") for index in range(outputs)]
    node = onnx.helper.make_node(name, names, [result.name for result in results], domain=domain)
    node.attribute.extend(
        onnx.AttributeProto.FromString(key)
        if isinstance(key, bytes)
        else onnx.helper.make_attribute(*key)
        for key in attributes
    )
    opsets = {"": DEFAULT_OPSET, domain: version}
    return onnx.helper.make_model(
        onnx.helper.make_graph([node], name, declared, results),
        opset_imports=[onnx.helper.make_opsetid(*item) for item in opsets.items()],
        ir_version=_IR_VERSION,
    )
