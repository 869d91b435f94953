"""Every difference between what earlier releases stored and what this one stores, on plain JSON and YAML values."""

import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from reelkit.errors import InputError
from reelkit.hashing import digest
from reelkit.serialization import from_json
from reelkit.storage.locations import open_file, open_store
from reelkit.storage.store import Store

if TYPE_CHECKING:
    from reelkit.lerobot.reader import Dataset

Plain = dict[str, Any]
FIRST_MANIFEST = "run.format-1.json"  # where a run keeps its last manifest of format 1, once it has a newer one
REFERENCES_OF_FORMAT_1 = "milestones.npz"  # in each of its folders of chunks
HEIR = "heir.txt"  # in a folder of chunks of format 1: the newer hash that it stands for


def upgrade_card(card: Plain, where: str) -> Plain:
    """Format 1 of `model.yaml` had a prefix where format 2 has a template."""
    card = {key: value for key, value in card.items() if key != "format"}
    if "prompt_prefix" in card:
        if "prompt_template" in card:
            raise InputError(f"{where} has both prompt_prefix and prompt_template: keep only the template")
        prefix = card.pop("prompt_prefix")
        card["prompt_template"] = f"{prefix or ''}{{task}}"
    return card


def upgrade_manifest(manifest: Plain) -> Plain:
    """A `run.json` of format 1 is judged as it was then: by its stored measures, with no test for being finished."""
    if manifest["format"] > 1:
        return manifest
    added: Plain = {"measured_by": "", "longest": {}, "prompt_check": None, "rejects_unfinished": False}
    return manifest | added | {"calibration_episodes": manifest.get("surveyed")}


_RENAMED_IN_RECORDS = {
    "measures": "metrics",
    "along": "progress",
    "size": "size_bytes",
    "finished": "stored_at",
    "blocked": "is_blocked",
}


def upgrade_record(record: Plain) -> Plain:
    """Format 1 had one type of record for all kinds of job, which differed in their media."""
    if "kind" in record:
        return record
    renamed = {_RENAMED_IN_RECORDS.get(key, key): value for key, value in record.items()}
    return renamed | {"kind": _kind_of_format_1(record)}


def _kind_of_format_1(record: Plain) -> str | None:
    """None for the shards of an export and the work of `idm label`, which this release names differently."""
    media = record["media"]
    if not media:
        return "failed chunk" if record["problem"] else "label metrics"
    kinds = {"tail": "chunk", "start": "calibration", "preview": "labels"}
    return next((kind for media_field, kind in kinds.items() if media_field in media), None)


def upgrade_claim(claim: Plain, current: Plain, dataset: "Dataset", card: Plain | None) -> Plain:
    """Give a `training.json` of format 1 the hashes of `current`, where nothing shows that they would differ.

    `card` is the model or base that the training names now. Format 1 trained on every episode of its dataset.
    """
    if claim["format"] > 1:
        return claim
    whole = dataset.whole or dataset
    is_idm = "backbone" in claim
    numbered = zip(whole.numbers, whole.episodes, strict=True)
    used = [number for number, episode in numbered if episode.origin.repeat_of is None]
    claim = claim | {"format": current["format"], "footage": current["footage"], "episodes": digest(used)}
    name = "model" if is_idm else "base"
    if card and claim[name] == card_fingerprint_of_format_1(card):
        claim[name] = current[name]
    return claim


def manifest_of_format_1(run: Store) -> Plain | None:
    """The last manifest of format 1 that a run was given, if it had any."""
    for key in FIRST_MANIFEST, "run.json":
        manifest = _read(run, key)
        if manifest.get("format") == 1:
            return manifest
    return None


def keep_manifest_of_format_1(run: Store) -> None:
    """Call this before writing `run.json`. The old one names the folder of chunks, and its export's settings."""
    if _read(run, "run.json").get("format") == 1:
        run.write(FIRST_MANIFEST, run.read("run.json"))


def exports_of_format_1(run: Store, known: Collection[str]) -> Iterator[Plain]:
    """Format 1 kept no record of an export but the summary of its manifest, and settings only for the last manifest."""
    manifest = manifest_of_format_1(run)
    if manifest is None:
        return
    exports = {}
    for key in sorted(run.sizes("summaries"), key=lambda key: manifest["key"] in key):
        summary = _read(run, key)
        if summary.get("dataset") and summary["dataset"] not in known:
            is_last = key == f"summaries/{manifest['key']}.json"
            exports[summary["dataset"]] = {
                "folder": summary["dataset"],
                "manifest": key.removeprefix("summaries/").removesuffix(".json"),
                "episodes": summary["entries"]["done"],
                "failed_entries": summary["entries"]["failed"],
                "finished": float(is_last),  # before all that are newer, and after the other old ones
                "settings": manifest["config"] if is_last else None,
            }
    yield from exports.values()


