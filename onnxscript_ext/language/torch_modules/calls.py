"""A call of a module from a script: run by torch in eager mode, and else exported and copied in."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import tensor_adapters

from onnxscript_ext import trees
from onnxscript_ext.builder.large_arrays import LargeArrays
from onnxscript_ext.control.conditions import choose
from onnxscript_ext.effects.snapshots import Snapshot
from onnxscript_ext.errors import Refusal
from onnxscript_ext.language.models.api import from_onnx
from onnxscript_ext.language.torch_modules.export import Slot, device_of, export_module
from onnxscript_ext.language.torch_modules.results import plain_nesting
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.tensors.engines.eager import concrete, engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.maybe_none import MaybeNone
from onnxscript_ext.tensors.messages.cautions import warn
from onnxscript_ext.tensors.operands import adapt, is_float, operand, settle_dtype
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor
from onnxscript_ext.tensors.torch_objects import TorchModule, TorchTensor, array_of

_ARRAYS = (Tensor, np.ndarray, np.generic)
_VALUES = (Slot, type(None), bool, int, float, str)
"""The arguments that cannot change, so that an export for them can be kept."""


def module_of(function: Any) -> Any:
    """The module, if the function is a ``torch.nn.Module`` or its ``forward``; else None."""
    if isinstance(function, MethodType) and function.__name__ == "forward":
        function = function.__self__
    return function if isinstance(function, TorchModule) else None


class ModuleFunction:
    """A module as a function of our tensors. Arguments and results keep their nesting."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self.__name__ = type(module).__name__
        if inspect.ismethod(module.forward):
            self.__signature__ = inspect.signature(module.forward)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module, leaves = self._module, trees.flat((args, kwargs))
        if not any(isinstance(leaf, _ARRAYS) for leaf in leaves):
            return module(*args, **kwargs)  # Python's own work, such as making a weight.
        self._check_mode()
        element = self._float_dtype(leaves)
        arguments = trees.map_leaves(lambda leaf: _as_input(leaf, element), (args, kwargs))
        return self._traced(arguments) if isinstance(engine(), Tracer) else self._run(arguments)

    def _check_mode(self) -> None:
        for path, part in self._module.named_modules():
            if part.training:
                subject = f"`{path}` of `{self.__name__}`" if path else f"`{self.__name__}`"
                raise Refusal(
                    f"the module {subject} is in training mode",
                    "Call its .eval(), so that dropout is off and statistics are fixed.",
                )

    def _float_dtype(self, leaves: list[Any]) -> ir.DataType | None:
        """The dtype that floats take if they have none: a tensor's, or else the weights'."""
        tensors = (x.element for x in leaves if isinstance(x, Tensor) and x.kind is Kind.TENSOR)
        weights = (tensor_adapters.from_torch_dtype(w.dtype) for w in self._module.parameters())
        return next(filter(is_float, tensors), None) or next(filter(is_float, weights), None)

    def _run(self, arguments: Any) -> Any:
        torch: Any = sys.modules["torch"]
        device = device_of(self._module)

        def theirs(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            known, array = self._type_of(leaf), concrete(leaf).value
            assert known.dtype is not None
            # By its bytes, since torch takes no array of bfloat16. The module may write to it.
            data = torch.from_numpy(np.array(array, order="C").reshape(-1).view(np.uint8))
            dtype = tensor_adapters.to_torch_dtype(known.dtype)
            flat = data.view(dtype) if array.size else torch.empty(0, dtype=dtype)
            return flat.reshape(array.shape).to(device)

        args, kwargs = trees.map_leaves(theirs, arguments)
        with torch.no_grad():
            result = plain_nesting(self._module(*args, **kwargs))
        return trees.map_leaves(
            lambda x: Concrete(array_of(x).copy()) if isinstance(x, TorchTensor) else x, result
        )

    def _traced(self, arguments: Any) -> Any:
        tensors = [leaf for leaf in trees.flat(arguments) if isinstance(leaf, Tensor)]
        if (maybe := next((x for x in tensors if isinstance(x, MaybeNone)), None)) is not None:
            held, absent = (_replaced(arguments, maybe, new) for new in (maybe.held, None))
            if not isinstance(self._export_for(absent), Refusal):  # As a cell takes None for zeros.
                arms = (lambda: self._traced(held)), (lambda: self._traced(absent))
                return choose(maybe.is_set, *arms, ())
        exported = self._export_for(arguments)
        if isinstance(exported, Refusal):
            given = ", ".join(str(tensor.type) for tensor in tensors)
            raise Refusal(exported.reason, f"It is called with {given}.", *exported.advice)
        for place in exported.size_tests:
            warn(
                f"`{self.__name__}` asks about a size at {place}, and the model keeps the answer "
                "for one example, whatever the size is when it runs",
                "Give that size a number, or make the choice in the script.",
            )
        outputs = iter(trees.flat(exported.script(*tensors)))
        return trees.map_leaves(lambda x: next(outputs) if x is ... else x, exported.nesting)

    def _export_for(self, arguments: Any) -> _Export | Refusal:
        use = trees.map_leaves(
            lambda leaf: Slot(self._type_of(leaf)) if isinstance(leaf, Tensor) else leaf, arguments
        )
        return _exported(self._module, use)

    def _type_of(self, tensor: Tensor) -> TensorType:
        known = tensor.type
        if not isinstance(known, TensorType) or known.dtype is None or known.shape is None:
            raise Refusal(
                f"the module `{self.__name__}` takes tensors of known dtype and rank, "
                f"but is given {known}",
                'Annotate the inputs of the script, as in x: FLOAT["B", 8].',
            )
        return known


def _replaced(tree: Any, old: Any, new: Any) -> Any:
    return trees.map_leaves(lambda leaf: new if leaf is old else leaf, tree)


def _as_input(leaf: Any, element: ir.DataType | None) -> Any:
    """An array as a tensor with a dtype. A Python number stays one, as a flag or a count may be."""
    if not isinstance(leaf, (*_ARRAYS, TorchTensor)):
        return leaf
    tensor = operand(leaf)
    adapts = element and tensor.kind is not Kind.TENSOR and is_float(tensor.element)
    return adapt(tensor, element) if adapts else settle_dtype(tensor)


@dataclass
class _Export:
    script: Callable[..., Any]
    nesting: Any
    size_tests: list[str]


@dataclass
class _Exports:
    """The exports of one module, which hold while the Python state that it can read is the same."""

    by_use: dict[str, _Export | Refusal] = field(default_factory=dict)
    state: Snapshot | None = None
    checksums: list[int] = field(default_factory=list)

    def remember_state(self, module: Any) -> Snapshot:
        # Not the module itself, which must be free to die.
        self.state = Snapshot([type(module), vars(module)], large=LargeArrays(0, hashes_all=False))
        self.checksums = self.state.checksums()
        return self.state

    def is_current(self) -> bool:
        if self.state is None:
            return False
        generator = sys.modules["torch"].default_generator
        if any(change.owner is not generator for change in self.state.changes()):
            return False
        return self.checksums == self.state.checksums()


_exports: dict[int, _Exports] = {}
"""By the id of each living module."""


def _exported(module: Any, use: Any) -> _Export | Refusal:
    """The export for this use, or why there is none. Both take seconds, so both are kept."""
    known = _exports.get(id(module))
    if known is None:
        weakref.finalize(module, _exports.pop, id(module), None)
    if known is None or not known.is_current():
        known = _exports[id(module)] = _Exports()
    key = repr(use)  # As text, 1 differs from 1.0 and from True.
    found = known.by_use.get(key)
    if found is None:
        state = known.remember_state(module)
        try:
            made = export_module(module, use)
            found = _Export(from_onnx(made.model), made.nesting, made.size_tests)
        except Refusal as refusal:
            found = refusal.with_traceback(None)
        state.undo()  # torch replaces some of the module's dicts with copies.
        if all(isinstance(leaf, _VALUES) for leaf in trees.flat(use)):
            known.by_use[key] = found
    return found
