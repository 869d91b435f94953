"""Publishing a dataset on the Hugging Face Hub, without ever replacing what someone else put there."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

from dreamreel.curate.carry import log_unpublished
from dreamreel.curate.readable import require_readable
from dreamreel.curate.readme import credits, write_readme
from dreamreel.curate.receipt import RECEIPT, Receipt, real_episode_digests
from dreamreel.curate.redact import redact
from dreamreel.curate.selection import require_matching_origins, why_not_real
from dreamreel.curate.verdict import judge_again, require_checks
from dreamreel.locations import find_dataset
from reelkit.errors import InputError, WorkError
from reelkit.hashing import digest
from reelkit.lerobot.labels import require_labels
from reelkit.lerobot.layout import HEARTBEAT, INFO, PROVENANCE, UNFINISHED, Provenance
from reelkit.lerobot.metadata import VERSIONS, read_provenance
from reelkit.lerobot.parquet_images import ParquetImages
from reelkit.lerobot.reader import Dataset, open_dataset
from reelkit.migrations import is_unedited_readme_of_format_1
from reelkit.progress import log, track
from reelkit.serialization import load_versioned, to_json

README = "README.md"
MAX_FILES_PER_COMMIT = 90  # the Hub advises fewer than 100
_NOT_DATA = {".gitattributes", README, RECEIPT}

Operation = CommitOperationAdd | CommitOperationDelete


def push(
    dataset: str | Path, repo_id: str, force: bool = False, public: bool = False, waive: Sequence[str] = ()
) -> str:
    """Upload a dataset and return its address. `force` pushes data that failed its audit, and never overwrites.

    The checks named in `waive` may have failed in the stored audit. The published audit and README say so.
    """
    waived = require_checks(waive)
    opened = find_dataset(dataset)
    require_matching_origins(opened)
    if opened.audit:
        opened = replace(opened, audit=judge_again(opened.audit, waived, opened.location, force))
    if not force:
        _require_labels(opened)
    require_readable(opened)
    _require_embedded_images(opened)
    if repo_id.count("/") != 1:
        raise InputError(f"{repo_id} is not of the form owner/name")
    try:
        repository = _Repository(repo_id, public)
        _upload(opened, repository)
        repository.tag(opened.version)
    except errors.HFValidationError as error:
        raise InputError(str(error)) from None
    except errors.HfHubHTTPError as error:
        if error.response.status_code in (401, 403):
            raise InputError(
                f"the Hub does not let you write to {repo_id}\n  run `hf auth login`, or set HF_TOKEN"
            ) from None
        raise WorkError(f"the Hub answered {error.response.status_code}\n  the same command tries again") from None
    except (OSError, httpx.HTTPError) as error:
        raise WorkError(f"cannot reach the Hub ({type(error).__name__})\n  the same command tries again") from None
    return repository.address


class _Repository:
    """A dataset repository, made if it is new. A commit fails if anyone else has committed since the last."""

    def __init__(self, repo_id: str, public: bool) -> None:
        self.id = repo_id
        self.api = HfApi()
        self.address = str(self.api.create_repo(repo_id, repo_type="dataset", private=not public, exist_ok=True))
        info = self.api.repo_info(repo_id, repo_type="dataset")
        if not info.private and not public:
            raise InputError(f"{repo_id} exists and is public\n  add --public if that is meant")
        if info.private and public:
            raise InputError(
                f"{repo_id} exists and is private, and making it public would publish its history too\n"
                f"  nothing was changed: push to a new name, or first make it public at {self.address}/settings"
            )
        self.head = info.sha
        listed = self.api.list_repo_tree(repo_id, recursive=True, repo_type="dataset", revision=self.head)
        self.files = {file.path: file.size for file in listed if isinstance(file, RepoFile)}  # before this push

    def read(self, path: str) -> bytes:
        return Path(str(self.api.hf_hub_download(self.id, path, repo_type="dataset", revision=self.head))).read_bytes()

    def commit(self, operations: list[Operation], message: str) -> None:
        self.head = self.api.create_commit(
            self.id, operations, commit_message=message, repo_type="dataset", parent_commit=self.head
        ).oid

    def tag(self, version: str) -> None:
        """Point the version's tag, which lerobot reads, at the head. Other versions' tags would serve old data."""
        for tag in self.api.list_repo_refs(self.id, repo_type="dataset").tags:
            if tag.name in VERSIONS:
                self.api.delete_tag(self.id, tag=tag.name, repo_type="dataset")
                if tag.name != version:
                    log.info(f"removed the tag {tag.name} of {self.id}, which now holds a {version} dataset")
        self.api.create_tag(self.id, tag=version, revision=self.head, repo_type="dataset")


def _require_embedded_images(dataset: Dataset) -> None:
    """Refuse images that lie beside the rows. Their paths would lead nowhere on another machine."""
    for episode in dataset.episodes:
        for video in (*episode.videos.values(), *episode.depth.values()):
            if isinstance(video, ParquetImages) and video.has_outside_files():
                raise InputError(
                    f"{video.where} holds the paths of its images, which lerobot cannot load from the Hub\n"
                    f"  push a copy that holds the images: dreamreel convert {shlex.quote(dataset.location)} --out NEW"
                )


def _require_labels(dataset: Dataset) -> None:
    try:
        require_labels(dataset, needs_state=True)
    except InputError as error:
        raise WorkError(f"{error}\n  or, to push it all the same, add --force") from None


def _upload(dataset: Dataset, repository: _Repository) -> None:
    earlier = _earlier_receipt(repository)
    real_episodes = real_episode_digests(dataset)
    if lost := set(earlier.real_episodes or ()).difference(real_episodes):
        raise InputError(
            f"{repository.id} holds {len(lost)} episodes of a real dataset, which cannot be made again, and "
            f"{dataset.location} lacks them or has other video for them\n  nothing was changed: push to a new name"
        )
    files = _public_files(dataset)
    log_unpublished(dataset, files)
    sizes = {key: len(source) if isinstance(source, bytes) else dataset.files[key] for key, source in files.items()}
    readme = _new_readme(dataset, repository, earlier)
    receipt = Receipt(
        dataset=dataset.fingerprint,
        synthetic=any(episode.origin.synthetic or episode.origin.idm for episode in dataset.episodes),
        files=sizes,
        real_episodes=real_episodes,
        readme=digest(readme) if readme else earlier.readme,
    )

    commits = _plan_commits(repository, files, readme, receipt, earlier)
    for number, commit in enumerate(track(commits, "pushing"), 1):
        part = f" (part {number} of {len(commits)})" if len(commits) > 1 else ""
        repository.commit(commit, f"Upload {len(dataset.episodes)} episodes{part}")


def _plan_commits(
    repository: _Repository, files: Mapping[str, Path | bytes], readme: bytes | None, receipt: Receipt, earlier: Receipt
) -> list[list[Operation]]:
    """Return the commits that replace the repository's dataset with `files`: one, if they are few enough."""
    present = {path: size for path, size in repository.files.items() if path not in _NOT_DATA}
    changes: list[Operation] = [CommitOperationAdd(key, source) for key, source in files.items() if key != INFO]
    changes += [CommitOperationDelete(path) for path in sorted(present.keys() - files.keys())]
    closing: list[Operation] = [CommitOperationAdd(INFO, files[INFO]), CommitOperationAdd(RECEIPT, to_json(receipt))]
    if readme:
        closing.append(CommitOperationAdd(README, readme))
    if len(changes) + len(closing) <= MAX_FILES_PER_COMMIT:
        return [changes + closing]

    # Until the last commit there is no info.json, so a half-replaced dataset is never read as a whole one.
    unfinished = replace(receipt, files=present, pending=receipt.files, readme=earlier.readme)
    opening: list[Operation] = [CommitOperationAdd(RECEIPT, to_json(unfinished))]
    if INFO in present:
        opening.append(CommitOperationDelete(INFO))
    middle = [changes[start : start + MAX_FILES_PER_COMMIT] for start in range(0, len(changes), MAX_FILES_PER_COMMIT)]
    return [opening, *middle, closing]


