"""Working copies of models."""

import onnx_ir as ir

from onnxscript_ext.files.copies import working_copy
from tests.files.support import weighted


def test_a_working_copy_shares_no_name_with_its_original():
    proto = weighted()
    for original in (proto, ir.from_proto(proto)):
        for value in list(working_copy(original).graph.initializers.values()):
            value.name += "_renamed"
        assert proto == weighted()
