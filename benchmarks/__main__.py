"""Every figure in the manual, each beside its peer: ``python -m benchmarks [FOLDER]``.

The real models, about 190 MB, are downloaded to FOLDER once.
"""

import argparse
import subprocess
import sys

RUNS = """
converter --large
scan_speed
numpy_programs
export_speed
fetch_models {models}
shapes control
shapes nodes
shapes models {models}
shapes_scaling
simplify_models {models}
simplify_large
simplify_scaling --memory
wrap_models
batching {models}
loops
loops --tune
loops --threads 0
loops --memory
loops --scaling
recurrences
unrolled
gradients
runtimes
streaming {models}
profile_counts {models}
reports_scaling
transforms_scaling
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", default="build/models")
    folder = parser.parse_args().folder
    failures = 0
    for run in RUNS.strip().splitlines():
        name, *arguments = (word.format(models=folder) for word in run.split())
        print("\n$ python -m", f"benchmarks.{name}", *arguments, flush=True)
        failures += subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *arguments]) != 0
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