def _public_files(dataset: Dataset) -> Mapping[str, Path | bytes]:
    """Return the files to publish, by their paths in the repository."""
    files: dict[str, Path | bytes] = {
        key: dataset.store.path(key)
        for key in dataset.files
        if key.startswith(("data/", "meta/", "videos/", "LICENSE"))
        and not key.startswith((RECEIPT, UNFINISHED, HEARTBEAT, PROVENANCE))  # a backup of PROVENANCE names paths too
        and "/." not in key
    }
    if PROVENANCE in dataset.files:
        provenance = replace(read_provenance(dataset.store, dataset.files), audit=dataset.audit)
        files[PROVENANCE] = to_json(redact(provenance, dataset.location))
    return files


def _earlier_receipt(repository: _Repository) -> Receipt:
    """Return the last push's receipt, provided that a push of ours left every file of the repository as it is."""
    receipt = Receipt(real_episodes=[])
    if RECEIPT in repository.files:
        receipt = load_versioned(Receipt, repository.read(RECEIPT), f"{RECEIPT} in {repository.id}")
    for path, size in repository.files.items():
        if path not in _NOT_DATA and not receipt.covers(path, size):
            raise InputError(
                f"{repository.id} holds data that dreamreel did not push ({path})\n"
                "  nothing was changed: push to a new name"
            )
    if receipt.real_episodes is None:
        return replace(receipt, real_episodes=_unrecorded_real_episodes(repository))
    return receipt


def _unrecorded_real_episodes(repository: _Repository) -> list[str]:
    """Return the digests that a receipt of the first release lacks, from the repository's own data."""
    if PROVENANCE in repository.files:
        provenance = load_versioned(Provenance, repository.read(PROVENANCE), f"{PROVENANCE} in {repository.id}")
        if provenance.origins and all(map(why_not_real, provenance.origins)):
            return []
    log.info(f"downloading {repository.id} once, to learn which real episodes it holds")
    return real_episode_digests(open_dataset(f"hf://{repository.id}@{repository.head}"))


def _new_readme(dataset: Dataset, repository: _Repository, earlier: Receipt) -> bytes | None:
    """Return the README to upload, or None if the repository has one that someone wrote or edited."""
    if README in repository.files:
        present = repository.read(README)
        is_ours = digest(present) == earlier.readme if earlier.readme else is_unedited_readme_of_format_1(present)
        if not is_ours:
            log.info(f"the README of {repository.id} was edited, so it is kept: check that it still describes the data")
            for credit in credits(dataset):
                if credit.rstrip(".").encode() not in present:
                    log.info(f'add "{credit}" to it')
            return None
    return write_readme(dataset).encode()
