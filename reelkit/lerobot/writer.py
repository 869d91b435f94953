"""Writing a dataset as v3.0 or v2.1. Episodes stream through; only their rows stay in memory."""

from collections.abc import Iterable
from typing import Any

from reelkit.episode import Episode
from reelkit.errors import InputError, choices
from reelkit.lerobot.contents import Contents
from reelkit.lerobot.films import SharedFilms, SingleFilms, Take
from reelkit.lerobot.layout import INFO, UNFINISHED, Template
from reelkit.parallel import ahead
from reelkit.store import Store

VERSIONS = "v3.0", "v2.1"


def require_free(out: Store) -> None:
    """Refuse anything but an empty location, or what an interrupted write left."""
    if out.exists(INFO):
        raise InputError(f"{out.location} already holds a dataset\n  nothing was changed: choose a new location")
    out.require_unused(UNFINISHED, "an unfinished dataset")


def begin(out: Store) -> None:
    require_free(out)
    out.write(UNFINISHED, b"dreamreel was writing this dataset. Run the same command again to finish it.\n")


def write_dataset(
    out: Store,
    template: Template,
    episodes: Iterable[Episode],
    version: str = "v3.0",
    audit: dict[str, Any] | None = None,
) -> None:
    if version not in VERSIONS:
        raise InputError(f"cannot write format {version}: {choices(version, VERSIONS)}")
    begin(out)
    for folder in "data", "videos", "meta":
        for key in out.sizes(folder).keys() - {UNFINISHED}:
            out.delete(key)  # lerobot would read a stale file as part of the dataset
    shared = version == "v3.0"
    films, contents = (SharedFilms if shared else SingleFilms)(out, template.fps), Contents(out, template, version)

    def prepare(numbered: tuple[int, Episode]) -> tuple[Episode, Take]:
        number, episode = numbered
        stored_already = shared and episode.origin.repeat_of is not None
        return episode, Take({}, {}) if stored_already else Take.of(episode.videos, template, number)

    for episode, take in ahead(prepare, enumerate(episodes)):
        contents.add(episode, films.add(take), take.colours)
    films.finish()
    contents.finish(audit)
    out.delete(UNFINISHED)
