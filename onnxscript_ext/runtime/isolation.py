"""Running someone else's model in a helper process.

onnxruntime ends its process on some damaged models, and on some sound ones at size 0. Here that
is an error like any other. A helper takes a moment to start, so it is kept for the next model.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from onnxscript_ext.runtime.sessions import RunError, Session

T = TypeVar("T")

_KILLED = -9  # By SIGKILL, which is how Linux frees memory.

_idle: list[_Helper] = []
_session: Session  # In a helper, the model that it has open.


class Crash(RunError):
    """onnxruntime ended the helper, as it would have ended the user's process."""


def isolated(function: Callable[..., T], *args: Any) -> T:
    """``function(*args)`` in a helper. The function must be importable."""
    with contextlib.closing(_Helper.take()) as helper:
        return helper.call(function, *args)


class IsolatedSession:
    """A `Session` in a helper. By default the model runs as it is written, unoptimised."""

    def __init__(self, path: Path, *, optimize: bool = False) -> None:
        self._path, self._optimize = path, optimize
        self._open()

    def _open(self) -> None:
        self._helper = _Helper.take()
        try:
            self.output_names = self._helper.call(_open, self._path, self._optimize)
        except RunError:
            self._helper.close()
            raise

    def run(self, feeds: Mapping[str, Any], *, seconds: float | None = None) -> list[Any]:
        """As `Session.run`. After a crash, other inputs can still be tried."""
        if not self._helper.is_usable:
            self._open()
        return self._helper.call(_run, dict(feeds), seconds)

    def close(self) -> None:
        """Free the model's memory and files now."""
        if self._helper.is_usable:
            self._helper.call(_close)
            self._helper.close()


class _Helper:
    def __init__(self) -> None:
        command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=nowhere, env=environment
            )
        except OSError as error:
            raise RunError(f"cannot start a process to run the model in: {error}") from None
        self._owner = os.getpid()

    @staticmethod
    def take() -> _Helper:
        with contextlib.suppress(IndexError):  # Another thread may take the last one.
            while not (helper := _idle.pop()).is_usable:
                helper.stop()
            return helper
        return _Helper()

    @property
    def is_usable(self) -> bool:
        """Not once it has ended, nor in a fork of the process that started it."""
        return self._owner == os.getpid() and self._process.poll() is None

    def call(self, function: Callable[..., T], *args: Any) -> T:
        try:
            request = pickle.dumps((function, args))
        except Exception as error:  # An object may raise anything when it is pickled.
            raise RunError(f"the inputs must be arrays, or lists of them: {error}") from None
        assert self._process.stdin is not None and self._process.stdout is not None
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            answer: T | Exception = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.stop()
            code = self._process.returncode
            hint = "; the system may have run out of memory" if code == _KILLED else ""
            raise Crash(f"onnxruntime crashed (exit code {code}){hint}") from None
        except BaseException:  # Interrupted: its answer would be taken for that of the next call.
            self.stop()
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        """Leave it to the next model."""
        if self.is_usable:
            _idle.append(self)

    def stop(self) -> None:
        if self._owner == os.getpid():
            with contextlib.suppress(OSError), self._process:
                self._process.kill()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _idle.pop().stop()


# What runs in a helper


def _serve() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a kernel prints is no answer.
    with contextlib.suppress(EOFError):
        while True:
            answers.write(_answer(pickle.load(sys.stdin.buffer)))
            answers.flush()


def _answer(request: bytes) -> bytes:
    try:
        function, args = pickle.loads(request)
        return pickle.dumps(function(*args))
    except RunError as error:
        return pickle.dumps(error)
    except MemoryError:
        return pickle.dumps(RunError("cannot run the model: out of memory"))
    except Exception as error:
        return pickle.dumps(RunError(f"cannot run the model: {error!r}"))


def _open(path: Path, optimize: bool) -> list[str]:
    global _session
    _session = Session(path, optimize=optimize)
    return _session.output_names


def _run(feeds: Mapping[str, Any], seconds: float | None) -> list[Any]:
    return _session.run(feeds, seconds=seconds)


def _close() -> None:
    _session.close()
