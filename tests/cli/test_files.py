"""Files as people save them, and what goes wrong with them."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxscript_ext import load
from onnxscript_ext.runtime.sessions import Session
from tests.cli.support import SCRIPTS
from tests.reports.support import HOSTILE, hostile_model
from tests.support.arrays import feeds, ones
from tests.support.loop_models import gru
from tests.support.sessions import default_session

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "no final line end": lambda text: text.rstrip().encode(),
}
BIND = ["--bind", "body_graph=Body"]


def listing():
    return {name: Path(name).read_bytes() for name in os.listdir() if os.path.isfile(name)}


def assert_refused(run, arguments, message, status=1):
    before = listing()
    result = run(*arguments)
    assert (result.status, result.out) == (status, "")
    assert message in result.err
    assert "Traceback" not in result.err
    assert listing() == before


def test_a_plain_function_is_taken_for_a_script(run):
    Path("plain.py").write_text("def double(x):\n    return 2 * x\n")
    assert run("export", "plain.py:double", "--bind", "x=FLOAT[2]", "-o", "out.onnx").status == 0
    session = default_session(onnx.load("out.onnx"))
    assert session.run(None, {"x": np.float32([1, 2])})[0].tolist() == [2, 4]


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("extension", ["onnxtxt", "textproto", "json"])
def test_a_text_model_however_it_is_saved(run, way, extension):
    onnx.save(gru(2, 3), clean := f"clean.{extension}")
    Path(odd := f"mön modèle 模型.{extension.upper()}").write_bytes(
        SAVED[way](Path(clean).read_text())
    )
    assert run("profile", odd, "--csv") == run("profile", clean, "--csv")
    assert run("source", odd) == run("source", clean)
    assert run("source", odd).status == 0


@pytest.mark.parametrize("way", SAVED)
def test_a_script_however_it_is_saved(run, way):
    Path("mes modèles 模型.PY").write_bytes(SAVED[way](SCRIPTS))
    assert run("export", "mes modèles 模型.PY:cumulative_sum", *BIND, "-o", "odd.onnx").status == 0
    assert run("export", "models.py:cumulative_sum", *BIND, "-o", "clean.onnx").status == 0
    assert Path("odd.onnx").read_bytes() == Path("clean.onnx").read_bytes()


def test_bindings_are_expressions_and_arrays(run):
    np.save("my w.npy", ones(2, 3))
    bindings = ['x=FLOAT["B", 2]', "W=my w.npy", "times=2 + 1"]
    options = [part for binding in bindings for part in ("--bind", binding)]
    assert run("export", "models.py:project", *options, "-o", "p.onnx").status == 0
    assert Session("p.onnx").run({"x": ones(1, 2)})[0].tolist() == [[6, 6, 6]]
    assert (
        json.loads(run("profile", "models.py:project", *options, "--json").out)["total"]["macs"]
        == "6*B"
    )


def test_printed_source_exports_again(run):
    assert run("source", "in.onnx", "-o", "again.py").status == 0
    assert run("export", "again.py", "-o", "again.onnx").status == 0
    inputs = feeds(gru(8, 16), {"T": 2, "B": 1})
    np.testing.assert_array_equal(
        Session("again.onnx").run(inputs)[1], Session("in.onnx").run(inputs)[1]
    )


def save_external(path="big.onnx"):
    onnx.save(gru(32, 32), path, save_as_external_data=True, location="big.data")


def test_external_data(run):
    os.mkdir("a folder")
    save_external("a folder/big.onnx")
    assert run("simplify", "a folder/big.onnx", "-o", "out.onnx", "--check").status == 0
    assert run("source", "a folder/big.onnx", "-o", "out.py").status == 0
    assert run("profile", "a folder/big.onnx", "--set", "T=2,B=1", "--measure").status == 0
    with np.load("out.weights.npz") as weights:
        expected = onnx.numpy_helper.to_array(gru(32, 32).graph.initializer[0])
        np.testing.assert_array_equal(weights["Wz"], expected)


def without_data():
    save_external()
    os.remove("big.data")
    return Path("big.onnx").read_bytes()


def with_data_elsewhere():
    save_external()
    model = onnx.load("big.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../big.data"
    return model.SerializeToString()


@pytest.mark.parametrize("name", ["infer", "simplify", "optimize", "profile", "draw", "source"])
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (lambda: b"", "is empty"),
        (lambda: Path("in.onnx").read_bytes()[:900], "truncated"),
        (lambda: b"\x89PNG\r\n\x1a\n" + bytes(64), "not an ONNX model"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (without_data, "'big.data' of tensor 'Wz' is missing"),
        (with_data_elsewhere, "outside the model's folder"),
    ],
)
def test_bad_model_files(run, name, contents, message):
    Path("bad.onnx").write_bytes(contents())
    output = {"profile": [], "draw": ["-o", "a.dot"], "source": ["-o", "a.py"]}
    assert_refused(run, [name, "bad.onnx", *output.get(name, ["-o", "in.onnx"])], message)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("infer in.onnx --input x=1,1,8", "did you mean 'X'"),
        ("infer in.onnx --input X=1,8", "of rank 3"),
        ("infer in.onnx --input X=1,1,9 -o out.onnx", "MatMul"),
        ("infer det.onnx --set DynamicDimension0=1", "did you mean 'DynamicDimension.0'"),
        ("infer det.onnx --assume nonsense", "compares nothing"),
        ("profile in.onnx --set t=1", "did you mean 'T'"),
        ("profile in.onnx --measure", "give a size to B, T"),
        ("profile in.onnx --feeds in.onnx", "holds no named arrays"),
        ("profile in.onnx --feeds absent.npz", "cannot read absent.npz"),
        ("profile in.onnx --bind a=1", "--bind is for a script"),
        ("optimize in.onnx --typical t=1 -o out.onnx", "no symbol"),
        ("simplify in.onnx -o absent/out.onnx", "folder absent does not exist"),
        ("simplify in.onnx -o .", "is a folder"),
        ("simplify in.onnx -o models.py", "`source` command"),
        ("draw in.onnx -o in.onnx", "ends in .svg"),
        ("source in.onnx -o in.onnx", "ends in .py"),
        ("source models.py:project -o models.py", "holds the script"),
        ("export absent.py:f -o out.onnx", "does not exist"),
        ("export models.py -o out.onnx", "the scripts are cumulative_sum, project"),
        ("export models.py:cumulativ_sum -o out.onnx", "did you mean 'cumulative_sum'"),
        ("export models.py:np -o out.onnx", "is not a script"),
        ("export models.py:cumulative_sum -o out.onnx", "body_graph"),
        ("export models.py:cumulative_sum --bind body=Body -o out.onnx", "body_graph"),
        (
            "export models.py:cumulative_sum --bind body_graph=Bdy -o out.onnx",
            "did you mean 'Body'",
        ),
        ("export models.py:cumulative_sum --bind Body -o out.onnx", "cannot read --bind"),
        ("export models.py:cumulative_sum --bind body_graph=Body --opset 17 -o a", "of opset 21"),
        ("export models.py:project --bind W=absent.npy -o out.onnx", "absent.npy"),
    ],
)
def test_bad_options(run, line, message):
    assert_refused(run, line.split(), message)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("profile in.onnx --jsn", "--json"),
        ("profile in.onnx --json --csv", "either"),
        ("draw in.onnx --depth deep", "--depth"),
        ("export models.py:project", "--output"),
    ],
)
def test_wrong_usage(run, line, message):
    assert_refused(run, line.split(), message, status=2)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"x = 1\ndef f(:\n", "bad.py, line 2"),
        (b"\nimport no_such_package\n", "bad.py, line 2: ModuleNotFoundError"),
        (b"raise SystemExit(0)\n", "bad.py, line 1: SystemExit"),
        ("x = 1".encode("utf-16"), "save it as UTF-8"),
        (b"x = '\xe9'\n", "bad.py"),
        (b"", "there are no scripts"),
    ],
)
def test_bad_script_files(run, contents, message):
    Path("bad.py").write_bytes(contents)
    assert_refused(run, ["export", "bad.py", "-o", "out.onnx"], message)


def test_a_failed_check_writes_nothing(run, monkeypatch):
    wrong = gru(8, 16)
    wrong.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(ones(8, 16), "Wz"))
    onnx.save(wrong, "wrong.onnx")
    monkeypatch.setattr("onnxscript_ext.simplify", lambda *_, **__: load("wrong.onnx"))
    assert_refused(run, ["simplify", "in.onnx", "-o", "in.onnx", "--check"], "h_last")


@pytest.mark.parametrize("name", ["infer", "simplify", "optimize"])
def test_a_size_that_is_set_is_declared_by_the_result(run, name):
    check = ["--check"] * (name != "infer")
    assert run(name, "in.onnx", "--set", "B=5", "-o", "out.onnx", *check).status == 0
    assert [str(value.shape) for value in load("out.onnx").graph.inputs] == ["[5,16]", "[T,5,8]"]


@pytest.mark.parametrize("name", ["simplify", "optimize"])
def test_a_size_that_is_set_may_be_in_an_assumption(run, name):
    facts = ["--assume", "B % 2 == 0", "--assume", "T >= B"]
    assert run(name, "in.onnx", "--set", "B=4", *facts, "--check").status == 0
    assert_refused(run, [name, "in.onnx", "--set", "B=3", *facts], "'B % 2 == 0' cannot hold")


def test_given_feeds(run):
    np.savez("feeds.npz", **feeds(gru(8, 16), {"T": 5, "B": 2}))
    assert "Checked" in run("simplify", "in.onnx", "--feeds", "feeds.npz").out
    total = json.loads(run("profile", "in.onnx", "--feeds", "feeds.npz", "--json").out)["total"]
    assert (total["macs"], total["seconds"] > 0) == (10 * 3 * 16 * 24, True)


@pytest.mark.parametrize("name", ["simplify", "profile"])
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": ones(1, 1, 8)}, "did you mean 'X'"),
        ({"X": np.ones((1, 1, 8))}, "gives 'X' as float64, not as float32"),
    ],
)
def test_wrong_feeds(run, name, arrays, message):
    np.savez("feeds.npz", **arrays)
    assert_refused(run, [name, "in.onnx", "--feeds", "feeds.npz"], message)


def test_without_graphviz(run, folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    result = run("draw", "in.onnx", "-o", "model.svg")
    assert (result.status, result.out) == (0, "Wrote model.dot\n")
    assert result.err.startswith("warning: Graphviz")


@pytest.mark.parametrize("text", HOSTILE)
def test_names_stay_text_in_the_terminal(run, text):
    onnx.save(hostile_model(text), "odd.onnx")
    for line in ["infer", "profile", "optimize -v", "infer --input absent=1", "infer --set z=1"]:
        result = run(*line.split(), "odd.onnx")
        assert all(row.isprintable() for row in (result.out + result.err).split("\n"))
    assert f"input {text}: " in run("infer", "odd.onnx").out or not text.isprintable()
