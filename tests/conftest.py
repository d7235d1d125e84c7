"""Settings for every test."""

import gc
import os

import pytest
from hypothesis import settings

# Set before NumPy or onnxruntime loads, and inherited by the processes that tests start.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # The arrays are small, and tests run side by side.

pytest.register_assert_rewrite("tests.support")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Keep the garbage collector from walking torch and the other imports again and again."""
    gc.freeze()
