"""Checks inferred types against real runs, at every depth.

onnxruntime does not show the values inside a body. So the control flow is stepped through here,
and each other node is run by onnxruntime on its own.
"""

import functools

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext.dims.algebra import substitute, symbols_of
from onnxscript_ext.dims.expr import name_of
from onnxscript_ext.runtime.sessions import RunError, Session
from onnxscript_ext.shapes.inferencer import infer_model
from onnxscript_ext.shapes.types import SequenceType, declared_type


def shapes(model):
    """The annotated shape of each value of a ModelProto, at every depth."""
    graph = ir.from_proto(model).graph
    values = [v for g in (graph, *graph.subgraphs()) for v in g.inputs]
    values += [value for node in graph.all_nodes() for value in node.outputs]
    return {
        value.name: None if value.shape is None else [getattr(d, "value", d) for d in value.shape]
        for value in values
    }


def make_feeds(model, sizes, values=None):
    """Inputs of the given sizes: random floats, and ones, or else what ``values`` has."""
    random = np.random.default_rng(0)
    feeds = {}
    for value in ir.from_proto(model).graph.inputs:
        shape = [substitute(dim, sizes) for dim in declared_type(value).shape]
        fill = random.random(shape) if value.dtype.is_floating_point() else 1
        feeds[value.name] = np.full(
            shape, (values or {}).get(value.name, fill), value.dtype.numpy()
        )
    return feeds


def check(model, all_sizes, values=None, *, strict=True, assume=()):
    """Compare each claim with a run for each of ``all_sizes``. Gives the number that could run."""
    copy = ir.from_proto(model)
    inferencer = infer_model(copy, strict=strict, assume=assume)
    ran = 0
    for sizes in all_sizes:
        feeds = make_feeds(model, sizes, values)
        run = _Run(inferencer, copy)
        try:
            run.graph(copy.graph, list(feeds.values()), {}, dict(sizes))
        except RunError:
            continue
        assert not run.faults, f"with {sizes}: {run.faults[0]}"
        ran += 1
    return ran


@functools.lru_cache(maxsize=512)
def _session(serialized):
    return Session(onnx.ModelProto.FromString(serialized), threads=1, optimize=False)


