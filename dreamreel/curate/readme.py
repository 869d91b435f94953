"""The README, or dataset card, that `push` writes."""

from collections import Counter

from dreamreel.curate.verdict import stored_findings
from gen.cosmos.family import CosmosFamily
from gen.families import credit_of
from reelkit.episode import Origin
from reelkit.lerobot.reader import Dataset
from reelkit.text import markdown_table

_HEADER = """---
task_categories: [robotics]
tags: [LeRobot, dreamreel]
configs:
- config_name: default
  data_files: data/*/*.parquet
---
"""


def write_readme(dataset: Dataset) -> str:
    """Return a README that states the dataset's size, origins and audit."""
    origins = [episode.origin for episode in dataset.episodes]
    kinds = Counter((_video_kind(origin), origin.source_id, origin.model, origin.idm) for origin in origins)
    table = markdown_table(
        ("episodes", "video", "real dataset", "world model", "IDM"), ((count, *kind) for kind, count in kinds.items())
    )
    repeats = sum(origin.repeat_of is not None for origin in origins)
    text = (
        f"{_HEADER}\n"
        f"LeRobot {dataset.version}: {len(origins)} episodes and {dataset.frames} frames "
        f"at {dataset.template.fps:g} fps.\n\n{table}\n"
        "Where an IDM is named, state and action are model-labelled: an inverse dynamics model read them from the "
        f"video.\n`meta/dreamreel.json` gives each episode's origin, and marks the {repeats} that repeat another. "
        f"Audit against the real data: {_verdict(dataset)}.\n"
    )
    if unfinished := sum(origin.finished is False for origin in origins):
        text += f"{unfinished} episodes are unfinished: they end before their task looks done.\n"
    if verified := sum(origin.verified for origin in origins):
        text += f"{verified} episodes are verified: their actions solve their task when played in a simulator.\n"
    return text + "".join(f"\n{credit}\n" for credit in credits(dataset))


def credits(dataset: Dataset) -> list[str]:
    """Return the notices that the licences of the dataset's world models require.

    Generated video that names no model came with one of NVIDIA's batch files, and so from Cosmos.
    """
    models = {episode.origin.model for episode in dataset.episodes if episode.origin.synthetic}
    return sorted(set(filter(None, (credit_of(model) if model else CosmosFamily.credit for model in models))))


def _video_kind(origin: Origin) -> str:
    if origin.real_frames:
        return "real start, then generated"
    return "generated" if origin.synthetic else "not marked as generated"


def _verdict(dataset: Dataset) -> str:
    if not dataset.audit:
        return "none"
    if not dataset.audit["passed"]:
        return "FAILED, and pushed by force"
    waived = dict.fromkeys(finding.check for finding in stored_findings(dataset.audit, "waived"))
    return f"passed, with these failed checks waived: {', '.join(waived)}" if waived else "passed"
