"""Writing a model and its weights so that a failure loses nothing."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf import message  # type: ignore[import-untyped]

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.files import destination, drafted
from onnxscript_ext.graphs.loading import SOURCE, format_of, load, parse, read_proto
from onnxscript_ext.graphs.models import proto_graphs, to_proto, working_copy
from onnxscript_ext.graphs.tensors import (
    SMALL_BYTES,
    StoredTensor,
    deferred,
    tensor_slots,
)

INLINE_LIMIT = 2**31 - 2**27
"""Bytes of weights above which they go to external data. Protobuf stops at 2 GiB."""

_ALIGNED_FROM = 2**20  # Runtimes map a weight only if it starts on a page.
_PAGE = 4096


def save(
    model: onnx.ModelProto | ir.Model,
    path: str | os.PathLike[str],
    *,
    external_data: bool | None = None,
) -> None:
    """Write a model. If that fails or is interrupted, the files that were there stay whole.

    The extension picks the format. Weights go to ``<path>.data`` if ``external_data`` is true;
    by default, if the model came with external data or nears 2 GB. A ModelProto does not say
    where its external data is, so that is looked for beside ``path``.
    """
    with destination(path) as file:
        _save(model, file, external_data, Path(path))


def _save(
    model: onnx.ModelProto | ir.Model, file: Path, external_data: bool | None, given: Path
) -> None:
    if isinstance(model, onnx.ModelProto) and not external_data and not _locations(model):
        with contextlib.suppress(message.EncodeError):  # Too large for one file.
            if sum(t.ByteSize() for t in model.graph.initializer) <= INLINE_LIMIT:
                return _write_proto(model, file)

    copy = working_copy(model)
    slots = list(tensor_slots(copy))
    stored = [tensor for tensor, _ in slots if isinstance(tensor, StoredTensor)]
    for reference in stored:
        if not reference.base_dir:  # A ModelProto does not say where it came from.
            reference.bind(file.parent)
    source = copy.graph.meta.get(SOURCE)
    paths = {Path(location).resolve() for location in {tensor.path for tensor in stored}}
    if file.resolve() in paths or (source is not None and _belongs_to(file, source)):
        raise Error(f"cannot write {given}: it holds the model's external data")
    sizes = [0 if t.dtype == ir.DataType.STRING else t.nbytes for t, _ in slots]
    too_large = sum(sizes) > INLINE_LIMIT
    if external_data is None:
        external_data = too_large or bool(stored) or source is not None
    elif too_large and not external_data:
        raise Error(
            f"cannot write {file} without external data: its weights are about 2 GB or more"
        )

    moved = {}
    for index, (tensor, replace) in enumerate(slots):
        if external_data and sizes[index] > SMALL_BYTES:
            moved[index] = tensor
        elif isinstance(tensor, StoredTensor):
            replace(deferred(tensor))
    if not moved:
        return _write_proto(to_proto(copy), file)
    if not given.parent.samefile(file.parent):  # Data is looked for beside the link.
        raise Error(
            f"cannot write {given} with external data: it is a link into another folder; "
            f"name {file} instead"
        )

    def write_model(data: Path, offsets: list[int]) -> None:
        for (index, tensor), offset in zip(moved.items(), offsets, strict=True):
            place = (data.name, offset, tensor.nbytes, tensor.dtype)
            shape = ir.Shape(tensor.shape.numpy())
            slots[index][1](StoredTensor(*place, shape=shape, name=tensor.name or ""))
        _write_proto(to_proto(copy), file)

    _write_with_data(file, list(moved.values()), write_model, source)
    if isinstance(model, ir.Model) and (stored or source is not None):
        _follow_replaced_data(model, file)
    return None


def _write_with_data(
    file: Path,
    weights: list[ir.TensorProtocol],
    write_model: Callable[[Path, list[int]], None],
    source: Path | None,
) -> None:
    """Two files cannot be replaced at once, so the model file alone decides which data counts.

    The data goes to a name that nothing uses, and replacing the model file commits both. Only
    then does the data take over the name of the old model's, in steps that each leave a whole pair.
    """

    def may_take(data: Path) -> bool:
        if not os.path.lexists(data):
            return True
        if source is not None and source != file.resolve() and _belongs_to(data, source):
            return False
        return _belongs_to(data, file)

    names = (Path(f"{file}{f'.{n}' if n else ''}.data") for n in itertools.count())
    wanted = next(filter(may_take, names))
    fresh = next(n for n in itertools.chain([wanted], names) if not os.path.lexists(n))
    old_model = file.stat() if file.exists() else None
    offsets = []
    try:
        with drafted(fresh) as stream:
            for tensor in weights:
                if tensor.nbytes >= _ALIGNED_FROM:
                    stream.write(bytes(-stream.tell() % _PAGE))
                offsets.append(stream.tell())
                tensor.tofile(stream)  # type: ignore[attr-defined]
        if old_model:
            shutil.copymode(file, fresh)
        write_model(fresh, offsets)
    except BaseException:
        if not file.exists() or (old_model and os.path.samestat(old_model, file.stat())):
            fresh.unlink(missing_ok=True)
        raise
    if fresh != wanted:
        with contextlib.suppress(OSError):  # The model is saved; only the data's name is odd.
            try:
                _duplicate(fresh, wanted)
                write_model(wanted, offsets)
            finally:
                (wanted if _belongs_to(fresh, file) else fresh).unlink()


def _locations(proto: onnx.ModelProto) -> set[str]:
    """The external data files that a model refers to."""
    graphs = list(proto_graphs(proto))
    nodes = [node for graph in graphs for node in graph.node]
    nodes += [node for function in proto.functions for node in function.node]
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [attribute.t for node in nodes for attribute in node.attribute]
    external = (t for t in tensors if t.data_location == onnx.TensorProto.EXTERNAL)
    return {entry.value for t in external for entry in t.external_data if entry.key == "location"}


def _belongs_to(data: Path, file: Path) -> bool:
    """Whether the model in ``file`` reads ``data``. If not, some other model may."""
    try:
        locations = _locations(read_proto(file))
    except Error:
        return False
    return any((file.parent / location).resolve() == data.resolve() for location in locations)


def _duplicate(source: Path, target: Path) -> None:
    target.unlink()
    try:
        os.link(source, target)
    except OSError:  # The file system has no hard links.
        with drafted(target) as stream, source.open("rb") as original:
            shutil.copyfileobj(original, stream)


def _follow_replaced_data(model: ir.Model, file: Path) -> None:
    """Point a model that was saved over its own data at the new file, so that it stays usable."""
    saved = load(file)
    written = {
        Path(t.path).resolve() for t, _ in tensor_slots(saved) if isinstance(t, StoredTensor)
    }
    stale = [
        tensor
        for tensor, _ in tensor_slots(model)
        if isinstance(tensor, ir.ExternalTensor) and Path(tensor.path).resolve() in written
    ]
    if stale or model.graph.meta.get(SOURCE) == file.resolve():
        for name, value in model.graph.initializers.items():
            value.const_value = saved.graph.initializers[name].const_value
    for tensor in stale:
        tensor.invalidate()


def _write_proto(proto: onnx.ModelProto, file: Path) -> None:
    form = format_of(file)
    if form == "onnxtxt":
        data = _printed(proto, file)
    else:
        data = onnx.serialization.registry.get(form).serialize_proto(proto)
    with drafted(file) as stream:
        stream.write(data)


def _printed(proto: onnx.ModelProto, file: Path) -> bytes:
    """ONNX's printer leaves out the contents of some tensors, and does not quote every name."""
    with contextlib.suppress(Exception):  # The printer and the parser raise several kinds.
        text = onnx.printer.to_text(proto)
        if onnx.printer.to_text(parse(text.encode(), "onnxtxt")) == text:
            return text.encode()
    raise Error(
        f"cannot write {file}: ONNX's text syntax cannot hold this model's names or tensors; "
        "use .onnx, .textproto or .json"
    )
