"""Recognising the text that `to_source` prints, whose operators mean ONNX's on purpose."""

from __future__ import annotations

import linecache
import re

_IMPORT = re.compile(
    r"^try:\n    from onnxscript_ext import ((?:graph, )?script)\n"
    r"except ImportError:\n    from onnxscript import \1$",
    re.MULTILINE,
)


def is_printed(file: str) -> bool:
    """Whether this file holds what `to_source` printed."""
    return _IMPORT.search("".join(linecache.getlines(file))) is not None
