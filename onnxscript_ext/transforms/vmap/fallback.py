"""Running any node in a Scan over the samples.

A Scan can only stack tensors of one shape. Any other result is `Deferred`: it is computed in the
Scan of the node that reads it. So ``x[x > 0].sum()`` works, although its middle is ragged.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext.control.conditions import choose
from onnxscript_ext.control.interpreting.interpreter import Bindings, NodeCall
from onnxscript_ext.control.interpreting.splicing import NodeCopier
from onnxscript_ext.control.stand_ins import no_rows
from onnxscript_ext.dims.algebra import symbols_of
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs import walk
from onnxscript_ext.graphs.loops import scan_attributes
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import TensorType, symbols_in
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operands import settle_dtype
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.rows import row_type
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.vmap.values import (
    LOOP_INPUTS,
    Deferred,
    Mapped,
    OpenBody,
    PaddedStack,
    emit,
    sample_numbers,
    varies,
)

_SIZING_INPUTS = {
    name: positions
    for names, positions in {
        "BlackmanWindow ConstantOfShape HammingWindow HannWindow ImageDecoder NonZero": (0,),
        "StringNormalizer StringSplit Unique": (0,),
        "AffineGrid CenterCropPad Compress Expand OneHot Reshape SequenceAt SequenceErase": (1,),
        "Split SplitToSequence Squeeze Tile TopK Unsqueeze Upsample": (1,),
        "MaxUnpool SequenceInsert": (2,),
        "Col2Im DFT": (1, 2),
        "Pad STFT": (1, 3),
        "MelWeightMatrix NonMaxSuppression Range": range(5),
        "Resize Slice": range(1, 5),
    }.items()
    for name in names.split()
}
"""The inputs whose elements, and not just their shapes, decide the shape of a result."""


def run_unchanged(call: NodeCall) -> Sequence[Any]:
    """Carry out a node on plain tensors. Its bodies may do what a script's may not."""
    node = call.node
    if not walk.has_body(node) and all(value.name != "" for value in node.outputs):
        return call.run()
    interpreter = call.interpreter.with_hook(run_unchanged)
    copier = NodeCopier(current_tracer(), "the mapped function")
    return copier.node(NodeCall(node, call.inputs, interpreter, call.bindings))


def is_random(node: ir.Node, proofs: Proofs) -> bool:
    """Whether the node may draw random numbers, which each sample must do for itself."""
    if walk.has_body(node):
        return any(is_random(inner, proofs) for body in walk.bodies(node) for inner in body)
    return walk.is_standard(node) and not proofs.is_pure(node)


class PerSample:
    """A node that may run sample by sample, together with the deferred nodes that it needs."""

    def __init__(self, call: NodeCall, proofs: Proofs) -> None:
        self._call, self._proofs = call, proofs
        self._calls: dict[ir.Node, NodeCall] = {}
        self._given: dict[ir.Value, Any] = {}
        self._add(call)

    def _add(self, call: NodeCall) -> None:
        for value in walk.reads(call.node):
            held = call.bindings[value]
            if not isinstance(held, Deferred):
                self._given[value] = held
            elif held.call.node not in self._calls:
                self._add(held.call)
        self._calls[call.node] = call

    def is_even(self, value: ir.Value) -> bool:
        """Whether inference proves that a tensor has one shape for all samples."""
        shared = self._proofs.symbols(v for v, held in self._given.items() if not varies(held))
        even = (v for v, held in self._given.items() if not isinstance(held, PaddedStack))
        shared.update(*(symbols_in(self._proofs.inferencer.type_of(v)) for v in even))
        shape = self._proofs.known_shape(value)
        return shape is not None and all(symbols_of(size) <= shared for size in shape)

    def run(self, count: Tensor) -> list[Any]:
        """The node's outputs: mapped where they can be stacked, and else deferred."""
        call, cause = self._call, self._cause()
        outputs = [value for value in call.node.outputs if value.name != ""]
        even = [v for v in outputs if self.is_even(v) or (cause is None and self._is_tensor(v))]
        if len(even) < len(outputs) and is_random(call.node, self._proofs):
            raise call.refusal(
                "`vmap` cannot draw random numbers where sizes depend on the sample",
                "Draw them in a fixed shape first, and then take those that are needed.",
            )
        stacks = dict(zip(even, self._scan(even, count) if even else (), strict=True))
        deferred = Deferred(call, cause)
        return [Mapped(stacks[v]) if v in stacks else deferred for v in call.node.outputs]

    def _is_tensor(self, value: ir.Value) -> bool:
        return isinstance(self._proofs.inferencer.type_of(value), TensorType)

    def _cause(self) -> NodeCall | None:
        """The first node whose sizes may depend on the sample."""
        call, node = self._call, self._call.node
        for held in (call.bindings[value] for value in walk.reads(node)):
            if isinstance(held, Deferred) and held.cause is not None:
                return held.cause
        if walk.has_body(node) or node.domain not in ("", "ai.onnx", "ai.onnx.ml"):
            return call
        is_reduction = node.op_type.startswith("Reduce")
        sizing = (1,) if is_reduction else _SIZING_INPUTS.get(node.op_type, ())
        return call if any(varies(v) for k, v in enumerate(call.inputs) if k in sizing) else None

    def _scan(self, wanted: list[ir.Value], count: Tensor) -> Sequence[Tensor]:
        mapped = {v: held.tensor for v, held in self._given.items() if isinstance(held, Mapped)}
        sources = list(mapped.values()) or [sample_numbers(count)]

        def scan() -> list[Tensor]:
            body = OpenBody("body", [("sample", row_type(source)) for source in sources])
            own = body.run(self._one_sample, dict(zip(mapped, body.inputs, strict=False)))
            attributes = scan_attributes([(0, False)] * len(sources), [])
            stacks.extend(
                emit("Scan", sources, [body.close([own[v] for v in wanted]), *attributes])
            )
            return stacks

        def loop() -> list[Tensor]:
            body = OpenBody("body", LOOP_INPUTS)
            number, going = body.inputs
            rows = {value: body.run(apply, "Gather", t, number) for value, t in mapped.items()}
            own = body.run(self._one_sample, rows)
            attribute = body.close([going, *(own[value] for value in wanted)])
            return emit("Loop", [apply("Squeeze", count), settle_dtype(True)], [attribute])

        stacks: list[Tensor] = []
        if any(self._proofs.shape_of(value) is None for value in wanted):
            return loop()  # onnxruntime's Scan must know the rank of what it stacks.
        tracer = current_tracer()
        try:
            guarded: Sequence[Tensor] = choose(
                size_of(sources[0], 0) > 0,
                scan,
                lambda: [no_rows(tracer, stack) for stack in stacks or scan()],
                roots=(None,),
            )
        except Refusal:
            if all(stack.dims is not None for stack in stacks):
                raise
            return loop()  # Here, inference knows less than it did for one sample.
        return guarded

    def _one_sample(self, rows: Bindings) -> Bindings:
        own = {**self._given, **rows}
        for node, call in self._calls.items():
            inputs = [None if value is None else own[value] for value in node.inputs]
            results = run_unchanged(NodeCall(node, inputs, call.interpreter, own))
            own.update(zip(node.outputs, results, strict=True))
        return own
