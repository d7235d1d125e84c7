"""A model as a Python module."""

from __future__ import annotations

import ast
import contextlib
import os
from collections.abc import Iterator

import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.files.atomic import output_path, replacing
from onnxscript_ext.graphs.collector import collector_paused
from onnxscript_ext.graphs.inlining import expand_calls
from onnxscript_ext.graphs.names import NameSupply
from onnxscript_ext.graphs.outputs import own_outputs
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, is_standard, root_graphs
from onnxscript_ext.operators.schemas import opset_version, schema_of
from onnxscript_ext.operators.versions import DEFAULT_OPSET
from onnxscript_ext.reports.source.data import TYPE_NAMES, WeightTable
from onnxscript_ext.reports.source.functions import FunctionWriter, Module
from onnxscript_ext.reports.source.syntax import (
    assign,
    call,
    identifier_for,
    lines_of,
    literal,
    text_of,
)
from onnxscript_ext.reports.subject import ModelOrScript, Shapes, model_of
from onnxscript_ext.shapes.types import declared_symbols

_LAST_NAMED_OPSET = 23  # onnxscript exports opset1 to opset23.

# In the order in which they are written; a blank line follows the standard library's.
_STANDARD_IMPORTS = {
    "base64": "import base64",
    "Path": "from pathlib import Path",
    "Optional": "from typing import Optional",
    "Sequence": "from typing import Sequence",
}
_IMPORTS = {
    "ml_dtypes": "import ml_dtypes",
    "np": "import numpy as np",
    "ir": "import onnx_ir as ir",
    "numpy_helper": "from onnx import numpy_helper",
    "Op": "from onnxscript.values import Op",
    "Opset": "from onnxscript.values import Opset",
}
_OWN_NAMES = "op graph script weights to_model_proto complex dict object tuple zip output_types"
_RESERVED = [*_OWN_NAMES.split(), *_STANDARD_IMPORTS, *_IMPORTS, *TYPE_NAMES.values()]

_DECORATORS = """\
try:
    from onnxscript_ext import {0}
except ImportError:
    from onnxscript import {0}"""

_RENAMING = '''\
def to_model_proto():
    """The model, with the names of its inputs and outputs that no variable can have."""
{names}
    result = ir.from_proto({script}.to_model_proto())
    for value, name in zip([*result.graph.inputs, *result.graph.outputs], names):
        value.name = name
    return ir.to_proto(result)'''
_RENAMING_LOCALS = ["names", "result", "value", "name"]  # Which the script's name must not be.


@collector_paused()
def to_source(model: ModelOrScript, path: str | os.PathLike[str] | None = None) -> str:
    """Python source whose last script converts to a model with the same results.

    With ``path``, the source is also written there, and large weights go to a file beside it:
    ``net.weights.npz`` for ``net.py``. Without it, they are packed into the text.
    """
    file = None if path is None else output_path(path)
    if file is not None and file.suffix.lower() != ".py":
        raise Error(f"cannot write {file}: the name of a Python file ends in .py")
    copy = model_of(model)
    expand_calls(copy, keep=_plain_functions(copy))
    for graph in [graph for root in root_graphs(copy) for graph in all_graphs(root)]:
        own_outputs(graph)
    writer = _ModuleWriter(copy)
    if file is None:
        return writer.text(None)

    store = file.with_suffix(".weights.npz")
    text = writer.text(store.name)
    with contextlib.ExitStack() as drafts:  # Neither file is replaced until both are written.
        drafts.enter_context(replacing(file)).write(text.encode())
        if writer.weights.tensors:
            writer.weights.write(drafts.enter_context(replacing(store)))
    return text


def _plain_functions(model: ir.Model) -> set[ir.OperatorIdentifier]:
    """The functions that can stay functions: they take only tensors, and each call gives all."""
    plain = {
        key
        for key, function in model.functions.items()
        if not function.attributes
        and function.inputs
        and function.outputs
        and function.opset_imports.items() <= model.opset_imports.items()
        and not any(a.is_ref() for n in all_nodes(function.graph) for a in n.attributes.values())
    }
    for node in (node for root in root_graphs(model) for node in all_nodes(root)):
        if (key := node.op_identifier()) in plain:
            function = model.functions[key]
            given = sum(value is not None for value in node.inputs), len(node.outputs)
            whole = given == (len(function.inputs), len(function.outputs)) and not node.attributes
            if not whole or schema_of(node, model.opset_imports) is not None:
                plain.remove(key)
    return plain


