"""The ``onnxscript-ext`` command."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Sequence

from onnxscript_ext.cli.commands import app
from onnxscript_ext.errors import Error

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command and exit: with 1 if it fails, and with 2 if it is called wrongly."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A model's names need not fit the encoding.
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(action="default", category=UserWarning):
        warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
        try:
            app(arguments, prog_name="onnxscript-ext")
        except (Error, MemoryError) as error:
            _complain("error", error if isinstance(error, Error) else "out of memory")
            sys.exit(1)


def _complain(kind: str, message: object) -> None:
    from onnxscript_ext.cli.terminal import complain

    complain(kind, message)
