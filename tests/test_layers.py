"""The package's imports are all where import-linter, and a reader, can see them."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import onnxscript_ext
from onnxscript_ext.language.statements.loops.unrolling import _ACT_FOR_THE_USER
from onnxscript_ext.tensors.messages.locations import _CONVERTER

PACKAGE = Path(onnxscript_ext.__file__).parent
NAME = PACKAGE.name
TOP_LAYERS = ("cli", "rnn")
IMPORT_BY_NAME = {"import_module", "__import__", "resolve_name"}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


TREES = {module_name(path): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}


def imported(node):
    """The modules of ours that an import statement names."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names if alias.name in TREES]
    if isinstance(node, ast.ImportFrom) and node.module in TREES:
        full = (f"{node.module}.{alias.name}" for alias in node.names)
        return [name if name in TREES else node.module for name in full]
    return []


def hidden_routes(module, tree):
    """The lines by which a module could reach another that no import statement names."""
    return [node.lineno for node in ast.walk(tree) if is_hidden_route(module, node)]


def is_hidden_route(module, node):
    """A package has as attributes whichever of its modules anyone has imported.

    The top one also imports any public name on demand, which only the top layers may use.
    """
    is_below = module.split(".")[1] not in TOP_LAYERS
    if isinstance(node, ast.Name):
        return is_below and node.id == NAME
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return looks_up_a_module(node)
    if getattr(node, "level", 0) or (is_below and NAME in imported(node)):
        return True
    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    bound = (prefix + alias.name for alias in node.names)
    return any(name != NAME and module.startswith(f"{name}.") for name in bound)


def looks_up_a_module(node):
    """Whether this asks `importlib` or `sys.modules` for a name that may be ours."""
    if isinstance(node, ast.Subscript) and ast.unparse(node.value) == "sys.modules":
        name = node.slice if isinstance(node.ctx, ast.Load) else ast.Constant("")
    elif isinstance(node, ast.Call) and node.args:
        called = ast.unparse(node.func)
        if called != "sys.modules.get" and called.rpartition(".")[2] not in IMPORT_BY_NAME:
            return False
        name = node.args[0]
    else:
        return False
    return any(word in ast.unparse(name) for word in (NAME, "__name__", "__package__"))


def test_no_module_is_reached_without_an_import_that_names_it():
    found = {name: hidden_routes(name, tree) for name, tree in TREES.items() if name != NAME}
    assert {name: lines for name, lines in found.items() if lines} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from onnxscript_ext import language",
        "from onnxscript_ext import script",
        "from onnxscript_ext.language import statements",
        "import onnxscript_ext",
        "import onnxscript_ext.errors; onnxscript_ext.language",
        "from .. import language",
        "importlib.import_module('onnxscript_ext.language')",
        "importlib.import_module(f'{__package__}.hooks')",
        "def f(): return sys.modules['onnxscript_ext.language']",
        "sys.modules.get('onnxscript_ext.language')",
    ],
)
def test_each_route_round_the_linter_is_found(source):
    assert hidden_routes(f"{NAME}.language.statements.hooks", ast.parse(source)) == [1]


def run_time_imports(node):
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return [name for other in node.orelse for name in run_time_imports(other)]
    return imported(node) + [n for c in ast.iter_child_nodes(node) for n in run_time_imports(c)]


def test_no_modules_import_each_other_in_a_circle():
    imports = {name: set(run_time_imports(tree)) for name, tree in TREES.items()}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" is imported by ".join(error.args[1]))


def test_the_modules_that_are_named_in_strings_exist():
    assert {f"{NAME}.{name}" for name in (*_ACT_FOR_THE_USER, *_CONVERTER)} - TREES.keys() == set()


def test_tensors_compute_with_no_higher_layer_loaded():
    program = """
import sys
import numpy as np
from onnxscript_ext.tensors.tensor import Concrete

x = Concrete(np.arange(6, dtype=np.float32).reshape(2, 3))
assert (np.ones(2) + x.T[1] * 2).value.tolist() == [3, 9]
print(*sys.modules)
"""
    ran = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=PACKAGE.parent
    )
    assert ran.returncode == 0, ran.stderr
    higher = [f"{NAME}.{layer}" for layer in ("effects", "control", "numpy_api", "language")]
    assert set(ran.stdout.split()).isdisjoint([*higher, "onnxscript"])
