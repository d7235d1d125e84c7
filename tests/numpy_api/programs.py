"""First drafts from many fields, in plain NumPy. Only the annotations are for the converter.

`PROGRAMS` gives each one's sets of arguments: a small one, and one of an everyday size.
"""

from dataclasses import dataclass

import numpy as np
from onnxscript import DOUBLE, FLOAT, INT64

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def k_means(points: FLOAT["N", 2], centres: FLOAT["K", 2]):
    centres = centres.copy()
    labels = np.full(len(points), -1)
    for _ in range(50):
        distances = ((points[:, None] - centres) ** 2).sum(-1)
        nearest = distances.argmin(1)
        if np.array_equal(nearest, labels):
            break
        labels = nearest
        for k in range(len(centres)):
            members = points[labels == k]
            if len(members):
                centres[k] = members.mean(0)
    return centres, labels


def shortest_paths(lengths: DOUBLE["N", "N"], source: INT64):
    n = len(lengths)
    distance, before, done = np.full(n, np.inf), np.full(n, -1), np.zeros(n, bool)
    distance[source] = 0
    while not done.all():
        u = np.where(done, np.inf, distance).argmin()
        done[u] = True
        better = ~done & (distance[u] + lengths[u] < distance)
        distance[better] = distance[u] + lengths[u, better]
        before[better] = u
    path = [n - 1]
    while before[path[-1]] >= 0:
        path.append(before[path[-1]])
    return distance, np.array(path[::-1])


def heat_plate(u: DOUBLE["H", "W"], steps: INT64):
    u = u.copy()
    peaks = []
    for step in range(steps):
        u[1:-1, 1:-1] += 0.2 * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
        u[0] = 1.0
        u[:, -1] = u[:, -2]
        if step % 10 == 0:
            peaks.append(np.abs(u).max())
    return u, np.array(peaks)


def american_put(spot: DOUBLE, strike: DOUBLE, steps: INT64):
    dt = 1.0 / steps
    up = np.exp(0.2 * np.sqrt(dt))
    p = (np.exp(0.05 * dt) - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(strike - prices, 0)
    for _ in range(steps):
        prices = prices[:-1] * up
        held = np.exp(-0.05 * dt) * (p * values[1:] + (1 - p) * values[:-1])
        values = np.maximum(held, strike - prices)
    return values[0]


def align_sequences(a: INT64["N"], b: INT64["M"]):
    score = np.zeros((len(a) + 1, len(b) + 1), int)
    score[:, 0], score[0] = -np.arange(len(a) + 1), -np.arange(len(b) + 1)
    for i, x in enumerate(a, 1):
        for j, y in enumerate(b, 1):
            match = score[i - 1, j - 1] + (1 if x == y else -1)
            score[i, j] = max(match, score[i - 1, j] - 1, score[i, j - 1] - 1)
    i, j, pairs = len(a), len(b), []
    while i > 0 and j > 0:
        if score[i, j] == score[i - 1, j] - 1:
            i -= 1
        elif score[i, j] == score[i, j - 1] - 1:
            j -= 1
        else:
            i, j = i - 1, j - 1
            pairs.append((i, j))
    return score[-1, -1], np.array(pairs[::-1])


@dataclass
class Bodies:
    position: np.ndarray
    velocity: np.ndarray


def pull(position, mass):
    offset = position[None] - position[:, None]
    distance = np.sqrt((offset**2).sum(-1) + 0.1)
    np.fill_diagonal(distance, np.inf)
    return np.einsum("j,ijk->ik", mass, offset / distance[..., None] ** 3)


def orbits(position: DOUBLE["N", 3], mass: DOUBLE["N"], steps: INT64):
    bodies, energy = Bodies(position, np.zeros_like(position)), np.zeros(steps)
    for t in range(steps):
        bodies.velocity = bodies.velocity + 0.01 * pull(bodies.position, mass)
        bodies.position = bodies.position + 0.01 * bodies.velocity
        energy[t] = 0.5 * np.sum(mass * np.linalg.norm(bodies.velocity, axis=1) ** 2)
    return bodies.position, energy


def logistic_regression(X: FLOAT["N", 8], y: FLOAT["N"]):
    weights = {"w": np.zeros(8, np.float32), "b": np.float32(0)}
    speed = {name: np.zeros_like(value) for name, value in weights.items()}
    losses = []
    for _ in range(5):
        for start in range(0, len(X), 32):
            rows, wanted = X[start : start + 32], y[start : start + 32]
            p = 1 / (1 + np.exp(-(rows @ weights["w"] + weights["b"])))
            slopes = {"w": rows.T @ (p - wanted) / len(rows), "b": np.mean(p - wanted)}
            for name in weights:
                speed[name] = 0.9 * speed[name] - 0.1 * slopes[name]
                weights[name] = weights[name] + speed[name]
            losses.append(-np.mean(wanted * np.log(p) + (1 - wanted) * np.log(1 - p)))
    return weights["w"], weights["b"], np.array(losses)


def spiking_network(currents: FLOAT["T", 32]):
    voltage, resting = np.zeros(32, np.float32), np.zeros(32, int)
    spikes = np.zeros(currents.shape, bool)
    for t, current in enumerate(currents):
        awake = resting == 0
        voltage[awake] += 0.25 * (current - voltage)[awake]
        if t > 0:
            voltage += SYNAPSES[spikes[t - 1]].sum(0)
        fired = voltage > 1
        voltage[fired], resting[fired] = 0, 4
        resting = np.maximum(resting - 1, 0)
        spikes[t] = fired
    times, cells = np.nonzero(spikes)
    return times, np.bincount(cells, minlength=32)


SYNAPSES = np.float32(rng.integers(-2, 3, (32, 32)) / 16)

PROGRAMS = {
    k_means: [(normal(n, 2), normal(k, 2)) for n, k in ((2, 3), (500, 8))],
    shortest_paths: [(rng.uniform(0, 1, (n, n)) ** 2, np.array(0)) for n in (1, 200)],
    heat_plate: [(rng.normal(size=(n, n + 1)), np.array(t)) for n, t in ((3, 1), (48, 100))],
    american_put: [(np.array(100.0), np.array(105.0), np.array(n)) for n in (1, 500)],
    align_sequences: [(rng.integers(0, 4, n), rng.integers(0, 4, n + 3)) for n in (4, 100)],
    orbits: [
        (rng.normal(size=(n, 3)), rng.uniform(0, 1, n), np.array(t)) for n, t in ((1, 1), (24, 100))
    ],
    logistic_regression: [(normal(n, 8), np.float32(normal(n) > 0)) for n in (1, 1000)],
    spiking_network: [(np.round(normal(t, 32) * 2 + 1),) for t in (1, 500)],
}
