"""Finding a script in the user's file, or making one of a model, and binding its parameters."""

from __future__ import annotations

import codecs
import contextlib
import functools
import re
import sys
import traceback
import types
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

import onnxscript_ext
from onnxscript_ext.errors import Error
from onnxscript_ext.files.loading import load
from onnxscript_ext.graphs.models import from_proto
from onnxscript_ext.graphs.walk import defined_values
from onnxscript_ext.spelling import offer

_TARGET = re.compile(r"(.+?\.py)(?:::?([^:/\\]*))?", re.IGNORECASE | re.DOTALL)


def script_file(target: str) -> Path | None:
    """The file in ``FILE.py:NAME``. None if the target is not of that form."""
    match = _TARGET.fullmatch(target)
    return match and Path(match[1])


def convert(target: str, bindings: Iterable[str], options: Mapping[str, Any]) -> ir.Model:
    """Run the file, and convert the script in it."""
    with bound_script(target, bindings, options) as script:
        if isinstance(script, ir.Model):
            return script
        model: ir.Model = script.to_ir(**options)
        return model


def convert_model(
    file: Path,
    cuts: Mapping[str, Iterable[str]],
    bindings: Iterable[str],
    options: Mapping[str, Any],
) -> ir.Model:
    """Export a model again with bindings, cut at the ``inputs`` and ``outputs`` in ``cuts``."""
    model = load(file)
    known = {value.name for value in defined_values(model.graph)}
    names = {
        role: [name for text in texts for name in _names(text, known)]
        for role, texts in cuts.items()
    }
    script = onnxscript_ext.from_onnx(model, **names)
    arguments = _arguments(bindings, types.ModuleType("empty"), None)
    return script.specialize(**arguments).to_ir(**options)


def _names(text: str, known: Collection[str | None]) -> list[str]:
    """The names in a list with commas, unless the whole is a name."""
    return [text] if text in known else [name.strip() for name in text.split(",") if name.strip()]


@contextlib.contextmanager
def bound_script(
    target: str, bindings: Iterable[str], options: Mapping[str, Any] | None = None
) -> Iterator[Any]:
    """Run the file, and give its script, specialised. A script of onnxscript's comes as its model.

    What the script prints or raises inside the block is handled as the file's own.
    """
    match = _TARGET.fullmatch(target)
    if match is None:
        raise Error(f"{target} is not a script; name one like models.py:cumulative_sum")
    file = Path(match[1])
    with _running(file):
        module = _run(file)
        script = _find(module, match[2], file)
        arguments = _arguments(bindings, module, file)
        if hasattr(script, "specialize"):
            yield script.specialize(**arguments)
        elif arguments or options:
            raise Error(f"{target} is a script of onnxscript: import `script` from onnxscript_ext")
        else:
            yield from_proto(script.to_model_proto())


@contextlib.contextmanager
def _running(file: Path) -> Iterator[None]:
    """Send what the user's code prints to stderr, and turn what it raises into one message."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except Error:
        raise
    except SyntaxError as error:
        place = f"{error.filename or file}" + (f", line {error.lineno}" if error.lineno else "")
        raise Error(f"{place}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file.absolute())]
        place = f"{file}, line {lines[-1]}" if lines else str(file)
        raise Error(f"{place}: {type(error).__name__}: {error}") from None


def _run(file: Path) -> types.ModuleType:
    """Run the file as Python would, but not as ``__main__``, and leave no cache beside it."""
    try:
        source = file.read_bytes()
    except FileNotFoundError:
        raise Error(f"{file} does not exist") from None
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror or error}") from None
    if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in source:
        raise Error(f"{file} is UTF-16 or binary, which Python does not read; save it as UTF-8")
    module = types.ModuleType(f"_script_{file.stem}")
    module.__file__ = str(file.absolute())
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(file.absolute().parent))
    sys.path.append(str(Path.cwd()))
    exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    return module


def _is_script(value: object) -> bool:
    return not isinstance(value, type) and hasattr(type(value), "to_model_proto")


def _find(module: types.ModuleType, name: str | None, file: Path) -> Any:
    scripts = {key: value for key, value in vars(module).items() if _is_script(value)}
    if not name and len(scripts) == 1:
        return next(iter(scripts.values()))
    if not name:
        raise Error(f"name a script, as in {file}:NAME; {offer('', scripts, 'scripts')}")
    try:
        found = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise Error(f"{file} has no script {name!r}; {offer(name, scripts, 'scripts')}") from None
    if isinstance(found, types.FunctionType):
        return onnxscript_ext.script(found)
    if not _is_script(found):
        raise Error(f"{name!r} in {file} is not a script; {offer('', scripts, 'scripts')}")
    return found


def _arguments(
    bindings: Iterable[str], module: types.ModuleType, file: Path | None
) -> dict[str, Any]:
    """The values that ``--bind`` gives. ``file`` is the module's, or None for a model."""
    arguments = {}
    for binding in bindings:
        name, _, text = (part.strip() for part in binding.partition("="))
        if not name or not text:
            example = "body_graph=Body" if file else "sr=16000"
            raise Error(f"cannot read --bind {binding!r}; write it like --bind {example}")
        if name in arguments:
            raise Error(f"--bind gives {name!r} a value twice")
        try:
            arguments[name] = _value(text, module)
        except NameError as error:
            if file is None:
                raise Error(
                    f"--bind {binding}: give a Python value such as 16000, True or [1, 2], "
                    "a type, or a .npy file"
                ) from None
            advice = offer(error.name or "", [n for n in vars(module) if n[0] != "_"], "names")
            raise Error(f"--bind {binding}: {file} has no {error.name!r}; {advice}") from None
        except Exception as error:  # The user's expression may raise anything.
            reason = error.msg if isinstance(error, SyntaxError) else error
            raise Error(f"--bind {binding}: {reason}") from None
    return arguments


def _value(text: str, module: types.ModuleType) -> Any:
    if text.lower().endswith(".npy"):
        return np.load(text, allow_pickle=False)
    if text.lower().endswith(".onnx"):
        return onnxscript_ext.from_onnx(text)
    from onnxscript import onnx_types

    element_types = {name: value for name, value in vars(onnx_types).items() if name.isupper()}
    return eval(text, {**element_types, **vars(module)})
