"""Random programs agree with NumPy in every form, and the comparison sees a planted fault."""

import contextlib
import os
import re
import warnings

import onnx
import pytest
from hypothesis import HealthCheck, Phase, given, reject, settings

import onnxscript_ext
from onnxscript_ext.language.scripts.script import Script
from onnxscript_ext.tensors.syntax import arithmetic
from onnxscript_ext.transforms.vmap import branches
from tests.damaged.mutations import messages
from tests.random_programs import comparison
from tests.random_programs.comparison import compare
from tests.random_programs.generator import program, programs
from tests.random_programs.long_run import smallest
from tests.random_programs.rounding import Undefined
from tests.support import workers


@settings(
    max_examples=25,
    phases=[Phase.generate],  # `smallest` shrinks many times as fast.
    suppress_health_check=list(HealthCheck),
)
@given(programs())
def test_every_form_agrees_with_numpy(text):
    try:
        failures = compare(text)
    except Undefined:
        reject()
    if failures:
        pytest.fail("\n".join(map(str, smallest(text, failures[0]))), pytrace=False)


FEATURES = r"""
    \bbreak \bcontinue \belif \n\s{8,}return while.True \bzip\( \benumerate\( \breversed\( unroll\(
    \.append\( stack\(\[.*for \bscan\(
    lengths= reverse=True while_loop\( \bcond\( op.Scan\( op.Loop\(
    op.If\( @graph @inline lambda partial\( given\d Pair\(\w 'k0': op.Concat ::-1 \.\.\. DOUBLE\[
    INT32\[ BOOL\[ np.float64 'T':.0 'B':.0 'T':.1
    \ndef.function __call__ @classmethod isinstance\( is.None BY_DTYPE W\d+\[ change\d+\(A
    \.fill\( \.T.@ Tanh Softmax LogSumExp op.Reshape -np.inf np.divide np.fmod \.astype
"""


def test_the_generator_covers_the_language():
    text = "".join(map(program, range(300)))
    assert [pattern for pattern in FEATURES.split() if not re.search(pattern, text)] == []


def drop_identities(model):
    """Let a body return its inputs, or one value twice."""
    for body in messages(model.graph, onnx.GraphProto)[1:]:
        own = {value.name for value in (*body.input, *body.output)}
        for node in [n for n in body.node if n.op_type == "Identity" and n.input[0] in own]:
            for output in [value for value in body.output if value.name == node.output[0]]:
                output.name = node.input[0]


def ignore_breaks(model):
    for node in messages(model, onnx.NodeProto):
        if node.op_type == "Loop" and all(node.input[:2]):
            body = onnx.helper.get_node_attr_value(node, "body")
            body.output[0].name = going = f"{body.output[0].name}_planted"
            body.node.append(onnx.helper.make_node("Identity", [body.input[1].name], [going]))


def scan_forwards(model):
    for attribute in messages(model, onnx.AttributeProto):
        if attribute.name == "scan_input_directions":
            attribute.ints[:] = [0] * len(attribute.ints)


def forget_growth(model):
    """Claim that a size which only a run can tell is that of the input."""
    for size in messages(model, onnx.TensorShapeProto.Dimension):
        if size.dim_param not in ("", "T", "B"):
            size.dim_param = "T"


ENDS_ANYWAY = r"(?s)\A(?!.*while )"
"""With wrong arithmetic, a `while` loop might never end."""


def first_failure(stage, pattern="", features=()):
    """To save time, only programs that match this pattern are tried."""
    for text in (program(seed, features) for seed in range(600)):
        with contextlib.suppress(Undefined):
            if re.search(pattern, text) and (failures := compare(text, [stage])):
                return text, failures[0]
    pytest.fail("the planted fault was not found")


@pytest.mark.parametrize(
    ("stage", "owner", "name", "fault", "word"),
    [
        ("export", Script, "to_model_proto", drop_identities, ""),
        ("shapes", onnxscript_ext, "infer_shapes", forget_growth, "op.Concat"),
        ("simplify", onnxscript_ext, "simplify", ignore_breaks, "break"),
        ("optimize", onnxscript_ext, "optimize", scan_forwards, "reverse"),
        ("grad", comparison, "gradient_model", scan_forwards, r"\bscan\("),
    ],
)
def test_a_planted_fault_in_a_model_is_found(monkeypatch, stage, owner, name, fault, word):
    sound = getattr(owner, name)

    def faulty(*args, **kwargs):
        fault(model := sound(*args, **kwargs))
        return model

    monkeypatch.setattr(owner, name, faulty)
    assert first_failure(stage, word)[1].cause.startswith(("Disagreement", "FalseClaim"))


@pytest.mark.parametrize(
    ("optimized", "cause"), [(True, "OnnxruntimeRewrite"), (False, "Disagreement")]
)
def test_a_fault_in_only_one_kind_of_session_is_found(monkeypatch, optimized, cause):
    class Faulty(comparison.Session):
        def __init__(self, model, *, optimize=True, **options):
            super().__init__(model, optimize=optimize, **options)
            if optimize == optimized:
                self.output_names.reverse()

    monkeypatch.setattr(comparison, "Session", Faulty)
    assert first_failure("export")[1].cause.startswith(cause)


def test_a_planted_error_of_a_thousandth_is_found(monkeypatch):
    sound = onnxscript_ext.to_source
    monkeypatch.setattr(
        onnxscript_ext, "to_source", lambda m: re.sub(r"op.Tanh\(.*\)", r"\g<0> * 1.001", sound(m))
    )
    assert first_failure("source", "Tanh", ["reals"])[1].cause == "Disagreement: values"


def test_a_planted_fault_in_vmap_is_found(monkeypatch):
    sound = branches.select
    monkeypatch.setattr(branches, "select", lambda test, a, b, rank: sound(test, b, a, rank))
    assert first_failure("vmap", ENDS_ANYWAY)[1].cause == "Disagreement: values"


def test_a_planted_warning_is_found(monkeypatch):
    sound = onnxscript_ext.simplify

    def warning(model):
        warnings.warn("planted", onnxscript_ext.ModelWarning, stacklevel=1)
        return sound(model)

    monkeypatch.setattr(onnxscript_ext, "simplify", warning)
    assert first_failure("simplify")[1].cause == "ModelWarning: planted"


def test_a_planted_fault_in_printed_source_is_found(monkeypatch):
    sound = onnxscript_ext.to_source
    monkeypatch.setattr(onnxscript_ext, "to_source", lambda m: sound(m).replace(" + ", " - "))
    assert first_failure("source", ENDS_ANYWAY)[1].cause.startswith("Disagreement")


def test_a_planted_fault_in_eager_mode_is_found_and_shrunk(monkeypatch):
    monkeypatch.setitem(arithmetic._ONE_NODE, "-", "Add")
    text, failure = first_failure("eager", ENDS_ANYWAY)
    failure, small = smallest(text, failure)
    assert len(small) < len(text)
    assert compare(small, ["eager"]) == [failure]
    monkeypatch.undo()
    assert compare(small, ["eager"]) == []


def test_a_long_run_outlives_a_process_that_dies():
    lost = [workers.Lost(f"the process ended with the code {code}") for code in (3, 4)]
    assert list(workers.results(os._exit, [3, 4])) == [(3, lost[0]), (4, lost[1])]
