"""GPUs that Ray counts and schedules, while their workers compute on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

from dreamreel.cluster.actor import ActorSpec
from dreamreel.cluster.preflight import Needs
from dreamreel.run.resources import run_specs
from reelkit.hardware import GB, Gpu


def _probe(gpu_id: str) -> Gpu:
    return Gpu("simulated GPU", int(80 * GB))


def _specs_on_cpus(*arguments: Any) -> list[ActorSpec]:
    return [replace(spec, make=lambda _, make=spec.make: make("cpu")) for spec in run_specs(*arguments)]


@contextmanager
def simulated_gpus(local: int = 0) -> Iterator[None]:
    """A private Ray gets `local` GPUs. A cluster has those that its machines were started with."""
    ids = [str(number) for number in range(local)]
    with (
        patch("dreamreel.run.driver.run_specs", _specs_on_cpus),
        patch("dreamreel.run.plan.Needs", partial(Needs, probe_gpu=_probe)),
        patch("dreamreel.cluster.preflight.HOST_BYTES_PER_GPU", 0),
        patch("dreamreel.cluster.connect.local_gpu_ids", lambda: ids),
    ):
        yield


def own_gpu() -> int:
    """In a worker: the number of the GPU that Ray has given it."""
    import ray

    return int(ray.get_gpu_ids()[0])