def _called(model: ir.Model) -> list[ir.Function]:
    """The functions that the model calls, each after those that it calls itself."""
    found: dict[ir.Function, None] = {}

    def visit(graph: ir.Graph) -> None:
        for node in all_nodes(graph):
            function = model.functions.get(node.op_identifier())
            if function is not None and function not in found:
                visit(function.graph)
                found[function] = None

    visit(model.graph)
    return list(found)


class _ModuleWriter:
    def __init__(self, model: ir.Model) -> None:
        functions = _called(model)
        graphs = [*(function.graph for function in functions), model.graph]
        names = NameSupply()
        for name in [*_RESERVED, *_RENAMING_LOCALS]:
            names.take(name)
        self._version = opset_version(model.opset_imports) or DEFAULT_OPSET
        self._opsets = {"": ("op", self._version)} if self._version > _LAST_NAMED_OPSET else {}
        for node in (node for graph in graphs for node in all_nodes(graph)):
            is_foreign = not is_standard(node) and node.op_identifier() not in model.functions
            if is_foreign and node.domain not in self._opsets:
                name = names.take(identifier_for(node.domain, "domain"))
                self._opsets[node.domain] = name, model.opset_imports.get(node.domain, 1)
        opsets = {"": "op"} | {domain: name for domain, (name, _) in self._opsets.items()}
        scripts = {
            f.identifier(): names.take(identifier_for(f.name, "function")) for f in functions
        }
        main = names.take(identifier_for(model.graph.name or "", "model"))

        symbols = declared_symbols(model.graph.inputs)
        reserved = [*_RESERVED, *opsets.values(), *scripts.values()]
        shapes = Shapes(model, lenient=True)
        module = Module(model, shapes, self._version, symbols, reserved, opsets, scripts)
        writers = [FunctionWriter(module, graph) for graph in graphs]
        self._scripts = list(map(FunctionWriter.script, writers, [*scripts.values(), main]))
        self._renaming = _renaming(model.graph, writers[-1].names, main)
        self.weights: WeightTable = module.weights

    def text(self, store: str | None) -> str:
        """The source. ``store`` names the file of weights."""
        settings = [
            assign([name], call("Opset", literal(domain), literal(version)))
            for domain, (name, version) in self._opsets.items()
        ]
        settings += self._weight_statements(store)
        trees = [*settings, *self._scripts]
        used = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
        used.update(["ir"] if self._renaming else [])
        head = [*self._imports(used), "\n".join(map(text_of, settings))]
        scripts = ["\n".join(lines_of(script)) for script in self._scripts]
        parts = ["\n\n".join(filter(None, head)), *scripts, self._renaming]
        return "\n\n\n".join(filter(None, parts)) + "\n"

    def _weight_statements(self, store: str | None) -> Iterator[ast.Assign]:
        if self.weights.tensors and store is not None:
            beside = ast.Attribute(call("Path", ast.Name("__file__")), "with_name")
            yield assign(["weights"], call("dict", call("np.load", call(beside, literal(store)))))
        elif self.weights.tensors:
            yield assign(["weights"], ast.Dict([], []))
            for key in self.weights.tensors:
                entry = ast.Subscript(ast.Name("weights"), literal(key))
                yield ast.Assign([entry], self.weights.packed(key))

    def _imports(self, used: set[str]) -> Iterator[str]:
        yield "\n".join(line for name, line in _STANDARD_IMPORTS.items() if name in used)
        lines = [line for name, line in _IMPORTS.items() if name in used]
        if types := sorted(used.intersection(TYPE_NAMES.values())):
            lines.append(f"from onnxscript.onnx_types import {', '.join(types)}")
        if "" not in self._opsets:
            lines.append(f"from onnxscript import opset{self._version} as op")
        yield "\n".join(sorted(lines, key=lambda line: (line.startswith("from"), line)))
        yield _DECORATORS.format("graph, script" if "graph" in used else "script")


def _renaming(graph: ir.Graph, variables: dict[ir.Value, str], script: str) -> str:
    """A function that gives the inputs and outputs their names back, if any has lost its own."""
    values = [*(value for value in graph.inputs if value.const_value is None), *graph.outputs]
    unique = NameSupply()  # An output may be an input as well.
    names = [unique.take(value.name or "") for value in values]
    if names == [variables[value] for value in values]:
        return ""
    statement = "\n".join(lines_of(assign(["names"], literal(names)), "    "))
    return _RENAMING.format(names=statement, script=script)
