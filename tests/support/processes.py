"""Running Python in a fresh process."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def printed_by(program, **environment):
    """What a program prints. It may import from `tests`, and must succeed."""
    return subprocess.check_output(
        [sys.executable, "-c", program], cwd=ROOT, env=os.environ | environment, text=True
    )
