"""Which models read a data file, and whether a reference into one still holds.

A reference is only a file's name and an offset. If it is kept in memory while the file is written
again, it points at other bytes. The models on disk know what the file holds now.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.files.formats import read_proto
from onnxscript_ext.graphs.tensors import StoredTensor

CHECKSUM = "onnxscript_ext.crc32"
"""In the metadata of a saved weight. It tells apart two weights that had the same place."""

PAGE = 4096

_MAX_NEIGHBOUR_BYTES = 2**24  # A larger model holds its own weights, and is slow to search.
_DATA_SUFFIX = re.compile(r"(\.\d+)?\.data$")


def external_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Each tensor of the model, at any depth, whose data is in another file."""
    graphs = [proto.graph]
    attributes = [a for function in proto.functions for a in function.attribute_proto]
    attributes += [a for f in proto.functions for node in f.node for a in node.attribute]
    while graphs or attributes:
        tensors = [tensor for graph in graphs for tensor in graph.initializer]
        attributes += [a for graph in graphs for node in graph.node for a in node.attribute]
        tensors += [tensor for a in attributes for tensor in (a.t, *a.tensors)]
        yield from (t for t in tensors if t.data_location == onnx.TensorProto.EXTERNAL)
        graphs = [body for a in attributes for body in (a.g, *a.graphs) if body.node]
        attributes = []


def as_reference(tensor: onnx.TensorProto, folder: Path) -> ir.ExternalTensor:
    """Convert an external tensor of a model in ``folder`` to onnx_ir's form."""
    reference = ir.serde.deserialize_tensor(tensor, folder)
    assert isinstance(reference, ir.ExternalTensor)
    return reference


def references_in(file: Path) -> dict[Path, list[ir.ExternalTensor]]:
    """The external tensors of the model in ``file``, by data file. None, if it is no model."""
    with contextlib.suppress(Error, ir.serde.SerdeError, ValueError):
        tensors = external_tensors(read_proto(file))
        return by_file(as_reference(tensor, file.parent) for tensor in tensors)
    return {}


def by_file(tensors: Iterable[ir.ExternalTensor]) -> dict[Path, list[ir.ExternalTensor]]:
    """Group the tensors by the real path of their data."""
    by_spelling = defaultdict(list)
    found: dict[Path, list[ir.ExternalTensor]] = defaultdict(list)
    for tensor in tensors:
        by_spelling[tensor.path].append(tensor)
    for path, group in by_spelling.items():
        found[Path(os.path.realpath(path))] += group
    return dict(found)


def model_for_data_name(data: Path) -> Path | None:
    """The model for which `save` would choose this name for the data."""
    name = _DATA_SUFFIX.sub("", data.name)
    return data.with_name(name) if name not in ("", ".", "..", data.name) else None


def readers(data: Path, *suspects: Path | None) -> dict[Path, list[ir.ExternalTensor]]:
    """The models that read ``data``, among its neighbours and the suspects, and what they read."""
    files = [model_for_data_name(data), data.with_suffix(""), *suspects, *_neighbours(data)]
    real = Path(os.path.realpath(data))
    models = {Path(os.path.realpath(file)) for file in files if file and os.path.isfile(file)}
    found = {model: references_in(model).get(real) for model in models - {real}}
    return {model: tensors for model, tensors in found.items() if tensors}


def _neighbours(data: Path) -> Iterator[Path]:
    """The small models in the same folder that hold the data's name."""
    for file in data.parent.glob("*.[oO][nN][nN][xX]*"):
        with contextlib.suppress(OSError):
            is_model = file.is_file() and not file.name.endswith("data")
            is_small = is_model and file.stat().st_size <= _MAX_NEIGHBOUR_BYTES
            if is_small and os.fsencode(data.name) in file.read_bytes():
                yield file


def stamp_references(tensors: Iterable[StoredTensor], *suspects: Path) -> None:
    """Tie references that `load` did not make to their files as those are now.

    One that the models on disk contradict is stale: reading it will raise an Error.
    """
    for data, group in by_file(tensors).items():
        if not os.path.isfile(data):
            continue
        current = [tensor for read in readers(data, *suspects).values() for tensor in read]
        described = {(*_span(tensor), _checksum(tensor)) for tensor in current}
        names = {tensor.name for tensor in current}
        starts = {(tensor.name, tensor.offset or 0) for tensor in current}
        for tensor in group:
            assert isinstance(tensor, StoredTensor)
            if (*_span(tensor), _checksum(tensor)) in described:
                moved = tensor.name in names and (tensor.name, tensor.offset or 0) not in starts
                is_stale = moved and not _checksum(tensor)
            else:
                is_stale = any(_overlap(tensor, other) for other in current)
            if is_stale:
                tensor.invalidate()
            tensor.remember_file()


def _span(tensor: ir.ExternalTensor) -> tuple[int, int]:
    return tensor.offset or 0, (tensor.offset or 0) + tensor.nbytes


def _checksum(tensor: ir.ExternalTensor) -> str | None:
    return tensor.metadata_props.get(CHECKSUM)


def _overlap(tensor: ir.ExternalTensor, current: ir.ExternalTensor) -> bool:
    (start, end), (first, last) = _span(tensor), _span(current)
    padding = PAGE if _checksum(current) else 0  # What `save` may have put before it.
    return start < last and first - padding < end
