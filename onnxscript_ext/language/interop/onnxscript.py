"""Working with onnxscript: its opsets, functions and tensors in our scripts, and ours in its."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import itertools
import os
import sys
import threading
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import CellType, FunctionType, MethodType, UnionType
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxscript
from onnxscript import evaluator, onnx_types, values
from onnxscript import tensor as onnxscript_tensor
from onnxscript._internal.irbuilder import IRFunction

from onnxscript_ext import trees
from onnxscript_ext.bytecode import global_names
from onnxscript_ext.control.entry import callee
from onnxscript_ext.control.interpreting.interpreter import Interpreter, NodeCall
from onnxscript_ext.effects.saved_state import Decorated, read_cell
from onnxscript_ext.language.annotations import is_type
from onnxscript_ext.operators.schemas import NEWEST_OPSET, find_schema, opset_version
from onnxscript_ext.operators.versions import DEFAULT_OPSET
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.messages.locations import hide_frames_in
from onnxscript_ext.tensors.operators import Operator, call_operator
from onnxscript_ext.tensors.opsets import OLDEST_OWN_OPSET
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.torch_objects import TorchTensor, array_of

_GENERATED = "onnxscript.onnx_opset"
_MAX_SEARCHED = 1000

for _folder in ("_internal", "onnx_opset"):
    hide_frames_in(os.path.join(os.path.dirname(onnxscript.__file__), _folder))


def as_opset(value: Any) -> Any:
    """The opset that a GraphBuilder's ``op`` stands for in a script; anything else as it is."""
    if isinstance(value, onnxscript.OpBuilder):
        return values.Opset(value.domain, value.version or (1 if value.domain else DEFAULT_OPSET))
    return value


def operator_of(owner: Any, name: str) -> Operator | None:
    """The operator that ``owner.name`` means, if the owner is an opset."""
    opset = as_opset(owner)
    if not isinstance(opset, values.Opset):
        return None
    kind: Any = type(owner)
    return _operator_of_class(kind, opset.domain, name, opset.version)


@functools.lru_cache(maxsize=4096)
def _operator_of_class(opset: Any, domain: str, name: str, version: int) -> Operator | None:
    member = getattr(opset, name, None)
    if member is not None and not getattr(member, "__module__", "").startswith(_GENERATED):
        return None  # A method that a subclass wrote itself.
    return Operator(domain, name, version)


def bare_operator(name: str, default_opset: Any, function: Any) -> dict[str, Operator]:
    """As in onnxscript, a name that is defined nowhere may be an operator of the script's opset."""
    if not find_schema("", name, NEWEST_OPSET):
        return {}
    version = default_opset.version if default_opset else opset_near([function]) or DEFAULT_OPSET
    return {name: Operator("", name, version)}


def opsets_named(function: FunctionType) -> list[values.Opset]:
    """The opsets that a function may reach through the package, as in ``onnxscript.opset18``."""
    names = global_names(function.__code__)
    return [
        getattr(onnxscript, n) for n in names if n.startswith("opset") and n in vars(onnxscript)
    ]


def opset_near(roots: Iterable[Any]) -> int | None:
    """The version of the first standard opset that these functions name, or those they use."""
    found = trees.reachable(enumerate(map(_content, roots)), _uses)
    for _, value in itertools.islice(found, _MAX_SEARCHED):
        if isinstance(value, values.Opset):
            return value.version
    return None


