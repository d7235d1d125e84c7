"""Runs jobs in other processes, so that a crash or a hang costs one job and not the run."""

import multiprocessing
import time
from dataclasses import dataclass
from multiprocessing.connection import wait


@dataclass(frozen=True)
class Lost:
    """In place of the result of a job whose process crashed or hung."""

    cause: str


def results(function, jobs, *, processes=1, patience=120):
    """Each job with ``function(job)``, as they end. A job may take ``patience`` seconds."""
    jobs = iter(jobs)
    workers = [_Worker(function) for _ in range(processes)]
    try:
        busy = [worker for worker in workers if worker.take(jobs)]
        while busy:
            ready = wait([worker.pipe for worker in busy], timeout=1)
            for worker in list(busy):
                if worker.pipe in ready or time.monotonic() - worker.since > patience:
                    yield worker.job, worker.result()
                    if not worker.take(jobs):
                        busy.remove(worker)
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    def __init__(self, function):
        self._function = function
        self._process = None

    def take(self, jobs):
        self.job = next(jobs, None)
        if self.job is None:
            return False
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, other_end = context.Pipe()
            self._process = context.Process(target=_serve, args=(self._function, other_end))
            self._process.start()
            other_end.close()
        self.since = time.monotonic()
        self.pipe.send(self.job)
        return True

    def result(self):
        try:
            if self.pipe.poll():
                return self.pipe.recv()
            lost = Lost("no answer in time")
        except (EOFError, OSError):
            self._process.join()
            lost = Lost(f"the process ended with the code {self._process.exitcode}")
        self.stop()
        return lost

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self.pipe.close()
            self._process = None


def _serve(function, pipe):
    while True:
        pipe.send(function(pipe.recv()))
