"""A pool that does each job in this process, so that the logic of a run can be tested in a second."""

from contextlib import nullcontext

from dreamreel.run import driver, plan, relabel
from dreamreel.run.pool import perform


def without_ray(monkeypatch):
    """Returns the list in which every job that is done gets noted."""
    done = []

    class InlinePool(nullcontext):
        room = 2

        def __init__(self, roles, deadline=None):
            super().__init__(self)
            self.roles, self.workers, self.queue = roles, {}, []

        def warm_up(self):
            pass

        release_gpus = warm_up

        def offer(self, job, key, alone=False):
            self.queue.append((job, key))
            return True

        def collect(self):
            job, key = self.queue.pop(0)
            role = next(role for role in self.roles if isinstance(job, role.takes))
            if role.name not in self.workers:
                self.workers[role.name] = role.make("cpu")
            done.append(job)
            return [perform(self.workers[role.name], job, key, "cpu")]

    for module in driver, relabel, plan:
        for name, value in {"Pool": InlinePool, "connected": nullcontext, "capacity": lambda: (0, 2)}.items():
            if hasattr(module, name):
                monkeypatch.setattr(module, name, value)
    return done
