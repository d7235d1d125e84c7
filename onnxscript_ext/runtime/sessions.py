"""Running models. The only importer of onnxruntime."""

from __future__ import annotations

import functools
import json
import os
import pickle
import re
import tempfile
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from onnxscript_ext.errors import Error
from onnxscript_ext.operators.schemas import NEWEST_OPSET

_FATAL_ONLY = 4  # Failures reach us as exceptions; the log would print them a second time.
_NO_MEMORY = re.compile("bad.alloc|Failed to allocate memory|Cannot allocate memory")
_KERNEL_TIME = "_kernel_time"  # How the profiler's event for a node ends.


class RunError(Error):
    """onnxruntime refused a model, or failed while running it."""


class TooSlow(RunError):
    """A run was stopped at its time limit."""


def _failure(what: str, error: Exception) -> RunError:
    lacks_memory = isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))
    return RunError(f"{what}: {'out of memory: ' if lacks_memory else ''}{error}")


class Session:
    """A model loaded in onnxruntime. Several threads may run it at once.

    It is on the CPU unless ``providers`` are given. ``session_options`` are a user's own, and
    replace all the other settings.
    """

    def __init__(
        self,
        model: onnx.ModelProto | bytes | str | os.PathLike[str],
        *,
        threads: int | None = None,
        optimize: bool = True,
        profile_prefix: str | None = None,
        keeps_memory: bool = True,
        providers: Sequence[Any] | None = None,
        session_options: Any = None,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.enable_cpu_mem_arena = options.enable_mem_pattern = keeps_memory
        if threads is not None:
            options.intra_op_num_threads = options.inter_op_num_threads = threads
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if profile_prefix is not None:
            options.enable_profiling, options.profile_file_prefix = True, profile_prefix
        try:
            source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
            self._session = onnxruntime.InferenceSession(
                source,
                session_options or options,
                providers or ["CPUExecutionProvider"],
                enable_fallback=False,
            )
        except Exception as error:  # onnxruntime's exceptions share no other base.
            raise _failure("onnxruntime cannot load the model", error) from None
        # onnxruntime keeps these bytes too, so they cost nothing.
        self._source = source if isinstance(source, bytes) and session_options is None else None
        self._settings: dict[str, Any] = {
            "threads": threads,
            "optimize": optimize,
            "providers": providers,
        }
        self.input_names: list[str] = [value.name for value in self._session.get_inputs()]
        self.output_names: list[str] = [value.name for value in self._session.get_outputs()]

    def run(self, feeds: Mapping[str, Any], *, seconds: float | None = None) -> list[Any]:
        """Every output: an array, a list of arrays for a sequence, None for an empty optional.

        With ``seconds``, a run that takes longer is stopped, as a Loop that never ends must be.
        """
        if seconds is None:
            return self._run(feeds, None)
        options = onnxruntime.RunOptions()
        timer = threading.Timer(seconds, setattr, (options, "terminate", True))
        timer.start()
        try:
            return self._run(feeds, options)
        except RunError:
            if options.terminate:
                raise TooSlow(f"it was stopped after {seconds:g} s; a Loop may not end") from None
            raise
        finally:
            timer.cancel()

    def _run(self, feeds: Mapping[str, Any], options: Any) -> list[Any]:
        try:
            results: list[Any] = self._session.run(self.output_names, feeds, options)
        except Exception as error:
            raise _failure("onnxruntime failed", error) from None
        return results

    def __reduce__(self) -> tuple[Any, ...]:
        if self._source is None:
            raise pickle.PicklingError(
                "a compiled model cannot be pickled if it has `session_options`, external weights "
                "or over 1 GB of weights. Pickle the script, or `save` the model."
            )
        return functools.partial(Session, **self._settings), (self._source,)

    def close(self) -> None:
        """Free the model's memory and files now."""
        del self._session, self._source

    def end_profile(self) -> list[dict[str, Any]]:
        """Stop the profiler that ``profile_prefix`` started, and return its events."""
        trace = Path(self._session.end_profiling()).read_text("utf-8", errors="replace")
        try:
            events: list[dict[str, Any]] = json.loads(trace)
        except ValueError as error:
            raise RunError(f"cannot read onnxruntime's profile: {error}") from None
        return events


class LightSession(Session):
    """A session that keeps no threads or memory between runs, so that hundreds can stay loaded."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__(model, threads=1, optimize=False, keeps_memory=False)
        # The Python wrapper repeats the native session's checks, in a sixth of a small run's time.
        self._session = getattr(self._session, "_sess", self._session)
        self._source = None


@functools.cache
def max_opset() -> int:
    """The newest opset that the installed onnxruntime loads. It tells only by refusing others."""
    return next(version for version in range(NEWEST_OPSET, 0, -1) if _loads_opset(version))


def _loads_opset(version: int) -> bool:
    model = onnx.parser.parse_model("<ir_version: 7> g (float x) => (float y) { y = Neg (x) }")
    model.opset_import.add(version=version)
    try:
        LightSession(model)
    except RunError:
        return False
    return True


def node_times(
    model: onnx.ModelProto | str | os.PathLike[str],
    feeds: Mapping[str, Any],
    *,
    runs: int = 3,
    threads: int | None = None,
    seconds: float | None = None,
) -> dict[str, float]:
    """Mean seconds per run of each node, by name, from onnxruntime's profiler after a warm-up.

    Give every node a plain, unique name first. A node in a body counts all its trips, and the node
    that holds the body includes them. Nodes that did not run are missing, and so are Constants and
    calls of functions, which onnxruntime expands.
    """
    with tempfile.TemporaryDirectory() as folder:
        prefix = os.path.join(folder, "profile")
        session = Session(model, threads=threads, optimize=False, profile_prefix=prefix)
        try:
            for _ in range(runs + 1):
                session.run(feeds, seconds=seconds)
        finally:
            events = session.end_profile()
    starts = sorted(event["ts"] for event in events if event.get("name") == "model_run")
    if len(starts) <= runs:
        raise RunError("onnxruntime's profiler dropped events: try smaller inputs or fewer runs")
    times: dict[str, float] = defaultdict(float)
    for event in events:
        if event.get("name", "").endswith(_KERNEL_TIME) and event["ts"] >= starts[1]:
            times[event["name"].removesuffix(_KERNEL_TIME)] += event["dur"] / 1e6 / runs
    return dict(times)
