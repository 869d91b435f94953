"""Publishing a dataset on the Hugging Face Hub, without ever replacing what someone else put there."""

from collections import Counter
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

from dreamreel.locations import find_dataset
from idm.split import require_labels
from reelkit.errors import InputError, WorkError
from reelkit.lerobot.reader import Dataset
from reelkit.plain import from_json, require_format, to_json
from reelkit.text import markdown_table

RECEIPT = "meta/pushed.json"  # what we put in the repository
_NOT_DATA = {".gitattributes", "README.md", RECEIPT}


def push(dataset: str | Path, repo_id: str, force: bool = False, public: bool = False) -> str:
    """Returns the dataset's address. `force` pushes data that failed its audit; nothing forces an overwrite."""
    found = find_dataset(dataset)
    if not force:
        _require_sound(found)
    if repo_id.count("/") != 1:
        raise InputError(f"{repo_id} is not of the form owner/name")
    files = {
        key: size
        for key, size in found.files.items()
        if key.startswith(("data/", "meta/", "videos/", "LICENSE")) and "/." not in key and key != RECEIPT
    }
    synthetic = any(episode.origin.synthetic or episode.origin.idm for episode in found.episodes)
    receipt = {"format": 1, "dataset": found.fingerprint, "synthetic": synthetic, "files": files}
    api, kind = HfApi(), "dataset"
    try:
        address = api.create_repo(repo_id, repo_type=kind, private=not public, exist_ok=True)
        before = api.repo_info(repo_id, repo_type=kind)
        stale = _replaceable(api, repo_id, before.sha, found) - files.keys()
        if not before.private and not public:
            raise InputError(f"{repo_id} exists and is public\n  add --public if that is meant")
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(key, found.store.path(key)) for key in files),
            CommitOperationAdd("README.md", _card(found).encode()),
            CommitOperationAdd(RECEIPT, to_json(receipt)),
            *(CommitOperationDelete(key) for key in sorted(stale)),
        ]
        message = f"Upload {len(found.episodes)} episodes"
        commit = api.create_commit(
            repo_id, operations, commit_message=message, repo_type=kind, parent_commit=before.sha
        )
        # lerobot reads what the version's tag points at, so the tag moves only once everything is there.
        if found.version in [tag.name for tag in api.list_repo_refs(repo_id, repo_type=kind).tags]:
            api.delete_tag(repo_id, tag=found.version, repo_type=kind)
        api.create_tag(repo_id, tag=found.version, revision=commit.oid, repo_type=kind)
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
    return str(address)


def _require_sound(dataset: Dataset) -> None:
    if dataset.audit and not dataset.audit["passed"]:
        failed = "".join(
            f"\n  {f['check']}: {f['detail']}" for f in dataset.audit["findings"] if f["verdict"] == "FAIL"
        )
        raise WorkError(f"{dataset.location} failed its audit:{failed}\n  to push it all the same, add --force")
    try:
        require_labels(dataset)
    except InputError as error:
        raise WorkError(f"{str(error).splitlines()[0]}\n  to push it all the same, add --force") from None


def _replaceable(api: HfApi, repo_id: str, revision: str | None, dataset: Dataset) -> set[str]:
    """The repository's files, provided that an earlier push of ours left every one of them as it is."""
    listed = api.list_repo_tree(repo_id, recursive=True, repo_type="dataset", revision=revision)
    present = {file.path: file.size for file in listed if isinstance(file, RepoFile)}
    receipt: dict[str, Any] = {"format": 1, "synthetic": True, "files": {}}
    if RECEIPT in present:
        path = api.hf_hub_download(repo_id, RECEIPT, repo_type="dataset", revision=revision)
        receipt = from_json(Path(str(path)).read_bytes(), f"{RECEIPT} in {repo_id}")
        require_format(receipt["format"], 1, f"{RECEIPT} in {repo_id}")
    ours = receipt["files"]
    exempt = _NOT_DATA if RECEIPT in present else {".gitattributes"}
    if foreign := [path for path, size in present.items() if path not in exempt and ours.get(path) != size]:
        raise InputError(f"{repo_id} holds data that dreamreel did not push ({foreign[0]})\n  nothing was changed")
    if not receipt["synthetic"] and receipt["dataset"] != dataset.fingerprint:
        raise InputError(f"{repo_id} holds a real dataset, which cannot be made again\n  nothing was changed")
    return present.keys() - _NOT_DATA


def _card(dataset: Dataset) -> str:
    origins = [episode.origin for episode in dataset.episodes]
    kinds = Counter(
        (
            "real start, then generated"
            if o.real_frames
            else "generated"
            if o.synthetic
            else "not marked as generated",
            o.source_id,
            o.model,
            o.idm,
        )
        for o in origins
    )
    table = markdown_table(
        ("episodes", "video", "real dataset", "world model", "IDM"), ((n, *k) for k, n in kinds.items())
    )
    verdict = "none" if not dataset.audit else "passed" if dataset.audit["passed"] else "FAILED, and pushed by force"
    cosmos = any(o.synthetic and not (o.model or "").startswith("miniature") for o in origins)
    return f"""---
task_categories: [robotics]
tags: [LeRobot, dreamreel]
configs:
- config_name: default
  data_files: data/*/*.parquet
---

LeRobot {dataset.version}: {len(origins)} episodes and {dataset.frames} frames at {dataset.template.fps:g} fps.

{table}
Where an IDM is named, state and action are model-labelled: an inverse dynamics model read them from the video.
`meta/dreamreel.json` gives each episode's origin, and marks the {sum(o.repeat_of is not None for o in origins)} \
that repeat another. Audit against the real data: {verdict}.
{chr(10) + "Built on NVIDIA Cosmos." + chr(10) if cosmos else ""}"""
