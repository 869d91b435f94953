"""What runs inside a Ray actor, and what the driver knows about each kind of worker."""

import socket
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from dreamreel.run.jobs import Job
from dreamreel.run.records import DamagedError, Record, put_record, read_record
from reelkit.errors import InputError, WorkError
from reelkit.hardware import is_hardware_error
from reelkit.storage.cache import keep_compiled_kernels
from reelkit.storage.store import Store, StoreError, assume_stores_work


class Worker(Protocol):
    store: Store

    def do(self, job: Job) -> Record: ...


@dataclass(frozen=True)
class Capacity:
    """What the cluster offers a role at this moment."""

    gpus: int
    cpus: int
    placed: dict[str, int]  # for each role, the workers that the cluster has found room for


@dataclass(frozen=True)
class ActorSpec:
    name: str
    make: Callable[[str], Worker]  # given a device
    takes: tuple[type, ...]
    wanted: Callable[[Capacity], int]  # how many workers
    gpus: float = 0
    cpus: float = 0
    memory_bytes: int = 0


@dataclass(frozen=True)
class Place:
    """A machine, or one of its GPUs."""

    node: str  # Ray's id for the machine
    host: str = field(compare=False)
    gpu: str | None = None

    @property
    def machine(self) -> "Place":
        return replace(self, gpu=None)

    def __str__(self) -> str:
        return f"the machine {self.host}" if self.gpu is None else f"GPU {self.gpu} of {self.host}"


@dataclass(frozen=True)
class Failure:
    """Why a job or a worker's start did not end well."""

    cause: str
    traceback: str = ""
    ends_worker: bool = False  # it died or hung, or its GPU or its store failed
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
    """How one attempt at a job ended: with a record, with the key of a damaged input, or with a failure."""

    key: str
    record: Record | None = None
    damaged: str | None = None
    failure: Failure | None = None
    is_final: bool = False  # the failure is the job's own, and it is not to be tried again


def perform(worker: Worker, job: Job, key: str | None, device: str) -> Result:
    """Do a job, unless someone has already, and store its record. Without a key, only see whether it works."""
    try:
        if key is None:
            return Result("", worker.do(job))
        record = read_record(worker.store, key)
        if record is None:
            record = worker.do(job)
            if not record.finished:  # a chunk that is measured again keeps the time at which it was made
                record = replace(record, device=device, finished=time.time())
            record = put_record(worker.store, key, record)
        return Result(key, record)
    except DamagedError as error:
        return Result(key or "", damaged=error.args[0])
    except Exception as error:
        return Result(key or "", failure=Failure.of(error))


class WorkerActor:
    def place(self) -> Place:
        """Answers as soon as the cluster has found room for it."""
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

    def do(self, job: Job, key: str | None) -> Result:
        return perform(self.worker, job, key, self.device)
