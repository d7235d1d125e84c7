"""Writing a model and its weights so that a failure loses nothing."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf import message  # type: ignore[import-untyped]

from onnxscript_ext.errors import Error
from onnxscript_ext.files.atomic import destination, replacing_from_draft
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.files.data_files import DataFiles
from onnxscript_ext.files.data_references import (
    CHECKSUM,
    as_reference,
    by_file,
    external_tensors,
    readers,
    stamp_references,
)
from onnxscript_ext.files.formats import format_of, parse
from onnxscript_ext.files.loading import SOURCE
from onnxscript_ext.graphs.disguises import FILE_CHECKSUM, is_sparse
from onnxscript_ext.graphs.models import proto_graphs, to_proto
from onnxscript_ext.graphs.tensors import SMALL_BYTES, StoredTensor, deferred, share, tensor_slots

INLINE_LIMIT = 2**31 - 2**27
"""Bytes of weights above which they go to external data. Protobuf stops at 2 GiB."""

_Slot = tuple[ir.TensorProtocol, Callable[[ir.TensorProtocol], None]]


def save(
    model: onnx.ModelProto | ir.Model,
    path: str | os.PathLike[str],
    *,
    external_data: bool | None = None,
) -> None:
    """Write a model. If that fails or is interrupted, the files that were there stay whole.

    The extension picks the format. Weights go to ``<path>.data`` if ``external_data`` is true;
    by default, if the model came with external data or nears 2 GB. A ModelProto does not say
    where its external data is, so that is looked for beside ``path``. A model that is saved
    over its own data is pointed at the new data, so that it stays usable.
    """
    with destination(path) as file:
        source = model.graph.meta.get(SOURCE) if isinstance(model, ir.Model) else None
        if file.suffix != ".onnx" and file.exists() and (owners := readers(file, source)):
            raise Error(f"cannot write {path}: it holds the model's external data ({min(owners)})")
        data_files = DataFiles(file, source)
        with data_files.saving():
            _save(model, file, external_data, Path(path), data_files)


def _save(
    model: onnx.ModelProto | ir.Model,
    file: Path,
    external_data: bool | None,
    given: Path,
    data_files: DataFiles,
) -> None:
    is_whole = isinstance(model, onnx.ModelProto) and not any(external_tensors(model))
    if isinstance(model, onnx.ModelProto) and is_whole and not external_data:
        with contextlib.suppress(message.EncodeError):  # Too large for one file.
            if sum(t.ByteSize() for t in model.graph.initializer) <= INLINE_LIMIT:
                return _write_proto(model, file)

    copy = working_copy(model)
    slots = list(tensor_slots(copy))
    stored = [tensor for tensor, _ in slots if isinstance(tensor, StoredTensor)]
    homeless = [tensor for tensor in stored if not tensor.base_dir]  # As in a ModelProto.
    for reference in homeless:
        reference.bind(file.parent)
    stamp_references(homeless, file)
    if file.resolve() in by_file(stored):
        raise Error(f"cannot write {given}: it holds the model's external data")
    sizes = [0 if t.dtype == ir.DataType.STRING else t.nbytes for t, _ in slots]
    too_large = sum(sizes) > INLINE_LIMIT
    if external_data is None:
        external_data = too_large or bool(stored) or SOURCE in copy.graph.meta
    elif too_large and not external_data:
        raise Error(
            f"cannot write {file} without external data: its weights are about 2 GB or more"
        )

    endangered = _endangered(model, file.parent, data_files.retired)
    successors: dict[Hashable, ir.TensorProtocol] = {}
    moved = []
    for (tensor, replace), size in zip(slots, sizes, strict=True):
        if external_data and size > SMALL_BYTES and not is_sparse(tensor):
            moved.append((tensor, replace))
        elif endangered and _origin(tensor) in endangered:
            successors[_origin(tensor)] = ir.Tensor(np.array(tensor.numpy()), tensor.dtype)
            replace(_named(successors[_origin(tensor)], tensor.name))
        elif isinstance(tensor, StoredTensor):
            tensor.metadata_props.pop(CHECKSUM, None)
            replace(deferred(tensor))
    if moved and not given.parent.samefile(file.parent):  # Data is looked for beside the link.
        raise Error(
            f"cannot write {given} with external data: it is a link into another folder; "
            f"name {file} instead"
        )
    origins = [_origin(tensor) for tensor, _ in moved]
    successors.update(zip(origins, _write(copy, file, moved, data_files), strict=True))
    return _follow(model, file.parent, {origin: successors[origin] for origin in endangered})


def _write(
    model: ir.Model, file: Path, moved: Sequence[_Slot], data_files: DataFiles
) -> list[StoredTensor]:
    """Write the model with these weights in a data file, and give their new references."""
    wanted = data_files.final_name() if moved else file
    data, places = data_files.write([tensor for tensor, _ in moved]) if moved else (file, [])
    references = []
    had_digest = any(FILE_CHECKSUM in tensor.metadata_props for tensor, _ in moved)
    digest = {FILE_CHECKSUM: _sha1(data)} if had_digest else {}
    for (tensor, replace), (offset, checksum) in zip(moved, places, strict=True):
        place = (data.name, offset, tensor.nbytes, tensor.dtype)
        reference = StoredTensor(
            *place, shape=ir.Shape(tensor.shape.numpy()), name=tensor.name or ""
        )
        # Older references to a weight that stays where it was still hold.
        stays = _origin(tensor) == (
            os.path.realpath(wanted),
            offset,
            tensor.dtype,
            tensor.shape.numpy(),
        )
        mark = tensor.metadata_props.get(CHECKSUM) if stays else checksum
        if mark and format_of(file) != "onnxtxt":  # That syntax has no place for it.
            reference.metadata_props[CHECKSUM] = mark
        reference.metadata_props.update(digest)
        references.append(reference)
        replace(reference)
    proto = to_proto(model)
    external = list(external_tensors(proto))
    if len(external) > len(moved):
        raise Error(
            f"cannot write {file}: a list of tensors or a function's default has external data; "
            "load that data first, as onnx.load does"
        )

    def commit(name: Path) -> None:
        for entry in (e for t in external for e in t.external_data if e.key == "location"):
            entry.value = name.name
        _write_proto(proto, file)

    commit(data)
    if data != wanted:
        data = data_files.rename(data, wanted, commit)
    return [reference.moved_to(data) for reference in references]


def _sha1(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha1").hexdigest()


def _origin(tensor: ir.TensorProtocol) -> Hashable:
    """Where a tensor that is not in memory gets its values. Its working copies have the same."""
    if isinstance(tensor, ir.ExternalTensor):
        return os.path.realpath(tensor.path), tensor.offset or 0, tensor.dtype, tensor.shape.numpy()
    return id(tensor.raw) if isinstance(tensor, ir.LazyTensor) else None


def _own_slots(model: onnx.ModelProto | ir.Model, folder: Path) -> list[_Slot]:
    """The caller's tensors that are not in memory, each with a function that replaces it."""

    def of_proto(proto: onnx.TensorProto) -> Callable[[ir.TensorProtocol], None]:
        return lambda tensor: proto.CopyFrom(ir.serde.serialize_tensor(tensor))

    if isinstance(model, onnx.ModelProto):
        return [(as_reference(t, folder), of_proto(t)) for t in external_tensors(model)]
    slots: list[_Slot] = []
    for tensor, replace in tensor_slots(model):
        if isinstance(tensor, ir.ExternalTensor):
            tensor = StoredTensor.like(tensor)
            tensor.base_dir = tensor.base_dir or ("." if os.path.isfile(tensor.path) else folder)
        if isinstance(tensor, ir.ExternalTensor | ir.LazyTensor):
            slots.append((tensor, replace))
    return slots


