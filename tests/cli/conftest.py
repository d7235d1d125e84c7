import sys

import onnx
import pytest

from onnxscript_ext.cli import main
from tests.cli.support import SCRIPTS, Result
from tests.support.arrays import ones
from tests.support.loop_models import gru
from tests.support.models import parse

PYRAMID = """
m (float["DynamicDimension.0",3,"DynamicDimension.1","DynamicDimension.2"] x)
    => (float[1,3,4,4] y) {
    small = Conv <strides = [32, 1]> (x, w)
    large = Resize (small, "", scales)
    y = Add (x, large)
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder, with a recurrent model, a convolutional one, and a file of scripts."""
    monkeypatch.chdir(tmp_path)
    onnx.save(gru(8, 16), "in.onnx")
    scales = ones(4) + 31 * (ones(4).cumsum() == 3).astype("float32")
    onnx.save(parse(PYRAMID, w=ones(3, 3, 1, 1), scales=scales), "det.onnx")
    (tmp_path / "models.py").write_text(SCRIPTS, "utf-8")
    return tmp_path


@pytest.fixture
def run(capsys, monkeypatch):
    """The command in this process, which is many times as fast."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        return Result(stop.value.code, *capsys.readouterr())

    return run
