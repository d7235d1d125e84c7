"""`onnxscript-ext verify`."""

import numpy as np
import onnx
import pytest

from tests.support.models import parse

SUM = ("models.py:cumulative_sum", "--bind", "body_graph=Body")


@pytest.fixture(autouse=True)
def files(folder):
    for name, operator in ("abs", "Abs"), ("relu", "Relu"):
        onnx.save(parse(f"(float[N] x) => (float[N] y) {{ y = {operator} (x) }}"), f"{name}.onnx")


def test_files_that_agree_and_that_differ(run):
    assert run("verify", "abs.onnx", "abs.onnx") == (
        0,
        "Checked: the outputs agree, to within 0\n",
        "",
    )
    result = run("verify", "abs.onnx", "relu.onnx", "--set", "N=9")
    assert (result.status, result.out) == (1, "")
    assert result.err.startswith("error: output 'y' differs on x[9]")


def test_feeds_and_tolerances(run):
    np.savez("feeds.npz", x=np.float32([2, -0.25]))
    arguments = "verify", "abs.onnx", "relu.onnx", "--feeds", "feeds.npz"
    assert run(*arguments).status == 1
    assert "within 0.25" in run(*arguments, "--atol", "0.5").out


def test_a_script_against_its_own_model_and_a_file(run):
    assert run("verify", *SUM).out.startswith("Checked")
    onnx.save(parse("(int64[N] x) => (int64[N] y) { y = Identity (x) }"), "same.onnx")
    result = run("verify", *SUM, "same.onnx")
    assert result.status == 1
    assert 'models.py", line' in result.err
    assert run("verify", *SUM, "same.onnx", "--assume", "N == 1").status == 0


def test_wrong_calls(run):
    assert run("verify").status == 2
    assert run("verify", "abs.onnx", "--rtol", "-1").status == 2
    assert run("verify", "abs.onnx", "missing.onnx").status == 1
    assert "--bind is for a script" in run("verify", "abs.onnx", "--bind", "a=1").err