def _endangered(
    model: onnx.ModelProto | ir.Model, folder: Path, retired: Sequence[Path]
) -> set[Hashable]:
    """The origins of the tensors that may not be readable once the retired files are gone."""
    paths = set(map(os.path.realpath, retired))
    return {
        _origin(tensor)
        for tensor, _ in (_own_slots(model, folder) if retired else ())
        if not isinstance(tensor, ir.ExternalTensor) or os.path.realpath(tensor.path) in paths
    }


def _follow(
    model: onnx.ModelProto | ir.Model,
    folder: Path,
    successors: Mapping[Hashable, ir.TensorProtocol],
) -> None:
    """Give the caller's model the tensors that were saved in place of its endangered ones."""
    for tensor, replace in _own_slots(model, folder) if successors else ():
        if (successor := successors.get(_origin(tensor))) is not None:
            replace(_named(successor, tensor.name))


def _named(tensor: ir.TensorProtocol, name: str | None) -> ir.TensorProtocol:
    tensor = share(tensor)
    tensor.name = name
    return tensor


def _write_proto(proto: onnx.ModelProto, file: Path) -> None:
    form = format_of(file)
    if form == "onnxtxt":
        data = _as_onnx_text(proto, file)
    else:
        data = onnx.serialization.registry.get(form).serialize_proto(proto)
    with replacing_from_draft(file) as stream:
        stream.write(data)


def _as_onnx_text(proto: onnx.ModelProto, file: Path) -> bytes:
    """The model in ONNX's text syntax, or an Error if that text would not read back.

    ONNX's printer leaves out the contents of some tensors, and does not quote every name. In onnx
    1.22 it also rounds floats to six digits.
    """
    with contextlib.suppress(Exception):  # The printer and the parser raise several kinds.
        text = onnx.printer.to_text(proto)
        read_back = parse(text.encode(), "onnxtxt")
        if onnx.printer.to_text(read_back) == text and _numbers(read_back) == _numbers(proto):
            return text.encode()
    raise Error(
        f"cannot write {file}: ONNX's text syntax cannot hold this model's names or tensors; "
        "use .onnx, .textproto or .json"
    )


def _numbers(proto: onnx.ModelProto) -> str:
    """The model's tensors and float attributes in full, as text, in which NaN equals itself."""
    graphs = list(proto_graphs(proto))
    nodes = [node for owner in (*graphs, *proto.functions) for node in owner.node]
    attributes = [attribute for node in nodes for attribute in node.attribute]
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [attribute.t for attribute in attributes if attribute.HasField("t")]
    arrays = [onnx.numpy_helper.to_array(t).tolist() for t in tensors if not t.external_data]
    return repr([arrays, [(attribute.f, *attribute.floats) for attribute in attributes]])
