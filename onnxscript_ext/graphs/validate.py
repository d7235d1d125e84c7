"""Refusing a damaged model at the door, so that nothing behind it has to."""

from __future__ import annotations

import graphlib
import math
import warnings
from collections.abc import Iterable, Mapping

import onnx
import onnx_ir as ir

from onnxscript_ext.errors import Error, ModelWarning
from onnxscript_ext.graphs.loops import view_loop
from onnxscript_ext.graphs.names import name_of
from onnxscript_ext.graphs.walk import all_graphs, bodies, reads
from onnxscript_ext.operators.schemas import Schema, opset_version, schema_of
from onnxscript_ext.spelling import offer

MAX_BODY_DEPTH = 30
"""Protobuf reads messages 100 deep, and each body takes three levels."""

MAX_CALL_DEPTH = 64
"""How deep bodies and calls of local functions may nest, counted together."""

_MAX_RANK = 64  # NumPy's.
# ONNX lets these have attributes beyond their schema's, and runtimes ignore them.
_LENIENT = ("LayerNormalization",)


def check_structure(model: ir.Model) -> None:
    """Raise Error if the model is damaged, and sort its graphs if they are out of order.

    Takes linear time, and reads no external data. Types and shapes are not its business.
    """
    if not model.graph.outputs:
        raise _damaged("its graph has no outputs")
    calls = {}
    for key, graph in [(None, model.graph), *((k, f.graph) for k, f in model.functions.items())]:
        checker = _Checker({**model.opset_imports, **graph.opset_imports}, model.functions)
        _check_names(key or ())
        _check_names(graph.opset_imports)
        checker.check(graph, is_function=key is not None)
        calls[key] = checker
    depths: dict[ir.OperatorIdentifier | None, int] = {}
    for key in calls:
        _call_depth(key, calls, depths, ())


def _damaged(reason: str) -> Error:
    return Error(f"the model is damaged: {reason}")


def _check_names(names: Iterable[object]) -> None:
    for name in names:
        if isinstance(name, bytes):  # What protobuf makes of a string that it cannot decode.
            raise _damaged(f"the name {name!r} is not valid UTF-8")


def _label(node: ir.Node) -> str:
    return f"{node.op_type} node {name_of(node)!r}"


class _Checker:
    """Checks one root graph, and notes how deep it nests and what it calls."""

    def __init__(
        self, opsets: Mapping[str, int], functions: Mapping[ir.OperatorIdentifier, ir.Function]
    ) -> None:
        self.depth = 0
        self.callees: dict[ir.OperatorIdentifier, int] = {}  # The depth of the deepest call.
        self._opsets = opsets
        self._functions = functions
        self._visible: set[ir.Value] = set()
        self._ready: set[ir.Value] = set()
        self._sorted = True
        self._is_function = False

    def check(self, root: ir.Graph, *, is_function: bool) -> None:
        self._is_function = is_function
        self._check_graph(root, 0)
        if not self._sorted:
            for graph in list(all_graphs(root)):
                _sort(graph)

    def _check_graph(self, graph: ir.Graph, depth: int) -> None:
        if depth > MAX_BODY_DEPTH:
            raise Error(f"bodies are nested more than {MAX_BODY_DEPTH} deep")
        self.depth = max(self.depth, depth)
        if len({value.name for value in graph.inputs}) < len(graph.inputs) and depth == 0:
            raise _damaged(f"two inputs of graph {graph.name!r} have the same name")
        for value in graph.initializers.values():
            if value.const_value is None:
                raise _damaged(f"the initializer {value.name!r} has no data")
            _check_tensor(value.const_value)
        given = [*graph.inputs, *graph.initializers.values()]
        local = [*given, *(value for node in graph for value in node.outputs)]
        _check_names([graph.name, *(value.name for value in local)])
        if depth > 0 and not graph.outputs:
            raise _damaged(f"the body {graph.name!r} has no outputs")
        self._visible.update(local)
        self._ready.update(given)
        for node in graph:
            self._check_node(node, depth)
            self._ready.update(node.outputs)
        for value in graph.outputs:
            if value not in self._visible:
                raise _damaged(f"no node of graph {graph.name!r} makes its output {value.name!r}")
        self._visible.difference_update(local)

    def _check_node(self, node: ir.Node, depth: int) -> None:
        _check_names([node.name, *node.op_identifier(), *node.attributes])
        for value in node.inputs:
            if value is not None and value not in self._visible:
                raise _damaged(f"{_label(node)} reads {value.name!r}, which is not defined")
            if value is not None and value not in self._ready:
                self._sorted = False
        for attribute in node.attributes.values():
            if attribute.is_ref() and not self._is_function:
                raise _damaged(f"{_label(node)} refers to an attribute, but is in no function")
            if attribute.value is None and not attribute.is_ref():
                raise _damaged(f"attribute {attribute.name!r} of {_label(node)} has no value")
            if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                _check_tensor(attribute.value)
        for body in bodies(node):
            self._check_graph(body, depth + 1)
        if (function := self._functions.get(key := node.op_identifier())) is not None:
            self.callees[key] = max(self.callees.get(key, 0), depth)
            problem = _call_problem(node, function)
        elif (schema := schema_of(node, self._opsets)) is not None:
            problem = _schema_problem(node, schema) or _body_problem(node, schema)
        elif not node.domain and not 0 < (opset_version(self._opsets) or 0) < 2**31:
            problem = "needs ONNX's operators, of which no valid version is imported"
        else:
            problem = None
        if problem:
            raise _damaged(f"{_label(node)} {problem}")


