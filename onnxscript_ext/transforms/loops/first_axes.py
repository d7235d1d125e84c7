"""Making a Scan read and stack along first axes."""

from __future__ import annotations

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.loops import LoopView, ScannedInput, StackedOutput
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.loops.requirements import required_view


def along_first_axes(proofs: Proofs, view: LoopView) -> LoopView:
    """Spell out the Transposes that a Scan along other axes does itself.

    Those between two layers then cancel, and onnxruntime no longer crashes on an empty batch.
    """
    parts: list[ScannedInput | StackedOutput] = [*view.scanned, *view.stacked]
    moving = [part.outer for part in parts if part.axis]
    if not moving:
        return view
    require(all(map(proofs.known_shape, moving)), "the rank of what it scans or stacks is unknown")
    emit = Emitter(proofs)
    moved = [emit.move_axis(part.outer, part.axis, 0) for part in view.scanned]
    scan = emit.copy(view.node, {})
    for index, value in enumerate(moved, len(view.states)):
        scan.replace_input_with(index, value)
    for name in ("scan_input_axes", "scan_output_axes"):
        scan.attributes.pop(name, None)
    for value in scan.outputs:
        value.shape = None
    proofs.inferencer.infer_node(scan)
    finals, stacks = scan.outputs[: len(view.states)], scan.outputs[len(view.states) :]
    stacks = [emit.move_axis(v, 0, part.axis) for v, part in zip(stacks, view.stacked, strict=True)]
    Fragment(emit, [*finals, *stacks]).replace(view.node)
    return required_view(scan)
