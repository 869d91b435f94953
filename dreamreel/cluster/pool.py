"""Ray actors, kept alive and kept busy. One worker's trouble costs one worker: health.py says who is to blame."""

import time
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from dreamreel.cluster import health
from dreamreel.cluster.actor import ActorSpec, Capacity, Failure, Place, Result, WorkerActor
from dreamreel.cluster.connect import avoiding, machines
from dreamreel.cluster.deadlines import FIRST_SECONDS, Deadlines
from dreamreel.cluster.health import RoleHealth
from dreamreel.cluster.incidents import Incidents
from dreamreel.run.jobs import Job
from reelkit.errors import InputError, WorkError
from reelkit.progress import duration, log

JOBS_PER_ACTOR = 2  # one has the model while the other reads or writes
MAX_ERRORS_IN_A_ROW = 3  # of one worker, while no job has worked yet with which to test it
PLACEMENT_TIMEOUT_SECONDS = 900.0  # with work waiting and nowhere to start an actor
RESIZE_SECONDS = 2.0


@dataclass(frozen=True)
class _Call:
    job: Job
    key: str | None  # of its record; None for a test of the worker, with a job that has worked before
    is_trial: bool = False  # the job runs alone on a proven worker, so a failure is its own


@dataclass(eq=False)
class _Actor:
    role: ActorSpec
    handle: Any
    placing: Any  # Ray's reference, until the cluster has found room
    loading: Any = None
    place: Place | None = None
    is_parked: bool = False  # it only holds a GPU that is set aside, so that Ray gives no other actor that one
    calls: dict[Any, _Call] = field(default_factory=dict)  # by Ray's reference
    last_progress: float = 0.0  # when it last ended a job, or got work while idle
    proven: set[type] = field(default_factory=set)  # the kinds of job that it has done since its last error
    errors_in_a_row: int = 0

    @property
    def is_ready(self) -> bool:
        return not (self.placing or self.loading or self.is_parked)

    @property
    def has_room(self) -> bool:
        is_reserved = any(call.is_trial or call.key is None for call in self.calls.values())
        return len(self.calls) < JOBS_PER_ACTOR and not is_reserved


