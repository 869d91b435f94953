"""Writing a dataset as v3.0 or v2.1. Episodes stream through; only their rows stay in memory."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from reelkit.episode import Episode
from reelkit.errors import InputError, choices
from reelkit.lerobot.claim import Claim
from reelkit.lerobot.layout import INFO, UNFINISHED, DatasetSpec
from reelkit.lerobot.splits import Splits
from reelkit.lerobot.table_writer import TableWriter
from reelkit.lerobot.video_writer import EncodedEpisode, V2VideoWriter, V3VideoWriter
from reelkit.parallel import prefetch_map
from reelkit.storage.store import Store

VERSIONS = "v3.0", "v2.1"


def require_free(out: Store) -> None:
    """Refuse anything but an empty location, or what an interrupted write left."""
    if out.exists(INFO):
        raise InputError(f"{out.location} already holds a dataset\n  nothing was changed: choose a new location")
    out.require_unused(UNFINISHED, "an unfinished dataset")


def begin(out: Store) -> Claim:
    """Mark a location as an unfinished dataset. `with begin(out) as claim` also keeps other writers out of it."""
    require_free(out)
    out.write(UNFINISHED, b"dreamreel was writing this dataset. Run the same command again to finish it.\n")
    return Claim(out)


def write_dataset(
    out: Store,
    template: DatasetSpec,
    episodes: Iterable[Episode],
    version: str = "v3.0",
    audit: dict[str, Any] | None = None,
    splits: Splits | None = None,
    claim: Claim | None = None,
) -> None:
    """Write the episodes, all for training unless `splits` says otherwise. Pass `claim` if you hold one on `out`."""
    if version not in VERSIONS:
        raise InputError(f"cannot write format {version}: {choices(version, VERSIONS)}")
    is_v3 = version == "v3.0"

    def encode_episode(numbered: tuple[int, Episode]) -> tuple[Episode, EncodedEpisode]:
        number, episode = numbered
        if is_v3 and episode.origin.repeat_of is not None:  # it points at its original's frames
            return episode, EncodedEpisode(packed={}, colours={})
        encoded = EncodedEpisode.of(episode.videos, template, number)
        return episode, encoded.with_depth(episode.depth, template, number)

    with nullcontext(claim) if claim else begin(out) as held:
        held.clear()
        video_writer = V3VideoWriter(held, template.fps) if is_v3 else V2VideoWriter(held, template.fps)
        table_writer = TableWriter(held, template, version)
        for episode, encoded in prefetch_map(encode_episode, enumerate(episodes)):
            pointers = video_writer.add(encoded)
            table_writer.add(episode, pointers, encoded.colours, encoded.depths)
        video_writer.finish()
        table_writer.finish(audit, splits)
        out.delete(UNFINISHED)
