"""Replacing a model and its data file, so that a kill at any moment leaves a whole pair.

Two files cannot be replaced at once, so the model file alone decides which data counts. New data
goes to a name that nothing uses, and replacing the model file commits both. A journal lists the
data files that a save makes or retires. Those that no model reads are removed when it ends, or by
the next save if it was killed.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import onnx_ir as ir

from onnxscript_ext.files.atomic import flush_to_disk, scratch_file
from onnxscript_ext.files.data_references import PAGE, model_for_data_name, readers, references_in

_ALIGNED_FROM = 2**20  # Runtimes map a weight only if it starts on a page.
_BLOCK_BYTES = 2**20


class DataFiles:
    """The data files of one model file, during one save."""

    def __init__(self, file: Path, source: Path | None) -> None:
        self._file, self._source = file, source
        self._journal: BinaryIO
        self.retired: list[Path] = []
        """The data that only the model being replaced reads."""

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Keep other saves of this file waiting, and clear up before and after the block."""
        with scratch_file(self._file, "journal", self._remove_unread) as self._journal:
            try:
                self.retired = [data for data in self._current() if self._is_ours_alone(data)]
                self._record(self.retired)
                yield
            finally:
                self._journal.seek(0)
                with contextlib.suppress(OSError):  # That is no reason to fail a save.
                    self._remove_unread(self._journal)

    def final_name(self) -> Path:
        """``<file>.data``, or the first name like it that is not another's."""
        return next(n for n in self._names() if n in self.retired or not os.path.lexists(n))

    def write(self, weights: Sequence[ir.TensorProtocol]) -> tuple[Path, list[tuple[int, str]]]:
        """Write the weights under an unused name. Gives that, and each offset and checksum."""
        data = next(name for name in self._names() if not os.path.lexists(name))
        places = []
        with self._created(data) as stream, data.open("rb", buffering=0) as written:
            for tensor in weights:
                if tensor.nbytes >= _ALIGNED_FROM:
                    stream.write(bytes(-stream.tell() % PAGE))
                offset = written.seek(stream.tell())
                tensor.tofile(stream)  # type: ignore[attr-defined]
                stream.flush()
                checksum = 0
                while block := written.read(_BLOCK_BYTES):
                    checksum = zlib.crc32(block, checksum)
                places.append((offset, f"{checksum:08x}"))
        return data, places

    def rename(self, data: Path, name: Path, commit: Callable[[Path], None]) -> Path:
        """Give committed data the name of retired data, if possible. Gives the name that it has.

        It is copied, because onnx refuses to load data that has a second link.
        """
        with contextlib.suppress(OSError):  # The model is saved; only the data's name is odd.
            name.unlink()
            with self._created(name) as stream, data.open("rb") as original:
                shutil.copyfileobj(original, stream, _BLOCK_BYTES)
            commit(name)
            return name
        return data

    @contextlib.contextmanager
    def _created(self, data: Path) -> Iterator[BinaryIO]:
        self._record([data])
        with data.open("xb") as stream:
            if self._file.exists():
                shutil.copymode(self._file, data)
            yield stream
            flush_to_disk(stream)
        # Loaded models know their file by its time, and the file system's own clock is coarse.
        with contextlib.suppress(OSError):
            os.utime(data, ns=(time.time_ns(),) * 2)

    def _names(self) -> Iterator[Path]:
        return (Path(f"{self._file}{f'.{n}' if n else ''}.data") for n in itertools.count())

    def _is_named_so(self, data: Path) -> bool:
        return data == next(self._names()) or model_for_data_name(data) == self._file

    def _current(self) -> list[Path]:
        """The data of the model on disk that has a name of ours. Any other is left alone."""
        named = list(filter(self._is_named_so, self._file.parent.glob("*.data")))
        read = references_in(self._file) if named else {}
        return [data for data in named if Path(os.path.realpath(data)) in read]

    def _is_ours_alone(self, data: Path) -> bool:
        return readers(data, self._source).keys() <= {self._file.resolve()}

    def _record(self, files: Iterable[Path]) -> None:
        if names := b"".join(os.fsencode(data.name) + b"\0" for data in files):
            self._journal.write(names)
            flush_to_disk(self._journal)

    def _remove_unread(self, journal: BinaryIO) -> None:
        for name in set(journal.read().split(b"\0")):
            data = self._file.parent / os.fsdecode(name)
            if self._is_named_so(data) and not readers(data, self._file, self._source):
                data.unlink(missing_ok=True)
