"""For the tests that meet a fault of an older dependency, and not one of ours."""

import numpy as np


def is_before(module, version):
    """Whether the installed module is older than a version such as "1.29.0"."""
    return np.lib.NumpyVersion(module.__version__) < version
