"""Exporting a module with torch.onnx, for the types of one use."""

from __future__ import annotations

import contextlib
import contextvars
import io
import itertools
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
from onnx_ir import tensor_adapters

from onnxscript_ext import trees
from onnxscript_ext.dims.algebra import substitute
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.walk import all_nodes
from onnxscript_ext.language.interop.torch import TORCH_OPSET
from onnxscript_ext.language.scripts.compiled import session_for
from onnxscript_ext.language.torch_modules.results import plain_nesting
from onnxscript_ext.runtime.sessions import RunError
from onnxscript_ext.shapes.types import TensorType, symbols_in
from onnxscript_ext.simplifier.driver import simplify
from onnxscript_ext.tensors.torch_objects import TorchTensor, array_of

EXAMPLE_SIZES = ((12, 24), (1536, 768))
"""What each symbol stands for while torch traces, and then while the result is checked.

The second pair is for a module that fails at the first, as one with a wide window does.
"""

_INNER = "exported_module"


class Slot:
    """The place of a tensor among the arguments: all that its export depends on."""

    def __init__(self, known: TensorType) -> None:
        """The slot for a tensor of known dtype and rank.

        All symbols get the same size, since torch finds out by itself which must be equal.
        """
        assert known.dtype is not None and known.shape is not None
        shape = known.shape

        def example(size: int) -> tuple[int, ...]:
            sizes = dict.fromkeys(symbols_in(known), size)
            dims = (size if dim is None else substitute(dim, sizes) for dim in shape)
            # torch takes an example of 0 or 1 for a fixed size.
            return tuple(
                old if isinstance(old, int) else new if isinstance(new, int) and new > 1 else size
                for old, new in zip(shape, dims, strict=True)
            )

        self.dtype = known.dtype
        self.open_axes = [axis for axis, dim in enumerate(shape) if not isinstance(dim, int)]
        self.shapes = {size: example(size) for pair in EXAMPLE_SIZES for size in pair}

    def __repr__(self) -> str:
        return f"Slot({vars(self)})"

    def zeros(self, size: int, module: Any) -> Any:
        """A torch tensor for the slot, on the module's device."""
        dtype = tensor_adapters.to_torch_dtype(self.dtype)
        return sys.modules["torch"].zeros(self.shapes[size], dtype=dtype, device=device_of(module))


@dataclass
class ExportedModule:
    """A module as a model, whose inputs are the slots of its arguments, in order."""

    model: ir.Model
    nesting: Any
    """The module's result, with ``...`` in place of each output of the model."""
    size_tests: list[str]
    """The user's lines that asked about an open size, and went by the example's answer."""


def export_module(module: Any, arguments: tuple[Any, Any]) -> ExportedModule:
    """Export a call of the module. ``arguments`` are its args and kwargs, with `Slot` leaves."""
    has_open_sizes = any(slot.open_axes for slot in _slots(arguments))
    failures = []
    for size, other_size in EXAMPLE_SIZES if has_open_sizes else EXAMPLE_SIZES[:1]:
        try:
            with _quietly():  # In an empty context, torch is in no conversion of ours.
                exported = contextvars.Context().run(_export, module, arguments, size)
                if has_open_sizes:
                    contextvars.Context().run(_check, exported.model, module, arguments, other_size)
                return exported
        except Exception as error:  # The module's code may raise anything.
            failures.append(_first_cause(error))
            if isinstance(failures[-1], Refusal):
                raise failures[-1] from None
    lines = str(failures[0]).strip().splitlines()[:3]
    raise Refusal(
        f"torch.onnx cannot export `{type(module).__name__}`",
        f"{type(failures[0]).__name__}: {' '.join(line.strip() for line in lines):.600}",
        "Give a number to each size that the module fixes, and keep any `if` or loop that depends "
        "on a tensor in the script.",
    )


def device_of(module: Any) -> Any:
    """Where the module's weights are. None if it has none."""
    return next((weight.device for weight in module.parameters()), None)


def _call(module: Any, arguments: tuple[Any, Any], tensors: list[Any]) -> Any:
    supply = (tensor.clone() for tensor in tensors)  # The module may write to them.
    args, kwargs = trees.map_leaves(lambda x: next(supply) if isinstance(x, Slot) else x, arguments)
    return plain_nesting(module(*args, **kwargs))


def _tensors(result: Any) -> list[Any]:
    return [leaf for leaf in trees.flat(result) if isinstance(leaf, TorchTensor)]


def _slots(arguments: Any) -> list[Slot]:
    return [leaf for leaf in trees.flat(arguments) if isinstance(leaf, Slot)]


