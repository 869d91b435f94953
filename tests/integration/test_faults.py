"""Runs that are broken on purpose must end as an undisturbed one does."""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

from dreamreel.config import RunConfig
from dreamreel.run.driver import run
from dreamreel.run.relabel import label_dataset
from dreamreel.run.resources import GENERATOR_GPU_SHARE
from dreamreel.run.status import status
from gen.load import load_model
from reelkit.errors import InputError, WorkError
from reelkit.storage.folder import Folder
from tests.factories import files
from tests.integration.results import chunk_records, command, exported, result
from tests.support.servers import kill_tree, running, wait_for
from tests.support.simulated_gpus import simulated_gpus


def generators(driver):
    actors = [p for p in psutil.Process(driver.pid).children(recursive=True) if p.name().startswith("ray::WorkerActor")]
    return sorted(actors, key=lambda actor: actor.pid)[:2]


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
    assert result(tmp_path) == undisturbed
    assert before.items() <= chunk_records(tmp_path).items()


@pytest.mark.parametrize("blow", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda blow: blow.name)
def test_a_signal_to_the_driver_alone_ends_all_of_its_processes(real, tmp_path, blow):
    out = tmp_path / "run"
    log = tmp_path / "log"
    with log.open("w") as file, running(*command(real, out, "entries=100", "workers=1"), stderr=file) as driver:
        wait_for(lambda: len(chunk_records(out)) >= 2)
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(blow)
        driver.wait(60)
    survivors = [p for p in psutil.wait_procs(family, timeout=8)[1] if p.status() != psutil.STATUS_ZOMBIE]
    names = [p.cmdline() for p in survivors]
    for survivor in survivors:
        survivor.kill()
    assert names == []
    if blow != signal.SIGKILL:
        assert driver.returncode == 128 + blow and log.read_text().endswith("the same command goes on from there\n")
        assert "Traceback" not in log.read_text() and "SIGTERM received" not in log.read_text()


def test_a_dead_actor_and_a_hung_one_are_replaced(real, tmp_path, undisturbed):
    with running(*command(real, tmp_path, "deadline=10"), stderr=subprocess.PIPE, text=True) as driver:
        wait_for(lambda: len(chunk_records(tmp_path)) >= 4)
        for actor, blow in zip(generators(driver), (signal.SIGKILL, signal.SIGSTOP), strict=True):
            actor.send_signal(blow)
        log = driver.communicate(timeout=300)[1]
    assert driver.returncode == 0 and "its worker died" in log and "did not answer" in log
    assert result(tmp_path) == undisturbed


def test_a_truncated_file_is_made_again_and_nothing_else_is(real, tmp_path, undisturbed):
    subprocess.run(command(real, tmp_path, "chunks=3", "until=generate"), check=True)
    key, record = next(iter(chunk_records(tmp_path).items()))
    victim = tmp_path / json.loads(record)["media"]["video"]
    victim.write_bytes(victim.read_bytes()[:100])
    subprocess.run(command(real, tmp_path), check=True)
    assert exported(tmp_path) == undisturbed[0]
    assert chunk_records(tmp_path).keys() - undisturbed[1] == {key.replace(".0.json", ".1.json")}


@pytest.fixture
def cluster(monkeypatch):
    """A head with no GPU, to which a test adds machines."""
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    machines = Cluster(True, True, {"num_cpus": 2, "include_dashboard": False, "_system_config": quick}, False)
    monkeypatch.setenv("RAY_ADDRESS", machines.address)
    with simulated_gpus():
        yield machines
    ray.shutdown()
    machines.shutdown()


def test_gpus_that_join_are_used_and_a_lost_machine_costs_only_its_jobs(real, tmp_path, undisturbed, cluster):
    def generators():
        return round((ray.cluster_resources()["GPU"] - ray.available_resources().get("GPU", 0)) // GENERATOR_GPU_SHARE)

    def come_and_go():
        wait_for(lambda: (tmp_path / "run.json").exists())
        first = cluster.add_node(num_cpus=0, num_gpus=1)
        wait_for(lambda: len(chunk_records(tmp_path)) >= 2)  # by now the one GPU has both generated and labelled
        cluster.add_node(num_cpus=0, num_gpus=1)
        wait_for(lambda: generators() == 2)
        cluster.remove_node(first, allow_graceful=False)
        return len(chunk_records(tmp_path))

    class Slow:
        def __init__(self, *settings):
            self.model = load_model(*settings)
            self.reconstruct = self.model.reconstruct

        def generate(self, *given):
            time.sleep(0.3)
            return self.model.generate(*given)

    with ThreadPoolExecutor(1) as thread:
        chunks_when_lost = thread.submit(come_and_go)
        run(RunConfig(dataset=real, out=str(tmp_path), entries=8, chunks=5, until="export", device="cuda"), Slow)
    assert chunks_when_lost.result() < 40
    assert result(tmp_path) == undisturbed


def test_what_the_cluster_lacks_is_named(real, tmp_path, cluster, monkeypatch):
    monkeypatch.setattr("dreamreel.cluster.pool.PLACEMENT_TIMEOUT_SECONDS", 1)
    with pytest.raises(WorkError, match="no free GPU"):
        run(RunConfig(dataset=real, out=str(tmp_path / "run"), device="cuda"))
    with pytest.raises(WorkError, match="no free GPU"):
        label_dataset("sandbox", real, tmp_path / "labelled", device="cuda")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="workers do not see what the driver writes"):
        run(RunConfig(dataset=real, out="/proc/self/cwd/unshared"))  # another folder for each process


def test_two_jobs_at_once_ride_out_the_loss_of_their_store(real, minio, undisturbed):
    out = "s3://lab/faults"
    with running(*command(real, out, "workers=1")) as first, running(*command(real, out, "workers=1")) as second:
        wait_for(lambda: time.sleep(0.3) or len(chunk_records(out)) >= 4, 240)
        minio.kill()
        time.sleep(20)
        minio.start()
        assert (first.wait(300), second.wait(300)) == (0, 0)
    assert result(out) == undisturbed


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
