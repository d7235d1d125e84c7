"""The marks under `vmap`. They stay marks, as a gradient may be taken of the whole batch."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from onnxscript_ext.control.interpreting.interpreter import NodeCall
from onnxscript_ext.tensors.rows import row_type
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad.custom import DOMAIN, CustomRule, rule_of, stopped, with_rule
from onnxscript_ext.transforms.grad.halves import Halves
from onnxscript_ext.transforms.vmap.batcher import OWN_RULES
from onnxscript_ext.transforms.vmap.mapping import map_samples
from onnxscript_ext.transforms.vmap.values import Mapped, stacked


def _stop_gradient(call: NodeCall, count: Tensor) -> list[Any]:
    return [Mapped(stopped(call.inputs[0].tensor))]


def _custom_vjp(call: NodeCall, count: Tensor) -> list[Any]:
    inputs = [stacked(value, count) for value in call.inputs]
    custom = functools.partial(_for_all_samples, rule_of(call))
    return list(map(Mapped, with_rule(custom, len(call.node.outputs), inputs)))


def _for_all_samples(custom: CustomRule, arguments: Sequence[Tensor]) -> Any:
    def one_sample(rows: list[Tensor]) -> Any:
        results, pullback = custom(rows)
        return results, results, pullback

    halves = Halves(one_sample, list(map(row_type, arguments)))

    def forward(rows: list[Tensor]) -> Any:
        return halves.forward(rows, halves.residuals)

    def backward(cotangents: list[Tensor], residuals: list[Tensor]) -> Any:
        return halves.backward(cotangents, dict(zip(halves.residuals, residuals, strict=True)))

    results, saved = map_samples(forward, [list(arguments)], {})
    return results, lambda cotangents: map_samples(backward, [cotangents, saved], {})


OWN_RULES[DOMAIN, "StopGradient"] = _stop_gradient
OWN_RULES[DOMAIN, "CustomVjp"] = _custom_vjp
