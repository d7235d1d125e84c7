"""The command line of a generator's longer run."""

import sys


def check_seeds(check):
    """Check the range of seeds that the command line gives, and exit with 1 if any fails."""
    failed = False
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check(seed)
        except Exception as error:
            failed = True
            print(seed, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
    sys.exit(failed)
