"""``python -m tests.damaged 0 5000`` tries the damaged models of these seeds."""

import argparse
import functools
import sys

from tests.damaged.trials import USES, damaged_model, faults
from tests.support import workers

parser = argparse.ArgumentParser("python -m tests.damaged", description=__doc__)
parser.add_argument("start", type=int, help="the first seed")
parser.add_argument("stop", type=int, help="one more than the last seed")
parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
parser.add_argument("--uses", nargs="+", choices=USES, default=list(USES))
options = parser.parse_args()

failed, seeds = 0, range(options.start, options.stop)
job = functools.partial(faults, uses=options.uses)
for seed, found in workers.results(job, seeds, processes=options.jobs, patience=60):
    if found:
        failed += 1
        print(f"=== seed {seed}: {', '.join(damaged_model(seed)[1])}")
        print(found.cause if isinstance(found, workers.Lost) else "\n".join(found), flush=True)
print(f"{len(seeds) - failed} clean, {failed} failed")
sys.exit(int(failed > 0))