class _Run:
    def __init__(self, inferencer, model):
        self.inferencer = inferencer
        self.model = model
        self.faults = []

    def graph(self, graph, inputs, outer, sizes):
        """Symbols that get their size in a body lose it at its end."""
        values, sizes = dict(outer), dict(sizes)
        values.update({v: v.const_value.numpy() for v in graph.initializers.values()})
        self.bind(graph.inputs, inputs, values, sizes)
        for node in graph:
            step = getattr(self, f"_{node.op_type.lower()}", self.leaf)
            arguments = [values.get(value) for value in node.inputs]
            self.bind(node.outputs, step(node, arguments, values, sizes), values, sizes)
        return [values[value] for value in graph.outputs]

    def bind(self, targets, results, values, sizes):
        for value, result in zip(targets, results, strict=True):
            values[value] = result
            claim = self.inferencer.type_of(value)
            if not _fits(claim, result, sizes):
                self.faults.append(f"{value.name} is not {claim!r}: {_outline(result)}")

    def leaf(self, node, arguments, values, sizes):
        proto = ir.to_proto(node)
        feeds = {v.name: x for v, x in zip(node.inputs, arguments, strict=True) if v is not None}
        inputs = [onnx.helper.make_value_info(name, _type(x)) for name, x in feeds.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in proto.output]
        opsets = [onnx.helper.make_opsetid(*pair) for pair in self.model.opset_imports.items()]
        graph = onnx.helper.make_graph([proto], "leaf", inputs, outputs)
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return _session(model.SerializeToString()).run(feeds)

    def _concat(self, node, arguments, values, sizes):
        (result,) = self.leaf(node, arguments, values, sizes)
        axis = node.attributes["axis"].value
        if len({tuple(np.delete(x.shape, axis)) for x in arguments}) > 1:
            raise RunError("invalid, though onnxruntime skips an empty input of any shape")
        return [result]

    def _reshape(self, node, arguments, values, sizes):
        (result,) = self.leaf(node, arguments, values, sizes)
        if -1 in arguments[1] and 0 in np.compress(arguments[1] != -1, result.shape):
            raise RunError("undefined, though onnxruntime answers")
        return [result]

    def _if(self, node, arguments, values, sizes):
        body = node.attributes["then_branch" if arguments[0].item() else "else_branch"].value
        return self.graph(body, [], values, sizes)

    def _step(self, node, index, inputs, values, sizes):
        loop = self.inferencer.loops[node]
        sizes = {**sizes, str(loop.step): index}
        return self.graph(node.attributes["body"].value, inputs, values, sizes)

    def _loop(self, node, arguments, values, sizes):
        limit, going, *state = arguments
        rows = []
        while (going is None or going.item()) and (limit is None or len(rows) < limit.item()):
            inputs = [np.array(len(rows)), np.array(True), *state]
            going, *outputs = self._step(node, len(rows), inputs, values, sizes)
            state, row = outputs[: len(state)], outputs[len(state) :]
            rows.append(row)
        if not _same(self.inferencer.loops[node].trips, len(rows), dict(sizes)):
            self.faults.append(f"{len(rows)} trips are not {self.inferencer.loops[node].trips}")
        if not rows:
            return [
                *state,
                *map(self._empty_stack, node.attributes["body"].value.outputs[1 + len(state) :]),
            ]
        return [*state, *map(_stack, zip(*rows, strict=True))]

    def _empty_stack(self, value):
        """As onnxruntime makes it from a typed body."""
        row = self.inferencer.type_of(value)
        sizes = [size if isinstance(size, int) else 0 for size in row.shape or ()]
        return np.zeros([0, *sizes], row.dtype.numpy())

    def _scan(self, node, arguments, values, sizes):
        count = len(arguments) - node.attributes["num_scan_inputs"].value
        axes = node.attributes.get_ints("scan_input_axes", [0] * (len(arguments) - count))
        scanned = [np.moveaxis(x, k, 0) for x, k in zip(arguments[count:], axes, strict=True)]
        if len({len(x) for x in scanned}) > 1 or not len(scanned[0]):
            raise RunError("onnxruntime cannot scan these lengths")
        state, rows = arguments[:count], []
        for index, slices in enumerate(zip(*scanned, strict=True)):
            outputs = self._step(node, index, [*state, *map(np.array, slices)], values, sizes)
            if [x.shape for x in state] != [x.shape for x in outputs[:count]]:
                raise RunError("the state changes its shape")
            state = outputs[:count]
            rows.append(outputs[count:])
        axes = node.attributes.get_ints("scan_output_axes", [0] * len(rows[0]))
        return [*state, *map(_stack, zip(*rows, strict=True), axes)]


def _stack(rows, axis=0):
    if len({row.shape for row in rows}) > 1:
        raise RunError("the rows differ in shape")
    return np.stack(rows, axis)


def _type(x):
    if isinstance(x, list):
        return onnx.helper.make_sequence_type_proto(_type(x[0] if x else np.float32(0)))
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), None)


def _outline(x):
    return list(map(_outline, x)) if isinstance(x, list) else (x.shape, x.ravel()[:8].tolist())


def _same(dim, size, sizes):
    """A symbol that is met for the first time takes the size."""
    if dim is None:
        return True
    dim = substitute(dim, sizes)
    if isinstance(dim, int):
        return dim == size
    if len(symbols_of(dim)) == 1 and (
        name := name_of(dim - (offset := substitute(dim, dict.fromkeys(dim.names, 0))))
    ):
        sizes[name] = size - offset
        return size >= offset
    return True


def _fits(claim, x, sizes):
    if isinstance(claim, SequenceType):
        totals = np.sum([item.shape for item in x], axis=0).tolist() if claim.totals and x else []
        return (
            _same(claim.length, len(x), sizes)
            and (claim.element is None or all(_fits(claim.element, item, sizes) for item in x))
            and all(_fits(*pair, sizes) for pair in zip(claim.items or (), x, strict=False))
            and all(_same(*pair, sizes) for pair in zip(claim.totals or (), totals, strict=False))
        )
    if claim.dtype is not None and (isinstance(x, list) or claim.dtype.numpy() != x.dtype):
        return False
    if claim.shape is None:
        return True
    elements = zip(claim.data, x.ravel().tolist(), strict=True) if claim.data else ()
    return (
        len(claim.shape) == x.ndim
        and all(_same(dim, size, sizes) for dim, size in zip(claim.shape, x.shape, strict=True))
        and all(_same(dim, int(element), sizes) for dim, element in elements)
    )
