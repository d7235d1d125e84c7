"""Compares the shapes written in a model with a run, for every value at every depth.

onnxruntime does not show the values inside a body. So control flow is stepped through here, and
each other node runs on its own. Formulas are evaluated by Python, not by the package's algebra.
"""

import functools
import math

import numpy as np
import onnx

from onnxscript_ext.runtime.sessions import Session

_FUNCTIONS = {"Max": max, "Min": min, "floor": math.floor}
_FUNCTIONS["Broadcast"] = lambda *sizes: next((size for size in sizes if size != 1), 1)
_PLAUSIBLE_SIZES = range(401)


class FalseClaim(Exception):
    """A value does not have the type or shape that the model gives it."""


class Claims:
    """A model whose functions are inlined or take no attributes, and some annotations of it."""

    def __init__(self, model, *annotated):
        self._opset = next(entry.version for entry in model.opset_import if not entry.domain)
        self._functions = {
            (f.domain, f.name, f.overload): _Body(f, [m.functions[k] for m in annotated])
            for k, f in enumerate(model.functions)
        }
        self._main = _Body(model.graph, [m.graph for m in annotated])

    def check(self, feeds, sizes, which):
        """Run the model, and test the annotations with these indices."""
        self._run(self._main, list(feeds.values()), {}, {k: dict(sizes) for k in which})

    def _run(self, body, inputs, outer, known):
        """A symbol takes the size that it is first seen with, until the end of that body."""
        values = outer | body.constants
        known = {k: dict(sizes) for k, sizes in known.items()}
        self._bind(body, body.inputs, inputs, values, known)
        for node in body.nodes:
            arguments = [values.get(name) for name in node.inputs]
            if node.callee in self._functions:
                results = self._run(self._functions[node.callee], arguments, {}, known)
            elif node.bodies:
                results = getattr(self, f"_{node.op_type.lower()}")(node, arguments, values, known)
            else:
                results = self._operator(node, arguments)
            self._bind(body, node.outputs, results, values, known)
        return [values[name] for name in body.outputs]

    def _bind(self, body, names, results, values, known):
        for name, value in zip(names, results, strict=True):
            values[name] = value
            for k, sizes in known.items():
                if name in body.claims[k] and not _fits(*body.claims[k][name], value, sizes):
                    dtype, shape = body.claims[k][name]
                    found = f"{value.dtype}{list(value.shape)}"
                    raise FalseClaim(f"annotation {k}: `{name}` is {found}, not {dtype}{shape}")

    def _operator(self, node, arguments):
        if node.op_type == "SequenceEmpty":
            return [[]]
        if node.op_type == "SequenceInsert":
            return [[*arguments[0], arguments[1]]]
        if node.op_type == "SequenceLength":
            return [np.array(len(arguments[0]), np.int64)]
        if node.op_type == "ConcatFromSequence":
            join = np.stack if node.settings.get("new_axis") else np.concatenate
            return [join(arguments[0], node.settings["axis"])]
        if node.op_type == "Identity":
            return arguments
        dtypes = tuple(None if x is None else x.dtype for x in arguments)
        feeds = {str(k): x for k, x in enumerate(arguments) if x is not None}
        return _session(node.anonymous, dtypes, self._opset).run(feeds)

    def _if(self, node, arguments, values, known):
        arm = node.bodies["then_branch" if arguments[0].item() else "else_branch"]
        return self._run(arm, [], values, known)

    def _loop(self, node, arguments, values, known):
        limit, going, *state = arguments
        body, rows = node.bodies["body"], []
        while (going is None or going.item()) and (limit is None or len(rows) < limit.item()):
            inputs = [np.array(len(rows), np.int64), np.array(True), *state]
            going, *results = self._run(body, inputs, values, known)
            state = results[: len(state)]
            rows.append(results[len(state) :])
        if rows:
            return [*state, *map(np.stack, zip(*rows, strict=True))]
        empty = [body.claims[0][name] for name in body.outputs[1 + len(state) :]]
        # As in onnxruntime, a size that is not a number comes back as 0.
        return state + [
            np.zeros([0, *(size if isinstance(size, int) else 0 for size in shape or ())], dtype)
            for dtype, shape in empty
        ]

    def _scan(self, node, arguments, values, known):
        def layouts(side, count):
            axes = node.settings.get(f"scan_{side}_axes", [0] * count)
            directions = node.settings.get(f"scan_{side}_directions", [0] * count)
            return [(axis, -1 if back else 1) for axis, back in zip(axes, directions, strict=True)]

        count = node.settings["num_scan_inputs"]
        state, rows = arguments[:-count], []
        scanned = zip(arguments[-count:], layouts("input", count), strict=True)
        for slices in zip(*(np.moveaxis(x, k, 0)[::step] for x, (k, step) in scanned), strict=True):
            inputs = [*state, *map(np.array, slices)]
            results = self._run(node.bodies["body"], inputs, values, known)
            state = results[: len(state)]
            rows.append(results[len(state) :])
        columns = zip(zip(*rows, strict=True), layouts("output", len(rows[0])), strict=True)
        return [*state, *(np.stack(column[::step], axis) for column, (axis, step) in columns)]


