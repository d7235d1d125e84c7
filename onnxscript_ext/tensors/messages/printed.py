"""Recognising the text that `to_source` prints, whose operators mean ONNX's on purpose."""

from __future__ import annotations

import linecache
import re

_IMPORT = re.compile(
    r"^try:\n    from onnxscript_ext import ((?:graph, )?script)\n"
    r"except ImportError:\n    from onnxscript import \1$",
    re.MULTILINE,
)
_OTHER_DECORATOR = re.compile(r"^ *@(?!graph\(\)|script\(\s*default_opset=op\b)", re.MULTILINE)


def is_printed(file: str) -> bool:
    """Whether this file imports and spells its decorators just as `to_source` does."""
    text = "".join(linecache.getlines(file))
    return bool(_IMPORT.search(text)) and not _OTHER_DECORATOR.search(text)
