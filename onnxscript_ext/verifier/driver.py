"""`verify`: run a model beside its original, or beside its script, and compare the outputs."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import Error, ModelWarning
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.graphs.purity import Purity
from onnxscript_ext.graphs.walk import all_nodes, root_graphs
from onnxscript_ext.runtime.isolation import Crash, IsolatedSession
from onnxscript_ext.runtime.sessions import RunError, TooSlow
from onnxscript_ext.shapes.inputs import InputShapes
from onnxscript_ext.verifier import subjects
from onnxscript_ext.verifier.differences import Tolerance
from onnxscript_ext.verifier.sessions import Feeds, naming_failures, session_of
from onnxscript_ext.verifier.subjects import EagerScript, Source
from onnxscript_ext.verifier.trial_inputs import TrialInputs
from onnxscript_ext.verifier.verdicts import Judge, Trial, Verdict

_TRIALS = 4
_UNEQUAL_TRIALS = 24
_LOOP_SECONDS = 30.0  # A Loop that ends on real inputs need not end on made-up ones.
_RERUNS = 8  # To see whether an output is random.


def verify(
    original: Source,
    result: Source | None = None,
    feeds: Feeds | Sequence[Feeds] | None = None,
    *,
    inputs: InputShapes | None = None,
    assume: Iterable[str] = (),
    rtol: float = 1e-3,
    atol: float = 1e-4,
    **keywords: Any,
) -> float:
    """Raise Error unless the result matches the original, with onnxruntime optimising and not.

    Returns the largest difference. Between two models that is measured with optimisations off,
    so that equal models give 0.

    Args:
        original: The reference. A model, or the path of one, runs with optimisations off.
            A script runs eagerly.
        result: A model, a path, or a script, which is exported. By default, the original's model.
        feeds: Values by input name, or a list of such. By default several sets are made up.
        inputs: Shapes for the made-up values, as for ``simplify``.
        assume: Facts that their sizes must satisfy, as for ``simplify``.
        rtol: With ``atol``, how far floats may differ, as in ``numpy.allclose``. Those of 16 bits
            get at least 0.01 of both. All else must be equal.
        atol: See ``rtol``.
        **keywords: For each script, what ``to_model_proto`` takes: values for its parameters,
            and options such as ``optimize``.
    """
    has_script = subjects.is_script(original) or subjects.is_script(result)
    if keywords and not has_script:
        raise TypeError(f"verify() got an unexpected keyword argument {next(iter(keywords))!r}")
    first, script = subjects.open_subject(original, keywords)
    second = working_copy(first) if result is None else subjects.open_subject(result, keywords)[0]
    if has_script:
        subjects.adopt_names(first.graph, second.graph)
    subjects.check_interface(first.graph, second.graph)
    loops = any(n.op_type == "Loop" for root in root_graphs(first) for n in all_nodes(root))
    limit = _LOOP_SECONDS if loops and feeds is None else None

    with session_of(first, "the script's model" if script else "the original") as session:
        reference = _Reference(first, session, script, limit)
        if feeds is None:
            made_up = TrialInputs(first, second, inputs, assume, from_script=script is not None)
            # The shapes of an export are its script's annotations, which are taken at their word.
            is_export = has_script or first.producer_name == "onnxscript_ext"
            trials = reference.made_up_trials(made_up, unequal=not is_export)
        else:
            trials = [reference.trial(given) for given in _listed(feeds, first.graph)]
        noisy = reference.random_outputs(trials)
    if noisy:
        message = f"the values of {', '.join(map(repr, noisy))} are random, and are not compared"
        warnings.warn(message, ModelWarning, stacklevel=2)

    compared = [k for k, value in enumerate(first.graph.outputs) if value.name not in noisy]
    judge = Judge(first, second, script, Tolerance(rtol, atol), compared)
    limit = limit and 10 * limit
    as_written, excuse = _compare(judge, trials, limit, optimized=False)
    trials = _for_default_session(judge, trials, limit)
    optimized, later_excuse = _compare(judge, trials, limit, optimized=True)
    if excuse or later_excuse:
        warnings.warn(excuse or later_excuse, ModelWarning, stacklevel=2)
    return max(as_written, optimized) if has_script or result is None else as_written


def _compare(
    judge: Judge, trials: list[Trial], limit: float | None, *, optimized: bool
) -> tuple[float, str]:
    """Run the result in one kind of session, and raise Error at a fault.

    Returns the largest difference within the tolerance, and the message of any that is no fault.
    """
    role = "the model" if judge.script else "the result"
    if optimized:
        role += ", with onnxruntime's optimisations on as in a default session,"
    outputs = []
    with session_of(judge.result, role.rstrip(","), optimize=optimized) as session:
        for trial in trials:
            unequal = f", though the original accepts inputs that differ in {trial.unequal!r},"
            with naming_failures(
                role.rstrip(",") + unequal if trial.unequal else role, trial.feeds
            ):
                outputs.append(session.run(trial.feeds, seconds=limit))
    largest, excuse = 0.0, ""
    for trial, actual in zip(trials, outputs, strict=True):
        found = judge.judge(trial, actual, optimized=optimized)
        if not isinstance(found, Verdict):
            largest = max(largest, found)
        elif found.is_fault:
            raise Error(found.message)
        else:
            excuse = excuse or found.message
    return largest, excuse


def _for_default_session(judge: Judge, trials: list[Trial], limit: float | None) -> list[Trial]:
    """The trials, less those of unequal sizes that the original gets wrong in a default session.

    onnxruntime's optimiser trusts symbols, so such inputs never worked there.
    """
    kept = [trial for trial in trials if trial.unequal is None]
    unequal = [trial for trial in trials if trial.unequal is not None]
    if unequal:
        with contextlib.suppress(RunError), session_of(judge.original, optimize=True) as session:
            for trial in unequal:
                with contextlib.suppress(RunError):
                    got = session.run(trial.feeds, seconds=limit)
                    allows = judge.tolerance.allows
                    if all(allows(trial.expected[k], got[k]) for k in judge.compared):
                        kept.append(trial)
    return kept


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


class _Reference:
    """Runs what the result must match: the original model, or the script in eager mode."""

    def __init__(
        self,
        model: ir.Model,
        session: IsolatedSession,
        script: EagerScript | None,
        limit: float | None,
    ) -> None:
        self._model, self._session, self._script, self._limit = model, session, script, limit

    def trial(self, feeds: Feeds, unequal: str | None = None) -> Trial:
        """Run on these inputs. Raises RunError if they are refused."""
        if self._script is None:
            with naming_failures("the original", feeds):
                return Trial(feeds, self._session.run(feeds, seconds=self._limit), unequal)
        names = [value.name or "" for value in self._model.graph.inputs]
        if set(names) != set(feeds):
            raise Error(f"the feeds are for {list(feeds)}, but the script's inputs are {names}")
        with naming_failures("the script", feeds):
            try:  # Eager mode runs in this process, so learn in the helper whether that is safe.
                self._session.run(feeds, seconds=self._limit)
            except RunError as error:
                if isinstance(error, Crash | TooSlow):
                    raise
            values = [feeds[name] for name in names]
            return Trial(feeds, self._script.run(values, seconds=self._limit and 10 * self._limit))

    def made_up_trials(self, made_up: TrialInputs, *, unequal: bool) -> list[Trial]:
        """The first few candidates that are accepted, and then those of unequal sizes."""
        trials, sizes = [], []
        failure: RunError | None = None
        for feeds, candidate in made_up.candidates():
            try:
                trials.append(self.trial(feeds))
                sizes.append(candidate)
            except TooSlow as error:
                failure = error
                break
            except RunError as error:
                failure = failure or error
            if len(trials) == _TRIALS:
                break
        if not trials:
            raise Error(
                f"no made-up inputs suit the model, so give their shapes or values; {failure}"
            )
        if unequal and not isinstance(failure, TooSlow):
            accepted = self._accepted(made_up.with_unequal_sizes(sizes[0]))
            trials += itertools.islice(accepted, _UNEQUAL_TRIALS)
        return trials

    def _accepted(self, candidates: Iterable[tuple[Feeds, str]]) -> Iterable[Trial]:
        for feeds, symbol in candidates:
            try:
                yield self.trial(feeds, symbol)
            except TooSlow:
                return
            except RunError:
                continue

    def random_outputs(self, trials: list[Trial]) -> list[str]:
        """The outputs on which the model disagrees with itself."""
        purity = Purity(self._model.opset_imports, self._model.functions)
        names, exact = self._session.output_names, Tolerance(0, 0)
        noisy: set[str] = set()
        for trial in [] if all(map(purity.is_pure, self._model.graph)) else trials:
            with naming_failures("the model" if self._script else "the original", trial.feeds):
                once = self._session.run(trial.feeds)
                for _ in range(_RERUNS):
                    pairs = zip(names, once, self._session.run(trial.feeds), strict=True)
                    noisy.update(name for name, a, b in pairs if not exact.allows(a, b))
                    if noisy.issuperset(names):
                        return names
        return [name for name in names if name in noisy]