class _Body:
    """A graph or a function, read once into plain Python."""

    def __init__(self, proto, annotated):
        self.inputs, self.outputs = (
            [getattr(value, "name", value) for value in side]
            for side in (proto.input, proto.output)
        )
        tensors = getattr(proto, "initializer", ())
        self.constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
        self.claims = [_claims(other) for other in annotated]
        twins = zip(proto.node, *(other.node for other in annotated), strict=True)
        self.nodes = [_Node(*nodes) for nodes in twins]


class _Node:
    def __init__(self, proto, *annotated):
        self.op_type, self.callee = proto.op_type, (proto.domain, proto.op_type, proto.overload)
        self.inputs, self.outputs = list(proto.input), list(proto.output)
        self.bodies = {
            attribute.name: _Body(attribute.g, [other.attribute[k].g for other in annotated])
            for k, attribute in enumerate(proto.attribute)
            if attribute.HasField("g")
        }
        plain = [attribute for attribute in proto.attribute if not attribute.HasField("g")]
        self.settings = {a.name: a.ints or a.i for a in plain}
        outputs = [f"result{k}" for k in range(len(self.outputs))]
        node = onnx.NodeProto(op_type=proto.op_type, attribute=plain, output=outputs)
        self.anonymous = node.SerializeToString()


def _claims(graph):
    values = [v for v in (*graph.input, *graph.output, *graph.value_info) if not isinstance(v, str)]
    claims = {}
    for value in values:
        tensor = value.type.tensor_type
        shape = [d.dim_value if d.HasField("dim_value") else d.dim_param for d in tensor.shape.dim]
        if tensor.elem_type:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            claims[value.name] = (dtype, shape if tensor.HasField("shape") else None)
    return claims


@functools.lru_cache(maxsize=4096)
def _session(serialized, dtypes, opset):
    node = onnx.NodeProto.FromString(serialized)
    node.input.extend("" if dtype is None else str(k) for k, dtype in enumerate(dtypes))
    inputs = [
        onnx.helper.make_tensor_value_info(
            str(k), onnx.helper.np_dtype_to_tensor_dtype(dtype), None
        )
        for k, dtype in enumerate(dtypes)
        if dtype is not None
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
    graph = onnx.helper.make_graph([node], "node", inputs, outputs)
    opsets = [onnx.helper.make_opsetid("", opset)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return Session(model, threads=1, optimize=False)


def _fits(dtype, shape, value, sizes):
    if dtype != value.dtype or shape is None:
        return dtype == value.dtype
    return len(shape) == value.ndim and all(
        claim == size if isinstance(claim, int) else not claim or _may_be(claim, size, sizes)
        for claim, size in zip(shape, value.shape, strict=True)
    )


def _may_be(formula, size, sizes):
    if formula.isidentifier():
        return sizes.setdefault(formula, size) == size
    code = _compiled(formula)
    unknown = [name for name in code.co_names if name not in sizes and name not in _FUNCTIONS]
    if not unknown:
        return eval(code, _FUNCTIONS, sizes) == size
    return len(unknown) > 1 or any(
        eval(code, _FUNCTIONS, sizes | {unknown[0]: guess}) == size for guess in _PLAUSIBLE_SIZES
    )


@functools.lru_cache(maxsize=4096)
def _compiled(formula):
    return compile(formula, "<dimension>", "eval")
