"""`verify`: run two models on the same inputs, and compare what they return."""

from __future__ import annotations

import contextlib
import os
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from onnxscript_ext.errors import Error, ModelWarning
from onnxscript_ext.graphs.loading import load
from onnxscript_ext.graphs.models import working_copy
from onnxscript_ext.graphs.purity import Purity
from onnxscript_ext.graphs.saving import save
from onnxscript_ext.graphs.tensors import is_readable, tensor_slots
from onnxscript_ext.graphs.walk import all_nodes, root_graphs
from onnxscript_ext.isolation import IsolatedSession
from onnxscript_ext.passes.trial_inputs import Feeds, trial_inputs
from onnxscript_ext.runtime import RunError, TooSlow
from onnxscript_ext.shapes.inputs import InputShapes

Source: TypeAlias = onnx.ModelProto | ir.Model | str | os.PathLike[str]

_TRIALS = 4
_LOOP_SECONDS = 30.0  # A Loop that ends on real inputs need not end on made-up ones.
_RERUNS = 8  # To see whether an output is random.


def verify(
    original: Source,
    result: Source,
    feeds: Feeds | Sequence[Feeds] | None = None,
    *,
    inputs: InputShapes | None = None,
    assume: Iterable[str] = (),
    rtol: float = 1e-3,
    atol: float = 1e-4,
) -> float:
    """Raise Error unless two models agree in onnxruntime. Returns the largest difference.

    Args:
        original: A model, or the path of one.
        result: The same.
        feeds: Values by input name, or a list of such. By default several sets are made up.
        inputs: Shapes for the made-up values, as for ``simplify``.
        assume: Facts that their sizes must satisfy, as for ``simplify``.
        rtol: With ``atol``, how far floats may differ, as in ``numpy.allclose``. Those of 16 bits
            get at least 0.01 of both. All else must be equal.
        atol: See ``rtol``.
    """
    first, second = _opened(original), _opened(result)
    _check_interface(first.graph, second.graph)
    loops = any(n.op_type == "Loop" for root in root_graphs(first) for n in all_nodes(root))
    limit = _LOOP_SECONDS if loops and feeds is None else None
    with _session(first, "the original") as session:
        if feeds is None:
            trials = _runnable(session, trial_inputs(second, inputs, assume), limit)
        else:
            trials = [(f, _run(session, f, "the original")) for f in _listed(feeds, first.graph)]
        noisy = _random_outputs(first, session, trials)
    if noisy:
        message = f"the values of {', '.join(map(repr, noisy))} are random, and are not compared"
        warnings.warn(message, ModelWarning, stacklevel=2)

    largest = 0.0
    with _session(second, "the result") as session:
        for trial, expected in trials:
            actual = _run(session, trial, "the result", limit and 10 * limit)
            for name, want, got in zip(session.output_names, expected, actual, strict=True):
                try:
                    if name not in noisy:
                        largest = max(largest, _difference(want, got, rtol, atol))
                except _Mismatch as reason:
                    raise Error(f"output {name!r} differs{_described(trial)}: {reason}") from None
    return largest


class _Mismatch(Exception):
    pass


def _opened(source: Source) -> ir.Model:
    model = load(source) if isinstance(source, str | os.PathLike) else working_copy(source)
    if not all(is_readable(tensor) for tensor, _ in tensor_slots(model)):
        raise Error("the model does not say where its external data is: pass its path instead")
    return model


def _check_interface(first: ir.Graph, second: ir.Graph) -> None:
    for side, a, b in ("in", first.inputs, second.inputs), ("out", first.outputs, second.outputs):
        before, after = ([value.name for value in values] for values in (a, b))
        if before != after:
            raise Error(f"the {side}puts differ: {before} and {after}")
        for old, new in zip(a, b, strict=True):
            if None not in (old.type, new.type) and old.type != new.type:
                raise Error(f"{side}put {old.name!r} was {old.type}, and is {new.type}")


