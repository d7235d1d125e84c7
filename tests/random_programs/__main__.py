"""``python -m tests.random_programs 0 20000`` compares the programs of these seeds."""

import sys

from tests.random_programs.long_run import main

sys.exit(main())
