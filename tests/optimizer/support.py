"""Building small loop models, and comparing them with their optimised forms in onnxruntime."""

import contextlib
import itertools
import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx import helper, numpy_helper

from onnxscript_ext import optimize, simplify
from onnxscript_ext.graphs.models import proto_graphs
from onnxscript_ext.optimizer.schedule import choice
from onnxscript_ext.runtime.sessions import RunError, Session
from onnxscript_ext.simplifier.premises import declared_ties

SIZES = ({"T": 5, "B": 3}, {"T": 1, "B": 1}, {"T": 3, "B": 0}, {"T": 0, "B": 2})


class Draft:
    """Collects nodes and weights. ``d.Add(a, b)`` adds a node and gives the name of its result."""

    def __init__(self, dtype=np.float32, opset=21):
        self.dtype, self.opset = np.dtype(dtype), opset
        self.nodes, self.weights, self.inputs = [], [], []
        self._names = (f"v{number}" for number in itertools.count())
        self._rng = np.random.default_rng(0)

    def __getattr__(self, op_type):
        def add(*inputs, outputs=1, **attributes):
            names = [next(self._names) for _ in range(outputs)]
            inputs = [v if isinstance(v, str) else self.constant(v) for v in inputs]
            self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def constant(self, value):
        """Python floats take the draft's dtype."""
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype == np.float64 else array
        self.weights.append(numpy_helper.from_array(array, next(self._names)))
        return self.weights[-1].name

    def weight(self, *shape):
        return self.constant(self._rng.uniform(-0.7, 0.7, shape))

    def input(self, name, shape, dtype=None):
        self.inputs.append(self.info(name, shape, dtype))
        return name

    def info(self, name, shape, dtype=None):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        return helper.make_tensor_value_info(name, element, shape)

    def body(self, inputs, step):
        """A graph of the nodes that ``step`` adds. ``inputs`` may be typed, or just counted."""
        if isinstance(inputs, int):
            inputs = [onnx.ValueInfoProto(name=next(self._names)) for _ in range(inputs)]
        outer, self.nodes = self.nodes, []
        results = [self.Identity(value) for value in step(*(value.name for value in inputs))]
        nodes, self.nodes = self.nodes, outer
        outputs = [onnx.ValueInfoProto(name=name) for name in results]
        return helper.make_graph(nodes, "body", inputs, outputs)

    def scan(self, step, initial, scanned, **layout):
        body = self.body(len(initial) + len(scanned), step)
        count = len(body.output)
        results = self.Scan(
            *initial, *scanned, outputs=count, body=body, num_scan_inputs=len(scanned), **layout
        )
        return [results] if count == 1 else results

    def loop(self, step, trips, initial, condition="", declared=()):
        """``step(i, go, *states)`` gives the condition, the states and what to stack."""
        control = [
            self.info(next(self._names), [], np.int64),
            self.info(next(self._names), [], bool),
        ]
        states = [onnx.ValueInfoProto(name=next(self._names)) for _ in initial]
        body = self.body(control + states, step)
        for output, shape in zip(body.output[1 + len(initial) :], declared, strict=False):
            output.CopyFrom(self.info(output.name, shape))
        count = len(body.output) - 1
        results = self.Loop(trips, condition, *initial, outputs=count, body=body)
        return [results] if count == 1 else results

    def length(self, value, axis=0):
        return self.Gather(self.Shape(value), axis)

    def model(self, results):
        outputs = [onnx.ValueInfoProto(name=name) for name in results]
        graph = helper.make_graph(self.nodes, "main", self.inputs, outputs, self.weights)
        domains = {node.domain for g in [graph, *_bodies(graph)] for node in g.node} - {""}
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(d, 1) for d in domains),
        ]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        inferred = onnx.shape_inference.infer_shapes(model)
        for output, found in zip(model.graph.output, inferred.graph.output, strict=True):
            output.type.CopyFrom(found.type)
            for dim in (
                output.type.tensor_type.shape.dim if output.type.HasField("tensor_type") else ()
            ):
                dim.Clear()
        return model


def _bodies(graph):
    return list(proto_graphs(onnx.ModelProto(graph=graph)))[1:]


