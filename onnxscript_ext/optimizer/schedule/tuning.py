"""Timing the ways to compute a loop in onnxruntime, each in a small model of its own."""

from __future__ import annotations

import math
import random
import statistics
import sys
import time
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import evaluate, substitute
from onnxscript_ext.errors import Declined, Error, require
from onnxscript_ext.graphs.models import to_proto
from onnxscript_ext.graphs.tensors import is_readable
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.runtime.sessions import Session
from onnxscript_ext.targets.onnxruntime_packing import bring_weights_near
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment

_SECONDS_EACH = 0.15
_MIN_ROUNDS = 11
_MAX_ROUNDS = 500
_MAX_WEIGHT_BYTES = 2**30
_MAX_INPUT_ELEMENTS = 2**28


class Stopwatch:
    """Runs fragments of a model on made-up inputs."""

    def __init__(self, context: Context, model: ir.Model, threads: int) -> None:
        self._context, self._model, self._threads = context, model, threads
        # CPU time leaves out other programs, but Windows counts it in steps of 16 ms.
        alone = threads == 1 and sys.platform != "win32"
        self._clock = time.thread_time if alone else time.perf_counter

    def times(self, fragments: Sequence[Fragment], sizes: dict[str, int]) -> list[float]:
        """The median time of each in seconds, taking them in turn. Raises ``Declined``."""
        arrays: dict[ir.Value, np.ndarray] = {}
        try:
            runs = [self._load(fragment, sizes, arrays) for fragment in fragments]
            samples: list[list[float]] = [[] for _ in runs]
            order = list(range(len(runs)))
            deadline = self._clock() + _SECONDS_EACH * len(runs)
            for finished in range(_MAX_ROUNDS):
                if finished >= _MIN_ROUNDS and self._clock() > deadline:
                    break
                random.Random(finished).shuffle(order)  # A run suffers from the one before it.
                for index in order:
                    session, feeds = runs[index]
                    start = self._clock()
                    session.run(feeds)
                    samples[index].append(self._clock() - start)
        except Error as error:
            raise Declined(str(error)) from None
        # On a busy machine the least time would favour whoever had one quiet moment.
        return list(map(statistics.median, samples))

    def _load(
        self, fragment: Fragment, sizes: dict[str, int], arrays: dict[ir.Value, np.ndarray]
    ) -> tuple[Session, dict[str, np.ndarray]]:
        context = self._context
        nodes, leaves = self._extract(fragment)
        stored = [value.const_value for value in leaves if value.const_value is not None]
        require(all(map(is_readable, stored)), "its weights are in files that were not loaded")
        require(sum(t.nbytes for t in stored) <= _MAX_WEIGHT_BYTES, "its weights are too large")
        copies = {value: ir.Value(name=f"input{index}") for index, value in enumerate(leaves)}
        feeds, inputs, weights = {}, [], []
        for value, copy in copies.items():
            found = context.inferencer.types[copy] = context.type_of(value)
            if value.const_value is not None and context.is_foldable(value):
                copy.const_value = ir.tensor(value.const_value.numpy())
                weights.append(copy)
                continue
            if value not in arrays:
                arrays[value] = _example(context, value, sizes)
            feeds[str(copy.name)] = arrays[value]
            # Fixed sizes stay fixed and the others open, as onnxruntime sees them in the model.
            copy.shape = ir.Shape([d if isinstance(d, int) else None for d in found.shape or ()])
            copy.dtype = ir.DataType.from_numpy(arrays[value].dtype)
            inputs.append(copy)
        emit = Emitter(context)
        for node in nodes:
            emit.copy(node, copies)
        outputs = [emit.op("Identity", copies.get(value, value)) for value in fragment.outputs]
        graph = ir.Graph(
            inputs,
            outputs,
            nodes=emit.nodes,
            initializers=weights,
            opset_imports=dict(self._model.opset_imports),
            name="trial",
        )
        bring_weights_near(graph, context.inferencer, context.is_foldable)
        functions = list(self._model.functions.values())
        model = ir.Model(graph, ir_version=self._model.ir_version, functions=functions)
        return Session(to_proto(model), threads=self._threads), feeds

    def _extract(self, fragment: Fragment) -> tuple[list[ir.Node], list[ir.Value]]:
        """The fragment's nodes after those that make its constants, and the values they read."""
        own = set(fragment.emitter.nodes)
        nodes: dict[ir.Node, None] = {}
        leaves: dict[ir.Value, None] = {}
        pending = list(fragment.outputs)
        while pending:
            value = pending[-1]
            node = value.producer()
            if node is None or not (node in own or self._context.is_foldable(value)):
                leaves[pending.pop()] = None
            elif unseen := [
                v for v in reads(node) if v not in leaves and v.producer() not in nodes
            ]:
                pending += unseen
            else:
                nodes[node] = None
                pending.pop()
        return list(nodes), list(leaves)


def _example(context: Context, value: ir.Value, sizes: dict[str, int]) -> np.ndarray:
    """Random floats, true masks, and the integers that are known, else zeros: a valid index."""
    if value.const_value is not None:
        return value.const_value.numpy()
    found = context.type_of(value)
    dtype = require(found.dtype, f"the type of `{value.name}` is not known")
    shape = [evaluate(dim, sizes) for dim in context.required_shape(value)]
    require(math.prod(shape) <= _MAX_INPUT_ELEMENTS, f"`{value.name}` is too large at these sizes")
    if found.data is not None:
        data = [1 if item is None else substitute(item, sizes) for item in found.data]
        numbers = [item if isinstance(item, int) else 1 for item in data]
        return np.array(numbers).astype(dtype.numpy()).reshape(shape)
    if dtype.is_floating_point():
        # Small, so that a recurrence neither overflows nor dwells on slow subnormal numbers.
        return np.random.default_rng(0).uniform(-0.1, 0.1, shape).astype(dtype.numpy())
    return np.full(shape, dtype == ir.DataType.BOOL, dtype.numpy())
