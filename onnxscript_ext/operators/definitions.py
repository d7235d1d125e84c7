"""Moved to `schemas`."""

from onnxscript_ext.operators.schemas import PLAIN_ATTRIBUTES as PLAIN_ATTRIBUTES
from onnxscript_ext.operators.schemas import is_studied as is_studied
from onnxscript_ext.operators.schemas import opset_version as opset_version
from onnxscript_ext.operators.schemas import schema_of as schema_of
