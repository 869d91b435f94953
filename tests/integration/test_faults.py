"""Runs that are broken on purpose must end as an undisturbed one does."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from benchmarks.servers import kill_tree, running, wait_for
from dreamreel.config import RunConfig
from dreamreel.run.driver import run
from dreamreel.run.status import status
from reelkit.store import Folder, open_store
from tests.factories import files


def command(real, out, *words):
    return "dreamreel", "run", "pilot", f"dataset={real}", f"out={out}", "entries=8", "chunks=5", "until=export", *words


def exported(out):
    store = open_store(status(out).dataset)
    return {key: store.read(key) for key in store.sizes()}


def chunk_records(out):
    store = open_store(out)
    keys = [key for key in store.sizes("rollouts") if key.endswith(".json") and "/real-" not in key]
    return {key: store.read(key) for key in keys}


def generators(driver):
    actors = [p for p in psutil.Process(driver.pid).children(recursive=True) if p.name().startswith("ray::_Shell")]
    return sorted(actors, key=lambda actor: actor.pid)[:2]


@pytest.fixture(scope="module")
def undisturbed(real, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    subprocess.run(command(real, out, "workers=1"), check=True)
    return exported(out), chunk_records(out).keys()


def test_a_run_killed_in_the_middle_makes_no_chunk_twice(real, tmp_path, undisturbed):
    with running(*command(real, tmp_path)) as driver:
        wait_for(lambda: len(chunk_records(tmp_path)) >= 6)
        family = psutil.Process(driver.pid).children(recursive=True)
        ports = [
            c.laddr for p in [psutil.Process(driver.pid), *family] for c in p.net_connections() if c.status == "LISTEN"
        ]
        assert not any("dashboard.py" in " ".join(member.cmdline()) for member in family)
        kill_tree(driver)
    assert ports and {port.ip for port in ports} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    before = chunk_records(tmp_path)
    assert not status(tmp_path).complete and 6 <= status(tmp_path).chunks < 40
    subprocess.run(command(real, tmp_path), check=True)
    assert (exported(tmp_path), chunk_records(tmp_path).keys()) == undisturbed
    assert before.items() <= chunk_records(tmp_path).items()


def test_a_dead_actor_and_a_hung_one_are_replaced(real, tmp_path, undisturbed):
    with running(*command(real, tmp_path, "deadline=10"), stderr=subprocess.PIPE, text=True) as driver:
        wait_for(lambda: len(chunk_records(tmp_path)) >= 4)
        for actor, blow in zip(generators(driver), (signal.SIGKILL, signal.SIGSTOP), strict=True):
            actor.send_signal(blow)
        log = driver.communicate(timeout=300)[1]
    assert driver.returncode == 0 and "its worker died" in log and "did not answer" in log
    assert (exported(tmp_path), chunk_records(tmp_path).keys()) == undisturbed


def test_two_jobs_at_once_ride_out_the_loss_of_their_store(real, minio, undisturbed):
    out = "s3://lab/faults"
    with running(*command(real, out, "workers=1")) as first, running(*command(real, out, "workers=1")) as second:
        wait_for(lambda: time.sleep(0.3) or len(chunk_records(out)) >= 4, 240)
        minio.kill()
        time.sleep(20)
        minio.start()
        assert (first.wait(300), second.wait(300)) == (0, 0)
    assert (exported(out), chunk_records(out).keys()) == undisturbed


def test_a_run_interrupted_after_any_write_resumes_to_the_same_result(real, tmp_path, inline, monkeypatch):
    def config(out):
        return RunConfig(dataset=real, out=str(out), entries=1, chunks=2, gates=False, force=True, until="export")

    def then_snapshot(write):
        def wrapped(*arguments):
            result = write(*arguments)
            shutil.copytree(tmp_path / "whole", tmp_path / f"after-{len(os.listdir(tmp_path))}")
            return result

        return wrapped

    with monkeypatch.context() as patch:
        for name in "write", "create":
            patch.setattr(Folder, name, then_snapshot(getattr(Folder, name)))
        expected = files(run(config(tmp_path / "whole")).dataset)
    snapshots = list(Path(tmp_path).glob("after-*"))
    assert len(snapshots) > 20
    for snapshot in snapshots:
        finished = chunk_records(snapshot)
        assert files(run(config(snapshot)).dataset) == expected
        assert finished.items() <= chunk_records(snapshot).items() and len(chunk_records(snapshot)) == 2
