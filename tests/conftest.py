import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from kcc.compiler.keras import registry

# Seeded, so that a failure is the same everywhere. KCC_FUZZ_EXAMPLES raises the effort.
settings.register_profile(
    "kcc",
    max_examples=int(os.environ.get("KCC_FUZZ_EXAMPLES", "100")),
    derandomize="KCC_FUZZ_EXAMPLES" not in os.environ,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("kcc")

# The summary wraps to the terminal, which is no business of the tests.
os.environ["COLUMNS"] = "120"


@pytest.fixture
def own_registry():
    before = dict(registry.PLUGIN_LOWERINGS)
    yield
    registry.PLUGIN_LOWERINGS.clear()
    registry.PLUGIN_LOWERINGS.update(before)


def pytest_collection_finish():
    """Otherwise each full collection of garbage walks all the tests and their parameters."""
    gc.freeze()
    gc.set_threshold(50_000)
