"""How long models take to load and to run, in sessions as users have them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from onnxscript_ext.runtime.sessions import Session

_BUDGET_SECONDS = 1.0
_LOADS, _RUNS = 20, 100


class Speed(NamedTuple):
    """The least of several times, in seconds."""

    run: float
    load: float


def speeds(paths: Sequence[Path], feeds: Mapping[str, Any], limit: float) -> list[Speed]:
    """The speed of each model. A first run that takes over ``limit`` seconds raises ``TooSlow``."""
    loads = _least_times([partial(Session, path) for path in paths], _LOADS)
    runs = [math.inf] * len(paths)
    # One session at a time, since the threads of an idle one spin and would slow the other.
    for index, path in [*enumerate(paths)] * 2:
        session = Session(path)
        session.run(feeds, seconds=limit)
        runs[index] = min(runs[index], *_least_times([partial(session.run, feeds)], _RUNS))
        session.close()
    return list(map(Speed, runs, loads))


def _least_times(jobs: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Do the jobs in turn, for so many rounds or until the time for them is up."""
    least = [math.inf] * len(jobs)
    deadline = time.perf_counter() + _BUDGET_SECONDS
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            least[index] = min(least[index], time.perf_counter() - start)
        if time.perf_counter() > deadline:
            break
    return least
