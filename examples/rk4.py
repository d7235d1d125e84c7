"""A Runge-Kutta integrator that takes the differential equation, dy/dt = f(t, y)."""

import numpy as np
from onnxscript import DOUBLE

from onnxscript_ext import scan, script


@script()
def rk4(f, y0: DOUBLE["N"], times: DOUBLE["T"]):
    def step(y, interval):
        t, dt = interval
        k1 = f(t, y)
        k2 = f(t + dt / 2, y + dt / 2 * k1)
        k3 = f(t + dt / 2, y + dt / 2 * k2)
        k4 = f(t + dt, y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    _, later = scan(step, y0, (times[:-1], np.diff(times)), allow_empty=True)
    path = np.concatenate([y0[None], later])
    return path


def spring(t, y):
    position, velocity = y
    return np.stack([velocity, -position])


oscillator = rk4.specialize(f=spring, y0=DOUBLE[2])
decay = rk4.specialize(f=lambda t, y: -2 * t * y)

if __name__ == "__main__":
    times = np.linspace(0, 1, 21)
    print("cos(1): ", oscillator.compile()(np.array([1.0, 0.0]), times)[-1, 0], np.cos(1))
    print("exp(-1):", decay.compile()(np.array([1.0]), times)[-1, 0], np.exp(-1))
