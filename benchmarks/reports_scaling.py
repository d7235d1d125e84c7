"""How the time of the reports grows with the size of a model."""

import gc
import time

import onnx

from benchmarks.simplify_scaling import HEAD, loops, nodes, states
from onnxscript_ext import draw, profile, to_source


def main():
    reports = (profile, draw, to_source)
    print(f"{'CPU seconds':<15}" + "".join(f"{report.__name__:>11}" for report in reports))
    for make, usual in ((nodes, 10_000), (loops, 100), (states, 100)):
        for count in (usual, 10 * usual):
            lines, last = make(count)
            text = f"{HEAD} {{ h0 = Neg (x) {' '.join(lines)} y = Neg ({last}) }}"
            model = onnx.parser.parse_model(text)
            print(f"{count:7} {make.__name__:7}", end="")
            for report in reports:
                gc.collect()  # Or this run would pay for the garbage of the one before.
                start = time.process_time()
                report(model)
                print(f"{time.process_time() - start:11.2f}", end="", flush=True)
            print()


if __name__ == "__main__":
    main()
