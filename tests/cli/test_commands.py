"""Each command from end to end, and what only a process of its own can show."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import entry_points

import numpy as np
import onnx
import pytest

from onnxscript_ext.cli import main
from onnxscript_ext.runtime.sessions import Session
from tests.cli.support import command
from tests.reports.support import hostile_model, run_source
from tests.support.arrays import feeds
from tests.support.comparing import assert_same_results
from tests.support.processes import printed_by

COMMANDS = ["export", "infer", "simplify", "optimize", "verify", "profile", "draw", "source"]


@pytest.fixture
def succeed(run):
    def output_of(*arguments):
        result = run(*arguments)
        assert (result.status, result.err) == (0, "")
        assert "\x1b" not in result.out
        return result.out

    return output_of


def assert_close_to_original(path):
    inputs = feeds(onnx.load("in.onnx"), {"T": 7, "B": 2})
    for pair in zip(Session(path).run(inputs), Session("in.onnx").run(inputs), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_export():
    result = command(
        "export", "models.py:cumulative_sum", "--bind", "body_graph=Body", "-o", "sum.onnx"
    )
    assert (result.status, result.err) == (0, "loading\n")
    assert "output result: INT64[N]" in result.out
    assert Session("sum.onnx").run({"X": np.arange(5)})[0].tolist() == [0, 1, 3, 6, 10]


def test_infer_with_an_input(succeed):
    out = succeed("infer", "det.onnx", "--input", "x=1,3,64,218", "-o", "shaped.onnx")
    assert "Conv small: FLOAT[1,3,2,218]" in out
    assert "'y' is declared as FLOAT[1,3,4,4] but is FLOAT[1,3,64,218]" in out
    dims = onnx.load("shaped.onnx").graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_value for dim in dims] == [1, 3, 64, 218]


def test_infer_with_assumptions(run, succeed):
    assert '--assume "DynamicDimension.1 % 32 == 0"' in run("infer", "det.onnx").out
    fixed = ["--set", "DynamicDimension.0=1", "--assume", "DynamicDimension.1 % 32 == 0"]
    out = succeed("infer", "det.onnx", *fixed)
    assert "Conv small: FLOAT[1,3,DynamicDimension.1//32,DynamicDimension.2]" in out
    assert "Constraints" not in out


def test_simplify(succeed):
    one_batch = ["--input", "X=T,B,8", "--input", "h_first=B,16"]  # Gemm broadcasts less than Add.
    out = succeed("simplify", "in.onnx", "-o", "out.onnx", *one_batch, "--check")
    assert re.search(r"MatMul +6 +3 +-3", out)
    assert "Checked" in out
    assert_close_to_original("out.onnx")


def test_optimize(succeed):
    typical = ["--typical", "T=200", "--typical", "B=1"]
    out = succeed("optimize", "in.onnx", "-o", "out.onnx", *typical, "--tune")
    assert re.search(r"All nodes +23 ", out)
    assert_close_to_original("out.onnx")


def test_profile(succeed):
    total = json.loads(succeed("profile", "in.onnx", "--set", "T=100", "--json"))["total"]
    assert total["macs"] == f"{100 * 3 * 16 * (8 + 16)}*B"


@pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz")
def test_draw(folder, succeed):
    assert succeed("draw", "in.onnx", "-o", "model.svg") == "Wrote model.svg\n"
    assert "T trips</text>" in (folder / "model.svg").read_text("utf-8")


def test_source(folder, succeed):
    succeed("source", "in.onnx", "-o", "model.py")
    assert (folder / "model.weights.npz").exists()
    model = onnx.load("in.onnx")
    assert_same_results(model, run_source(folder / "model.py"), feeds(model, {"T": 3, "B": 2}))


def test_a_failure_is_one_message():
    assert command("profile", "absent.onnx") == (1, "", "error: absent.onnx does not exist\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("form", ["--json", "--summary"])
def test_a_full_disk_is_one_message(form):
    line = [sys.executable, "-m", "onnxscript_ext", "profile", "in.onnx", form]
    with open("/dev/full", "wb") as full:
        done = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True, timeout=120)
    assert done.returncode == 1
    assert re.fullmatch("error: cannot write to standard output: .*\n", done.stderr)


def test_output_does_not_depend_on_hashing_or_on_the_locale(run):
    onnx.save(hostile_model("größe"), "m.onnx")
    out = command("source", "m.onnx", PYTHONIOENCODING="ascii", PYTHONHASHSEED="1").out
    assert out == run("source", "m.onnx").out
    assert "def größe(" in out
    assert "gr\\xf6\\xdfe" in command("infer", "m.onnx", PYTHONIOENCODING="ascii").out


def test_help_loads_no_heavy_package():
    code = "import sys, onnxscript_ext.cli; print({'numpy', 'onnx'} & set(sys.modules))"
    assert printed_by(code) == "set()\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(run, name):
    result = run(name, "--help")
    assert result.status == 0
    assert re.search(rf"Examples:\s+onnxscript-ext {name} ", result.out)


def test_the_command_is_installed():
    (entry,) = entry_points(group="console_scripts", name="onnxscript-ext")
    assert entry.load() is main


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress():
    reader, writer = os.openpty()
    arguments = [sys.executable, "-m", "onnxscript_ext", "simplify", "in.onnx"]
    environment = {**os.environ, "TERM": "xterm"}
    shown = b""
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=writer, env=environment):
        os.close(writer)
        with contextlib.suppress(OSError):  # How Linux says that the terminal was closed.
            while chunk := os.read(reader, 4096):
                shown += chunk
    os.close(reader)
    assert b"Simplifying" in shown