def _sort(graph: ir.Graph) -> None:
    """Put the graph's nodes in topological order.

    `Graph.sort` fails on a body that is a reference to an attribute.
    """
    makers = {value: node for node in graph for value in node.outputs}
    needs = {node: [makers[value] for value in reads(node) if value in makers] for node in graph}
    try:
        graph.extend(list(graphlib.TopologicalSorter(needs).static_order()))
    except graphlib.CycleError:
        raise _damaged("its nodes form a cycle") from None


def _call_depth(
    key: ir.OperatorIdentifier | None,
    calls: Mapping[ir.OperatorIdentifier | None, _Checker],
    depths: dict[ir.OperatorIdentifier | None, int],
    callers: tuple[ir.OperatorIdentifier | None, ...],
) -> int:
    if key is not None and key in callers:
        raise _damaged(f"the function {key[1]!r} calls itself")
    if key not in depths and len(callers) <= MAX_CALL_DEPTH:
        below = [
            depth + 1 + _call_depth(callee, calls, depths, (*callers, key))
            for callee, depth in calls[key].callees.items()
        ]
        depths[key] = max([calls[key].depth, *below])
    if key not in depths or depths[key] > MAX_CALL_DEPTH:
        raise Error(f"function calls and bodies are nested more than {MAX_CALL_DEPTH} deep")
    return depths[key]


def _schema_problem(node: ir.Node, schema: Schema) -> str | None:
    inputs = node.inputs
    if not (0 if schema.name == "Loop" else schema.min_inputs) <= len(inputs) <= schema.max_inputs:
        return f"cannot have {len(inputs)} inputs"
    if not schema.min_outputs <= len(node.outputs) <= schema.max_outputs:
        return f"cannot have {len(node.outputs)} outputs"
    for index, value in enumerate(inputs):
        if value is None and not schema.input(index).optional:
            return f"lacks input {index}"
    for name, declared in schema.attributes.items():
        if declared.required and name not in node.attributes:
            return f"lacks the attribute {name!r}"
    for name, attribute in node.attributes.items():
        formal = schema.attributes.get(name)
        if formal is None and not name.startswith("__"):  # Those are for tools.
            advice = offer(name, schema.attributes, "attributes")
            problem = f"cannot have the attribute {name!r} at this opset; {advice}"
            if node.op_type not in _LENIENT:
                return problem
            warnings.warn(f"{_label(node)} {problem}", ModelWarning, stacklevel=1)
        if formal is not None and attribute.type != formal.type and not attribute.is_ref():
            return f"needs {name!r} to be {formal.type}, not {attribute.type}"
    if node.op_type == "Constant" and len(node.attributes) == 0:
        return "has no value"
    return None


def _body_problem(node: ir.Node, schema: Schema) -> str | None:
    if node.op_type == "If":
        fits = all(not b.inputs and len(b.outputs) == len(node.outputs) for b in bodies(node))
    elif node.op_type == "Loop" or (node.op_type == "Scan" and schema.since >= 9):
        fits = view_loop(node) is not None or any(a.is_ref() for a in node.attributes.values())
    else:
        fits = True
    return None if fits else "and its body disagree in their numbers of inputs or outputs"


def _call_problem(node: ir.Node, function: ir.Function) -> str | None:
    if len(node.inputs) > len(function.inputs) or len(node.outputs) > len(function.outputs):
        return "has more inputs or outputs than the function it calls"
    return None


def _check_tensor(tensor: ir.TensorProtocol) -> None:
    try:
        dtype, dims = tensor.dtype, tensor.shape.numpy()
    except ValueError:
        dtype, dims = ir.DataType.UNDEFINED, ()
    if dtype == ir.DataType.UNDEFINED:
        raise _damaged(f"the tensor {tensor.name!r} has no known element type")
    extent = math.prod(dim or 1 for dim in dims)
    if len(dims) > _MAX_RANK or min(dims, default=0) < 0 or extent >= 2**59:
        raise _damaged(f"the tensor {tensor.name!r} cannot have the shape {list(dims)}")
    if isinstance(tensor, ir.StringTensor):
        fits = len(tensor.string_data()) == tensor.size
    elif isinstance(tensor, ir.serde.TensorProtoTensor):
        fits = _holds_its_shape(tensor.raw, dtype, math.prod(dims))
    else:
        fits = True
    if not fits:
        raise _damaged(f"the data of tensor {tensor.name!r} does not fill {dtype}{list(dims)}")


def _holds_its_shape(proto: onnx.TensorProto, dtype: ir.DataType, size: int) -> bool:
    packed = (size * dtype.bitwidth + 7) // 8
    if proto.HasField("raw_data"):
        return len(proto.raw_data) == packed
    field = onnx.helper.tensor_dtype_to_field(dtype.value)
    if dtype in (ir.DataType.COMPLEX64, ir.DataType.COMPLEX128):
        size *= 2
    stray = any(
        getattr(proto, name)
        for name in ("float_data", "int32_data", "int64_data", "uint64_data", "double_data")
        if name != field
    )
    return not stray and len(getattr(proto, field)) == (packed if dtype.bitwidth < 6 else size)
