"""The full job on a Ray head and MinIO, which must be on the PATH; and the pool alone, with stand-ins for the model."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks import CACHE
from dreamreel import sandbox
from dreamreel.config import RunConfig
from dreamreel.locations import find_card
from dreamreel.run.driver import run
from dreamreel.run.status import status
from reelkit.progress import log
from reelkit.storage.folder import Folder
from reelkit.storage.locations import open_store
from reelkit.text import text_table
from tests.support.servers import Minio, ray_head
from tests.support.simulated_gpus import own_gpu, simulated_gpus

START_UP = 14  # entries in a run whose cost is taken as that of starting, and left out of the cost for each entry
GPUS = 8
BROKEN_GPU = 3
CHUNKS_BEFORE_BREAKING = 40  # of the whole run
ROOT = Path(__file__).parents[1]


def submit(cluster, *words):
    """Seconds, and the driver's peak MB."""
    started, driver, peak = time.monotonic(), None, 0
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(cluster, "job", "submit", "jobs/full.py", *words)
        while not job.done():
            time.sleep(0.25)
            found = (p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [])[1:2] == ["jobs/full.py"])
            if driver := driver or next(found, None):
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, driver.memory_info().rss)
    assert job.result().returncode == 0, job.result().stdout[-2000:]
    return time.monotonic() - started, round(peak / 2**20)


def asking(out):
    started = time.monotonic()
    subprocess.run(["dreamreel", "status", out], check=True, capture_output=True)
    return time.monotonic() - started


def lerobot_reads(location, folder):
    """The export's very files, fetched and opened by lerobot."""
    if "LEROBOT_PYTHON" not in os.environ:
        return "not run: set LEROBOT_PYTHON"
    store = open_store(location)
    for key in store.sizes():
        Folder(folder / "dataset").write(key, store.read(key))
    frames = json.loads(store.read("meta/info.json"))["total_frames"]
    rows = np.linspace(0, frames - 1, 100).astype(int).tolist()
    (folder / "jobs.json").write_text(json.dumps([["read", str(folder / "dataset"), rows, str(folder / "read.npz")]]))
    judge = os.environ["LEROBOT_PYTHON"], ROOT / "tests/conformance/judge.py", folder / "jobs.json"
    subprocess.run(judge, check=True, env=os.environ | {"HF_HOME": str(folder), "HF_HUB_OFFLINE": "1"})
    return f"{np.load(folder / 'read.npz')['length']} of {frames} rows, and {len(rows)} of them decoded"


def full_job(folder):
    os.environ.update(AWS_ACCESS_KEY_ID="test-key", AWS_SECRET_ACCESS_KEY="test-secret")
    os.environ.pop("AWS_SESSION_TOKEN", None)
    os.environ["XDG_CACHE_HOME"] = str(CACHE.parents[1])  # the head gets another home
    minio = Minio(folder / "minio")
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{minio.port}"
    minio.start()
    try:
        minio.create_bucket("lab")
        with ray_head(ROOT, folder) as cluster:
            fixed, least = submit(cluster, "stop=never", f"entries={START_UP}", "out=s3://lab/start-up")
            yield f"{START_UP} x 5", f"{fixed:.0f} s, driver {least} MB"
            for entries in 144, 1440:
                out = f"s3://lab/{entries}"
                words = "stop=never", f"entries={entries}", f"out={out}"
                (seconds, peak), result, more = submit(cluster, *words), status(out), entries - START_UP
                yield f"{entries} x 5", f"{seconds:.0f} s, driver {peak} MB; {result.line()}"
                yield "  each further entry", f"{(seconds - fixed) / more:.3f} s, {(peak - least) / more:.2f} MB"
            yield "  repeating it; status", f"{submit(cluster, *words)[0]:.1f} s; {asking(out):.1f} s"
        yield "  lerobot reads", lerobot_reads(result.dataset, folder)
        for key in (store := open_store(out)).sizes("summaries"):
            store.delete(key)
        yield "  status from the records, as during a run", f"{asking(out):.1f} s"
    finally:
        minio.kill()


class StandIn:
    """Repeats its context, with a mark that differs by seed. With a log, it takes 2 s and notes when."""

    def __init__(self, card, *_, log=None):
        self.frames, self.log = card.frames, log

    def generate(self, context, prompt, seed):
        frames, started = context[-1:].repeat(self.frames, 0), time.time()
        frames[1:, :4, :4] = np.random.default_rng(seed).integers(256, size=(4, 4, 3))
        if self.log:
            time.sleep(2)
            with self.log.open("a") as file:
                print(os.getpid(), started, time.time(), file=file)
        return frames


def trivial_model(folder):
    (folder / "model.yaml").write_bytes(replace(find_card("sandbox"), frames=9).to_yaml())
    config, seconds = RunConfig(model=str(folder), chunks=1, start="spread", gates=False, force=True), {}
    for entries in START_UP, 1440, 14400:
        started = time.monotonic()
        assert run(replace(config, entries=entries, out=str(folder / str(entries))), StandIn).complete
        seconds[entries] = time.monotonic() - started
        if entries > START_UP:
            each = 1000 * (seconds[entries] - seconds[START_UP]) / (entries - START_UP)
            yield f"{entries} x 1, trivial model", f"{seconds[entries]:.0f} s, {each:.1f} ms for each further chunk"


class OnBreakingGpu(StandIn):
    """Early in the run, one GPU gets a CUDA error that no new process escapes."""

    def generate(self, *given):
        is_late = self.log.exists() and len(self.log.read_text().splitlines()) >= CHUNKS_BEFORE_BREAKING
        if is_late and own_gpu() == BROKEN_GPU:
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        return super().generate(*given)


def eight_gpus(folder):
    config = RunConfig(entries=96, chunks=5, gates=False, force=True, until="export")
    rates = {}
    for name, model in ("healthy", StandIn), ("one broken", OnBreakingGpu):
        log = folder / f"{name}.log"
        with simulated_gpus(GPUS):
            result = run(replace(config, out=str(folder / name)), partial(model, log=log))
        assert result.entries.done == config.entries, result
        workers, starts, ends = np.loadtxt(log).T
        rates[name] = result.chunks / (ends.max() - starts.min())
        yield f"96 x 5, {GPUS} simulated GPUs, {name}", f"{rates[name]:.2f} chunks a second, first chunk to last"
        if name == "healthy":
            all_up = max(starts[workers == worker].min() for worker in set(workers))
            busy = (ends - starts.clip(all_up)).clip(0).sum() / (GPUS * (ends.max() - all_up))
            yield "  busy, from when all are up", f"{busy:.1%}"
    yield "  of the healthy rate", f"{rates['one broken'] / rates['healthy']:.1%}; set aside: {result.set_aside}"


def main():
    parts = {part.__name__: part for part in (full_job, trivial_model, eight_gpus)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    names, rows = parser.parse_args().only, []
    sandbox.recorded()
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for row in parts[name](Path(folder)):
                log.info(": ".join(row))
                rows.append(row)
    print(text_table(("", ""), rows))


if __name__ == "__main__":
    main()
