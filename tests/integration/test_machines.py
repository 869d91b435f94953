"""A head and two workers that share nothing but MinIO, joined as docs/cluster.md says."""

import re
import shutil
import subprocess

import pytest

from tests.conftest import ROOT
from tests.integration.hosts import network
from tests.integration.results import result, words
from tests.support.servers import Minio, wait_for

TOKEN = ".ray/auth_token"
CREATE_BUCKET = """
import boto3, botocore.config
boto3.client("s3", config=botocore.config.Config(retries={"max_attempts": 10})).create_bucket(Bucket="lab")
"""


@pytest.fixture
def switch(lacking, minio, tmp_path_factory):
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        lacking("needs root and iproute2, to make network namespaces")
    with network(tmp_path_factory.getbasetemp()) as made:
        yield made


def test_a_worker_whose_link_is_cut_in_mid_run_changes_nothing(switch, real, tmp_path, undisturbed, monkeypatch):
    store = Minio(tmp_path / "minio")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{switch.address}:{store.port}")
    head, *workers = map(switch.add_host, ["head", "worker-1", "worker-2"])
    switch.env |= store.settings
    server = switch.start(*store.command(switch.address), stderr=subprocess.DEVNULL)
    head.run("python", "-c", CREATE_BUCKET)
    assert all("default" not in host.run("ip", "route") for host in (switch, head, *workers))

    shutil.copytree(ROOT / "jobs", head.path(switch.home, "jobs"))
    shutil.copytree(real, head.path(real))  # only the driver reads the dataset
    head.run("ray", "get-auth-token", "--generate")
    starting = "ray", "start", "--block", "--object-store-memory", 10**8
    quiet = {"folder": switch.home, "stdout": subprocess.DEVNULL}
    head.start(*starting, "--head", "--node-ip-address", head.address, "--num-cpus", 0, **quiet)
    wait_for(lambda: head.path(switch.home, "ray/ray_current_cluster").exists())
    for worker in workers:
        worker.path(switch.home, TOKEN).parent.mkdir()
        shutil.copy(head.path(switch.home, TOKEN), worker.path(switch.home, TOKEN))
        worker.start(*starting, "--address", f"{head.address}:6379", "--num-cpus", 1, **quiet)
    wait_for(lambda: all(worker.path(switch.home, "ray/ray_current_cluster").exists() for worker in workers))

    log = tmp_path / "job.log"
    with log.open("w") as file:
        submitting = (
            "ray",
            "job",
            "submit",
            "--address",
            "http://127.0.0.1:8265",
            "jobs/pilot.py",
            *words(real, "s3://lab/run"),
        )
        job = head.start(*submitting, folder=switch.home, stdout=file, stderr=file)

    def chunks():
        return sum(not path.name.startswith("real-") for path in store.folder.glob("lab/run/rollouts/*/*.json"))

    def busy_worker():
        assert job.poll() is None, log.read_text()
        ready = re.search(r"generator ready on the machine (\S+),", log.read_text())
        return chunks() >= 4 and ready and ready[1]

    victim = wait_for(busy_worker, 300)
    switch.cut(victim)
    chunks_when_cut = chunks()
    assert job.wait(600) == 0, log.read_text()
    assert chunks_when_cut < chunks()
    assert re.search(f"on the machine {victim} failed while doing .*MakeChunk", log.read_text()), log.read_text()

    server.terminate()
    server.wait()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{store.port}")
    store.start()  # the same data, where this process can reach it
    try:
        assert result("s3://lab/run") == undisturbed
    finally:
        store.kill()
    assert not any(worker.path(real).exists() for worker in workers)
