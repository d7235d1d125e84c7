"""A whole exported model behind a Python call."""

from __future__ import annotations

import hashlib
import inspect
import pathlib
import tempfile
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.errors import Error, Refusal
from onnxscript_ext.files.saving import save
from onnxscript_ext.graphs.models import to_proto
from onnxscript_ext.graphs.tensors import tensor_slots
from onnxscript_ext.language.annotations import Declared
from onnxscript_ext.language.scripts.export_model import Exported
from onnxscript_ext.language.scripts.run_failures import RunFailures
from onnxscript_ext.runtime.sessions import RunError, Session
from onnxscript_ext.runtime.settings import Settings
from onnxscript_ext.shapes.types import SequenceType, TensorType, Type, dims_of
from onnxscript_ext.tensors.engines.eager import concrete
from onnxscript_ext.tensors.operands import adapt, operand
from onnxscript_ext.tensors.torch_objects import TorchTensor

_MAX_BYTES_IN_MEMORY = 2**30  # Well under the 2 GB that one protobuf message can hold.

_Digest = tuple[bytes, str] | None


class Compiled:
    """What ``compile`` gives: a script's whole model, loaded in one onnxruntime session.

    A call takes the script's remaining arguments, nested as declared, and returns its nesting.
    """

    def __init__(
        self,
        exported: Exported,
        signature: inspect.Signature,
        session: Session,
        digest: _Digest,
        failures: RunFailures,
    ) -> None:
        self._inputs, self._outputs = exported.inputs, exported.outputs
        formals = [formal for name, formal in signature.parameters.items() if name in self._inputs]
        self.__signature__ = inspect.Signature(formals)
        self._names = [str(value.name) for value in exported.model.graph.inputs]
        self._shapes = [
            [size if isinstance(size, int | None) else str(size) for size in dims_of(leaf.type)]
            for leaf in trees.present(self._inputs)
        ]
        self._session, self._digest, self._failures = session, digest, failures

    @classmethod
    def of(
        cls,
        exported: Exported,
        signature: inspect.Signature,
        settings: Settings,
        earlier: Compiled | None,
    ) -> Compiled:
        """Load the model, unless ``earlier`` has the same model, nestings and settings."""
        failures = RunFailures(exported.model)
        # A user's session options may have changed, and cannot be compared.
        if settings.session_options is not None or not _fits_in_memory(exported.model):
            session = session_for(exported.model, **vars(settings))
            return cls(exported, signature, session, None, failures)
        proto = to_proto(exported.model)
        rest = repr((exported.inputs, exported.outputs, settings))
        digest = hashlib.blake2b(proto.SerializeToString()).digest(), rest
        if earlier is not None and earlier._digest == digest:
            return earlier
        return cls(exported, signature, Session(proto, **vars(settings)), digest, failures)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            bound = self.__signature__.bind(*args, **kwargs)
            bound.apply_defaults()
            feeds = [
                feed
                for name, declared in self._inputs.items()
                for feed in _feeds(declared, bound.arguments[name], (name,))
            ]
            self._check_symbols(feeds)
        except (TypeError, Refusal) as error:
            raise Error(f"the compiled model is called wrongly: {error}") from None
        try:
            results = self._session.run(dict(zip(self._names, feeds, strict=True)))
        except RunError as error:
            raise self._failures.explained(error) from None
        return trees.with_present(self._outputs, results)

    def __getstate__(self) -> dict[str, Any]:
        """The model itself is pickled, so that loading it needs neither script nor source."""
        formals = self.__signature__.parameters.values()
        bare = inspect.Signature([formal.replace(annotation=formal.empty) for formal in formals])
        return vars(self) | {"__signature__": bare}

    def __deepcopy__(self, memo: Any = None) -> Compiled:
        return self  # Nothing in it can change.

    __copy__ = __deepcopy__

    def _check_symbols(self, feeds: list[Any]) -> None:
        """Refuse feeds in which one symbol has two sizes.

        The model takes sizes of one name to be equal, and onnxruntime does not check that.
        """
        seen: dict[str, int] = {}
        for name, shape, feed in zip(self._names, self._shapes, feeds, strict=True):
            for symbol, size in zip(shape, getattr(feed, "shape", ()), strict=False):
                if isinstance(symbol, str) and seen.setdefault(symbol, size) != size:
                    raise Refusal(
                        f"`{symbol}` is {size} in `{name}`, but was {seen[symbol]} before"
                    )


def session_for(model: ir.Model, **settings: Any) -> Session:
    """Load a model of any size, whose weights may be external."""
    if _fits_in_memory(model):
        return Session(to_proto(model), **settings)
    return _load_from_file(model, settings)


def _fits_in_memory(model: ir.Model) -> bool:
    """Whether the model is small, and has all its weights in itself."""
    tensors = [tensor for tensor, _ in tensor_slots(model)]
    if any(isinstance(tensor, ir.ExternalTensor) for tensor in tensors):
        return False
    numeric = (tensor for tensor in tensors if tensor.dtype != ir.DataType.STRING)
    return sum(tensor.nbytes for tensor in numeric) < _MAX_BYTES_IN_MEMORY


def _load_from_file(model: ir.Model, settings: dict[str, Any]) -> Session:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        save(model, pathlib.Path(folder, "model.onnx"))
        return Session(pathlib.Path(folder, "model.onnx"), **settings)


def _feeds(declared: Any, value: Any, path: trees.Path) -> list[Any]:
    if isinstance(declared, Declared):
        return [_feed(declared.type, value, path)]
    if declared is None:
        return []
    parts = trees.matched(declared, value)
    if parts is None:
        wanted, given = trees.outline(declared), trees.outline(value)
        raise Refusal(f"`{trees.label(path)}` must be {wanted}, but is {given}")
    return [feed for key, part, item in parts for feed in _feeds(part, item, (*path, key))]


def _feed(known: Type | None, value: Any, path: trees.Path) -> Any:
    """Convert an argument to what the session takes.

    Python numbers take the input's dtype. An array must have it already.
    """
    if isinstance(known, SequenceType):
        return [_feed(known.element, item, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(known, TensorType):
        return value if value is None or known is None else _feed(known.element, value, path)
    tensor = operand(value)
    is_array = isinstance(value, np.ndarray | np.generic | TorchTensor)
    if is_array and known.dtype not in (None, tensor.element):
        raise Refusal(f"`{trees.label(path)}` must be {known}, but is {tensor.type}")
    return concrete(adapt(tensor, known.dtype)).value
