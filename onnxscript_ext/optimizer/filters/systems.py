"""The arithmetic of linear systems, in NumPy and float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_GRAMIAN_DOUBLINGS = 14
_UNREACHED = 1e-6


class System(NamedTuple):
    """``s_next = s @ A + x @ B`` and ``y = s @ C + x @ D``. Each has a first axis of lanes.

    A lane is a part of the system that shares no state or input with the others, as a channel is.
    """

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray

    def carry(self) -> System:
        """The system that takes ``x @ B`` for its input, and gives the state before each step."""
        same = np.broadcast_to(np.eye(self.A.shape[-1]), self.A.shape)
        return System(self.A, same, same, np.zeros(self.A.shape))

    def in_basis(self, into: np.ndarray, back: np.ndarray) -> System:
        """The same system, with ``s @ into`` for its state."""
        return System(back @ self.A @ into, self.B @ into, back @ self.C, self.D)


def lift(systems: Sequence[System]) -> System:
    """The system whose one step does all these in turn, with their inputs and outputs joined."""
    lanes, m, n = systems[0].B.shape
    p, count = systems[0].C.shape[-1], len(systems)
    # Row k is the response to the k-th of the states and inputs.
    s, y = np.zeros((lanes, n + count * m, n)), np.zeros((lanes, n + count * m, count * p))
    s[:, :n] = np.eye(n)
    for t, (A, B, C, D) in enumerate(systems):
        seen, now = n + t * m, slice(t * p, (t + 1) * p)
        y[:, :seen, now], y[:, seen : seen + m, now] = s[:, :seen] @ C, D
        s[:, :seen], s[:, seen : seen + m] = s[:, :seen] @ A, B
    return System(s[:, :n], s[:, n:], y[:, :n], y[:, n:])


def whitening(system: System) -> tuple[np.ndarray, np.ndarray]:
    """The way into a basis in which noise leaves the states uncorrelated, and the way back.

    The states of a low-pass filter are nearly equal, and its output is in their differences, which
    float32 would lose.
    """
    power, scale = system.A, np.abs(system.B).max((1, 2), keepdims=True)
    floor = _UNREACHED * np.where(scale > 0, scale, 1) * np.eye(power.shape[-1])
    root = np.concatenate([system.B, floor], 1)
    for _ in range(_GRAMIAN_DOUBLINGS):
        root = np.asarray(np.linalg.qr(np.concatenate([root, root @ power], 1), "r"))
        power = power @ power
    return np.linalg.inv(root), root


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of so many points, the least point that these links connect it with."""
    labels = np.arange(count)
    while (labels[first] != labels[second]).any():
        ends = labels[first], labels[second]
        np.minimum.at(labels, np.maximum(*ends), np.minimum(*ends))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels


def grouped(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A row for each of the sorted groups, with the places that have its label, filled with -1."""
    places = np.argsort(labels, kind="stable")
    places = places[np.isin(labels[places], groups)]
    row = np.searchsorted(groups, labels[places])
    column = np.arange(len(row)) - np.searchsorted(row, row)
    table = np.full((len(groups), column.max(initial=-1) + 1), -1)
    table[row, column] = places
    return table
