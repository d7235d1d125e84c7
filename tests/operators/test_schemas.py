"""The records of operators agree with ONNX's."""

import onnx
import onnx_ir as ir

from onnxscript_ext.operators.schemas import find_schema


def test_every_version_of_every_operator_is_read():
    for native in onnx.defs.get_all_schemas_with_history():
        schema = find_schema(native.domain, native.name, native.since_version)
        assert schema.since == native.since_version
        formals = zip(
            [*schema.inputs, *schema.outputs], [*native.inputs, *native.outputs], strict=True
        )
        for ours, theirs in formals:
            if not any("map(" in text for text in ours.types):  # ONNX spells those in two ways.
                assert set(ours.types) == theirs.types, native.name
        kinds = {name: attribute.type.name for name, attribute in native.attributes.items()}
        assert {name: formal.type.name for name, formal in schema.attributes.items()} == kinds


def test_inputs_are_required_optional_or_repeated():
    gemm, concat = find_schema("", "Gemm", 21), find_schema("", "Concat", 21)
    assert [(x.required, x.optional) for x in gemm.inputs[1:]] == [(True, False), (False, True)]
    assert concat.variadic and not concat.input(5).optional
    assert concat.input(5).variable == concat.output(0).variable == "T"
    assert find_schema("", "Reshape", 21).input(1).dtypes == {ir.DataType.INT64}


def test_an_operator_that_is_registered_later_is_found():
    assert find_schema("late", "Op", 1) is None
    onnx.defs.register_schema(onnx.defs.OpSchema("Op", "late", 1))
    try:
        assert find_schema("late", "Op", 1).domain == "late"
    finally:
        onnx.defs.deregister_schema("Op", 1, "late")
