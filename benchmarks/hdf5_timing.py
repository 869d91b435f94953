"""Timing both sides of benchmarks.hdf5 in the same way. It imports nothing of ours, so lerobot's Python can run it."""

import json
import os
import tempfile
import time
from pathlib import Path


def cpu_seconds():
    """Return the user and system time of this process and of its finished children."""
    return sum(os.times()[:4])


def peak_mb():
    """Return the most memory that this process has held."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def report(convert, sources):
    """Call `convert(source, out)` for each source in turn, and print what each call took as one line of JSON."""
    results = []
    for source in sources:
        with tempfile.TemporaryDirectory() as folder:
            wall, cpu = time.monotonic(), cpu_seconds()
            convert(source, f"{folder}/dataset")
            results.append({"wall": time.monotonic() - wall, "cpu": cpu_seconds() - cpu, "peak_mb": peak_mb()})
    print(json.dumps(results))
