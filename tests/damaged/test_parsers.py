"""Whatever text a user types, the parsers give an answer or our own error."""

import contextlib
import io

import onnx
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from onnxscript_ext import Error, infer_shapes, profile
from onnxscript_ext.cli import main
from onnxscript_ext.cli.options import parse_inputs, parse_sizes
from onnxscript_ext.dims.assumptions import parse_assumptions
from onnxscript_ext.dims.parse import parse_dim
from tests.support.loop_models import gru

MODEL = gru(2, 3)
NUMBERS = ["0", "1", "2", "3", "32", "-1", "0.5", "1e9", "9" * 19, "9" * 5000, "²", "٣", "1_0"]
NAMES = ["T", "B", "X", "h0", "?", "`a b`", "`", "é", "batch size", "None", "\0", "\ud800"]
SIGNS = [*"+-*/%(),=:<>[]x;' \n", "//", "**", "==", "!=", "<=", ">="]
CALLS = ["Max", "Min", "floor", "ceiling", "Mod", "Broadcast", "Abs", "max", "Piecewise"]

soups = st.lists(st.sampled_from([*NUMBERS, *NAMES, *SIGNS, *CALLS]), max_size=12).map("".join)
formulas = st.recursive(
    st.sampled_from(["T", "B", "T", "B", *NUMBERS[:9]]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+-*/%", "//", "**"]), inner)
        | st.builds(
            "{}({})".format, st.sampled_from(CALLS), st.lists(inner, max_size=3).map(", ".join)
        )
    ),
    max_leaves=10,
)
texts = formulas | soups | st.text(max_size=8)
facts = soups | st.builds(
    "{} {} {}".format, formulas, st.sampled_from(["==", "!=", "<", "<=", ">", ">="]), formulas
)
assignments = soups | st.builds(
    "{}={}".format, st.sampled_from(NAMES[:4]), st.lists(texts, max_size=4).map(",".join)
)
python_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.binary(max_size=2) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES), inner),
    max_leaves=4,
)


def seeded(examples):
    checks = list(HealthCheck)
    return settings(
        max_examples=examples,
        suppress_health_check=checks,
    )


@seeded(400)
@given(texts)
@example("(" * 100_000 + "T" + ")" * 100_000)
@example("-" * 100_000 + "T")
@example("Max(" * 5000 + "T" + ", B) // 2" * 5000)
@example("(((T + B + 1)**16)**16)**16")
@example("((((((9**16)**16)**16)**16)**16)**16)**16")
def test_a_dimension_reads_back_as_it_is_written(text):
    dim = parse_dim(text)
    assert dim is None or parse_dim(str(dim)) == dim


@seeded(200)
@given(st.lists(facts, max_size=3))
def test_assumptions(statements):
    with contextlib.suppress(Error):
        _, names = parse_assumptions(statements)
        assert all(name in " ".join(statements) for name in names if "`" not in name)


@seeded(300)
@given(st.lists(assignments, max_size=2))
def test_shapes_and_sizes_on_the_command_line(options):
    with contextlib.suppress(Error):
        assert set(parse_inputs(options, {"X": 3, "h0": 1, "T": None})) <= {"X", "h0", "T"}
    with contextlib.suppress(Error):
        assert all(size >= 0 for size in parse_sizes(options, "--set").values())


@seeded(100)
@given(
    inputs=st.none() | python_values | st.fixed_dictionaries({"X": st.lists(python_values)}),
    assume=st.just(()) | st.lists(facts, max_size=2) | python_values,
    sizes=st.none() | python_values,
)
@pytest.mark.filterwarnings("ignore::onnxscript_ext.errors.ModelWarning")
def test_the_arguments_that_describe_inputs(inputs, assume, sizes):
    with contextlib.suppress(Error):
        assert infer_shapes(MODEL, inputs=inputs, assume=assume).graph.output[0].HasField("type")
    with contextlib.suppress(Error):
        assert "MatMul" in str(profile(MODEL, sizes=sizes))


@seeded(100)
@given(
    command=st.sampled_from(["infer", "simplify", "optimize", "profile"]),
    options=st.lists(
        st.tuples(st.sampled_from(["--input", "--set", "--typical", "--bind"]), assignments)
        | st.tuples(st.just("--assume"), facts),
        max_size=2,
    ),
)
def test_the_command(tmp_path, monkeypatch, command, options):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "in.onnx")
    complaint = io.StringIO()
    with contextlib.redirect_stderr(complaint), pytest.raises(SystemExit) as stop:
        main([command, "in.onnx", *(part for option in options for part in option)])
    assert stop.value.code == 0 or "error" in complaint.getvalue().lower()
