"""What runs inside a Ray actor, and what the driver knows about each kind of worker.

A job is any object that can be pickled, and its class is its kind.
"""

import socket
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from dreamreel.cluster.places import Place
from reelkit.errors import InputError, WorkError
from reelkit.hardware import is_hardware_error
from reelkit.storage.cache import keep_compiled_kernels
from reelkit.storage.store import StoreError, assume_stores_work

Job = Any


class DamagedError(Exception):
    """Something stored is missing, or is not what was written. Neither the job nor its worker is to blame."""

    def __init__(self, key: str) -> None:
        super().__init__(key)
        self.key = key


class Worker(Protocol):
    def run(self, job: Job, key: str | None) -> object:
        """Do a job and store its result under `key`. Without a key, the job only tests the worker."""


@dataclass(frozen=True)
class Capacity:
    """What the cluster offers one kind of worker at this moment."""

    gpus: int
    cpus: int
    placed: dict[str, int]  # by the name of their spec: the workers that the cluster has found room for


@dataclass(frozen=True)
class ActorSpec:
    """One kind of worker: how to make one, which jobs it takes, how many there are, and what each needs."""

    name: str
    make: Callable[[str], Worker]  # given a device
    job_types: tuple[type, ...]
    num_replicas: Callable[[Capacity], int]
    gpus: float = 0
    cpus: float = 0
    memory_bytes: int = 0


@dataclass(frozen=True)
class Failure:
    """Why a job or a worker's start did not end well."""

    cause: str
    traceback: str = ""
    ends_worker: bool = False  # its GPU or its store failed
    is_bad_input: bool = False

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        is_explained = isinstance(error, InputError | WorkError)
        return cls(
            cause=str(error) if is_explained else f"{type(error).__name__}: {error}",
            traceback="".join(traceback.format_exception(error)),
            ends_worker=is_hardware_error(error) or isinstance(error, StoreError),
            is_bad_input=isinstance(error, InputError),
        )


@dataclass(frozen=True)
class Result:
    """How one try at a job ended: with the worker's output, with the key of a damaged input, or with a failure."""

    key: str
    output: Any = None
    damaged: str | None = None
    failure: Failure | None = None
    is_final: bool = False  # the failure is the job's own, and the job is not to be tried again


class WorkerActor:
    """The Ray actor around a worker. Its methods return failures, so that the driver gets their tracebacks."""

    def place(self) -> Place:
        """Return where this actor is. It answers as soon as the cluster has found room for it."""
        import ray

        # By assignment: an actor that was given no GPU can still see other actors' ones.
        gpu = next(map(str, ray.get_gpu_ids()), None)
        self.device = "cpu" if gpu is None else "cuda"
        keep_compiled_kernels()
        assume_stores_work()
        return Place(ray.get_runtime_context().get_node_id(), socket.gethostname(), gpu)

    def start(self, make: Callable[[str], Worker]) -> Failure | None:
        try:
            self.worker = make(self.device)
        except Exception as error:
            return Failure.of(error)
        return None

    def run_job(self, job: Job, key: str | None) -> Result:
        try:
            return Result(key or "", self.worker.run(job, key))
        except DamagedError as error:
            return Result(key or "", damaged=error.key)
        except Exception as error:
            return Result(key or "", failure=Failure.of(error))
