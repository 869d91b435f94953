"""How long a worker may be silent, for each kind of job and for loading its model."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

FIRST_SECONDS = 3600.0  # for work of which none has been timed yet, and for a load, which may download weights
MIN_SECONDS = 900.0  # longer than a store may be away
TIMES_SLOWEST = 5
TIMES_SLOWEST_LOAD = 3


@dataclass
class Deadlines:
    setting: float | None  # the user's `deadline`
    slowest: dict[Hashable, float] = field(default_factory=dict)  # seconds, for each kind of job or worker's load
    timeouts: Counter[Hashable] = field(default_factory=Counter)

    def for_job(self, kind: type) -> float:
        if self.setting:
            return self.setting
        if kind in self.slowest:
            return max(MIN_SECONDS, TIMES_SLOWEST * self.slowest[kind])
        return FIRST_SECONDS * 2.0 ** self.timeouts[kind]  # it may just be slow, as Cosmos is on a CPU

    def for_load(self, spec: str, place: Hashable) -> float:
        """Doubles each time that it is missed at one place, so that a slow download ends in time at last."""
        least = max(self.setting or FIRST_SECONDS, TIMES_SLOWEST_LOAD * self.slowest.get(spec, 0))
        return least * 2.0 ** self.timeouts[spec, place]

    def met(self, kind: Hashable, seconds: float) -> None:
        self.slowest[kind] = max(seconds, self.slowest.get(kind, 0))

    def missed(self, kind: Hashable) -> None:
        self.timeouts[kind] += 1
