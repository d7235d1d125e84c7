"""A rule for each family of operators. Importing this package fills `RULES`."""

from onnxscript_ext.transforms.streaming.rules import (  # noqa: F401
    attention,
    edges,
    framewise,
    indexing,
    layout,
    products,
    recurrences,
    resizing,
    sliding,
    sources,
)
