"""Getting Ray: the cluster that RAY_ADDRESS names, or a private one that talks to nothing but this machine."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from reelkit.errors import InputError
from reelkit.parallel import cores
from reelkit.store import Store, open_store


def on_cluster() -> bool:
    """True inside a submitted job, too."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("local", "")


@contextmanager
def connected() -> Iterator[None]:
    """Ray that the caller has started already is used as it is, and left running."""
    import ray
    from ray._private import ray_constants
    from ray._private.node import Node

    if ray.is_initialized():
        yield
        return
    # Under `uv run`, Ray would upload the working directory and build each worker an environment of its own.
    with patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
        try:
            if on_cluster():
                try:
                    ray.init(logging_level=logging.ERROR)
                except ConnectionError:
                    raise InputError(
                        "no Ray cluster answers at RAY_ADDRESS\n  start one, or unset that variable"
                    ) from None
                yield
                return
            private = {
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, what binds every port to 127.0.0.1
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_worker_niceness": "0",  # at the default of 15, any other busy process all but stops a run
            }
            # The API server asks the cloud metadata address even with statistics off, and Ray has no switch for it.
            with (
                patch.dict(os.environ, private),
                patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
                patch.object(Node, "start_api_server"),
            ):
                ray.init(
                    address="local",
                    num_gpus=_local_gpus(),
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    object_store_memory=200 * 2**20,
                )
                yield
        finally:
            ray.shutdown()


def _local_gpus() -> int:
    """Those that torch calls `cuda`. Left to itself, Ray would count Apple's and Intel's too."""
    from ray._private.accelerators import AMDGPUAcceleratorManager, NvidiaGPUAcceleratorManager

    for kind in NvidiaGPUAcceleratorManager, AMDGPUAcceleratorManager:
        if present := kind.get_current_node_num_accelerators():
            visible = kind.get_current_process_visible_accelerator_ids()
            return int(present if visible is None else min(present, len(visible)))
    return 0


def capacity() -> tuple[int, int]:
    """The cluster's GPUs and CPUs at this moment; or, before a private Ray has started, this machine's."""
    import ray

    if not ray.is_initialized():
        return _local_gpus(), cores()
    resources = ray.cluster_resources()
    return int(resources.get("GPU", 0)), int(resources.get("CPU", 0))


def require_shared(store: Store) -> None:
    """Every machine that can take work must read what the driver writes to the store, and write there itself."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    with store.probe() as key:
        for node in ray.nodes():
            if node["Alive"] and not {"CPU", "GPU"}.isdisjoint(node["Resources"]):
                there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
                task = ray.remote(_cannot_use).options(num_cpus=0, scheduling_strategy=there)
                if problem := ray.get(task.remote(store.location, key)):
                    raise InputError(f"on the machine {node['NodeManagerHostname']}: {problem}")


def _cannot_use(location: str, key: str) -> str | None:
    try:
        with open_shared(location, key).probe():
            return None
    except InputError as error:
        return str(error)


def open_shared(location: str, key: str) -> Store:
    """A worker's view of the store, in which the driver has written `key`."""
    store = open_store(location)
    if not store.exists(key):
        raise InputError(
            f"the workers do not see what the driver writes to {location}\n"
            "  give a folder that every machine shares, or s3://bucket/prefix"
        )
    return store
