"""A Kalman filter that tracks position and velocity from noisy readings of the position."""

from typing import NamedTuple

import numpy as np
from onnxscript import DOUBLE

from onnxscript_ext import inline, scan, script

F = np.array([[1.0, 1.0], [0.0, 1.0]])  # How the state moves in one step.
H = np.array([1.0, 0.0])  # What a reading shows of it.
Q, R = 0.01 * np.eye(2), 0.25  # The noise of each.


class Belief(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray


@inline
def kalman_step(belief, reading):
    mean = F @ belief.mean
    covariance = F @ belief.covariance @ F.T + Q
    gain = covariance @ H / (H @ covariance @ H + R)
    mean = mean + gain * (reading - H @ mean)
    covariance = covariance - gain[:, None] * (H @ covariance)
    return Belief(mean, covariance), mean


@script()
def kalman_filter(readings: DOUBLE["T"]):
    belief, track = scan(kalman_step, Belief(np.zeros(2), 10 * np.eye(2)), readings)
    return belief, track


if __name__ == "__main__":
    readings = 2.0 * np.arange(20) + np.random.default_rng(0).normal(0, 0.5, 20)
    belief, _ = kalman_filter.compile()(readings)
    print("position and velocity:", belief.mean.round(2), "(truly 38 and 2)")
