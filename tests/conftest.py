import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Tests keep out of the user's cache, and share one of their own between runs.
os.environ["HALOTILE_CACHE_DIR"] = str(Path(__file__).parent.parent / "build" / "test-cache")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`-m gpu` selects the tests that run on a real GPU."""
    for item in items:
        given = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if item.path.parent.name == "gpu" or any(type(v) is str and v == "cuda" for v in given):
            item.add_marker("gpu")
