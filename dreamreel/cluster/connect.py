"""Getting Ray: the cluster that RAY_ADDRESS names, or a private one that talks to nothing but this machine."""

import logging
import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import psutil

from dreamreel.cluster.places import Machine, Place
from reelkit.errors import InputError
from reelkit.parallel import cores
from reelkit.storage.cache import temporary_folder
from reelkit.storage.locations import open_store
from reelkit.storage.store import Store

MAX_TMPDIR_LENGTH = 20  # characters; Ray puts sockets under it, and their paths have a limit
_AGENT_NAMES = "dashboard/agent.py", "runtime_env/agent/main.py", "ray::DashboardAgent", "ray::RuntimeEnvAgent"


def on_cluster() -> bool:
    """True inside a submitted job, too."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("local", "")


@contextmanager
def connected() -> Iterator[None]:
    """Ray that the caller has started already is used as it is, and left running."""
    import ray
    from ray._private import ray_constants

    if ray.is_initialized():
        yield
        return
    with (
        # Under `uv run`, Ray would upload the working directory and build each worker an environment of its own.
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),  # it prints a C++ stack at SIGTERM
        _joined_cluster() if on_cluster() else _private_ray(),
    ):
        yield


@contextmanager
def _joined_cluster() -> Iterator[None]:
    import ray

    try:
        _init_ray()
    except ConnectionError:
        raise InputError("no Ray cluster answers at RAY_ADDRESS\n  start one, or unset that variable") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private_ray() -> Iterator[None]:
    import ray
    from ray._private import ray_constants
    from ray._private.node import Node

    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, what binds every port to 127.0.0.1
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # at the default of 15, any other busy process all but stops a run
    }
    tmpdir = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    with (
        temporary_folder(tmpdir if len(tmpdir) <= MAX_TMPDIR_LENGTH else "/tmp") as folder,
        patch.dict(os.environ, private),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # The API server asks the cloud metadata address even with statistics off, and Ray has no switch for it.
        patch.object(Node, "start_api_server"),
    ):
        try:
            _init_ray(
                address="local",
                num_gpus=len(local_gpu_ids()),
                include_dashboard=False,
                object_store_memory=200 * 2**20,
                _temp_dir=str(folder),
            )
            with _agents_ending_with_this_process():
                yield
        finally:
            ray.shutdown()


@contextmanager
def _agents_ending_with_this_process() -> Iterator[None]:
    """If this process is killed, Ray's two agents would stay for a minute, trying to report that."""
    family = psutil.Process().children(recursive=True)
    agents = [str(process.pid) for process in family if _is_agent(process)]
    # `read` fails when the pipe closes without a line, which happens only if this process has died.
    watcher = subprocess.Popen(
        ["sh", "-c", 'read _ || kill -9 "$@"', "sh", *agents], stdin=subprocess.PIPE, start_new_session=True
    )
    try:
        yield
    finally:
        watcher.communicate(b"\n")


def _is_agent(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any(word.endswith(_AGENT_NAMES) for word in process.cmdline())
    return False


def _init_ray(**options: Any) -> None:
    """Ray installs its own handler for SIGTERM. The one that was there is put back."""
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    ray.init(logging_level=logging.ERROR, **options)
    if callable(handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def local_gpu_ids() -> list[str]:
    """This process's GPUs that torch calls `cuda`. Left to itself, Ray would count Apple's and Intel's too."""
    from ray._private.accelerators import AMDGPUAcceleratorManager, NvidiaGPUAcceleratorManager

    for kind in NvidiaGPUAcceleratorManager, AMDGPUAcceleratorManager:
        if present := kind.get_current_node_num_accelerators():
            visible = kind.get_current_process_visible_accelerator_ids()
            return [str(number) for number in range(present)] if visible is None else visible[:present]
    return []


def machines() -> list[Machine]:
    """The cluster's machines at this moment; or, before a private Ray has started, this one."""
    import ray

    if not ray.is_initialized():
        return [Machine(Place("", socket.gethostname()), len(local_gpu_ids()), cores())]
    return [
        Machine(
            Place(node["NodeID"], node["NodeManagerHostname"]),
            gpus=int(node["Resources"].get("GPU", 0)),
            cpus=int(node["Resources"].get("CPU", 0)),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def capacity() -> tuple[int, int]:
    """The GPUs and the CPUs of all machines."""
    found = machines()
    return sum(machine.gpus for machine in found), sum(machine.cpus for machine in found)


def avoiding(nodes: Iterable[str]) -> dict[str, str] | None:
    """Ray's label selector for any machine but these."""
    listed = ",".join(nodes)
    return {"ray.io/node-id": f"!in({listed})"} if listed else None


def open_shared(location: str, key: str) -> Store:
    """A worker's view of the store, in which the driver has written `key`."""
    store = open_store(location)
    if not store.exists(key):
        raise InputError(
            f"the workers do not see what the driver writes to {location}\n"
            "  give a folder that every machine shares, or s3://bucket/prefix"
        )
    return store
