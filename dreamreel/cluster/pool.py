"""Ray actors, kept alive and kept busy. One worker's trouble costs one worker: health.py says who is to blame."""

import time
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from dreamreel.cluster import health
from dreamreel.cluster.actor import ActorSpec, Capacity, Failure, Job, Result, WorkerActor
from dreamreel.cluster.connect import avoiding, machines
from dreamreel.cluster.deadlines import FIRST_SECONDS, Deadlines
from dreamreel.cluster.health import SpecHealth
from dreamreel.cluster.incidents import Incidents
from dreamreel.cluster.places import Place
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
    is_trial: bool = False  # the job runs alone on a worker that has just done such a job well, so a failure is its own


@dataclass(eq=False)
class _Actor:
    spec: ActorSpec
    handle: Any
    placing: Any  # Ray's reference, until the cluster has found room
    loading: Any = None
    place: Place | None = None
    is_parked: bool = False  # it only holds a GPU that is set aside, so that Ray gives no other actor that one
    calls: dict[Any, _Call] = field(default_factory=dict)  # by Ray's reference
    last_progress: float = 0.0  # when it last ended a job, or got work while idle
    succeeded_at: set[type] = field(default_factory=set)  # the kinds of job that it has done since its last error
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
        self.specs: list[ActorSpec] = []
        self.health: dict[str, SpecHealth] = {}
        self.actors: list[_Actor] = []
        self.known_good: dict[type, Job] = {}  # for each kind, a job that has worked
        self.last_placed: dict[
            str, float
        ] = {}  # for each kind of worker that has work: when it last had an actor placed
        self.last_resized = 0.0
        self._results: list[Result] = []

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        for actor in self.actors:
            ray.kill(actor.handle)

    @property
    def job_slots(self) -> int:
        """How many jobs the workers can hold at once."""
        return JOBS_PER_ACTOR * sum(not actor.is_parked for actor in self.actors)

    def add(self, specs: Iterable[ActorSpec]) -> None:
        """Add kinds of worker. Each kind starts when it is first offered a job."""
        for spec in specs:
            self.specs.append(spec)
            self.health[spec.name] = SpecHealth(set_aside=set(self.unusable))

    def warm_up(self, *kinds: type) -> None:
        """Start the workers for these jobs now, so that their models load side by side."""
        for spec in self._specs_for(kinds):
            if spec.name not in self.last_placed:
                self.last_placed[spec.name] = time.monotonic()
                self._resize()

    def release(self, *kinds: type) -> None:
        """End the workers for these jobs, when none is running. They start again if they are offered one."""
        for spec in self._specs_for(kinds):
            for actor in [actor for actor in self.actors if actor.spec is spec]:
                self._remove(actor)
            self.last_placed.pop(spec.name, None)

    def trust(self, job: Job) -> None:
        """Name a job that has worked before, with which a worker can be tested."""
        self.known_good[type(job)] = job

    def try_submit(self, job: Job, key: str) -> bool:
        """Give a job to a worker, and return whether one could take it now. `key` names it in its result."""
        kind = type(job)
        self.warm_up(kind)
        (spec,) = self._specs_for([kind])
        history = self.health[spec.name].jobs.get(key)
        is_trial = bool(history and history.is_on_trial and kind in self.known_good)
        ready = [actor for actor in self._workers(spec) if actor.is_ready]
        for actor in ready:
            self._test_if_in_doubt(actor, kind)
        elsewhere = [actor for actor in ready if not history or actor.place not in history.places]
        free = [actor for actor in elsewhere or ready if actor.has_room and not (is_trial and actor.calls)]
        if not free:
            return False
        actor = min(free, key=lambda actor: (len(actor.calls), kind not in actor.succeeded_at))
        if is_trial and kind not in actor.succeeded_at:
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

    def _specs_for(self, kinds: Collection[type]) -> list[ActorSpec]:
        return [spec for spec in self.specs if not set(kinds).isdisjoint(spec.job_types)]

    def _workers(self, spec: ActorSpec) -> list[_Actor]:
        return [actor for actor in self.actors if actor.spec is spec and not actor.is_parked]

    def _send(self, actor: _Actor, call: _Call) -> None:
        if not actor.calls:
            actor.last_progress = time.monotonic()
        actor.calls[actor.handle.run_job.remote(call.job, call.key)] = call

    def _test_if_in_doubt(self, actor: _Actor, kind: type) -> None:
        """After an error, or in the place of a lost worker, a worker does a known job before any other."""
        is_successor = not actor.succeeded_at and actor.place in self.health[actor.spec.name].suspected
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
        spec_health = self.health[actor.spec.name]
        if place.machine in spec_health.set_aside:
            self._remove(actor)  # it was asked for before the machine was set aside
        elif place in spec_health.set_aside:
            actor.is_parked = True
        else:
            actor.loading = actor.handle.start.remote(actor.spec.make)

    def _on_loaded(self, actor: _Actor, failure: Failure | None) -> None:
        assert actor.place
        if failure:
            self._lose(actor, failure)
            return
        actor.loading = None
        seconds = time.monotonic() - actor.last_progress
        self.deadlines.met(actor.spec.name, seconds)
        self.health[actor.spec.name].loaded_on.add(actor.place.machine)
        log.info(f"{actor.spec.name} ready on {actor.place}, after {duration(seconds)}")

    def _on_result(self, actor: _Actor, ref: Any, result: Result) -> None:
        assert actor.place
        call = actor.calls[ref]
        if result.failure:
            actor.errors_in_a_row += 1
            actor.succeeded_at.clear()
            if result.failure.ends_worker or call.key is None or actor.errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
                self._lose(actor, result.failure)
            else:
                del actor.calls[ref]
                actor.last_progress = time.monotonic()
                self.incidents.failed(actor.spec.name, actor.place, _doing([call]), result.failure)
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
        spec_health = self.health[actor.spec.name]
        spec_health.worked(actor.place)
        self.deadlines.met(kind, seconds)
        actor.errors_in_a_row = 0
        actor.succeeded_at.add(kind)
        if call.key is not None:
            self.trust(call.job)
            spec_health.given_up_in_a_row = 0
            history = spec_health.jobs.pop(call.key, None)
            for place, cause in history.unexplained.items() if history else ():
                self._strike_if_others_remain(actor.spec, place, cause)

    def _enforce_deadline(self, actor: _Actor) -> None:
        silence = time.monotonic() - actor.last_progress
        name = actor.spec.name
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
            self.last_placed[actor.spec.name] = time.monotonic()

    def _lose(self, actor: _Actor, failure: Failure, may_be_blamed: bool = True) -> None:
        """End a worker. Its jobs go back to the queue, and another worker takes its place."""
        self._remove(actor)
        calls = list(actor.calls.values())
        self.incidents.failed(actor.spec.name, actor.place, _doing(calls), failure)
        if actor.place is None:
            return
        # With no job that is known to work, nothing could ever clear the place.
        is_places_fault = not calls or any(call.key is None or type(call.job) not in self.known_good for call in calls)
        self.health[actor.spec.name].suspected.add(actor.place)
        for call in calls:
            self._job_failed(actor, call, failure, is_explained=is_places_fault)
        if is_places_fault and may_be_blamed:
            self._strike(actor.spec, actor.place, failure)

    def _job_failed(self, actor: _Actor, call: _Call, failure: Failure, is_explained: bool) -> None:
        if call.key is None:
            return
        assert actor.place
        spec_health = self.health[actor.spec.name]
        history = spec_health.jobs[call.key]
        history.places.append(actor.place)
        history.charges += call.is_trial
        # A place has one open question at a time, since the two jobs of a lost worker are one piece of evidence.
        if not is_explained and not any(actor.place in other.unexplained for other in spec_health.jobs.values()):
            history.unexplained[actor.place] = failure.cause
        is_final = history.charges >= health.MAX_CHARGES
        self._results.append(Result(call.key, failure=failure, is_final=is_final))
        if is_final:
            del spec_health.jobs[call.key]
            spec_health.given_up_in_a_row += 1
            if spec_health.given_up_in_a_row >= health.MAX_JOBS_GIVEN_UP_IN_A_ROW:
                raise self._halt(f"{spec_health.given_up_in_a_row} jobs in a row failed on every try", failure)

    def _strike_if_others_remain(self, spec: ActorSpec, place: Place, cause: str) -> None:
        """A place that fails only now and then is better than none, so the last one is not struck for that."""
        if any(actor.place not in (None, place) for actor in self._workers(spec)):
            self._strike(spec, place, Failure(cause))

    def _strike(self, spec: ActorSpec, place: Place, failure: Failure) -> None:
        spec_health = self.health[spec.name]
        if spec_health.is_set_aside(place) or not spec_health.strike(place):
            return
        there = [actor for actor in self._workers(spec) if actor.place == place]
        if place.gpu is None and there:  # the machine's other workers may be fine, as when memory is short
            spec_health.fewer_workers += 1
            log.warning(f"going on with one {spec.name} fewer, since they keep failing on {place}: {failure.cause}")
            return

        spec_health.set_aside.add(place)
        spec_health.set_aside_in_a_row += 1
        self.incidents.set_aside(place, f"its {spec.name}s keep failing: {failure.cause}")
        for actor in there:
            self._remove(actor)
            self._results += [Result(call.key, failure=failure) for call in actor.calls.values() if call.key]
        capacity = self._capacity(spec)
        has_unfailed_worker = any(a.place and a.place not in spec_health.suspected for a in self._workers(spec))
        is_everywhere = spec_health.set_aside_in_a_row >= health.MAX_SET_ASIDE_IN_A_ROW and not has_unfailed_worker
        if is_everywhere or not (capacity.gpus if spec.gpus else capacity.cpus or has_unfailed_worker):
            raise self._halt(f"no {spec.name} works", failure)

    def _halt(self, why: str, failure: Failure) -> Exception:
        kind = InputError if failure.is_bad_input else WorkError
        return kind(
            f"halted, because {why}: {failure.cause.strip()}\n"
            f"  the tracebacks are in {self.incidents.errors.location}; the same command resumes"
        )

    def _capacity(self, spec: ActorSpec) -> Capacity:
        set_aside = self.health[spec.name].set_aside
        usable = [machine for machine in machines() if machine.place not in set_aside]
        nodes = {machine.place.node for machine in usable}
        gpus = sum(machine.gpus for machine in usable) - sum(place.node in nodes for place in set_aside)
        placed = Counter(actor.spec.name for actor in self.actors if actor.place and not actor.is_parked)
        return Capacity(gpus, sum(machine.cpus for machine in usable), placed)

    def _resize(self) -> None:
        """Match the cluster as it is now, so that machines that join are used."""
        self.last_resized = now = time.monotonic()
        for spec in (spec for spec in self.specs if spec.name in self.last_placed):
            spec_health = self.health[spec.name]
            workers = self._workers(spec)
            wanted = max(1, spec.num_replicas(self._capacity(spec)) - spec_health.fewer_workers)
            for _ in range(wanted - len(workers)):
                self._request_actor(spec)
            if any(actor.place for actor in workers):
                self.last_placed[spec.name] = now
            elif now - self.last_placed[spec.name] > PLACEMENT_TIMEOUT_SECONDS:
                raise WorkError(
                    f"the cluster has had no free {'GPU' if spec.gpus else 'CPU'} for a {spec.name} in "
                    f"{duration(PLACEMENT_TIMEOUT_SECONDS)}\n"
                    "  see `ray status`; the same command resumes once there is one"
                )

    def _request_actor(self, spec: ActorSpec) -> None:
        actor_class: Any = ray.remote(WorkerActor)
        handle = actor_class.options(
            num_gpus=spec.gpus,
            num_cpus=spec.cpus,
            memory=spec.memory_bytes or None,
            max_concurrency=JOBS_PER_ACTOR,
            label_selector=avoiding(place.node for place in self.health[spec.name].set_aside if place.gpu is None),
        ).remote()
        self.actors.append(_Actor(spec, handle, handle.place.remote()))


def _doing(calls: list[_Call]) -> str:
    jobs = [f"{type(call.job).__name__} {call.key or 'as a test'}" for call in calls]
    return f"doing {' and '.join(jobs)}" if jobs else "starting"
