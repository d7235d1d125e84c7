"""Compares the random programs of a range of seeds, and prints each that fails."""

import argparse
import collections
import functools
import gc
import re
import time
import warnings

from tests.random_programs.comparison import STAGES, Failure, compare
from tests.random_programs.generator import FEATURES, program
from tests.random_programs.rounding import Undefined
from tests.random_programs.shrinking import shrunk
from tests.support import workers

_PROGRESS = 250
_SHRINKING_SECONDS = 40
"""Well within the time after which a process counts as hung, so that the failure is not lost."""


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.random_programs", description=__doc__)
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="one more than the last seed")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--features", nargs="*", choices=FEATURES, default=FEATURES)
    parser.add_argument("--no-shrink", action="store_true", help="print programs as they are made")
    options = parser.parse_args(arguments)

    counts = collections.Counter(clean=0, failed=0)
    job = functools.partial(_outcome, options.features, options.stages, not options.no_shrink)
    seeds = range(options.start, options.stop)
    for seed, outcome in workers.results(job, seeds, processes=options.jobs):
        if isinstance(outcome, workers.Lost):
            outcome = Failure("process", outcome.cause, ""), program(seed, options.features)
        if isinstance(outcome, str):
            counts[outcome] += 1
        else:
            counts["failed"] += 1
            print(f"=== seed {seed}: {outcome[0]}\n{outcome[1]}", flush=True)
        if counts.total() % _PROGRESS == 0 or counts.total() == len(seeds):
            print(", ".join(f"{count} {name}" for name, count in counts.items()), flush=True)
    return int(counts["failed"] > 0)


def _outcome(features, stages, shrink, seed):
    """A word, or the first failure with a program that shows it."""
    gc.set_threshold(50_000)  # At the usual rate, collecting takes an eighth of the time.
    text = program(seed, features)
    try:
        failures = compare(text, stages)
    except Undefined:
        return "without a result"
    if not failures:
        return "clean"
    return smallest(text, failures[0]) if shrink else (failures[0], text)


def smallest(text, failure):
    """The failure as a smaller program has it, and that program."""
    found, deadline = [failure], time.monotonic() + _SHRINKING_SECONDS

    def still_fails(candidate):
        if time.monotonic() > deadline:
            return False
        try:
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                failures = compare(candidate, [failure.stage])
        except Exception:  # The edit broke the program for plain Python too.
            return False
        found.extend(same := [other for other in failures if _kind(other) == _kind(failure)])
        return bool(same)

    small = shrunk(text, still_fails)
    return found[-1], small


def _kind(failure):
    """Its cause without names and numbers. An edit can falsify a note on an empty stack."""
    if failure.cause.endswith(": shape"):
        return re.search(r"is \(.*", failure.details)[0]
    return re.sub(r"`.*?`|'.*?'|\(.*?\)|\[.*?\]|\w*[_\d]\w*", "", failure.cause)
