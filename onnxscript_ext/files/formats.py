"""Reading a ModelProto from a file in any of ONNX's formats."""

from __future__ import annotations

import io
import json
from collections.abc import Callable
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format  # type: ignore[import-untyped]

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.tensors import is_lfs_pointer

_PARSERS: dict[str, Callable[[str], onnx.ModelProto]] = {
    "onnxtxt": onnx.parser.parse_model,
    "textproto": lambda text: text_format.Parse(text, onnx.ModelProto()),
    "json": lambda text: json_format.Parse(text, onnx.ModelProto()),
}


def format_of(file: Path) -> str:
    registry = onnx.serialization.registry
    return registry.get_format_from_file_extension(file.suffix.lower()) or "protobuf"


def read_proto(file: Path) -> onnx.ModelProto:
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
    expected, detail = format_of(file), ""
    for form in dict.fromkeys([expected, "protobuf", *_PARSERS]):
        try:
            proto = parse(data, form)
        except MemoryError:
            raise
        except Exception as error:  # Each parser has exceptions of its own.
            if "alloc failed" in str(error):  # Protobuf's words for it.
                raise MemoryError(f"out of memory while reading {file}") from None
            detail = detail or _one_line(error)
        else:
            if proto.graph.output and proto.opset_import:
                return proto
    if expected == "protobuf":
        raise Error(f"{file} is not an ONNX model, or is truncated")
    raise Error(f"{file} is not an ONNX model: {detail or 'it has no outputs or no opset_import'}")


def parse(data: bytes, form: str) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(data) if form == "protobuf" else _PARSERS[form](_decode(data))


def _decode(data: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()


def _one_line(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"byte {error.start} is not valid {error.encoding.upper()}; save the file as UTF-8"
    first = error.args[0] if error.args else ""
    text = first.decode(errors="replace") if isinstance(first, bytes) else str(error)
    lines = [line for line in text.splitlines() if not line.startswith("Error context")]
    return " ".join(lines)[:300]
