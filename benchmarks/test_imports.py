"""The benchmarks take too long for the tests to run, but each must at least import."""

import importlib
import pathlib

import pytest

FOLDER = pathlib.Path(__file__).parent


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("[a-z]*.py")))
def test_the_benchmarks_import(name):
    try:
        importlib.import_module(f"benchmarks.{name}")
    except ModuleNotFoundError as error:
        if error.name.startswith(("benchmarks", "onnxscript_ext", "tests")):
            raise
        pytest.skip(f"{error.name} is not installed")
