"""Servers for the benchmarks and the integration tests: on 127.0.0.1, and with their calls home switched off."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import boto3
import psutil
from botocore.config import Config


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return found


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_tree(process):
    """The process that a test started, and those that it started."""
    family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    for member in [process, *family]:
        try:
            member.send_signal(signal.SIGKILL)
        except psutil.NoSuchProcess:
            continue
    process.wait()


@contextmanager
def running(*command, **options):
    process = subprocess.Popen([str(word) for word in command], **options)
    try:
        yield process
    finally:
        kill_tree(process)


class Minio:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None

    @property
    def settings(self):
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
        return quiet | {"MINIO_ROOT_USER": "test-key", "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"]}

    def command(self, address="127.0.0.1"):
        return "minio", "server", "--quiet", "--address", f"{address}:{self.port}", self.folder

    def start(self):
        self.process = subprocess.Popen(self.command(), env=os.environ | self.settings, stderr=subprocess.DEVNULL)
        wait_for(lambda: listening(self.port))

    def create_bucket(self, name):
        patient = Config(retries={"max_attempts": 10})
        boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{self.port}", config=patient).create_bucket(
            Bucket=name
        )

    def kill(self):
        kill_tree(self.process)


@contextmanager
def ray_head(folder, home, *options):
    """A head started as the README says, from `folder`. It ends by its process id."""
    # Without this file, a head asks the cloud metadata address.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    quiet = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # the paths of Ray's sockets have a limit
        env = os.environ | quiet | {"HOME": str(home), "PATH": path, "RAY_TMPDIR": short}
        subprocess.run(["ray", "get-auth-token", "--generate"], env=env, check=True, capture_output=True)
        with running("ray", "start", "--head", "--block", *options, cwd=folder, env=env, stdout=subprocess.DEVNULL):
            wait_for(lambda: Path(short, "ray/ray_current_cluster").exists() and listening(8265))

            def ray(*words, cwd=folder):
                return subprocess.run(["ray", *words], cwd=cwd, env=env, capture_output=True, text=True, timeout=3600)

            yield ray
