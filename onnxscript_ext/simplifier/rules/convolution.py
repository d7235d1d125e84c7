"""A scale or shift for each channel goes into the weights of the Conv or Gemm beside it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.producers import input_of
from onnxscript_ext.graphs.tensors import derive
from onnxscript_ext.simplifier.evaluation import FLOATS
from onnxscript_ext.simplifier.rules.folding import fits
from onnxscript_ext.simplifier.rules.no_ops import adds_no_size
from onnxscript_ext.simplifier.sweep import Replacement, Rule
from onnxscript_ext.simplifier.workspace import Workspace

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_NEGLIGIBLE = 1e-19  # Training leaves such weights in dead channels. They may underflow.

ScaleAndShift = tuple[np.ndarray | None, np.ndarray]
"""``y * scale + shift``, by channel. A scale of None is 1."""


def _batch_normalization(node: ir.Node, work: Workspace) -> Replacement:
    layer = work.feeder_of(node, 0, *_CONVOLUTIONS, "Gemm")
    is_training = len(node.outputs) > 1 or bool(node.attributes.get_int("training_mode"))
    if layer is None or is_training or node.attributes.get_int("spatial") == 0:
        return None
    # From opset 29 a Gemm takes any rank, and then its last axis is not that of the channels.
    if layer.op_type == "Gemm" and work.type_of(layer.outputs[0]).rank != 2:
        return None
    channels = _channels(layer, work)
    tensors = [work.tensor_of(value) for value in node.inputs[1:]]
    if any(tensor is None or tuple(tensor.shape) != (channels,) for tensor in tensors):
        return None

    def affine() -> ScaleAndShift:
        gain, bias, mean, variance = (_numbers(tensor) for tensor in tensors)
        scale = gain / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
        return scale, bias - mean * scale

    return _absorb(node, layer, affine, work)


def _arithmetic(node: ir.Node, work: Workspace) -> Replacement:
    for place in (0, 1) if node.op_type in ("Add", "Mul") else (0,):
        layer = work.feeder_of(node, place, *_CONVOLUTIONS)
        tensor = work.tensor_of(node.inputs[1 - place])
        if layer is not None and tensor is not None:
            break
    else:
        return None
    rank, channels = work.type_of(layer.inputs[1]).rank, _channels(layer, work)
    if rank is None or channels is None or not _is_by_channel(tensor, rank, channels):
        return None

    def affine() -> ScaleAndShift:
        numbers = np.broadcast_to(_numbers(tensor).ravel(), channels)
        if node.op_type in ("Add", "Sub"):
            return None, numbers if node.op_type == "Add" else -numbers
        return numbers if node.op_type == "Mul" else 1 / numbers, np.zeros(channels)

    return _absorb(node, layer, affine, work)


def _scaled_input(node: ir.Node, work: Workspace) -> Replacement:
    """Move a scale before a Conv into its weights.

    A shift cannot go in, because it would not apply to the padding.
    """
    product, weights = work.feeder_of(node, 0, "Mul", "Div"), work.tensor_of(node.inputs[1])
    if product is None or weights is None or (channels := _channels(node, work)) is None:
        return None
    source, factor = product.inputs
    if product.op_type == "Mul" and work.tensor_of(factor) is None:
        source, factor = factor, source
    shape, groups = tuple(weights.shape.numpy()), node.attributes.get_int("group", 1)
    tensor = work.tensor_of(factor)
    if tensor is None or not _is_by_channel(tensor, len(shape), shape[1] * groups):
        return None
    if not adds_no_size(factor, source, work) or work.producer_of(source, "DequantizeLinear"):
        return None
    if _ends_gelu(source, work):
        work.decline("fuse-into-weights", product, "onnxruntime needs it to recognise a GELU")
        return None
    # In float16 a scale such as 1/255 would push the weights to where they have few digits.
    if weights.dtype == ir.DataType.FLOAT16 or not fits(
        weights.nbytes, node.inputs[1:2], {node}, work
    ):
        return None
    with np.errstate(all="ignore"):
        scale = _numbers(tensor).ravel() ** (1 if product.op_type == "Mul" else -1)
    rows = np.broadcast_to(scale, shape[1] * groups).reshape(groups, -1)
    factors = rows.repeat(channels // groups, axis=0).reshape(shape[:2] + (1,) * len(shape[2:]))
    try:
        scaled = work.constant(derive(lambda array: _scaled(array, factors), [weights]))
    except FloatingPointError:
        return None
    return [work.emit("Conv", [source, scaled, *node.inputs[2:]], **node.attributes)]


def _ends_gelu(value: ir.Value | None, work: Workspace) -> bool:
    """Whether the value may be ``x * (1 + Erf(...))``, or that with Tanh, as in a GELU.

    onnxruntime runs a GELU as one operator, which is worth more than saving its last ``* 0.5``.
    """
    values = [value]
    for op_types in (("Mul",), ("Add",), ("Erf", "Tanh")):
        nodes = filter(None, (work.producer_of(each, *op_types) for each in values))
        values = [operand for node in nodes for operand in node.inputs]
    return bool(values)


def _is_by_channel(tensor: ir.TensorProtocol, rank: int, channels: int) -> bool:
    """Whether the tensor broadcasts as one number, or as one for each channel."""
    sizes = (*(1,) * rank, *tensor.shape.numpy())[-rank:]
    return len(tensor.shape) <= rank and sizes[1] in (1, channels) and tensor.size == sizes[1]


def _numbers(tensor: ir.TensorProtocol | None) -> np.ndarray:
    return np.zeros(()) if tensor is None else tensor.numpy().astype(np.float64)


def _channels(layer: ir.Node, work: Workspace) -> int | None:
    """How many channels the layer makes, if its weights are constant floats."""
    weights = work.tensor_of(layer.inputs[1])
    if weights is None or weights.dtype not in FLOATS or weights.size == 0:
        return None
    shape, groups = weights.shape.numpy(), layer.attributes.get_int("group", 1)
    if layer.op_type == "Gemm":
        return shape[not layer.attributes.get_int("transB", 0)] if len(shape) == 2 else None
    if len(shape) < 3 or groups < 1 or shape[0] % groups:
        return None
    return shape[0] if layer.op_type == "Conv" else shape[1] * groups


def _spread(scale: np.ndarray, layer: ir.Node, shape: tuple[int, ...]) -> np.ndarray:
    """The scales, laid out to multiply the layer's weights."""
    if layer.op_type == "Gemm":
        return scale[:, None] if layer.attributes.get_int("transB", 0) else scale
    if layer.op_type == "ConvTranspose":  # Its weights are [inputs, outputs of a group, ...].
        groups = layer.attributes.get_int("group", 1)
        scale = np.repeat(scale.reshape(groups, -1), shape[0] // groups, axis=0)
    return scale.reshape(scale.shape + (1,) * (len(shape) - scale.ndim))


def _absorb(
    node: ir.Node, layer: ir.Node, affine: Callable[[], ScaleAndShift], work: Workspace
) -> Replacement:
    weight_value, bias_value = layer.inputs[1], input_of(layer, 2)
    weights, bias = work.tensor_of(weight_value), work.tensor_of(bias_value)
    if weights is None or (bias is None and bias_value is not None):
        return None
    if bias is not None and tuple(bias.shape) != (_channels(layer, work),):
        return None
    dtype = weights.dtype.numpy()
    with np.errstate(all="ignore"):
        scale, shift = affine()
        beta = layer.attributes.get_float("beta", 1.0)
        old_bias = _numbers(bias) * beta if beta else np.zeros(())  # Even an infinite one.
        exact_bias = old_bias * (1 if scale is None else scale) + shift
        new_bias = exact_bias.astype(dtype)
    needs_bias = bool(new_bias.any()) or layer.op_type == "Gemm"
    added = new_bias.nbytes * needs_bias + weights.nbytes * (scale is not None)
    replaced = [*node.inputs, bias_value, None if scale is None else weight_value]
    if not fits(added, replaced, {node, layer}, work):
        work.decline("fuse-into-weights", node, "it would take a second copy of shared weights")
        return None

    new_weights = None
    try:
        _check_range(new_bias, (new_bias != exact_bias) & (np.abs(exact_bias) > _NEGLIGIBLE))
        if scale is not None:
            factors = _spread(scale, layer, tuple(weights.shape.numpy()))
            new_weights = derive(lambda array: _scaled(array, factors), [weights])
    except FloatingPointError:
        work.decline("fuse-into-weights", node, "the new weights would overflow or underflow")
        return None
    inputs = [layer.inputs[0], weight_value]
    if new_weights is not None:
        inputs[1] = work.constant(new_weights)
    if needs_bias:
        inputs.append(work.constant(new_bias))
    attributes = {name: a for name, a in layer.attributes.items() if name != "beta"}
    return [work.emit(layer.op_type, inputs, **attributes)]


def _scaled(weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
    scaled = np.empty_like(weights)
    with np.errstate(all="ignore"):
        np.multiply(weights, factors, out=scaled, casting="same_kind")
    shrinks = (factors != 0) & (np.abs(factors) < 1)
    _check_range(scaled, shrinks & (np.abs(weights) > weights.dtype.type(_NEGLIGIBLE)))
    return scaled


def _check_range(numbers: np.ndarray, must_be_normal: np.ndarray) -> None:
    """Raise FloatingPointError for a number that is not finite, or too small to keep its digits."""
    underflows = must_be_normal & (np.abs(numbers) < np.finfo(numbers.dtype).tiny)
    if underflows.any() or not np.isfinite(numbers).all():
        raise FloatingPointError


RULES = (
    Rule("fuse-into-weights", ("BatchNormalization",), _batch_normalization),
    Rule("fuse-into-weights", ("Add", "Div", "Mul", "Sub"), _arithmetic),
    Rule("fuse-into-weights", ("Conv",), _scaled_input),
)
