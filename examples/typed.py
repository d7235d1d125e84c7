"""A script with annotations that mypy and pyright accept: exponential smoothing with a trend."""

from typing import Annotated, NamedTuple

import numpy as np
from onnxscript import FLOAT

from onnxscript_ext import Compiled, Script, Tensor, cond, scan, script, while_loop

Series = Annotated[Tensor, FLOAT["T", 8]]


class State(NamedTuple):
    level: Tensor
    trend: Tensor


def step(state: State, x: Tensor) -> tuple[State, Tensor]:
    level = 0.5 * x + 0.5 * (state.level + state.trend)
    trend = 0.1 * (level - state.level) + 0.9 * state.trend
    return State(level, trend), np.tanh(level)


@script
def smooth(X: Series, limit: Annotated[Tensor, FLOAT]) -> tuple[Tensor, Tensor]:
    """The squashed levels, and a forecast whose trend is halved until it is within the limit."""
    last, levels = scan(step, State(X[0], X[0] * 0), X)
    trend = while_loop(lambda t: abs(t).max() > limit, lambda t: t / 2, last.trend)
    forecast = cond(X.shape[0] > 1, lambda: last.level + trend, lambda: last.level)
    return levels, forecast.clip(-3, 3)


if __name__ == "__main__":
    limited: Script = smooth.specialize(limit=0.05)
    run: Compiled = limited.compile(threads=1)
    _, forecast = run(np.linspace(0, 1, 40, dtype=np.float32).reshape(5, 8))
    print(forecast.round(2), len(limited.to_model_proto(optimize=True).graph.node), "nodes")
