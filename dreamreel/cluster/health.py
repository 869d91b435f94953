"""Whose fault a failure is: the job's, or that of the GPU or machine on which it ran.

A failure alone does not say, so each side is blamed only on evidence:

- A place gets a strike when a worker cannot start there, when a job that has worked before fails there, or when a
  job that failed there then works. A place with too many strikes is set aside.
- A job is charged only when it fails alone, on a worker that has just done a job of the same kind well.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from dreamreel.cluster.places import Place

MAX_STRIKES = 3
SUCCESSES_TO_FORGIVE = 20  # at a place, after which its strikes are forgotten
FAILURES_BEFORE_TRIAL = 2  # a job's first retry is an ordinary one, which keeps the other workers busy
MAX_CHARGES = 2
MAX_JOBS_GIVEN_UP_IN_A_ROW = 12
MAX_SET_ASIDE_IN_A_ROW = 10  # more than one machine's GPUs


@dataclass
class JobHistory:
    """The failures of one job that has not worked yet."""

    places: list[Place] = field(default_factory=list)
    unexplained: dict[Place, str] = field(default_factory=dict)  # the cause, where nobody has been blamed yet
    charges: int = 0

    @property
    def is_on_trial(self) -> bool:
        return len(self.places) >= FAILURES_BEFORE_TRIAL


@dataclass
class SpecHealth:
    """How the workers of one kind have fared at each place."""

    strikes: Counter[Place] = field(default_factory=Counter)
    successes: Counter[Place] = field(default_factory=Counter)  # since the place's last failure
    suspected: set[Place] = field(default_factory=set)  # a worker was lost there, and no job has worked there since
    set_aside: set[Place] = field(default_factory=set)
    loaded_on: set[Place] = field(default_factory=set)  # machines, which therefore have the weights
    jobs: defaultdict[str, JobHistory] = field(default_factory=lambda: defaultdict(JobHistory))
    fewer_workers: int = 0
    given_up_in_a_row: int = 0
    set_aside_in_a_row: int = 0

    def worked(self, place: Place) -> None:
        self.suspected.discard(place)
        self.set_aside_in_a_row = 0
        self.successes[place] += 1
        if self.successes[place] >= SUCCESSES_TO_FORGIVE:
            del self.strikes[place]

    def strike(self, place: Place) -> bool:
        """Return whether the place has now failed too often."""
        del self.successes[place]
        self.strikes[place] += 1
        return self.strikes[place] >= MAX_STRIKES

    def is_set_aside(self, place: Place) -> bool:
        return not self.set_aside.isdisjoint([place, place.machine])
