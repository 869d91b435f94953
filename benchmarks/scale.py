"""The full job with the miniature: submitted to a Ray head, and written to MinIO, which must be on the PATH."""

import argparse
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.servers import Minio, ray_head
from dreamreel import sandbox
from dreamreel.run.status import status
from reelkit.text import text_table

ROOT = Path(__file__).parents[1]


def submit(ray, *words):
    """Seconds, and the driver's peak MB."""
    started, peak = time.monotonic(), 0
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(ray, "job", "submit", "jobs/full.py", *words)
        while not job.done():
            time.sleep(1)
            for process in psutil.process_iter(["cmdline", "memory_info"]):
                if (process.info["cmdline"] or [])[1:2] == ["jobs/full.py"]:
                    peak = max(peak, process.info["memory_info"].rss)
    assert job.result().returncode == 0, job.result().stdout[-2000:]
    return time.monotonic() - started, round(peak / 2**20)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, nargs="+", default=[144, 1440])
    os.environ.update(AWS_ACCESS_KEY_ID="test-key", AWS_SECRET_ACCESS_KEY="test-secret")
    os.environ.pop("AWS_SESSION_TOKEN", None)
    real = sandbox.recorded(200, sandbox.TUNING_LAYOUTS)
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as home:
        minio, rows = Minio(data), []
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{minio.port}"
        minio.start()
        try:
            minio.create_bucket("lab")
            with ray_head(ROOT, Path(home)) as ray:
                for entries in parser.parse_args().entries:
                    out = f"s3://lab/{entries}"
                    words = "stop=never", f"dataset={real}", f"entries={entries}", f"out={out}"
                    (seconds, peak), (again, _) = submit(ray, *words), submit(ray, *words)
                    started = time.monotonic()
                    subprocess.run(["dreamreel", "status", out], check=True, capture_output=True)
                    asking, result = time.monotonic() - started, status(out)
                    rows.append((entries, result.entries.done, result.chunks, round(seconds), peak, again, asking))
        finally:
            minio.kill()
    print(text_table(("entries", "exported", "chunks", "seconds", "driver MB", "repeating, s", "status, s"), rows))


if __name__ == "__main__":
    main()