def _export(module: Any, arguments: tuple[Any, Any], size: int) -> ExportedModule:
    torch: Any = sys.modules["torch"]
    slots, traces = _slots(arguments), []

    class Flat(torch.nn.Module):  # type: ignore[misc]
        """The module as a function from a list of tensors to another."""

        def __init__(self) -> None:
            super().__init__()
            self.add_module(_INNER, module)
            self.training = False

        def forward(self, tensors: list[Any]) -> list[Any]:
            before = _attributes(module)
            result = _call(module, arguments, tensors)
            after = _attributes(module)
            _refuse_state(module, [key for key in after if before.get(key, ...) is not after[key]])
            nesting = trees.map_leaves(lambda x: ... if isinstance(x, TorchTensor) else x, result)
            traces.append((nesting, _size_tests(tensors)))
            return _tensors(result)

    examples = [slot.zeros(size, module) for slot in slots]
    open_sizes = [dict.fromkeys(slot.open_axes, torch.export.Dim.DYNAMIC) for slot in slots]
    program = torch.onnx.export(
        Flat(),
        (examples,),
        dynamic_shapes=(open_sizes,),
        opset_version=TORCH_OPSET,
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    changed = program.exported_program.graph_signature.buffers_to_mutate.values()
    _refuse_state(module, [name.removeprefix(f"{_INNER}.") for name in changed])
    program.model.graph.name = type(module).__name__
    return ExportedModule(_tidied(program.model, slots), *traces[-1])


def _tidied(model: ir.Model, slots: list[Slot]) -> ir.Model:
    """The model simplified without torch's shapes, which for an LSTM are the example's."""
    for value, slot in zip(model.graph.inputs, slots, strict=True):
        sizes = enumerate(slot.shapes[EXAMPLE_SIZES[0][0]])
        value.shape = ir.Shape(None if axis in slot.open_axes else size for axis, size in sizes)
    for node in all_nodes(model.graph):
        node.metadata_props.clear()  # Tracebacks, with the paths of this machine.
        for value in node.outputs:
            value.shape = None
    for weight in list(model.graph.initializers.values()):
        weight.name = str(weight.name).removeprefix(f"{_INNER}.")
    return simplify(model)


def _check(model: ir.Model, module: Any, arguments: tuple[Any, Any], size: int) -> None:
    """Refuse a model that holds the example's size: at another, its shapes are not the module's."""
    torch: Any = sys.modules["torch"]
    tensors = [slot.zeros(size, module) for slot in _slots(arguments)]
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            wanted = [tuple(tensor.shape) for tensor in _tensors(_call(module, arguments, tensors))]
        session = session_for(model)
    except Exception:  # The module does not take this size, or onnxruntime lacks a kernel.
        return
    try:
        results = session.run(dict(zip(session.input_names, map(array_of, tensors), strict=True)))
    except RunError:
        results = []
    if [result.shape for result in results] != wanted:
        raise Refusal(
            f"torch.onnx exports `{type(module).__name__}` only for the sizes of one example",
            "Give a number to each size that it depends on. For an LSTM or GRU, pass its cell to "
            "`scan`, or use a layer of `onnxscript_ext.rnn`.",
        )


def _attributes(module: Any) -> dict[str, Any]:
    """The buffers, and the attributes of all the modules that the user wrote."""
    found = dict(module.named_buffers())
    for path, part in module.named_modules():
        if not type(part).__module__.startswith("torch."):
            found |= {f"{path}.{name}".lstrip("."): value for name, value in vars(part).items()}
    return found


def _refuse_state(module: Any, changed: list[str]) -> None:
    if changed:
        raise Refusal(
            f"`{type(module).__name__}` changes its `{changed[0]}` when it is called, "
            "and a model would not",
            "Pass that state in, and return the new one.",
        )


def _size_tests(tensors: list[Any]) -> list[str]:
    """The lines outside torch whose Python went by a comparison of an open size.

    torch notes the answer as an assertion, which torch.onnx then leaves out of the model.
    """
    torch: Any = sys.modules["torch"]
    sizes = (size for tensor in tensors for size in tensor.shape if isinstance(size, torch.SymInt))
    groups = next((size.node.shape_env.deferred_runtime_asserts.values() for size in sizes), ())
    own = os.path.dirname(torch.__file__) + os.sep
    places = (
        f"{caller.filename}:{caller.lineno}"
        for assumed in itertools.chain.from_iterable(groups)
        for caller, called in itertools.pairwise(assumed.stack.summary())
        if called.name == "__bool__" and not caller.filename.startswith((own, "<string>"))
        if not (caller.line or "").startswith("assert ")  # A mere check chooses nothing.
    )
    return list(dict.fromkeys(places))


def _first_cause(error: BaseException) -> BaseException:
    """The error that torch.onnx wrapped in its own advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return error


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hide what torch warns, logs and prints of its own workings."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
