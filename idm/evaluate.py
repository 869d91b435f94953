"""How close an IDM's labels come to the true ones, beside what no model at all would score."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
from scipy.stats import spearmanr

from idm.model import Idm
from idm.protocol import Labels
from reelkit.episode import Episode, Floats, in_parts
from reelkit.lerobot.reader import fingerprint
from reelkit.parallel import prefetch_map
from reelkit.progress import track
from reelkit.schema import names_of, of_kind
from reelkit.text import cell, text_table


@dataclass(frozen=True)
class Score:
    vector: str
    name: str
    mae: float
    r2: float | None  # None where the true values do not vary
    spread: float | None  # standard deviation, predicted over true
    mae_of_mean: float  # of always saying the training mean
    mae_of_holding: float  # of staying at the start state


@dataclass(frozen=True)
class SwitchScore:
    """For a binary dimension, such as a gripper."""

    vector: str
    name: str
    accuracy: float
    switches: int
    predicted_switches: int
    frames_off: float | None  # from each true switch to the nearest predicted one in the same direction, on average


@dataclass(frozen=True)
class Scores:
    episodes: int
    frames: int
    seen: int  # episodes that the IDM was trained or calibrated on, which flatter it
    continuous: list[Score]
    binary: list[SwitchScore]
    uncertainty_rank: float | None  # Spearman's correlation between a frame's uncertainty and its error

    def __str__(self) -> str:
        header = "", "dimension", "MAE", "R2", "spread", "MAE of the mean", "MAE of holding"
        parts = [f"{self.episodes} episodes, {self.frames} frames", text_table(header, map(astuple, self.continuous))]
        if self.binary:
            switches = "", "dimension", "accuracy", "switches", "predicted", "frames off"
            parts.append(text_table(switches, map(astuple, self.binary)))
        return "\n\n".join([*parts, f"rank correlation of uncertainty with error: {cell(self.uncertainty_rank)}"])


def label_all(idm: Idm, episodes: Sequence[Episode]) -> list[Labels]:
    """As a run labels: anchored at the true start state."""
    labels = prefetch_map(lambda episode: idm.label(in_parts(episode.videos), episode.state[0]), episodes)
    return list(track(labels, "labelling", len(episodes)))


def score(idm: Idm, episodes: Sequence[Episode], labels: Sequence[Labels]) -> Scores:
    schema = idm.card.schema
    truths = [np.hstack([episode.state, episode.action]) for episode in episodes]
    guesses = [np.hstack([one.state, one.action]) for one in labels]
    true, guess = np.concatenate(truths), np.concatenate(guesses)
    # A robot that holds its start state repeats its first target, or takes no step.
    stays = np.array([True] * len(schema.state) + list(idm.card.absolute))
    held = np.concatenate([np.tile(one[0] * stays, (len(one), 1)) for one in truths])
    names = [("state", name) for name in names_of(schema.state)] + [("action", n) for n in names_of(schema.action)]

    def continuous(d: int) -> Score:
        error, spread = guess[:, d] - true[:, d], float(true[:, d].std())
        return Score(
            *names[d],
            mae=float(np.abs(error).mean()),
            r2=1 - float(np.square(error).mean()) / spread**2 if spread else None,
            spread=float(guess[:, d].std()) / spread if spread else None,
            mae_of_mean=float(np.abs(true[:, d] - idm.card.means[d]).mean()),
            mae_of_holding=float(np.abs(true[:, d] - held[:, d]).mean()),
        )

    def binary(d: int) -> SwitchScore:
        pairs = [(np.diff(a[:, d]), np.diff(b[:, d])) for a, b in zip(truths, guesses, strict=True)]
        gaps = [gap for a, b in pairs for gap in _gaps(a, b)]
        counts = (sum(int(np.count_nonzero(pair[side])) for pair in pairs) for side in (0, 1))
        accuracy = float((guess[:, d] == true[:, d]).mean())
        return SwitchScore(*names[d], accuracy, next(counts), next(counts), float(np.mean(gaps)) if gaps else None)

    errors = (np.abs(guess - true)[:, idm.live] / idm.scale.cpu().numpy()).mean(axis=1)
    rank = (
        spearmanr(np.concatenate([one.uncertainty for one in labels]), errors).statistic if len(errors) > 2 else np.nan
    )
    return Scores(
        episodes=len(episodes),
        frames=len(true),
        seen=sum(map(set(idm.card.seen).__contains__, map(fingerprint, episodes))),
        continuous=[continuous(d) for d in of_kind(idm.dimensions, "continuous")],
        binary=[binary(d) for d in of_kind(idm.dimensions, "binary")],
        uncertainty_rank=float(rank) if np.isfinite(rank) else None,
    )


def _gaps(true_changes: Floats, guessed_changes: Floats) -> list[int]:
    alike = (
        (frame, np.flatnonzero(guessed_changes * true_changes[frame] > 0)) for frame in np.flatnonzero(true_changes)
    )
    return [int(np.abs(frames - frame).min()) for frame, frames in alike if len(frames)]
