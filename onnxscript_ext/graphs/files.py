"""Reading a model without its weights, and writing one so that a failure loses nothing."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf import json_format, message, text_format  # type: ignore[import-untyped]

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.models import from_proto, proto_graphs, to_proto, working_copy
from onnxscript_ext.graphs.tensors import (
    SMALL_BYTES,
    StoredTensor,
    deferred,
    is_lfs_pointer,
    tensor_slots,
)

INLINE_LIMIT = 2**31 - 2**27
"""Bytes of weights above which they go to external data. Protobuf stops at 2 GiB."""

_ALIGNED_FROM = 2**20  # Runtimes map a weight only if it starts on a page.
_PAGE = 4096
_SOURCE = "onnxscript_ext.source"  # In Graph.meta of a model with external data: its file.
_PARSERS: dict[str, Callable[[str], onnx.ModelProto]] = {
    "onnxtxt": onnx.parser.parse_model,
    "textproto": lambda text: text_format.Parse(text, onnx.ModelProto()),
    "json": lambda text: json_format.Parse(text, onnx.ModelProto()),
}


def load(path: str | os.PathLike[str]) -> ir.Model:
    """Read a model from a binary file, or from one of ONNX's text formats.

    External weights are checked to be there, and read only when something needs their values.
    """
    file = as_path(path)
    proto = _read_proto(file)
    try:
        model = from_proto(proto)
        for tensor, replace in tensor_slots(model):
            if isinstance(tensor, ir.ExternalTensor):
                replace(stored := StoredTensor.like(tensor))
                stored.bind(file.absolute().parent)
                model.graph.meta[_SOURCE] = file.resolve()
    except Error as error:
        raise Error(f"{file}: {error}") from None
    return model


def save(
    model: onnx.ModelProto | ir.Model,
    path: str | os.PathLike[str],
    *,
    external_data: bool | None = None,
) -> None:
    """Write a model. If that fails or is interrupted, the files that were there stay whole.

    The extension picks the format. Weights go to ``<path>.data`` if ``external_data`` is true;
    by default, if the model came with external data or nears 2 GB.
    """
    with _destination(path) as file:
        _save(model, file, external_data)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose contents replace the file in one step, if the block ends well."""
    with _destination(path) as file, _replacing(file) as stream:
        yield stream


@contextlib.contextmanager
def _destination(path: str | os.PathLike[str]) -> Iterator[Path]:
    """The file that writing to the path means. A failure to write it becomes an Error."""
    file = as_path(path)
    try:
        if file.exists() and not file.is_file():
            raise Error(f"cannot write {file}: it is not a regular file")
        target = Path(os.path.realpath(file)) if file.is_symlink() else file.absolute()
        if not target.parent.is_dir():
            raise Error(f"cannot write {file}: the folder {file.parent} does not exist")
        yield target
    except OSError as error:
        raise Error(f"cannot write {file}: {error.strerror or error}") from None


