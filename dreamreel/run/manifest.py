"""What a run was last asked for, kept as `run.json`. With the records, it is all that `status` and `report` need."""

from dataclasses import dataclass, field
from functools import cached_property

from dreamreel.config import RunConfig
from dreamreel.run.entries import Entry
from reelkit.errors import InputError
from reelkit.gates import GateRule
from reelkit.hashing import digest
from reelkit.migrations import upgrade_manifest
from reelkit.schema import Schema
from reelkit.serialization import InvalidJsonError, load_versioned
from reelkit.storage.store import Store

MANIFEST = "run.json"


@dataclass(frozen=True, kw_only=True)
class RunManifest:
    format: int = 2
    key: str  # equal for manifests that have the same result
    config: RunConfig
    dataset: str  # where the real episodes were
    schema: Schema | None = None  # of the real dataset; None where an earlier release did not keep it
    model: str  # fingerprints
    idm: str
    rollouts: str  # the folder of the chunks' records, named by all that a chunk depends on
    labels: str  # the folder of the labels' records, named by that and the IDM
    measured_by: str  # a chunk whose record has another value is measured again
    prompt_check: str | None  # the id of the job that shows the prompts to the guardrail, if there is one
    extra_gates: dict[str, GateRule] = field(default_factory=dict)  # the user's own, by name
    simulator: str | None = None  # its fingerprint, if one verifies the rollouts
    rejects_unfinished: bool
    fps: float
    steps_per_frame: float
    entries: list[Entry]
    calibration_episodes: dict[int, int]  # the real episodes that set the gates' thresholds, and each one's start frame
    shortest: dict[str, int]  # for each task, the frames in its shortest real episode
    longest: dict[str, int]
    versions: dict[str, str]  # of the packages, for whoever has to reproduce the run

    @cached_property
    def shortest_of_all(self) -> int:
        return min(self.shortest.values())

    @cached_property
    def longest_of_all(self) -> int:
        return max(self.longest.values(), default=0)

    @property
    def summary_key(self) -> str:
        return f"summaries/{self.key}.json"

    @property
    def audit_key(self) -> str:
        return f"audits/{self.key}.json"

    @property
    def references_key(self) -> str:
        return f"{self.rollouts}/references-{self.measured_by}.npz"

    @property
    def failures_folder(self) -> str:
        return f"{self.labels}/failures"

    def failure_key(self, entry: Entry) -> str:
        return f"{self.failures_folder}/{entry.id}.txt"

    def start_key(self, entry: Entry) -> str:
        return f"{self.rollouts}/starts/{entry.id}.npz"

    def real_key(self, episode: int) -> str:
        return f"{self.rollouts}/real/{episode}.npz"

    @property
    def scenes_folder(self) -> str:
        return f"{self.rollouts}/scenes"

    def scene_key(self, scene_id: str) -> str:
        return f"{self.scenes_folder}/{scene_id}.npz"

    def label_job_id(self, name: str, videos: tuple[str, ...], frames: int) -> str:
        return f"{self.labels}/{name}-{digest(videos, frames)}"


class DamagedManifestError(InputError):
    """`run.json` cannot be read. Nothing else in the run depends on it."""


def manifest_key(config: RunConfig, entries: list[Entry], *hashed: object) -> str:
    """Return a hash of the settings that decide a run's result, of its entries, and of `hashed`."""
    rules = config.chunks, config.stop, config.gates, config.tolerance, config.spare_chunks, config.force, config.waive
    exported = [(entry.id, entry.input_video, entry.user_keys) for entry in entries]
    scenes = [(entry.scene_id, entry.unusable) for entry in entries if entry.scene_id]
    return digest(rules, exported, scenes, *hashed)


def read_manifest(store: Store) -> RunManifest:
    """Raises InputError if the store holds no run."""
    data = store.get(MANIFEST)
    where = store.where(MANIFEST)
    if data is None:
        raise InputError(f"there is no run at {store.location}: it has no {MANIFEST}")
    try:
        return load_versioned(RunManifest, data, where, upgrade_manifest)
    except InvalidJsonError:
        raise DamagedManifestError(f"{where} is damaged\n  run the run's own command again: it loses no work") from None
