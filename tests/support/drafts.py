"""Building small models with loops, node by node."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxscript_ext.graphs.models import proto_graphs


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