def as_path(path: str | os.PathLike[str]) -> Path:
    """The argument as a Path, or an Error that says what it is instead."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise Error(f"expected the path of a file, got {type(path).__name__}")
    return Path(path)


def _format_of(file: Path) -> str:
    registry = onnx.serialization.registry
    return registry.get_format_from_file_extension(file.suffix.lower()) or "protobuf"


def _read_proto(file: Path) -> onnx.ModelProto:
    try:
        if file.is_dir():
            raise Error(f"{file} is a folder, not a model")
        if file.stat().st_size >= 2**31:
            raise Error(f"{file} is not an ONNX model: those are under 2 GiB, weights aside")
        data = file.read_bytes()
    except FileNotFoundError:
        raise Error(f"{file} does not exist") from None
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror or error}") from None
    if not data or data.isspace():
        raise Error(f"{file} is empty")
    if is_lfs_pointer(data):
        raise Error(f"{file} is a Git LFS pointer, not the model; run `git lfs pull`")

    # The extension is only the first guess: people save text as .txt, or as .onnx.
    expected, detail = _format_of(file), ""
    for form in dict.fromkeys([expected, "protobuf", *_PARSERS]):
        try:
            binary = form == "protobuf"
            proto = onnx.ModelProto.FromString(data) if binary else _PARSERS[form](_decode(data))
        except Exception as error:  # Each parser has exceptions of its own.
            detail = detail or _one_line(error)
        else:
            if proto.graph.output and proto.opset_import:
                return proto
    if expected == "protobuf":
        raise Error(f"{file} is not an ONNX model, or is truncated")
    raise Error(f"{file} is not an ONNX model: {detail or 'it has no outputs or no opset_import'}")


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = data.decode("utf-32")
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16")
    elif 0 in data[:2]:
        text = data.decode("utf-16-le" if data[0] else "utf-16-be")
    else:
        text = data.decode("utf-8-sig")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _one_line(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"byte {error.start} is not valid {error.encoding.upper()}; save the file as UTF-8"
    first = error.args[0] if error.args else ""
    text = first.decode(errors="replace") if isinstance(first, bytes) else str(error)
    lines = [line for line in text.splitlines() if not line.startswith("Error context")]
    return " ".join(lines)[:300]


def _locations(proto: onnx.ModelProto) -> set[str]:
    """The external data files that a model refers to."""
    graphs = list(proto_graphs(proto))
    nodes = [node for graph in graphs for node in graph.node]
    nodes += [node for function in proto.functions for node in function.node]
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [attribute.t for node in nodes for attribute in node.attribute]
    external = (t for t in tensors if t.data_location == onnx.TensorProto.EXTERNAL)
    return {entry.value for t in external for entry in t.external_data if entry.key == "location"}


def _save(model: onnx.ModelProto | ir.Model, file: Path, external_data: bool | None) -> None:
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
    sizes = [0 if t.dtype == ir.DataType.STRING else t.nbytes for t, _ in slots]
    too_large = sum(sizes) > INLINE_LIMIT
    if external_data is None:
        external_data = too_large or bool(stored) or _SOURCE in copy.graph.meta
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

    def write_model(data: Path, offsets: list[int]) -> None:
        for (index, tensor), offset in zip(moved.items(), offsets, strict=True):
            place = (data.name, offset, tensor.nbytes, tensor.dtype)
            shape = ir.Shape(tensor.shape.numpy())
            slots[index][1](StoredTensor(*place, shape=shape, name=tensor.name or ""))
        _write_proto(to_proto(copy), file)

    _write_with_data(file, list(moved.values()), write_model, copy.graph.meta.get(_SOURCE))
    if isinstance(model, ir.Model) and (stored or _SOURCE in copy.graph.meta):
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
        with _replacing(fresh) as stream:
            for tensor in weights:
                if tensor.nbytes >= _ALIGNED_FROM:
                    stream.write(bytes(-stream.tell() % _PAGE))
                offsets.append(stream.tell())
                tensor.tofile(stream)  # type: ignore[attr-defined]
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


def _belongs_to(data: Path, file: Path) -> bool:
    """Whether the model in ``file`` reads ``data``. If not, some other model may."""
    try:
        locations = _locations(_read_proto(file))
    except Error:
        return False
    return any((file.parent / location).resolve() == data.resolve() for location in locations)


def _duplicate(source: Path, target: Path) -> None:
    target.unlink()
    try:
        os.link(source, target)
    except OSError:  # The file system has no hard links.
        with _replacing(target) as stream, source.open("rb") as original:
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
    if stale or model.graph.meta.get(_SOURCE) == file.resolve():
        for name, value in model.graph.initializers.items():
            value.const_value = saved.graph.initializers[name].const_value
    for tensor in stale:
        tensor.invalidate()


def _write_proto(proto: onnx.ModelProto, file: Path) -> None:
    form = _format_of(file)
    if form == "onnxtxt":
        data = onnx.printer.to_text(proto).encode()
    else:
        data = onnx.serialization.registry.get(form).serialize_proto(proto)
    with _replacing(file) as stream:
        stream.write(data)


@contextlib.contextmanager
def _replacing(file: Path) -> Iterator[BinaryIO]:
    """A stream whose contents replace ``file`` in one step, once they are all on disk."""
    draft = file.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if file.exists():
            shutil.copymode(file, draft)
        os.replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)
