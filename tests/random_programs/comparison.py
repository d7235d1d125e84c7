"""Runs one program in every way there is, and compares each with the oracle."""

import contextlib
import functools
import itertools
import linecache
import re
import traceback
import warnings
from dataclasses import dataclass

import numpy as np
import onnx

import onnxscript_ext
from onnxscript_ext.runtime.sessions import RunError, Session
from tests.random_programs.claims import Claims
from tests.random_programs.oracle import Oracle, flattened
from tests.random_programs.rounding import Undefined, distance
from tests.random_programs.transforms import Variations, gradient_model

STAGES = ("eager", "export", "shapes", "simplify", "optimize", "source", "vmap", "grad")

_FORMULA = r"(\b[TB]\b|Min|Max|floor|[\W\d])*"
"""A size that depends only on those of the inputs."""
_STEEP = r"(?i)sqrt|norm|std|\binf\b"
"""What can make a slope 0 times infinity, here as in PyTorch."""


@dataclass(frozen=True)
class Failure:
    stage: str
    cause: str
    details: str

    def __str__(self):
        return f"{self.stage}: {self.cause}\n{self.details}"


class Disagreement(Exception):
    """A result is not the oracle's."""


class OnnxruntimeRewrite(Exception):
    """The model is right, but not after onnxruntime's own optimiser has rewritten it."""


def compare(text, stages=STAGES):
    """The failures of the program. Raises `Undefined` if it has no result to compare."""
    comparison, failures = _Comparison(text), []
    for stage in stages:
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", onnxscript_ext.errors.ModelWarning)
                getattr(comparison, stage)()
            comparison.check_warnings(caught)
        except Undefined:
            if failures:
                break
            raise
        except Exception as error:
            failures.append(_failure(stage, error))
            if stage == "export":  # All that follows starts from the model.
                break
    return failures


def _failure(stage, error):
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    is_ours = isinstance(error, onnxscript_ext.Error | Disagreement | OnnxruntimeRewrite)
    details = str(error) if is_ours else "".join(traceback.format_exception(error, limit=-4))
    return Failure(
        stage, cause, details + "".join(f"\n{n}" for n in getattr(error, "__notes__", ()))
    )


def imported(text, name):
    """The names that the text defines, with its source where the converter looks for it."""
    file = f"<{name}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    names = {"__name__": name}
    exec(compile(text, file, "exec"), names)
    return names


@dataclass(frozen=True)
class _Case:
    sizes: dict
    feeds: dict
    expected: list
    tolerances: list
    shapeless: set


def _empty_stack(error):
    """The line, if this is the refusal to stack nothing. NumPy refuses that too."""
    found = re.search(r"there is nothing to stack.*\n.*, line (\d+)", str(error))
    return found and int(found[1])