def _uses(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The parts of a value that may lead to a standard opset, which itself has none."""
    if isinstance(value, values.Opset):
        return () if value.domain == "" else None
    is_library = str(getattr(value, "__module__", "")).startswith("onnxscript_ext.rnn")
    used = () if is_library else _used_by(value)
    return enumerate(map(_content, used)) if used else None


def _content(value: Any) -> Any:
    return as_opset(read_cell(value, None) if isinstance(value, CellType) else value)


def _used_by(value: Any) -> Sequence[Any]:
    if isinstance(value, Decorated):
        return [part for _, part in value._reachable()]
    if isinstance(value, values.OnnxFunction):
        return [values.Opset("", v) for d, v in value.function_ir.opset_imports.items() if d == ""]
    if isinstance(value, onnx.ModelProto):
        return opset_for_callers({entry.domain: entry.version for entry in value.opset_import})
    if isinstance(value, ir.Model):
        return opset_for_callers(value.opset_imports)
    if isinstance(value, FunctionType) and not str(value.__module__).startswith("onnxscript"):
        scope = value.__globals__
        return [
            *(value.__closure__ or ()),
            *(scope[n] for n in global_names(value.__code__) if n in scope),
        ]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    return [part for _, part in trees.children(value) or ()]


def opset_for_callers(imports: Mapping[str, int]) -> list[values.Opset]:
    """The opset for a script that calls a model with these imports, and names none itself."""
    version = opset_version(imports)
    return [values.Opset("", max(version, OLDEST_OWN_OPSET))] if version else []


def interpreted(function: values.OnnxFunction[Any, Any]) -> Callable[..., Any]:
    """A Python function that carries out the nodes of one of onnxscript's.

    Its own Python would fail on a nested `@graph` of onnxscript's.
    """
    compiled = function.function_ir

    @functools.wraps(function.function)
    def run(*args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(function.function).bind(*args, **kwargs)
        bound.apply_defaults()
        interpreter = Interpreter(compiled.opset_imports, {}, bound.arguments, _with_own_callee)
        inputs = [bound.arguments[str(value.name)] for value in compiled.inputs]
        outputs = interpreter.run(compiled.graph, inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return run


def _with_own_callee(call: NodeCall) -> Sequence[Any]:
    """onnxscript tells callees apart by name alone, but each node also holds its own."""
    function = call.node.meta.get("callee")
    if not isinstance(function, values.OnnxFunction) or function.op_signature is None:
        return call.run()
    names = [parameter.name for parameter in function.op_signature.inputs]
    result = callee(function)(**dict(zip(names, call.inputs, strict=False)), **call.attributes)
    return result if isinstance(result, tuple) else [result]


class _Router:
    """onnxscript's evaluator while any script of ours runs, for code that we did not rewrite.

    Their evaluator is one global, so this one serves all threads and asks each for its engine.
    """

    def __init__(self) -> None:
        self.previous: Any = None
        self.users = 0
        self.lock = threading.Lock()

    def eval_op(self, op: values.Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if active_engine() is None:
            if hasattr(self.previous, "eval"):  # torch's has the older method.
                return self.previous.eval(op.op_schema, args, kwargs)
            return self.previous.eval_op(op, args, kwargs)
        schema = find_schema(op.domain, op.name, op.opset.version)
        formals = schema.attributes if schema else {}
        given = {  # The methods of an opset fill in every default.
            name: value
            for name, value in kwargs.items()
            if name not in formals or not _is_default(value, formals[name].default)
        }
        caller = sys._getframe(2)
        if caller.f_globals.get("__name__", "").startswith(_GENERATED) and caller.f_back:
            caller = caller.f_back
        return call_operator(op.domain, op.name, op.opset.version, args, given, caller=caller)

    def eval_function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if active_engine() is None:
            return self.previous.eval_function(function, args, kwargs)
        return callee(function)(*args, **kwargs)


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and bool(value == default)


_ROUTER = _Router()


@contextlib.contextmanager
def routing() -> Iterator[None]:
    """Send onnxscript's operator calls to the current engine for a while."""
    with _ROUTER.lock:
        _ROUTER.users += 1
        if evaluator.default() is not _ROUTER:
            _ROUTER.previous = evaluator.default()
            evaluator.set_default(_ROUTER)
    try:
        yield
    finally:
        with _ROUTER.lock:
            _ROUTER.users -= 1
            if _ROUTER.users == 0 and evaluator.default() is _ROUTER:
                evaluator.set_default(_ROUTER.previous)


# Our scripts, called from theirs


def onnxscript_asks() -> bool:
    """Whether our caller's caller is onnxscript's converter."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("onnxscript._internal.")


def with_their_methods(function: ir.Function, parameters: Iterable[str]) -> IRFunction:
    """The function as onnxscript's subclass, which has ``to_graph_proto`` and other methods."""
    theirs = IRFunction(function.name, function.domain)
    attributes = list(function.attributes.values())
    ir.Function.__init__(
        theirs, function.domain, function.name, graph=function.graph, attributes=attributes
    )
    order = {name: index for index, name in enumerate(parameters)}
    formals: list[ir.Value | ir.Attr] = [*function.inputs, *attributes]
    theirs.ordered_inputs_and_attrs = sorted(formals, key=lambda x: order.get(str(x.name), -1))
    return theirs


def plain_array(value: Any) -> Any:
    """The array in a tensor of onnxscript's eager mode or of torch; anything else as it is."""
    if isinstance(value, TorchTensor):
        return array_of(value)
    return value.value if isinstance(value, onnxscript_tensor.Tensor) else value


def like_arguments(result: Any, arguments: Sequence[Any]) -> Any:
    """As onnxscript does, answer its tensors with its tensors, and arrays with arrays."""
    theirs = any(isinstance(argument, onnxscript_tensor.Tensor) for argument in arguments)
    if not theirs or any(isinstance(argument, np.ndarray) for argument in arguments):
        return result
    return trees.map_leaves(
        lambda leaf: onnxscript_tensor.Tensor(leaf) if isinstance(leaf, np.ndarray) else leaf,
        result,
    )


def _in_their_types(hint: Any) -> Any:
    """The annotation with onnxscript's types in place of `Tensor`, which it cannot read."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if hint is Tensor:
        return onnx_types.TensorType
    if origin is typing.Annotated and args[0] is Tensor:
        return next(filter(is_type, args), onnx_types.TensorType)
    changed = tuple(map(_in_their_types, args))
    return hint if changed == args else (typing.Union if origin is UnionType else origin)[changed]


def signature_of(
    opset: values.Opset, name: str, signature: inspect.Signature, hints: Mapping[str, Any]
) -> ir.schemas.OpSignature | None:
    """The signature that onnxscript derives from these parameters and annotations."""

    def stub() -> None: ...

    stub.__name__ = name
    stub.__signature__ = signature  # type: ignore[attr-defined]
    stub.__annotations__ = {
        key: _in_their_types(hint)
        for key, hint in hints.items()
        if (key == "return" or key in signature.parameters) and trees.children(hint) is None
    }
    derived = values.TracedOnnxFunction(opset, stub).op_signature
    return derived and dataclasses.replace(derived, domain=opset.domain)
