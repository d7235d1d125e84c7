"""Does `simplify` take time and memory in proportion to the model?

python -m benchmarks.simplify_scaling
"""

import argparse
import gc
import time
import tracemalloc

import onnx

from onnxscript_ext import simplify

HEAD = '<ir_version: 10, opset_import: ["" : 21]> g (float[B,4] x, int64 n) => (float[B,4] y)'


def nodes(count):
    """Blocks of five nodes, of which one is left."""
    block = """s{0} = Shape (h{0}) r{0} = Reshape (h{0}, s{0})
        k{0} = Constant <value_float = 1.0> () m{0} = Mul (r{0}, k{0}) h{1} = Add (m{0}, x)"""
    return [block.format(i, i + 1) for i in range(count // 5)], f"h{count // 5}"


def loops(count):
    """Each has one state that changes, one that does not, and one that is unused."""
    block = """h{1}, f{0}, u{0} = Loop (n, "", h{0}, x, x) <body = b (int64 t, bool c, h, f, u)
        => (c2, g, f2, u2) {{ c2 = Identity (c) g = Add (h, f) f2 = Identity (f) u2 = Sin (u) }}>"""
    return [block.format(i, i + 1) for i in range(count)], f"h{count}"


def states(count):
    """One Loop, in which each state feeds the one before it. Half of them are unused."""

    def names(prefix):
        return ", ".join(f"{prefix}{i}" for i in range(count))

    body = " ".join(f"o{i} = Add (s{i}, s{min(i + 1, count // 2)})" for i in range(count))
    text = f"""{names("f")} = Loop (n, ""{", x" * count}) <body = b (int64 t, bool c, {names("s")})
        => (c2, {names("o")}) {{ c2 = Identity (c) {body} }}>"""
    return [text], "f0"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--memory", action="store_true", help="trace memory too, which is slow")
    args = parser.parse_args()
    for make, usual in ((nodes, 10_000), (loops, 100), (states, 100)):
        for count in (usual, 10 * usual):
            lines, last = make(count)
            text = f"{HEAD} {{ h0 = Neg (x) {' '.join(lines)} y = Neg ({last}) }}"
            gc.collect()  # Or this run would pay for the garbage of the one before.
            model, start = onnx.parser.parse_model(text), time.process_time()
            simplify(model)
            line = f"{count:7} {make.__name__:7} {time.process_time() - start:6.2f} s CPU"
            if args.memory:
                tracemalloc.start()
                simplify(model)
                line += f" {tracemalloc.get_traced_memory()[1] / 1e6:7.1f} MB"
                tracemalloc.stop()
            print(line, flush=True)


if __name__ == "__main__":
    main()
