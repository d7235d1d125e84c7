"""Running a part of a Scan's body in onnxruntime while it is being optimised."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import evaluate
from onnxscript_ext.errors import Declined, Error, require
from onnxscript_ext.graphs.constants import fixed_constant_of
from onnxscript_ext.graphs.dataflow import needed
from onnxscript_ext.graphs.loops import StateValue
from onnxscript_ext.graphs.models import to_proto
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.precision import widen, widened
from onnxscript_ext.graphs.tensors import is_readable
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.optimizer.schedule.steps import Steps
from onnxscript_ext.runtime.sessions import Session
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.transforms.emitter import Emitter, scan_of
from onnxscript_ext.workarounds.driver import with_right_kernels

MAX_ELEMENTS = 2**22
_IR_VERSION = 10
_WIDENING = ir.DataType.FLOAT, ir.DataType.DOUBLE


class Trial:
    """A small model of its own, whose inputs are given as arrays."""

    def __init__(self, proofs: Proofs) -> None:
        self.emit = Emitter(proofs)
        self._feeds: dict[ir.Value, np.ndarray] = {}

    def given(self, array: np.ndarray, type_: TensorType | None = None) -> ir.Value:
        """An input that holds the array. Its type may have symbols for the array's sizes."""
        dtype = ir.DataType.from_numpy(array.dtype)
        value = ir.Value(name=f"given{len(self._feeds)}", type=ir.TensorType(dtype))
        value.shape = ir.Shape([None] * array.ndim)
        self.emit.proofs.inferencer.types[value] = type_ or TensorType(dtype, array.shape)
        self._feeds[value] = array
        return value

    def results(self, values: Sequence[ir.Value], *, in_float64: bool = False) -> list[np.ndarray]:
        """Run the model, which uses up the trial. Raises ``Declined``."""
        outputs = [self.emit.op("Identity", value) for value in values]
        nodes, opsets = self.emit.keep(outputs), dict(self.emit.proofs.opsets)
        graph = ir.Graph([*self._feeds], outputs, nodes=nodes, opset_imports=opsets, name="trial")
        make_names_unique(graph)
        model = ir.Model(graph, ir_version=_IR_VERSION)
        feeds = {str(value.name): array for value, array in self._feeds.items()}
        if in_float64:
            widen(model, *_WIDENING)
            feeds = {name: widened(array, *_WIDENING) for name, array in feeds.items()}
        try:
            proto = with_right_kernels(to_proto(model))
            return Session(proto, threads=1, optimize=False, keeps_memory=False).run(feeds)
        except Error as error:
            raise Declined(f"it cannot be tried out: {error}") from None


def array_of(proofs: Proofs, value: ir.Value, sizes: Mapping[str, int]) -> np.ndarray:
    """The contents of a constant, or of a shape at these sizes. Raises ``Declined``."""
    found, reason = proofs.type_of(value), f"`{value.name}` is not constant"
    shape = [evaluate(dim, sizes) for dim in proofs.required_shape(value)]
    require(bool(np.prod(shape) <= MAX_ELEMENTS), f"`{value.name}` is too large")
    if (tensor := fixed_constant_of(value)) is not None:
        require(is_readable(tensor), "its weights are in files that were not loaded")
        return tensor.numpy()
    if found.data is not None and found.dtype is not None:
        data = [evaluate(require(item, reason), sizes) for item in found.data]
        return np.array(data, found.dtype.numpy()).reshape(shape)
    node = require(value.producer() if proofs.is_foldable(value) else None, reason)
    return run_node(proofs, node, {v: array_of(proofs, v, sizes) for v in reads(node)})[
        node.outputs.index(value)
    ]


def run_node(
    proofs: Proofs, node: ir.Node, arrays: Mapping[ir.Value, np.ndarray]
) -> list[np.ndarray]:
    """The node's outputs, given all that it reads."""
    trial = Trial(proofs)
    copy = trial.emit.copy(node, {v: trial.given(a, proofs.type_of(v)) for v, a in arrays.items()})
    for output in copy.outputs:
        output.shape = None
    return trial.results(copy.outputs)


def run_steps(
    steps: Steps,
    states: Mapping[ir.Value, np.ndarray],
    stacks: Mapping[ir.Value, np.ndarray],
    outputs: Sequence[ir.Value],
    sizes: Mapping[str, int],
    *,
    in_float64: bool = False,
) -> list[np.ndarray]:
    """Run the body from these states, on these values over time. Gives finals, then outputs."""
    context, trial = steps.context, Trial(steps.context)
    carried: dict[ir.Value, StateValue] = {state.inner: state for state in steps.view.states}
    results = [*(carried[inner].updated for inner in states), *outputs]
    ends = [*states, *stacks]
    nodes = needed(steps.nodes, results, set(ends))
    read = [*(value for node in nodes for value in reads(node)), *results]
    renamed = {
        value: trial.given(array_of(context, value, sizes), context.type_of(value))
        for value in dict.fromkeys(read)
        if value not in steps.varying and value not in stacks
    }

    def step(body: Emitter, *inner: ir.Value) -> list[ir.Value]:
        given = dict(zip(ends, inner, strict=True))
        for node in nodes:
            renamed.update(given)  # A Split may make a given value again.
            body.copy(node, renamed)
        renamed.update(given)
        return [body.op("Identity", renamed[value]) for value in results]

    initial = [trial.given(array, context.type_of(value)) for value, array in states.items()]
    wholes = [trial.given(a, type_over_time(context, v, len(a))) for v, a in stacks.items()]
    return trial.results(scan_of(trial.emit, step, initial, wholes), in_float64=in_float64)


def type_over_time(proofs: Proofs, value: ir.Value, length: int) -> TensorType:
    """The type of so many steps of a value."""
    return TensorType(proofs.type_of(value).dtype, (length, *proofs.required_shape(value)))
