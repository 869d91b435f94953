"""What went wrong with workers, kept in the run's store so that it outlives the job's own log."""

import time
import uuid
from collections.abc import Mapping

from dreamreel.cluster.actor import Failure
from dreamreel.cluster.places import Place
from reelkit.progress import log
from reelkit.storage.store import Store

MAX_KEPT_ERRORS = 1000  # by one command


class Incidents:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.errors = store.child("logs/errors")
        self.places = store.child("logs/set-aside")
        self._kept = 0

    def failed(self, worker: str, place: Place | None, doing: str, failure: Failure) -> None:
        what = f"the {worker} on {place or 'the cluster'} failed while {doing}"
        self._kept += 1
        if self._kept > MAX_KEPT_ERRORS:
            return
        key = _new_key()
        self.errors.write(key, f"{what}\n{failure.cause}\n\n{failure.traceback}".encode())
        log.warning(f"{what}: {failure.cause.strip()}\n  see {self.errors.where(key)}")

    def set_aside(self, place: Place, cause: str) -> None:
        log.warning(f"{place} is set aside: {cause}")
        self.places.write(_new_key(), f"{place}: {cause}".encode())

    def set_aside_places(self) -> list[str]:
        """Each GPU or machine that the latest command set aside, with the first line of its cause."""
        texts = ((self.places.get(key) or b"").decode() for key in self.places.sizes())
        return [text.partition("\n")[0] for text in texts]

    def begin_with(self, problems: Mapping[Place, str]) -> None:
        """Set aside only the places that failed their checks. A new command gives every other one another chance."""
        for key in self.places.sizes():
            self.places.delete(key)
        for place, problem in problems.items():
            self.set_aside(place, problem)


def _new_key() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex[:8]}.txt"