class _Comparison:
    def __init__(self, text):
        self._text, self._cases = text, []
        self._oracle = oracle = Oracle(text)
        for sizes in oracle.all_sizes:
            with contextlib.suppress(Undefined):
                answer = oracle.run(sizes, feeds := oracle.inputs(sizes))
                self._cases.append(_Case(sizes, feeds, *answer, oracle.shapeless))
        self._filled = oracle.filled.difference(*(case.shapeless for case in self._cases))
        if not self._cases:
            raise Undefined("no result for any of the inputs")

    @functools.cached_property
    def _module(self):
        return imported(self._text, "program")

    @functools.cached_property
    def _script(self):
        return self._module["main"].specialize(**self._module["BOUND"])

    @functools.cached_property
    def _model(self):
        try:
            return self._script.to_model_proto(inline=self._module["INLINE"])
        except onnxscript_ext.ConversionError as error:
            if _empty_stack(error) not in (None, *self._filled):
                raise Undefined("a list is never appended to") from None
            if "is changed after the model has used it" in str(error) and "held" in self._text:
                raise Undefined("an array that the model holds is changed") from None
            raise

    def check_warnings(self, caught):
        """Only a line with onnxscript's meaning, where Python has another, may warn."""
        for warning in caught:
            if warning.filename != "<program>" or not self._oracle.may_warn(warning.lineno):
                raise warning.message

    def eager(self):
        main, bound = self._module["main"], self._module["BOUND"]
        for case in self._cases:
            try:
                _agree(lambda feeds: flattened(main(**bound, **feeds)), [case])
            except onnxscript_ext.ConversionError as error:
                if _empty_stack(error) not in (None, *self._oracle.filled, *case.shapeless):
                    raise Undefined("a list is never appended to") from None
                if _empty_stack(error) not in case.shapeless:
                    raise

    def export(self):
        self._runs_right(self._model)

    def shapes(self):
        strict = onnxscript_ext.infer_shapes(self._model, strict=True)
        claims = Claims(self._model, self._model, strict)
        for case in self._cases:
            with _noting(case.sizes):
                claims.check(case.feeds, case.sizes, (0, 1))

    def simplify(self):
        self._runs_right(onnxscript_ext.simplify(self._model))

    def optimize(self):
        self._runs_right(onnxscript_ext.optimize(self._model))

    def source(self):
        module = imported(onnxscript_ext.to_source(self._model), "printed")
        script = [value for value in module.values() if hasattr(value, "to_model_proto")][-1]
        self._runs_right(module.get("to_model_proto", script.to_model_proto)())

    def vmap(self):
        oracle, names = Variations(self._text), list(self._cases[0].feeds)
        mapped = oracle.some_of(names)
        sizes = (v.type.tensor_type.shape.dim for v in self._model.graph.output)
        is_even = all(re.fullmatch(_FORMULA, size.dim_param) for size in itertools.chain(*sizes))
        axes = [0 if name in mapped else None for name in names]
        try:
            model = onnxscript_ext.vmap(self._script, axes).to_model_proto()
        except onnxscript_ext.ConversionError as error:
            if is_even or "ragged" not in str(error):
                raise
            return
        cases = []
        for case in self._cases:
            feeds, answers = oracle.batch(case.sizes, mapped, (case.expected, case.tolerances))
            results, tolerances = (
                list(zip(*side, strict=True)) for side in zip(*answers, strict=True)
            )
            expected = [_stacked(samples) for samples in results]
            allowed = [
                np.stack([np.broadcast_to(t, np.shape(r)) for r, t in zip(*columns, strict=True)])
                for columns in zip(results, tolerances, strict=True)
            ]
            cases.append(_Case(case.sizes | {"mapped": mapped}, feeds, expected, allowed, set()))
        self._runs_right(model, cases)

    def grad(self):
        oracle, given = Variations(self._text), self._cases[0].feeds
        floats = [name for name, value in given.items() if value.dtype.kind == "f"]
        if not (floats and self._model):
            return
        model = gradient_model(self._script, self._module["op"], floats)
        onnx.checker.check_model(model, full_check=True)
        session = Session(model, threads=1)
        for case in self._cases:
            with _noting(case.sizes), contextlib.suppress(Undefined):
                feeds, direction, expected, tolerance = oracle.slope(case.sizes, floats)
                gradients = session.run({f"given_{name}": x for name, x in feeds.items()})
                slope = 0
                for name, gradient in zip(floats, gradients, strict=True):
                    _same(name, np.zeros_like(gradient), np.zeros_like(feeds[name]), 0)
                    slope += np.sum(gradient * direction[name])
                if np.isfinite(slope) or not re.search(_STEEP, self._text):
                    _same("of the slope", slope, expected, tolerance)

    def _runs_right(self, model, cases=None):
        onnx.checker.check_model(model, full_check=True)
        _agree(Session(model, threads=1, optimize=False).run, cases or self._cases)
        try:
            _agree(Session(model, threads=1).run, cases or self._cases)
        except (Disagreement, RunError) as error:
            raise OnnxruntimeRewrite(str(error)) from None


def _stacked(samples):
    """One array, unless Python gives a number for some sample."""
    return np.stack(samples) if all(hasattr(one, "dtype") for one in samples) else list(samples)


def _agree(run, cases):
    for case in cases:
        with _noting(case.sizes):
            results = run({name: value.copy() for name, value in case.feeds.items()})
            for index, parts in enumerate(
                zip(results, case.expected, case.tolerances, strict=True)
            ):
                _same(index, *parts)


@contextlib.contextmanager
def _noting(sizes):
    try:
        yield
    except Exception as error:
        error.add_note(f"with {sizes}")
        raise


def _same(index, result, expected, tolerance):
    """Where Python gives a number, the dtype is the converter's to choose."""
    result = np.asarray(result)
    if hasattr(expected, "dtype") and result.dtype != expected.dtype:
        raise Disagreement(f"dtype\nresult {index} is {result.dtype}, not {expected.dtype}")
    if result.shape != np.shape(expected):
        raise Disagreement(f"shape\nresult {index} is {result.shape}, not {np.shape(expected)}")
    if not np.all(distance(result, expected) <= tolerance):
        raise Disagreement(
            f"values\nresult {index} is {result.tolist()}, not {np.asarray(expected).tolist()}"
        )
