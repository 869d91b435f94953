"""Measurements behind the figures in docs/. Run each as `python -m benchmarks.NAME`."""

import os
from pathlib import Path

os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

# What a benchmark has trained or generated stays here, so that running it again is quick.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dreamreel", "benchmarks")
# Public datasets, which are not part of the repository.
PUBLIC_DATA = Path(os.environ.get("DREAMREEL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
