"""Ray's actors in this process and on a simulated clock, so that the real pool can be tested in a second."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

from ray.exceptions import RayError

from dreamreel.cluster import pool
from dreamreel.cluster.places import Machine, Place
from dreamreel.run import driver, relabel

MAX_IDLE_STEP_SECONDS = 30


class Died(BaseException):
    """Raised by a worker, this stands for the death of its process."""


class Hangs(BaseException):
    """Raised by a worker, this stands for never answering again."""


@dataclass(eq=False)
class Call:
    actor: "Actor"
    function: object
    due: float
    answer: object = None


@dataclass(eq=False)
class Actor:
    cluster: "SimulatedRay"
    real: object
    options: dict
    where: Place | None = None
    busy_until: float = 0

    def __getattr__(self, method):
        return SimpleNamespace(remote=lambda *arguments: self.cluster.call(self, method, arguments))


class SimulatedRay:
    def __init__(self, monkeypatch, gpus=(0,), cpus=1, seconds=lambda job: 1):
        """One machine for each number of GPUs. `seconds` gives a job's duration, or for None that of a load."""
        self.machines = [Machine(Place(f"id-{n}", f"host-{n}"), count, cpus) for n, count in enumerate(gpus)]
        self.seconds, self.now, self.actors, self.jobs, self.current = seconds, 0.0, [], [], None
        monkeypatch.setattr(pool, "ray", self)
        monkeypatch.setattr(pool, "machines", lambda: self.machines)
        monkeypatch.setattr(pool, "time", SimpleNamespace(monotonic=lambda: self.now + 1000))
        for module in driver, relabel:
            monkeypatch.setattr(module, "connected", nullcontext)

    def remote(self, actor_class):
        def create(options):
            self.actors.append(Actor(self, actor_class(), options))
            self.actors[-1].real.device = "cpu"
            return self.actors[-1]

        return SimpleNamespace(options=lambda **options: SimpleNamespace(remote=lambda: create(options)))

    def call(self, actor, method, arguments):
        if method == "place":
            return Call(actor, lambda: actor.where, math.inf)
        job = arguments[0] if method == "run_job" else None
        actor.busy_until = max(self.now, actor.busy_until) + self.seconds(job)

        def function():
            self.jobs += [job] if job else []
            return getattr(actor.real, method)(*arguments)

        return Call(actor, function, actor.busy_until)

    def _place(self, actor):
        """As Ray does, on the fullest GPU that has room."""
        avoided = (actor.options["label_selector"] or {}).get("ray.io/node-id", "")
        machines = [machine for machine in self.machines if machine.place.node not in avoided]
        resource = "num_gpus" if actor.options["num_gpus"] else "num_cpus"
        if resource == "num_gpus":
            room = {Place(m.place.node, m.place.host, str(gpu)): 1.0 for m in machines for gpu in range(m.gpus)}
        else:
            room = {machine.place: machine.cpus for machine in machines}
        for other in self.actors:
            if other.where in room:
                room[other.where] -= other.options[resource]
        fitting = [place for place in room if room[place] >= actor.options[resource] - 1e-9]
        actor.where = min(fitting, key=room.get, default=None)

    def wait(self, calls, timeout):
        for call in calls:
            if call.actor.where is None:
                self._place(call.actor)
                call.due = self.now if call.actor.where else math.inf
        call = min(calls, key=lambda call: call.due, default=None)
        if call is None or call.due > self.now + MAX_IDLE_STEP_SECONDS:
            self.now += MAX_IDLE_STEP_SECONDS if call else timeout
            return [], calls
        self.now, self.current = max(self.now, call.due), call.actor
        try:
            call.answer = call.function()
        except Died:
            call.answer = RayError("the actor died")
        except Hangs:
            call.actor.busy_until = math.inf
            for other in calls:
                other.due = math.inf if other.actor is call.actor else other.due
            return [], calls
        return [call], []

    def get(self, call):
        if isinstance(call.answer, RayError):
            raise call.answer
        return call.answer

    def kill(self, actor):
        self.actors.remove(actor)
