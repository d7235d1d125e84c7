"""A saved model, for the tests of files."""

import pytest

from onnxscript_ext import save
from tests.files.support import weighted


@pytest.fixture
def external(tmp_path):
    """The path of a model whose weights are in a second file."""
    save(weighted(), tmp_path / "m.onnx", external_data=True)
    return tmp_path / "m.onnx"
