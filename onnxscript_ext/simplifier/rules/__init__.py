"""The local rewrites, in the order in which they are tried on a node."""

from __future__ import annotations

from onnxscript_ext.simplifier.rules import (
    borrowed,
    chains,
    control,
    convolution,
    folding,
    formulas,
    gemm,
    no_ops,
    parts,
    sizes,
)

CLEAN_UPS = (
    *no_ops.RULES,
    *folding.RULES,
    *control.RULES,
    *parts.RULES,
    *chains.RULES,
    *sizes.RULES,
    *borrowed.RULES,
    *formulas.RULES,
)
FUSIONS = (*convolution.RULES, *gemm.RULES)