def recurrence(step, states=(("B", 4),), inputs=(("B", 3),), form="scan", **options):
    """A model that runs ``step(draft, *states, *slices)`` over inputs of T steps."""
    d = Draft(**options)
    initial = [d.input(f"s{k}", shape) for k, shape in enumerate(states)]
    axis = int("batch_first" in form)
    data = [d.input(f"x{k}", [*s[:axis], "T", *s[axis:]]) for k, s in enumerate(inputs)]
    if "loop" in form:
        trips = d.length(data[0], axis)

        def counted(i, go, *carried):
            i = d.Sub(d.Sub(trips, 1), i) if "reverse" in form else i
            return [go, *step(d, *carried, *(d.Gather(x, i, axis=axis) for x in data))]

        declared = states[:1] * 3 if "typed" in form else ()
        return d.model(d.loop(counted, trips, initial, declared=declared))
    results = d.scan(lambda *values: step(d, *values), initial, data)
    counts = {"input": len(data), "output": len(results) - len(initial)}
    for side, count in counts.items():
        for name, on in (("axes", axis), ("directions", "reverse" in form)):
            if on and count:
                d.nodes[-1].attribute.append(
                    helper.make_attribute(f"scan_{side}_{name}", [1] * count)
                )
    return d.model(results)


def feeds(model, sizes):
    """Random floats; integers from 0 to 2 unless ``sizes`` has the input itself."""
    rng, result = np.random.default_rng(1), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        random = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 3, shape)
        result[value.name] = np.asarray(sizes.get(value.name, random)).astype(dtype)
    return result


def assert_same(model, optimized, sizes=SIZES, tolerance=1e-4):
    """Compare at each size that the original accepts. At the others, the process must survive."""
    before, after, compared = Session(model, threads=1), Session(optimized, threads=1), 0
    for size in sizes:
        if 0 in (size.get("T"), size.get("B")) and b"scan_input_axes" in model.SerializeToString():
            continue  # onnxruntime dies on such a Scan.
        inputs = feeds(model, size)
        try:
            expected = before.run(inputs)
        except RunError:
            with contextlib.suppress(RunError):
                after.run(inputs)
            continue
        for want, got in zip(expected, after.run(inputs), strict=True):
            pairs = zip(want, got, strict=True) if isinstance(want, list) else [(want, got)]
            for a, b in pairs:
                # An untyped Loop that does not run stacks a shapeless [0]. Simplifying types it.
                b = b.ravel() if a.shape == (0,) else b
                np.testing.assert_allclose(
                    b, a, tolerance, tolerance, err_msg=str(size), strict=True
                )
        compared += 1
    assert compared, "the original runs at none of the sizes"


def checked(model, sizes=SIZES, **options):
    """The optimised model and its report, after comparing it with the original."""
    report = []
    optimized = optimize(model, report=report, **options)
    tensors = [o.type.tensor_type for o in model.graph.output if o.type.HasField("tensor_type")]
    if all(tensor.HasField("shape") for tensor in tensors):  # The checker insists on a rank.
        onnx.checker.check_model(optimized, full_check=True)
    assert_same(model, optimized, sizes)
    return optimized, report


def check_every_way(model, sizes=SIZES):
    """Check each candidate, whatever the cost model thinks of it. Returns the rules applied."""
    rules, counts = set(), [2]
    for index in itertools.takewhile(lambda index: index < max(counts), itertools.count(1)):

        def forced(self, first, index=index):
            counts.append(len(self._ways))
            way = self._ways[min(index, len(self._ways) - 1)]
            return [choice._Branch(way), *[choice._Branch(self._plain)] * way.conditional]

        with mock.patch.object(choice.Choice, "_branches", forced):
            rules |= applied(checked(model, sizes)[1])
    return rules


def applied(report):
    return {note.rule for note in report if note.applied}


def reason(report, rule):
    return " ".join(note.reason for note in report if note.rule == rule and not note.applied)


def operators(model):
    """The operator of each node at any depth."""
    return [node.op_type for graph in proto_graphs(model) for node in graph.node]


def operators_if_equal(model):
    """The operators that are left for inputs whose axes of one name have one size."""
    return operators(simplify(model, assume=declared_ties(ir.from_proto(model))))


def operators_run(model, sizes):
    """The operators that onnxruntime really runs, which tells the branch that a guard takes."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "run"))
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        session.run(None, feeds(model, sizes))
        events = json.loads(Path(session.end_profiling()).read_text())
    return {event["args"]["op_name"] for event in events if event["cat"] == "Node"}
