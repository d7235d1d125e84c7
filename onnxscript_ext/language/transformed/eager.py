"""Transforms in eager mode: each call runs a whole model, which is kept for the next."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.builder.finish import finish_model
from onnxscript_ext.builder.large_arrays import LargeArrays
from onnxscript_ext.builder.weights import Array
from onnxscript_ext.control.apart import convert_apart
from onnxscript_ext.effects.aliases import ByIdentity
from onnxscript_ext.effects.snapshots import Snapshot
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.collector import collector_paused
from onnxscript_ext.graphs.models import to_proto
from onnxscript_ext.language.interop.onnxscript import opset_near
from onnxscript_ext.operators.versions import DEFAULT_OPSET
from onnxscript_ext.runtime.sessions import RunError, Session
from onnxscript_ext.shapes.types import innermost
from onnxscript_ext.tensors.engines.eager import concrete
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operands import operand, settle_dtype
from onnxscript_ext.tensors.tensor import PYTHON_KINDS, Concrete, Kind, Tensor

_MODELS_KEPT = 16


@dataclass(frozen=True)
class _Program:
    """A function as a model, for arguments of some types."""

    session: Session
    inputs: list[str]
    weights: dict[str, Array]
    """The arrays that the function captures. They are inputs, so that models are more alike."""
    result: Any
    """The function's result, with the tensors of the trace in it."""

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        feeds = dict(zip(self.inputs, (concrete(tensor).value for tensor in tensors), strict=True))
        try:
            values = iter(self.session.run(feeds | self.weights))
        except RunError as error:
            raise Refusal("the transformed function cannot run", str(error).strip()) from None

        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            value = next(values)
            if isinstance(value, list):
                return Concrete.sequence(value, innermost(leaf.type).dtype)
            return Concrete(value)

        return trees.map_leaves(filled, self.result)


class _Kept(NamedTuple):
    """A program, with the Python state that it was traced in."""

    program: _Program
    state: Snapshot
    sums: list[int]


class EagerRuns:
    """The models of one function, by the types of its arguments."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}

    def run(self, function: Callable[..., Any], arguments: tuple[Any, ...], root: Any) -> Any:
        """``function(*arguments)``, traced again if what ``root`` leads to has changed."""
        arguments = trees.map_leaves(_with_floats_as_tensors, arguments)
        leaves = trees.flat(arguments)
        others = [leaf for leaf in leaves if not _is_input(leaf)]
        key = _key_of(arguments)
        kept = self._kept.pop(key, None)
        if kept is None or not kept.state.is_unchanged() or kept.sums != kept.state.checksums():
            state = Snapshot([root, *others], large=LargeArrays(0, hashes_all=False))
            program = _traced(function, arguments, opset_near([root]) or DEFAULT_OPSET)
            kept = _Kept(program, state, state.checksums())
        self._kept[key] = kept
        for oldest in list(self._kept)[:-_MODELS_KEPT]:
            self._kept.pop(oldest, None)
        return kept.program([leaf for leaf in leaves if _is_input(leaf)])


def _with_floats_as_tensors(leaf: Any) -> Any:
    """A dataclass arrives with its arrays. Those of floats are fed, as training changes them."""
    return operand(leaf) if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f" else leaf


def _is_input(leaf: Any) -> bool:
    """Whether the leaf is fed to the model. A Python number is known to the function."""
    return isinstance(leaf, Tensor) and leaf.kind not in PYTHON_KINDS


def _key_of(leaf: Any) -> Hashable:
    """The same for arguments that one model serves."""
    if (parts := trees.children(leaf)) is not None:
        return type(leaf), *((name, _key_of(part)) for name, part in parts)
    if _is_input(leaf):
        return leaf.type, leaf.kind
    if isinstance(leaf, Tensor):
        return leaf.type, leaf.kind, concrete(leaf).value.tobytes()
    if isinstance(leaf, int | float | str | np.generic):
        return type(leaf).__name__, repr(leaf)
    return ByIdentity(leaf)


def _traced(function: Callable[..., Any], arguments: tuple[Any, ...], opset: int) -> _Program:
    with collector_paused():
        model, result = convert_apart(lambda tracer: _model_of(tracer, function, arguments), opset)
    inputs = [str(value.name) for value in model.graph.inputs]
    weights = _weights_as_inputs(model.graph)
    return _Program(_session(to_proto(model).SerializeToString()), inputs, weights, result)


def _model_of(
    tracer: Tracer, function: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[ir.Model, Any]:
    def stand_in(leaf: Any) -> Any:
        return tracer.input("argument", leaf.type, leaf.kind) if _is_input(leaf) else leaf

    result = trees.map_leaves(
        lambda leaf: settle_dtype(leaf) if isinstance(leaf, Tensor) else leaf,
        function(*trees.map_leaves(stand_in, arguments)),
    )
    tensors = [leaf for leaf in trees.flat(result) if isinstance(leaf, Tensor)]
    outputs = [
        (f"result{k}", tracer.value_of(t.of_kind(Kind.TENSOR))) for k, t in enumerate(tensors)
    ]
    return finish_model(tracer.builder, tracer.functions, "eager", outputs), result


def _weights_as_inputs(graph: ir.Graph) -> dict[str, Array]:
    weights = {}
    for name, value in list(graph.initializers.items()):
        if (tensor := value.const_value) is not None and tensor.dtype.is_floating_point():
            weights[name] = array = tensor.numpy()
            del graph.initializers[name]
            value.const_value, value.shape, value.dtype = None, ir.Shape(array.shape), tensor.dtype
            graph.inputs.append(value)
    return weights


@functools.lru_cache(_MODELS_KEPT)
def _session(model: bytes) -> Session:
    return Session(onnx.load_from_string(model))