def start_of_format_1(manifest: Plain, entry: Plain) -> str:
    start = entry["episode"], entry["start_frame"], entry["picture_id"], *(entry.get("start_state") or ())
    return f"{manifest['rollouts']}/starts/{digest(entry['task'], entry['prompt'], entry['seed'], *start)}.npz"


def rollouts_of_format_1(dataset: "Dataset", card: Plain, sampler: str, context: int) -> str | None:
    """The folder in which format 1 kept the chunks of this dataset and card; None if it could not have made them."""
    fingerprint = card_fingerprint_of_format_1(card)
    if fingerprint is None:
        return None
    video_sizes = sorted(size for key, size in dataset.files.items() if key.endswith(".mp4"))
    model = f"{card['family']}-{fingerprint}"
    return f"rollouts/{digest(dataset.fingerprint, video_sizes, model, sampler, context)}"


# The keys of a card of format 1, in their order, with the value that left each out of its fingerprint.
_CARD_DEFAULTS: Plain = {
    **dict.fromkeys(["family", "weights", "revision", "checkpoint", "lora_alpha", "adapter"]),
    **dict.fromkeys(["width", "height", "frames"]),
    "tiles": "grid",
    "steps_per_frame": None,
    "fps": None,
    "steps": 35,
    "guidance": 7.0,
    "prompt_prefix": "",
    **dict.fromkeys(["negative_prompt", "prompts", "schema"]),
}


def card_fingerprint_of_format_1(card: Plain) -> str | None:
    """None for a card with a setting that format 1 did not have."""
    if "code" in card:  # a user's Python file
        return None
    has_one_set_of_weights = (card["checkpoint"] or "").startswith("hf://nvidia/")
    takes_same_weights = card["ema"] or has_one_set_of_weights
    samples_alike = card["context_time"] == 1e-4 and card["schedule"] != "shift" and not card["dtype"]
    if not (takes_same_weights and samples_alike):
        return None
    card = card | {"prompt_prefix": card["prompt_template"].removesuffix("{task}")}
    settings = {key: card[key] for key, default in _CARD_DEFAULTS.items() if card[key] != default}
    files = {key: _sampled(card[key]) for key in ("weights", "checkpoint", "adapter")}
    return digest(settings | files | {"schema": None})


def _sampled(location: str | None) -> str | None:
    """Format 1 hashed a file's size and one megabyte from its middle."""
    if location is None or location.startswith("hf://"):
        return location
    is_file = location.endswith((".pt", ".pth", ".safetensors"))
    store, key = open_file(location) if is_file else (open_store(location), "")
    sizes = {key: store.size(key)} if is_file else store.sizes()
    return digest(
        {
            "" if is_file else key: digest(size, store.read_part(key, size // 2, 1 << 20))
            for key, size in sizes.items()
            if size and (is_file or key.endswith((".safetensors", ".bin", "config.json")))
        }
    )


_README_OF_FORMAT_1 = re.compile(
    r"---\ntask_categories: \[robotics\]\ntags: \[LeRobot, dreamreel\]\n"
    r"configs:\n- config_name: default\n  data_files: data/\*/\*\.parquet\n---\n"
    r"\nLeRobot v\d\.\d: \d+ episodes and \d+ frames at [\d.]+ fps\.\n\n"
    r"\| episodes \| video \| real dataset \| world model \| IDM \|\n(\| --- ){5}\|\n(\| \d+ \|.*\|\n)+\n"
    r"Where an IDM is named, state and action are model-labelled: an inverse dynamics model read them from the "
    r"video\.\n`meta/dreamreel\.json` gives each episode's origin, and marks the \d+ that repeat another\. "
    r"Audit against the real data: (none|passed|FAILED, and pushed by force)\.\n(\nBuilt on NVIDIA Cosmos\.\n)?"
)


def is_unedited_readme_of_format_1(readme: bytes) -> bool:
    """Format 1 of `meta/pushed.json` could lack the README's digest, so that README is known by its text."""
    return bool(_README_OF_FORMAT_1.fullmatch(readme.decode(errors="replace")))


def _read(run: Store, key: str) -> Plain:
    """Empty if the file is missing or damaged."""
    try:
        plain = from_json(run.read(key), key)
    except (FileNotFoundError, InputError):
        return {}
    return plain if isinstance(plain, dict) else {}