class Pool:
    def __init__(self, incidents: Incidents, deadline: float | None = None, unusable: Collection[Place] = ()) -> None:
        self.incidents = incidents
        self.deadlines = Deadlines(deadline)
        self.unusable = unusable
        self.roles: list[ActorSpec] = []
        self.health: dict[str, RoleHealth] = {}
        self.actors: list[_Actor] = []
        self.known_good: dict[type, Job] = {}  # for each kind, a job that has worked
        self.last_placed: dict[str, float] = {}  # for each role that has work: when it last had an actor placed
        self.last_resized = 0.0
        self._results: list[Result] = []

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        for actor in self.actors:
            ray.kill(actor.handle)

    @property
    def room(self) -> int:
        return JOBS_PER_ACTOR * sum(not actor.is_parked for actor in self.actors)

    def add(self, roles: Iterable[ActorSpec]) -> None:
        """A role's workers start when it is first offered a job."""
        for role in roles:
            self.roles.append(role)
            self.health[role.name] = RoleHealth(set_aside=set(self.unusable))

    def warm_up(self, *kinds: type) -> None:
        """Start the workers for these jobs now, so that their models load side by side."""
        for role in self._roles_for(kinds):
            if role.name not in self.last_placed:
                self.last_placed[role.name] = time.monotonic()
                self._resize()

    def release(self, *kinds: type) -> None:
        """End the workers for these jobs, when none is running. They start again if they are offered one."""
        for role in self._roles_for(kinds):
            for actor in [actor for actor in self.actors if actor.role is role]:
                self._remove(actor)
            self.last_placed.pop(role.name, None)

    def trust(self, job: Job) -> None:
        """Name a job that has worked before, with which a worker can be tested."""
        self.known_good[type(job)] = job

    def offer(self, job: Job, key: str) -> bool:
        """False if no actor can take it now."""
        kind = type(job)
        self.warm_up(kind)
        (role,) = self._roles_for([kind])
        history = self.health[role.name].jobs.get(key)
        is_trial = bool(history and history.is_on_trial and kind in self.known_good)
        ready = [actor for actor in self._workers(role) if actor.is_ready]
        for actor in ready:
            self._test_if_in_doubt(actor, kind)
        elsewhere = [actor for actor in ready if not history or actor.place not in history.places]
        free = [actor for actor in elsewhere or ready if actor.has_room and not (is_trial and actor.calls)]
        if not free:
            return False
        actor = min(free, key=lambda actor: (len(actor.calls), kind not in actor.proven))
        if is_trial and kind not in actor.proven:
            self._send(actor, _Call(self.known_good[kind], key=None))
            return False
        self._send(actor, _Call(job, key, is_trial))
        return True

    def collect(self) -> list[Result]:
        """Wait a moment for jobs to end. Raises an error if the run cannot go on."""
        owners = {ref: actor for actor in self.actors for ref in (actor.placing, actor.loading, *actor.calls) if ref}
        arrived, _ = ray.wait(list(owners), timeout=1.0)
        for ref in arrived:
            self._receive(owners[ref], ref)
        for actor in list(self.actors):
            if actor in self.actors:  # it may have been ended along with another on its GPU
                self._enforce_deadline(actor)
        if time.monotonic() - self.last_resized > RESIZE_SECONDS:
            self._resize()
        results, self._results = self._results, []
        return results

    def _roles_for(self, kinds: Collection[type]) -> list[ActorSpec]:
        return [role for role in self.roles if not set(kinds).isdisjoint(role.takes)]

    def _workers(self, role: ActorSpec) -> list[_Actor]:
        return [actor for actor in self.actors if actor.role is role and not actor.is_parked]

    def _send(self, actor: _Actor, call: _Call) -> None:
        if not actor.calls:
            actor.last_progress = time.monotonic()
        actor.calls[actor.handle.do.remote(call.job, call.key)] = call

    def _test_if_in_doubt(self, actor: _Actor, kind: type) -> None:
        """After an error, or in the place of a lost worker, a worker does a known job before any other."""
        is_successor = not actor.proven and actor.place in self.health[actor.role.name].suspected
        if (actor.errors_in_a_row or is_successor) and kind in self.known_good and actor.has_room:
            self._send(actor, _Call(self.known_good[kind], key=None))

    def _receive(self, actor: _Actor, ref: Any) -> None:
        try:
            answer = ray.get(ref)
        except RayTaskError as error:  # such as a job that its machine cannot unpickle
            self._lose(actor, Failure(f"{type(error.cause).__name__}: {error.cause}", str(error)))
        except RayError as error:
            self._lose(actor, Failure("its worker died", str(error)))
        else:
            if ref == actor.placing:
                self._on_placed(actor, answer)
            elif ref == actor.loading:
                self._on_loaded(actor, answer)
            else:
                self._on_result(actor, ref, answer)

    def _on_placed(self, actor: _Actor, place: Place) -> None:
        actor.placing = None
        actor.place = place
        actor.last_progress = time.monotonic()
        role_health = self.health[actor.role.name]
        if place.machine in role_health.set_aside:
            self._remove(actor)  # it was asked for before the machine was set aside
        elif place in role_health.set_aside:
            actor.is_parked = True
        else:
            actor.loading = actor.handle.start.remote(actor.role.make)

    def _on_loaded(self, actor: _Actor, failure: Failure | None) -> None:
        assert actor.place
        if failure:
            self._lose(actor, failure)
            return
        actor.loading = None
        seconds = time.monotonic() - actor.last_progress
        self.deadlines.met(actor.role.name, seconds)
        self.health[actor.role.name].loaded_on.add(actor.place.machine)
        log.info(f"{actor.role.name} ready on {actor.place}, after {duration(seconds)}")

    def _on_result(self, actor: _Actor, ref: Any, result: Result) -> None:
        assert actor.place
        call = actor.calls[ref]
        if result.failure:
            actor.errors_in_a_row += 1
            actor.proven.clear()
            if result.failure.ends_worker or call.key is None or actor.errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
                self._lose(actor, result.failure)
            else:
                del actor.calls[ref]
                actor.last_progress = time.monotonic()
                self.incidents.failed(actor.role.name, actor.place, _doing([call]), result.failure)
                self._job_failed(actor, call, result.failure, is_explained=False)
            return

        del actor.calls[ref]
        kind: type = type(call.job)
        seconds = time.monotonic() - actor.last_progress
        actor.last_progress = time.monotonic()
        if call.key is not None:
            self._results.append(result)
        if result.damaged:
            if call.key is None:
                self.known_good.pop(kind, None)
            return
        role_health = self.health[actor.role.name]
        role_health.worked(actor.place)
        self.deadlines.met(kind, seconds)
        actor.errors_in_a_row = 0
        actor.proven.add(kind)
        if call.key is not None:
            self.trust(call.job)
            role_health.given_up_in_a_row = 0
            history = role_health.jobs.pop(call.key, None)
            for place, cause in history.unexplained.items() if history else ():
                self._strike_if_others_remain(actor.role, place, cause)

    def _enforce_deadline(self, actor: _Actor) -> None:
        silence = time.monotonic() - actor.last_progress
        name = actor.role.name
        if actor.loading and actor.place and silence > (allowed := self.deadlines.for_load(name, actor.place)):
            self.deadlines.missed((name, actor.place))
            may_be_downloading = allowed < FIRST_SECONDS and actor.place.machine not in self.health[name].loaded_on
            failure = Failure(f"its worker did not load in {duration(allowed)}")
            self._lose(actor, failure, may_be_blamed=not may_be_downloading)
        kinds: set[type] = {type(call.job) for call in actor.calls.values()}
        if kinds and silence > (allowed := max(map(self.deadlines.for_job, kinds))):
            for kind in kinds:
                self.deadlines.missed(kind)
            self._lose(actor, Failure(f"its worker did not answer in {duration(allowed)}"))

    def _remove(self, actor: _Actor) -> None:
        ray.kill(actor.handle)
        self.actors.remove(actor)
        self.last_resized = 0.0
        if actor.place:
            self.last_placed[actor.role.name] = time.monotonic()

    def _lose(self, actor: _Actor, failure: Failure, may_be_blamed: bool = True) -> None:
        """End a worker. Its jobs go back to the queue, and another worker takes its place."""
        self._remove(actor)
        calls = list(actor.calls.values())
        self.incidents.failed(actor.role.name, actor.place, _doing(calls), failure)
        if actor.place is None:
            return
        # With no job that is known to work, nothing could ever clear the place.
        is_places_fault = not calls or any(call.key is None or type(call.job) not in self.known_good for call in calls)
        self.health[actor.role.name].suspected.add(actor.place)
        for call in calls:
            self._job_failed(actor, call, failure, is_explained=is_places_fault)
        if is_places_fault and may_be_blamed:
            self._strike(actor.role, actor.place, failure)

    def _job_failed(self, actor: _Actor, call: _Call, failure: Failure, is_explained: bool) -> None:
        if call.key is None:
            return
        assert actor.place
        role_health = self.health[actor.role.name]
        history = role_health.jobs[call.key]
        history.places.append(actor.place)
        history.charges += call.is_trial
        # A place has one open question at a time, since the two jobs of a lost worker are one piece of evidence.
        if not is_explained and not any(actor.place in other.unexplained for other in role_health.jobs.values()):
            history.unexplained[actor.place] = failure.cause
        is_final = history.charges >= health.MAX_CHARGES
        self._results.append(Result(call.key, failure=failure, is_final=is_final))
        if is_final:
            del role_health.jobs[call.key]
            role_health.given_up_in_a_row += 1
            if role_health.given_up_in_a_row >= health.MAX_JOBS_GIVEN_UP_IN_A_ROW:
                raise self._halt(f"{role_health.given_up_in_a_row} jobs in a row failed on every try", failure)

    def _strike_if_others_remain(self, role: ActorSpec, place: Place, cause: str) -> None:
        """A place that fails only now and then is better than none, so the last one is not struck for that."""
        if any(actor.place not in (None, place) for actor in self._workers(role)):
            self._strike(role, place, Failure(cause))

    def _strike(self, role: ActorSpec, place: Place, failure: Failure) -> None:
        role_health = self.health[role.name]
        if role_health.is_set_aside(place) or not role_health.strike(place):
            return
        there = [actor for actor in self._workers(role) if actor.place == place]
        if place.gpu is None and there:  # the machine's other workers may be fine, as when memory is short
            role_health.fewer_workers += 1
            log.warning(f"going on with one {role.name} fewer, since they keep failing on {place}: {failure.cause}")
            return

        role_health.set_aside.add(place)
        role_health.set_aside_in_a_row += 1
        self.incidents.set_aside(place, f"its {role.name}s keep failing: {failure.cause}")
        for actor in there:
            self._remove(actor)
            self._results += [Result(call.key, failure=failure) for call in actor.calls.values() if call.key]
        capacity = self._capacity(role)
        has_unfailed_worker = any(a.place and a.place not in role_health.suspected for a in self._workers(role))
        is_everywhere = role_health.set_aside_in_a_row >= health.MAX_SET_ASIDE_IN_A_ROW and not has_unfailed_worker
        if is_everywhere or not (capacity.gpus if role.gpus else capacity.cpus or has_unfailed_worker):
            raise self._halt(f"no {role.name} works", failure)

    def _halt(self, why: str, failure: Failure) -> Exception:
        kind = InputError if failure.is_bad_input else WorkError
        return kind(
            f"halted, because {why}: {failure.cause.strip()}\n"
            f"  the tracebacks are in {self.incidents.errors.location}; the same command resumes"
        )

    def _capacity(self, role: ActorSpec) -> Capacity:
        set_aside = self.health[role.name].set_aside
        usable = [machine for machine in machines() if machine.place not in set_aside]
        nodes = {machine.place.node for machine in usable}
        gpus = sum(machine.gpus for machine in usable) - sum(place.node in nodes for place in set_aside)
        placed = Counter(actor.role.name for actor in self.actors if actor.place and not actor.is_parked)
        return Capacity(gpus, sum(machine.cpus for machine in usable), placed)

    def _resize(self) -> None:
        """Match the cluster as it is now, so that machines that join are used."""
        self.last_resized = now = time.monotonic()
        for role in (role for role in self.roles if role.name in self.last_placed):
            role_health = self.health[role.name]
            workers = self._workers(role)
            wanted = max(1, role.wanted(self._capacity(role)) - role_health.fewer_workers)
            for _ in range(wanted - len(workers)):
                self._request_actor(role)
            if any(actor.place for actor in workers):
                self.last_placed[role.name] = now
            elif now - self.last_placed[role.name] > PLACEMENT_TIMEOUT_SECONDS:
                raise WorkError(
                    f"the cluster has had no free {'GPU' if role.gpus else 'CPU'} for a {role.name} in "
                    f"{duration(PLACEMENT_TIMEOUT_SECONDS)}\n"
                    "  see `ray status`; the same command resumes once there is one"
                )

    def _request_actor(self, role: ActorSpec) -> None:
        actor_class: Any = ray.remote(WorkerActor)
        handle = actor_class.options(
            num_gpus=role.gpus,
            num_cpus=role.cpus,
            memory=role.memory_bytes or None,
            max_concurrency=JOBS_PER_ACTOR,
            label_selector=avoiding(place.node for place in self.health[role.name].set_aside if place.gpu is None),
        ).remote()
        self.actors.append(_Actor(role, handle, handle.place.remote()))


def _doing(calls: list[_Call]) -> str:
    jobs = [f"{type(call.job).__name__} {call.job.slot}" + ("" if call.key else ", as a test") for call in calls]
    return f"doing {' and '.join(jobs)}" if jobs else "starting"
