"""NumPy programs beside their models: ``python -m benchmarks.numpy_programs``.

Each figure is the speed of the optimised model, in onnxruntime on one thread, relative to the
same text run by NumPy. Above 1 is faster.
"""

import statistics
import time

from onnxscript_ext import script
from tests.numpy_api.programs import PROGRAMS

ROUNDS = 9


def seconds(function, arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def main():
    speeds = []
    for program, cases in PROGRAMS.items():
        model = script(program).compile(optimize=True, threads=1)
        times = [[seconds(f, cases[-1]) for f in (program, model)] for _ in range(ROUNDS)]
        by_numpy, by_model = map(min, zip(*times, strict=True))
        speeds.append(by_numpy / by_model)
        print(f"{program.__name__:22}{speeds[-1]:6.2f}", flush=True)
    print(f"{'geometric mean':22}{statistics.geometric_mean(speeds):6.2f}")


if __name__ == "__main__":
    main()
