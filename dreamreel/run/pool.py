"""Ray actors, kept alive and kept busy. Ray retries nothing here: the driver counts attempts and deadlines."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import ray
from ray.exceptions import RayError, RayTaskError

from dreamreel.run.cluster import capacity
from dreamreel.run.jobs import Job
from dreamreel.run.records import DamagedError, Record, put_record, read_record
from reelkit.errors import InputError, WorkError
from reelkit.progress import duration, say
from reelkit.store import Store, StoreError

JOBS_PER_ACTOR = 2  # one has the model while the other reads or writes
FIRST_DEADLINE = 3600.0  # seconds: an actor's first job may compile kernels
LEAST_DEADLINE = 900.0  # longer than a store may be away
PATIENCE = 900.0  # with work waiting and nowhere to start an actor
MOST_FAILED_STARTS = 3


class Worker(Protocol):
    store: Store

    def do(self, job: Job) -> Record: ...


@dataclass(frozen=True)
class Role:
    name: str
    make: Callable[[str], Worker]  # given a device
    takes: tuple[type, ...]
    gpus: float
    cpus: float
    wanted: Callable[[int, int], int]  # how many actors, given the cluster's GPUs and CPUs


@dataclass(frozen=True)
class Result:
    key: str
    record: Record | None = None
    damaged: str | None = None
    error: str | None = None
    lost: bool = False  # its actor died or hung, perhaps through no fault of this job


def perform(worker: Worker, job: Job, key: str, device: str) -> Result:
    """Do a job, unless someone has already, and store its record."""
    try:
        record = read_record(worker.store, key)
        if record is None:
            record = put_record(worker.store, key, replace(worker.do(job), device=device, finished=time.time()))
        return Result(key, record)
    except DamagedError as error:
        return Result(key, damaged=error.args[0])
    except (InputError, StoreError):
        raise  # every other job would meet the same
    except Exception as error:
        return Result(key, error=f"{type(error).__name__}: {error}")


class _Shell:
    """What runs inside an actor."""

    def placed(self) -> None:
        """Answers as soon as the cluster has found room for it."""

    def start(self, make: Callable[[str], Worker]) -> None:
        # By assignment: an actor that was given no GPU can still see other actors' ones.
        self.device = "cuda" if ray.get_gpu_ids() else "cpu"
        self.worker = make(self.device)

    def do(self, job: Job, key: str) -> Result:
        return perform(self.worker, job, key, self.device)


@dataclass(eq=False)
class _Actor:
    role: Role
    handle: Any
    placing: Any
    starting: Any
    jobs: dict[Any, str] = field(default_factory=dict)  # record keys, by Ray's reference
    heard: float = 0.0  # when it last finished a job, or got one while idle
    proven: bool = False
    alone: bool = False  # its job is under suspicion, and gets no company


class Pool:
    def __init__(self, roles: list[Role], deadline: float | None = None) -> None:
        self.roles, self.deadline = roles, deadline
        self.actors: list[_Actor] = []
        self.needed: dict[str, float] = {}  # for each role that has had work: when it last had an actor placed
        self.failed_starts = dict.fromkeys((role.name for role in roles), 0)
        self.slowest, self.counted = 0.0, 0.0

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        for actor in self.actors:
            ray.kill(actor.handle)

    @property
    def room(self) -> int:
        return JOBS_PER_ACTOR * len(self.actors)

    def warm_up(self) -> None:
        """Start every role now, so that their models load side by side."""
        self.needed = {role.name: time.monotonic() for role in self.roles}
        self._grow()

    def release_gpus(self) -> None:
        """For when no job is running. A role starts again if it is offered one."""
        for actor in [actor for actor in self.actors if actor.role.gpus]:
            ray.kill(actor.handle)
            self.actors.remove(actor)
            self.needed.pop(actor.role.name, None)

    def offer(self, job: Job, key: str, alone: bool = False) -> bool:
        """False if no actor can take it now."""
        role = next(role for role in self.roles if isinstance(job, role.takes))
        if role.name not in self.needed:
            self.needed[role.name] = time.monotonic()
            self._grow()
        most = 1 if alone else JOBS_PER_ACTOR
        free = [a for a in self.actors if a.role is role and not a.starting and not a.alone and len(a.jobs) < most]
        if not free:
            return False
        actor = min(free, key=lambda actor: len(actor.jobs))
        if not actor.jobs:
            actor.heard = time.monotonic()
        actor.jobs[actor.handle.do.remote(job, key)], actor.alone = key, alone
        return True

    def collect(self) -> list[Result]:
        """Wait a moment for jobs to end."""
        owners = {ref: a for a in self.actors for ref in (a.placing, a.starting, *a.jobs) if ref}
        ready, _ = ray.wait(list(owners), timeout=1.0)
        results = []
        for ref in ready:
            actor = owners[ref]
            try:
                results += self._arrived(actor, ref, ray.get(ref))
            except RayTaskError as error:
                if isinstance(error.cause, InputError | WorkError):
                    raise error.cause from None
                results += self._drop(actor, f"{type(error.cause).__name__}: {error.cause}")
            except RayError:
                results += self._drop(actor, "its worker died")
        now = time.monotonic()
        for actor in [actor for actor in self.actors if actor.jobs]:
            allowed = self.deadline or (max(LEAST_DEADLINE, 5 * self.slowest) if actor.proven else FIRST_DEADLINE)
            if now - actor.heard > allowed:
                results += self._drop(actor, f"its worker did not answer in {duration(allowed)}")
        if now - self.counted > 2:
            self._grow()
        return results

    def _arrived(self, actor: _Actor, ref: Any, result: Result) -> list[Result]:
        now = time.monotonic()
        if ref == actor.placing:
            actor.placing = None
        elif ref == actor.starting:
            actor.starting, self.failed_starts[actor.role.name] = None, 0
        else:
            del actor.jobs[ref]
            self.slowest = max(self.slowest, now - actor.heard) if actor.proven else self.slowest
            actor.heard, actor.proven, actor.alone = now, True, False
            return [result]
        return []

    def _drop(self, actor: _Actor, why: str) -> list[Result]:
        ray.kill(actor.handle)
        self.actors.remove(actor)
        name = actor.role.name
        if actor.starting:
            self.failed_starts[name] += 1
            working = any(other.role is actor.role and not other.starting for other in self.actors)
            if self.failed_starts[name] >= MOST_FAILED_STARTS * (10 if working else 1):
                raise WorkError(f"a {name} could not start, {self.failed_starts[name]} times over: {why}")
        say(f"replacing a {name}: {why}")
        self._grow()
        return [Result(key, error=why, lost=True) for key in actor.jobs.values()]

    def _grow(self) -> None:
        """Match the cluster as it is now, so that machines that join are used."""
        self.counted, resources = time.monotonic(), capacity()
        for role in (role for role in self.roles if role.name in self.needed):
            mine = [actor for actor in self.actors if actor.role is role]
            for _ in range(max(1, role.wanted(*resources)) - len(mine)):
                shell: Any = ray.remote(_Shell)
                handle = shell.options(num_gpus=role.gpus, num_cpus=role.cpus, max_concurrency=JOBS_PER_ACTOR).remote()
                self.actors.append(_Actor(role, handle, handle.placed.remote(), handle.start.remote(role.make)))
            if any(actor.placing is None for actor in mine):
                self.needed[role.name] = self.counted
            elif self.counted - self.needed[role.name] > PATIENCE:
                raise WorkError(
                    f"the cluster has had no free {'GPU' if role.gpus else 'CPU'} for a {role.name} in "
                    f"{duration(PATIENCE)}\n  see `ray status`; the same command resumes once there is one"
                )
