"""Source as people have it."""

import functools
import importlib.util
import os
import subprocess
import sys
import types

import numpy as np
import pytest
from onnxscript import FLOAT

from onnxscript_ext import ConversionError, cond, inline, script
from tests.support.arrays import f32
from tests.support.comparing import assert_same
from tests.support.scripts import check

PROGRAM = '''\
from onnxscript import FLOAT
from onnxscript_ext import script

def make():
    @script
    def größe(länge: FLOAT):
        text = """é
  two
"""
# A comment at the margin.
        if länge < 0:
            länge = -länge
        result = (
            länge + len(text)
    )
        return result
    return größe
'''
PAIRS = [((f32(-2),), f32(10)), ((f32(1),), f32(9))]


def load(path):
    spec = importlib.util.spec_from_file_location("program", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    "data",
    [
        PROGRAM.encode(),
        PROGRAM.replace("\n", "\r\n").encode("utf-8-sig"),
        PROGRAM.replace("    ", "\t").encode(),
        ("# coding: latin-1\n\f\n" + PROGRAM).encode("latin-1"),
    ],
    ids=["plain", "CRLF and BOM", "tabs", "coding line"],
)
def test_files(tmp_path, data):
    (tmp_path / "a program.py").write_bytes(data)
    check(load(tmp_path / "a program.py").make(), PAIRS)


def test_a_file_that_was_edited_after_its_import_is_not_believed(tmp_path):
    path = tmp_path / "program.py"
    path.write_text(PROGRAM, "utf-8")
    module = load(path)
    path.write_text(PROGRAM.replace("länge + len", "länge - len"), "utf-8")
    os.utime(path, (path.stat().st_mtime + 5,) * 2)
    assert_same(module.make()(f32(-2)), f32(10))
    with pytest.raises(ConversionError, match="source of `größe` is not available"):
        module.make().to_model_proto()


def test_without_source_all_but_statements_on_tensors_work():
    scope = {"script": script, "cond": cond, "FLOAT": FLOAT}
    exec("@script\ndef fn(x: FLOAT):\n  return cond(x < 0, lambda: -x, lambda: x) + 8", scope)
    check(scope["fn"], PAIRS)


def test_the_repl():
    lines = [
        "from onnxscript import FLOAT; from onnxscript_ext import script",
        "@script\ndef fn(x: FLOAT):\n  return x * 2\n",
        "print(fn.compile()(4.0))",
    ]
    result = subprocess.run(
        [sys.executable, "-i"], input="\n".join(lines), capture_output=True, text=True
    )
    assert "8.0" in result.stdout


def test_notebook_cells():
    shell = pytest.importorskip("IPython").core.interactiveshell.InteractiveShell()
    for cell in (
        PROGRAM,
        "fn = make()",
        PROGRAM.replace("länge + len", "länge - len"),
        "other = make()",
    ):
        shell.run_cell(cell).raise_error()
    check(shell.user_ns["fn"], PAIRS)
    check(shell.user_ns["other"], [((f32(-2),), f32(-6))])


def test_lambdas_on_one_line():
    first, second = inline(lambda x: x if x > 0 else -x), inline(lambda x: (lambda: x + 8)())
    check(script(lambda x: second(first(x))).specialize(FLOAT), PAIRS)


def test_several_decorators():
    def plus_eight(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) + 8

        return wrapper

    @script()
    @plus_eight
    def fn(x: FLOAT):
        return x if x > 0 else -x

    check(fn, PAIRS)


def test_methods_and_callable_objects():
    class Base:
        def shift(self, x):
            return x + 8

    class Model(Base):
        def __init__(self):
            self.__sign = -1

        @inline
        def __call__(self, x):
            if x < 0:
                return super().shift(x * self.__sign)
            return self.shift(x)

        @script
        def forward(self, x: FLOAT):
            return self(x)

        @script
        def plain(x: FLOAT):
            return abs(x) + 8

    for fn in (Model().forward, Model.plain, Model().plain):
        check(fn, PAIRS)


def test_a_name_that_is_defined_after_a_failed_export(monkeypatch):
    @script
    def fn(x: FLOAT):
        return abs(x) + defined_later

    with pytest.raises(ConversionError, match="defined_later"):
        fn.to_model_proto()
    monkeypatch.setitem(globals(), "defined_later", 8)
    check(fn, PAIRS)


def test_private_names_and_updated_members():
    class Model:
        @script
        def forward(self, x: FLOAT):
            __size, held = x, types.SimpleNamespace(items={"total": np.full((), 8.0)})
            if x < 0:
                __size = -x
            held.items["total"] += __size
            return held.items["total"]

    check(Model().forward, PAIRS)