@contextlib.contextmanager
def _session(model: ir.Model, role: str) -> Iterator[IsolatedSession]:
    """Through a file, because a model of any size can go that way."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        save(model, path := Path(folder, "model.onnx"))
        try:
            session = IsolatedSession(path)
        except RunError as error:
            raise RunError(f"{role}: {error}".replace(str(path), "memory")) from None
        with contextlib.closing(session):
            yield session


def _run(
    session: IsolatedSession, feeds: Feeds, role: str, limit: float | None = None
) -> list[Any]:
    try:
        return session.run(feeds, seconds=limit)
    except RunError as error:
        raise type(error)(f"{role} cannot run{_described(feeds)}: {error}") from None


def _listed(feeds: Feeds | Sequence[Feeds], graph: ir.Graph) -> list[Feeds]:
    """The user's feeds, with Python numbers and lists turned into arrays of the declared type."""
    trials = list(feeds) if isinstance(feeds, Sequence) else [feeds]
    if not trials or not all(isinstance(trial, Mapping) for trial in trials):
        raise Error("feeds must be a dict of values by input name, or a list of such")
    dtypes = {v.name: v.type.dtype for v in graph.inputs if isinstance(v.type, ir.TensorType)}

    def as_input(name: str, value: Any) -> Any:
        if name not in dtypes or isinstance(value, np.ndarray):
            return value
        try:
            return np.asarray(value, dtypes[name].numpy())
        except (TypeError, ValueError, OverflowError) as error:
            raise Error(f"the value for input {name!r} is no {dtypes[name]}: {error}") from None

    return [{name: as_input(name, value) for name, value in trial.items()} for trial in trials]


def _runnable(
    session: IsolatedSession, candidates: Iterable[Feeds], limit: float | None
) -> list[tuple[Feeds, list[Any]]]:
    """The first few candidates that the original accepts, and its outputs for them."""
    trials = []
    failure: RunError | None = None
    for feeds in candidates:
        try:
            trials.append((feeds, _run(session, feeds, "the original", limit)))
        except TooSlow as error:
            failure = error
            break
        except RunError as error:
            failure = failure or error
        if len(trials) == _TRIALS:
            break
    if not trials:
        raise Error(f"no made-up inputs suit the model, so give their shapes or values; {failure}")
    return trials


def _random_outputs(
    model: ir.Model, session: IsolatedSession, trials: list[tuple[Feeds, list[Any]]]
) -> list[str]:
    """The outputs on which the model disagrees with itself."""
    purity = Purity(model.opset_imports, model.functions)
    noisy = set()
    for feeds, expected in [] if all(map(purity.is_pure, model.graph)) else trials * _RERUNS:
        for name, want, got in zip(session.output_names, expected, session.run(feeds), strict=True):
            try:
                _difference(want, got, 0, 0)
            except _Mismatch:
                noisy.add(name)
        if noisy.issuperset(session.output_names):
            break
    return [name for name in session.output_names if name in noisy]


def _described(feeds: Feeds) -> str:
    arrays = {name: value for name, value in feeds.items() if isinstance(value, np.ndarray)}
    parts = [f"{n}{list(a.shape)}" if a.ndim else f"{n}={a}" for n, a in arrays.items()]
    return f" on {', '.join(parts)}" if parts else ""


def _difference(want: Any, got: Any, rtol: float, atol: float) -> float:
    if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        want, got = (np.array([values[key] for key in want]) for values in (want, got))
    if isinstance(want, list) and isinstance(got, list):
        if len(want) != len(got):
            raise _Mismatch(f"its length is {len(got)}, not {len(want)}")
        pairs = zip(want, got, strict=True)
        return max((_difference(a, b, rtol, atol) for a, b in pairs), default=0.0)
    want, got = np.asarray(want), np.asarray(got)
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        raise _Mismatch(f"it is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
    if want.dtype.kind == "f":
        if want.dtype.itemsize == 2:
            rtol, atol = max(rtol, 0.01), max(atol, 0.01)
        wrong = ~np.isclose(got, want, rtol, atol, equal_nan=True)
    else:
        wrong = np.asarray(got != want)
    if wrong.any():
        at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
        raise _Mismatch(
            f"{wrong.sum()} of {wrong.size} elements; at {list(at)} it is {got[at]}, not {want[at]}"
        )
    if want.dtype.kind != "f":
        return 0.0
    finite = np.isfinite(want)
    return float(np.abs(got[finite].astype(np.float64) - want[finite]).max(initial=0.0))
