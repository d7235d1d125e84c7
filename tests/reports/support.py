"""Models with hostile names, and running the source that is printed for a model."""

import importlib.util
import sys
from unittest import mock

import numpy as np
import onnxscript
from onnx import helper, numpy_helper

HOSTILE = [
    '"]; evil [URL="x"] //',
    "<script>alert(1)</script>&amp;",
    "'); raise SystemExit('ran') #",
    '"""\nraise SystemExit("ran")\n"""',
    "=HYPERLINK(1)",
    "[bold red]x[/] :smile:",
    "\x1b[2J\x1b]0;title\x07\u202e",
    "back\\slash\\N\\",
    "{0}{names}",
]
"""Names that would act, and not only show, if they were not escaped."""


def hostile_model(text):
    """A Scan in which the text names an input, an output, a weight, a symbol, nodes and graphs."""
    info = helper.make_tensor_value_info
    body = helper.make_graph(
        [
            helper.make_node(
                "Add", [f"{text} row", f"{text} w"], [f"{text} sum"], name=f"{text} add"
            )
        ],
        text,
        [info(f"{text} row", 1, [12])],
        [info(f"{text} sum", 1, [12])],
    )
    scan = helper.make_node("Scan", [text], [f"{text} y"], name=text, body=body, num_scan_inputs=1)
    graph = helper.make_graph(
        [scan],
        text,
        [info(text, 1, [text, 12])],
        [info(f"{text} y", 1, [text, 12])],
        [numpy_helper.from_array(np.arange(12, dtype=np.float32), f"{text} w")],
        doc_string=text,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def run_source(file, *, plain=False):
    """The model that a printed file converts to; if `plain`, where this package is missing."""
    spec = importlib.util.spec_from_file_location(f"printed_{file.stem}", file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    ours = sys.modules["onnxscript_ext"]
    try:
        sys.modules["onnxscript_ext"] = None if plain else ours
        with mock.patch.object(sys, "dont_write_bytecode", True):
            spec.loader.exec_module(module)
    finally:
        sys.modules["onnxscript_ext"] = ours
        del sys.modules[spec.name]
    assert (module.script is onnxscript.script) == plain
    if hasattr(module, "to_model_proto"):
        return module.to_model_proto()
    *_, last = (v for v in vars(module).values() if isinstance(v, onnxscript.OnnxFunction))
    return last.to_model_proto()
