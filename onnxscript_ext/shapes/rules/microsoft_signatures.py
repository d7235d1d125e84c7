"""What the rules for onnxruntime's own operators know of.

These operators gain attributes and inputs without a new version, and some of those change a shape.
"""

from __future__ import annotations

import onnx_ir as ir

SIGNATURES = {
    "Attention": (
        7,
        "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
        "rotary_embedding_dim scale unidirectional",
    ),
    "BiasAdd": (3, ""),
    "BiasGelu": (2, ""),
    "BiasSoftmax": (2, "axis is_inner_broadcast"),
    "BiasSplitGelu": (2, ""),
    "DequantizeLinear": (3, "axis"),
    "DynamicQuantizeLSTM": (
        12,
        "activation_alpha activation_beta activations clip direction hidden_size input_forget",
    ),
    "DynamicQuantizeMatMul": (5, ""),
    "EmbedLayerNormalization": (9, "epsilon mask_index_type"),
    "FastGelu": (2, ""),
    "FusedConv": (
        4,
        "activation activation_params auto_pad dilations group kernel_shape pads strides",
    ),
    "FusedGemm": (
        3,
        "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
    ),
    "FusedMatMul": (2, "alpha transA transB transBatchA transBatchB"),
    "GatherBlockQuantized": (4, "bits block_size gather_axis quantize_axis"),
    "Gelu": (1, ""),
    "GemmFastGelu": (3, ""),
    "GroupNorm": (3, "activation channels_last epsilon groups"),
    "GroupQueryAttention": (
        17,
        "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
        "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output "
        "rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type",
    ),
    "MatMulBnb4": (3, "K N block_size quant_type training_mode transB"),
    "MatMulInteger16": (2, ""),
    "MatMulIntegerToFloat": (7, ""),
    "MatMulNBits": (6, "K N accuracy_level bits block_size weight_prepacked"),
    "MoE": (
        8,
        "activation_alpha activation_beta activation_type k normalize_routing_weights "
        "swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer",
    ),
    "MultiHeadAttention": (10, "mask_filter_value num_heads scale unidirectional"),
    "NhwcMaxPool": (1, "auto_pad ceil_mode dilations kernel_shape pads strides"),
    "QAttention": (
        9,
        "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
    ),
    "QEmbedLayerNormalization": (18, "epsilon"),
    "QGemm": (9, "alpha transA transB"),
    "QLinearAdd": (8, ""),
    "QLinearAveragePool": (
        5,
        "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
    ),
    "QLinearConcat": (3, "axis"),
    "QLinearConv": (9, "auto_pad channels_last dilations group kernel_shape pads strides"),
    "QLinearGlobalAveragePool": (5, "channels_last"),
    "QLinearLeakyRelu": (5, "alpha"),
    "QLinearMul": (8, ""),
    "QLinearSigmoid": (5, ""),
    "QLinearSoftmax": (5, "axis opset"),
    "QLinearWhere": (9, ""),
    "QMoE": (
        21,
        "accuracy_level activation_alpha activation_beta activation_type block_size "
        "expert_weight_bits fc1_expert_weight_bits fc2_expert_weight_bits "
        "fc3_expert_weight_bits k normalize_routing_weights quant_type swiglu_fusion "
        "swiglu_limit swiglu_limit_after_activation use_sparse_mixer weights_prepacked",
    ),
    "QuantizeLinear": (3, "axis"),
    "QuickGelu": (1, "alpha"),
    "RotaryEmbedding": (4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale"),
    "SkipLayerNormalization": (5, "epsilon"),
    "SkipSimplifiedLayerNormalization": (4, "epsilon"),
}
"""The number of inputs and the names of the attributes of each, as of onnxruntime 1.32."""

_VARIADIC = ("QLinearConcat",)


def unknown_part(node: ir.Node) -> str | None:
    """The first attribute or input of the node that its rule has not heard of, in words."""
    inputs, attributes = SIGNATURES[node.op_type]
    parts = [f"attribute {name!r}" for name in node.attributes if name not in attributes.split()]
    if node.op_type not in _VARIADIC:
        parts += [f"input {k}" for k, value in enumerate(node.inputs) if k >= inputs and value]
    return next(iter(parts), None)
