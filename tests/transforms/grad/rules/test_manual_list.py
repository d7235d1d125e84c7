"""The manual lists exactly the operators on floats that have no derivative."""

import re
from pathlib import Path

import onnx

import onnxscript_ext.transforms.grad.functions  # noqa: F401  It fills the tables.
from onnxscript_ext.operators.schemas import NEWEST_OPSET, NEWEST_STUDIED_OPSET, find_schema
from onnxscript_ext.transforms.grad.table import RULES
from onnxscript_ext.transforms.grad.tape import RECORDERS

PAGE = Path(__file__).parents[4] / "docs" / "derivatives.md"


def has_floats(formals):
    return any("float" in kind for formal in formals for kind in formal.types)


def without_a_rule():
    opset = min(NEWEST_OPSET, NEWEST_STUDIED_OPSET)
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    schemas = filter(None, (find_schema("", name, opset) for name in sorted(names)))
    return [
        schema.name
        for schema in schemas
        if has_floats(schema.inputs) and has_floats(schema.outputs)
        if not schema.native.deprecated and ("", schema.name) not in RULES | RECORDERS
    ]


def test_the_list_is_current():
    listed = re.findall(r"`(\w+)`", PAGE.read_text().split("**Without a derivative:**")[1])
    known = [name for name in listed if onnx.defs.has(name)]  # An older onnx lacks some.
    assert known == without_a_rule()
