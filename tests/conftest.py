import os
from pathlib import Path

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
