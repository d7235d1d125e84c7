"""Other ways in which a model could rightly round: with noise, and in wider floats."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.names import make_names_unique, name_of
from onnxscript_ext.graphs.precision import attributes_naming, widen, widened
from onnxscript_ext.graphs.tensors import tensor_slots
from onnxscript_ext.graphs.walk import all_nodes, is_standard
from onnxscript_ext.shapes.inferencer import attempt_model
from onnxscript_ext.verifier.differences import Tolerance
from onnxscript_ext.verifier.divergence import StepResult
from onnxscript_ext.verifier.sessions import Feeds, session_of
from onnxscript_ext.verifier.traces import Trace, flattened, name

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
_SAMPLES = 4
_TRUSTED_ERROR = 0.02  # As a share of the largest element.
_REACH = 16.0  # A few samples of noise can all fall well short of a real error of the same size.
_ROUNDING = """
    Add Sub Mul Div Pow Sum Mean Reciprocal Sqrt Exp Log Erf Sin Cos Tan Tanh Sigmoid Softplus Gelu
    MatMul Gemm Einsum Conv ConvTranspose Det DFT CumSum ReduceSum ReduceMean ReduceProd ReduceL2
    ReduceSumSquare ReduceLogSumExp Softmax LogSoftmax AveragePool GlobalAveragePool RNN GRU LSTM
    BatchNormalization InstanceNormalization LayerNormalization RMSNormalization Attention
""".split()  # noqa: SIM905


class Noise:
    """Runs of a model in which the operands of arithmetic are off in their last two bits."""

    def __init__(self, model: ir.Model, feeds: Feeds, tolerance: Tolerance) -> None:
        self._plain, self._model, self._feeds = model, _with_noise(model), feeds
        self._tolerance = dataclasses.replace(tolerance, reach=_REACH)

    def explains_outputs(
        self, wanted: dict[int, Any], actual: Sequence[Any], seconds: float
    ) -> bool:
        """Whether noise moves the outputs at these positions about as far as ``actual`` is off."""
        with session_of(self._plain) as session:
            plain = session.run(self._feeds, seconds=seconds)
        with session_of(self._model) as session:
            samples = [session.run(self._feeds, seconds=seconds) for _ in range(_SAMPLES)]
        return all(
            self._tolerance.allows(
                want, actual[k], [_shifted_by_noise(want, plain[k], s[k]) for s in samples]
            )
            for k, want in wanted.items()
        )

    def explains_step(self, result: StepResult) -> bool:
        """Whether noise moves the result of one step of a loop about as far as it is off.

        The end of the loop would not tell, because by then noise and a fault may have grown alike.
        """
        samples = []
        for _ in range(_SAMPLES):
            trace = Trace.of(self._model, self._feeds)
            for loop, number in result.path:
                twin = next(node for node in trace.graph if name_of(node) == name_of(loop))
                step = next(itertools.islice(trace.steps(twin), number, None), None)
                if step is None:
                    return True  # Noise even changes how often the loop runs.
                trace = step
            samples.append(trace.computed.get(name(result.value)))
        return any(self._tolerance.allows(result.want, got, samples) for got in result.candidates)


def _shifted_by_noise(want: Any, plain: Any, noisy: Any) -> Any:
    """Shift ``want`` by as much as noise shifts the model's result.

    ``want`` may come from eager mode, and so need not be the model's own result.
    """
    if Tolerance(0, 0).allows(want, plain):
        return noisy
    values = want, plain, noisy
    if not all(isinstance(v, np.ndarray) and v.shape == want.shape for v in values):
        return want
    if want.dtype.kind != "f":
        return want
    with np.errstate(all="ignore"):
        return np.asarray(want + (noisy.astype(np.float64) - plain))


def _with_noise(model: ir.Model) -> ir.Model:
    model = flattened(model)
    inferencer, _ = attempt_model(model)
    for node in list(all_nodes(model.graph)):
        count = 2 if node.op_type in ("Add", "Sub") else 1
        for index, operand in enumerate(node.inputs[: count * is_standard(node, *_ROUNDING)]):
            dtype = operand and inferencer.tensor_of(operand).dtype
            if operand and dtype in (_HALF, _FLOAT, ir.DataType.DOUBLE):
                assert node.graph is not None and dtype is not None
                node.graph.insert_before(node, added := _perturbed(operand, dtype))
                node.replace_input_with(index, added[-1].outputs[0])
    make_names_unique(model.graph)
    return model


def _perturbed(value: ir.Value, dtype: ir.DataType) -> list[ir.Node]:
    """Make the nodes that multiply the value by a random factor that is nearly 1."""
    size = 2 * float(np.finfo(dtype.numpy()).eps)
    nodes: list[ir.Node] = []

    def add(operator: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        nodes.append(ir.node(operator, inputs, attributes, outputs=[ir.Value(name=" noise")]))
        return nodes[-1].outputs[0]

    noise = add("RandomUniformLike", value, dtype=int(_FLOAT), low=-size, high=size)
    one = add("Constant", value=ir.tensor(np.ones((), dtype.numpy())))
    add("Mul", value, add("Add", one, add("Cast", noise, to=int(dtype))))
    return nodes


def has_float16(model: ir.Model) -> bool:
    """Whether the `flattened` model takes, holds or casts to float16."""
    return (
        any(value.dtype == _HALF for value in model.graph.inputs)
        or any(tensor.dtype == _HALF for tensor, _ in tensor_slots(model))
        or any(attributes_naming(node, _HALF) for node in all_nodes(model.graph))
    )


def run_wide(model: ir.Model, feeds: Feeds, seconds: float) -> list[Any]:
    """The outputs if nothing is rounded to float16, as onnxruntime may do between any operators."""
    return _run_widened(model, feeds, seconds, _HALF, _FLOAT)


def run_in_float64(model: ir.Model, feeds: Feeds, seconds: float) -> list[Any]:
    """The outputs if the model computes in float64 wherever it has float32."""
    return _run_widened(model, feeds, seconds, _FLOAT, ir.DataType.DOUBLE)


def _run_widened(model: ir.Model, feeds: Feeds, seconds: float, *types: ir.DataType) -> list[Any]:
    model = flattened(model)
    widen(model, *types)
    with session_of(model) as session:
        return session.run({k: widened(v, *types) for k, v in feeds.items()}, seconds=seconds)


def accuracy_loss(want: Any, got: Any, exact: Any) -> float:
    """How many times as far from the float64 result ``got`` lies as ``want`` does.

    It is infinite where that says nothing: for other values than float32 tensors, and if ``want``
    is itself so far off, as in a chaotic model, that a fault could hide in the difference.
    """
    if not all(isinstance(v, np.ndarray) and v.shape == want.shape for v in (want, got, exact)):
        return math.inf
    finite = np.isfinite(want) if want.dtype == got.dtype == np.float32 else None
    if finite is None or not np.array_equal(want[~finite], got[~finite], equal_nan=True):
        return math.inf
    before, after, size = (np.abs(v - exact)[finite].max(initial=0) for v in (want, got, 0))
    return float(after / before) if 0 < before <= _TRUSTED_ERROR * size else math.inf
