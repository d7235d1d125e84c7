"""An extended Kalman filter that takes its model as functions, and derives their Jacobians.

Here it tracks a pendulum from noisy readings of how far it has swung to the side.
"""

import numpy as np
from onnxscript import DOUBLE

from onnxscript_ext import jacobian, scan, script

DT = 0.05


@script()
def extended_kalman_filter(f, h, Q, R, mean, covariance, readings):
    """``f`` moves the state by one step and ``h`` reads it, with the noises ``Q`` and ``R``."""

    def step(belief, reading):
        mean, covariance = belief
        F = jacobian(f)(mean)
        mean, covariance = f(mean), F @ covariance @ F.T + Q
        H = jacobian(h)(mean)
        gain = np.linalg.solve(H @ covariance @ H.T + R, H @ covariance).T
        mean = mean + gain @ (reading - h(mean))
        return (mean, covariance - gain @ H @ covariance), mean

    _, track = scan(step, (mean, covariance), readings)
    return track


def swing(state):
    angle, speed = state[0], state[1]
    return np.stack([angle + DT * speed, speed - DT * 9.8 * np.sin(angle)])


def sideways(state):
    return np.sin(state[:1])


Q, R = 1e-4 * np.eye(2), 0.01 * np.eye(1)
track_pendulum = extended_kalman_filter.specialize(
    swing, sideways, Q, R, DOUBLE[2], DOUBLE[2, 2], DOUBLE["T", 1]
)

if __name__ == "__main__":
    states = [np.array([0.5, 0.0])]
    for _ in range(40):
        states.append(swing(states[-1]))
    noise = np.random.default_rng(0).normal(0, 0.1, (40, 1))
    readings = np.array([sideways(state) for state in states[1:]]) + noise
    track = track_pendulum.compile()(np.zeros(2), np.eye(2), readings)
    print("angle and speed:", track[-1].round(2), "truly", states[-1].round(2))
