"""Checking a script, exported and eager, against NumPy."""

import contextlib
import linecache
import re

import onnx
import pytest

from onnxscript_ext import ConversionError, ModelWarning
from tests.support.comparing import as_array, assert_close, assert_same, leaves
from tests.support.sessions import runner


def examples(reference, *inputs):
    """Pair each tuple of inputs with what ``reference`` makes of it."""
    return [(args, reference(*args)) for args in inputs]


def checked_model(script, **options):
    """The script's model, which passes the full checker."""
    model = script.to_model_proto(**options)
    onnx.checker.check_model(model, full_check=True)
    return model


def check_compiled(script, arguments, want, tolerance=1e-5):
    """The script gives ``want`` both eagerly and compiled, in the same dtypes."""
    eager, exported = script(*arguments), script.compile()(*arguments)
    assert_close(eager, want, tolerance)
    assert_close(exported, want, tolerance)
    assert [x.dtype for x in leaves(eager)] == [x.dtype for x in leaves(exported)]


def check(script, pairs, **options):
    """The model is valid, and both it and an eager call give each expected result."""
    model = checked_model(script, **options)
    run = runner(model)
    for inputs, expected in pairs:
        assert_same(leaves(run(*map(as_array, leaves(inputs)))), leaves(expected))
        assert_same(leaves(script(*inputs)), leaves(expected))
    return model


def check_as_python(script, *inputs):
    """`check`, where the reference is the undecorated function run on NumPy arrays."""
    return check(script, examples(script.function, *inputs))


@contextlib.contextmanager
def refused(words):
    """An error that says ``words`` and names a line that is marked ``# <- here``."""
    with pytest.raises(ConversionError, match=words) as caught:
        yield
    places = re.findall(r'([^\s"]+\.py)(?::|", line )(\d+)', str(caught.value))
    assert any("# <- here" in linecache.getline(file, int(line)) for file, line in places)


@contextlib.contextmanager
def warned(words):
    """One warning, which says ``words``, at a line that is marked ``# <- here``."""
    with pytest.warns(ModelWarning, match=words) as caught:
        yield
    (warning,) = caught
    assert "# <- here" in linecache.getline(warning.filename, warning.lineno)
