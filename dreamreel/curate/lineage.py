"""Which real episode each synthetic one was grown from, and refusing those that would leak held-out episodes."""

from collections.abc import Mapping, Sequence

from dreamreel.curate.batch import source_of
from dreamreel.curate.selection import advise_keeping, format_numbers
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.reader import Dataset, fingerprint
from reelkit.lerobot.splits import held_out


def continues_an_episode(episode: Episode) -> bool:
    """Tell whether an episode was generated from a frame of a real episode, and not from a start image."""
    return episode.origin.synthetic and episode.origin.episode is not None


def source_id(episode: Episode, datasets: Sequence[Dataset]) -> str | None:
    """Return the fingerprint of the real episode that this one continues, if one of the datasets holds it."""
    sources = (source_of(episode, dataset) for dataset in datasets)
    return next((fingerprint(source) for source in sources if source), None)


def held_out_ids(datasets: Sequence[Dataset]) -> set[str]:
    """Return the fingerprints of the held-out episodes, by which copies of them are known too."""
    return {
        fingerprint(dataset.episode(number))
        for dataset in datasets
        for number in held_out(dataset.splits, dataset.numbers)
    }


def require_known_sources(episodes: Mapping[int, Episode], location: str, reals: Sequence[Dataset]) -> None:
    """Refuse episodes, given by number, that continue an episode which none of the datasets holds."""
    foreign = [
        number
        for number, episode in episodes.items()
        if continues_an_episode(episode) and not source_id(episode, reals)
    ]
    if foreign:
        origin = episodes[foreign[0]].origin
        raise InputError(
            f"episodes {format_numbers(foreign)} of {location} continue other episodes than those in "
            f"{reals[0].location}, and those may be held out\n"
            f"  the first came from episode {origin.episode} of {origin.source or f'the dataset {origin.source_id}'}\n"
            f"  give that as the real dataset, or {_advice(location, foreign, episodes)}"
        )


def require_training_sources(episodes: Mapping[int, Episode], location: str, reals: Sequence[Dataset]) -> None:
    """Refuse episodes, given by number, that continue an episode which one of the datasets holds out."""
    forbidden = held_out_ids(reals)
    leaked = [number for number, episode in episodes.items() if forbidden and source_id(episode, reals) in forbidden]
    if leaked:
        raise InputError(
            f"episodes {format_numbers(leaked)} of {location} were grown from episodes that {reals[0].location} holds "
            "out of its train split, so training on them would spoil the evaluation\n"
            f"  {_advice(location, leaked, episodes)}"
        )


def _advice(location: str, refused: Sequence[int], episodes: Mapping[int, Episode]) -> str:
    if kept := episodes.keys() - set(refused):
        return advise_keeping(location, kept)
    return "generate again from the train split, which `dreamreel run` uses by default"
