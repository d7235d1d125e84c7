"""Store equal constants once."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.annotations import QUANTIZATION_NOTE
from onnxscript_ext.graphs.tensors import SMALL_BYTES, row_blocks
from onnxscript_ext.simplifier.workspace import Workspace

_SAMPLES = 16


def merge_equal_weights(work: Workspace) -> None:
    """Make the readers of equal constants share one of them.

    Weights are read whole only if their types, shapes and a few elements all agree.
    """
    tensors = {
        value: tensor
        for value in work.root.initializers.values()
        if (tensor := work.tensor_of(value)) is not None
        and not value.is_graph_output()
        and not work.is_named_in_a_note(value)
        and QUANTIZATION_NOTE not in value.meta
    }

    def remembered(probe: Callable[[np.ndarray], bytes]) -> Callable[[ir.Value], Hashable]:
        def key(value: ir.Value) -> Hashable:
            if (value, probe) not in work.probes:
                work.probes[value, probe] = probe(tensors[value].numpy())
            return work.probes[value, probe]

        return key

    groups = _split_groups([list(tensors)], lambda v: (tensors[v].dtype, str(tensors[v].shape)))
    for group in _split_groups(_split_groups(groups, remembered(_sample)), remembered(_digest)):
        kept = min(group, key=lambda value: len(value.name or ""))
        for value in group:
            if value is not kept:
                if tensors[value].nbytes > SMALL_BYTES:
                    work.note("equal-weights", value.name or "", f"same as {kept.name}")
                value.replace_all_uses_with(kept)
                work.drop(value)


def _split_groups(
    groups: Iterable[list[ir.Value]], key: Callable[[ir.Value], Hashable]
) -> list[list[ir.Value]]:
    """Split each group by the key, and keep the parts that have several members."""
    parts = defaultdict(list)
    for number, group in enumerate(groups):
        for value in group:
            parts[number, key(value)].append(value)
    return [part for part in parts.values() if len(part) > 1]


def _sample(array: np.ndarray) -> bytes:
    return array.flat[:: max(1, (array.size - 1) // _SAMPLES)].tobytes()


def _digest(array: np.ndarray) -> bytes:
    digest = hashlib.sha256()
    for block in row_blocks(array):
        digest.update(block)
    return digest.digest()
