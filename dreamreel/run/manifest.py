"""What a run was last asked for, kept as `run.json`. Its folders are named by what made their contents."""

from dataclasses import dataclass
from functools import cached_property

from dreamreel.config import RunConfig
from dreamreel.run.entries import Entry
from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.migrations import upgrade_request
from reelkit.schema import Schema
from reelkit.serialization import from_json, parse_as, require_format
from reelkit.storage.store import Store

MANIFEST = "run.json"


@dataclass(frozen=True, kw_only=True)
class RunManifest:
    format: int = 2
    key: str  # names the summary; equal for requests that have the same result
    config: RunConfig
    dataset: str  # where the real episodes were
    schema: Schema | None = None  # theirs; None where an earlier release did not keep it
    model: str
    idm: str
    rollouts: str  # the folder of chunk records
    labels: str
    measured_by: str  # a chunk whose record has another value is measured again
    prompt_check: str | None  # the slot of the guardrail's verdict on the prompts
    rejects_unfinished: bool
    fps: float
    steps_per_frame: float
    entries: list[Entry]
    surveyed: dict[int, int]  # the real episodes from which the gates take their limits, and the frame each starts at
    shortest: dict[str, int]  # for each task, the frames in its shortest real episode
    longest: dict[str, int]
    versions: dict[str, str]

    @property
    def summary(self) -> str:
        return f"summaries/{self.key}.json"

    @property
    def audit_key(self) -> str:
        return f"audits/{self.key}.json"

    @cached_property
    def shortest_of_all(self) -> int:
        return min(self.shortest.values())

    def start_key(self, entry: Entry) -> str:
        return f"{self.rollouts}/starts/{entry.id}.npz"

    def real_key(self, episode: int) -> str:
        return f"{self.rollouts}/real/{episode}.npz"

    @property
    def milestones_key(self) -> str:
        return f"{self.rollouts}/milestones-{self.measured_by}.npz"

    def failure_key(self, entry: Entry) -> str:
        return f"{self.labels}/failures/{entry.id}.txt"


class DamagedManifestError(InputError):
    """`run.json` cannot be read. Nothing else in the run depends on it."""


def request_key(config: RunConfig, entries: list[Entry], *hashed: object) -> str:
    rules = config.chunks, config.stop, config.gates, config.tolerance, config.spare_chunks, config.force, config.waive
    exported = [(entry.id, entry.input_video, entry.user_keys) for entry in entries]
    return digest(rules, exported, *hashed)


def read_manifest(store: Store) -> RunManifest:
    data = store.get(MANIFEST)
    where = store.where(MANIFEST)
    if data is None:
        raise InputError(f"there is no run at {store.location}: it has no {MANIFEST}")
    try:
        plain = from_json(data, where)
    except InputError:
        raise DamagedManifestError(f"{where} is damaged\n  run the run's own command again: it loses no work") from None
    require_format(plain.get("format") if isinstance(plain, dict) else None, RunManifest.format, where)
    return parse_as(RunManifest, upgrade_request(plain), where)
