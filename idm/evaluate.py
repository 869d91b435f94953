"""How close an IDM's labels come to the true ones, beside two baselines that use no model."""

from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from scipy.stats import spearmanr

from idm.model import Idm
from idm.postprocess import snap_binary
from idm.protocol import InverseDynamicsModel, Labels, continuous_labels, state_and_action
from reelkit.episode import Episode, Floats, in_parts
from reelkit.lerobot.reader import fingerprint
from reelkit.motion import ActionStateRegression
from reelkit.parallel import prefetch_map
from reelkit.progress import track
from reelkit.rotations import centred, continuous_dimensions, from_continuous, nearest, to_continuous
from reelkit.schema import Schema, names_of, of_kind
from reelkit.text import cell, text_table

MIN_FRAMES_TO_RANK = 3


@dataclass(frozen=True)
class Score:
    """The errors of one continuous dimension, in its own unit."""

    vector: str  # "state" or "action"
    name: str
    mae: float
    r2: float | None  # None where the true values do not vary
    spread: float | None  # standard deviation, predicted over true
    mae_of_mean: float  # of always predicting the mean
    mae_of_holding: float  # of staying at the start state


@dataclass(frozen=True)
class SwitchScore:
    """The errors of one binary dimension, such as a gripper."""

    vector: str
    name: str
    accuracy: float
    switches: int
    predicted_switches: int
    frames_off: float | None  # from each true switch to the nearest predicted one in the same direction, on average


@dataclass(frozen=True)
class Scores:
    """The result of `dreamreel idm eval`. The names of its fields are the keys of `scores.json`."""

    episodes: int
    frames: int
    seen: int  # episodes that the IDM is known to have been trained or calibrated on
    continuous: list[Score]
    binary: list[SwitchScore]
    uncertainty_rank: float | None  # Spearman's correlation between a frame's uncertainty and its error

    def __str__(self) -> str:
        header = "", "dimension", "MAE", "R2", "spread", "MAE of the mean", "MAE of holding"
        parts = [f"{self.episodes} episodes, {self.frames} frames", text_table(header, map(astuple, self.continuous))]
        if self.binary:
            header_of_binary = "", "dimension", "accuracy", "switches", "predicted", "frames off"
            parts.append(text_table(header_of_binary, map(astuple, self.binary)))
        parts.append(f"rank correlation of uncertainty with error: {cell(self.uncertainty_rank)}")
        return "\n\n".join(parts)


@dataclass(frozen=True)
class _Statistics:
    """What scoring needs to know of the real labels. Dimensions are those of their continuous form, state first."""

    means: Sequence[float]  # of every dimension
    stds: Floats  # of the dimensions that vary
    is_absolute_action: Sequence[bool]
    seen: Collection[str]  # fingerprints of episodes


def label_all(idm: InverseDynamicsModel, episodes: Sequence[Episode]) -> list[Labels]:
    """Label each episode as a run would: anchored at its true start state."""
    labels = prefetch_map(lambda episode: idm.label(in_parts(episode.videos), episode.state[0]), episodes)
    return list(track(labels, "labelling", len(episodes)))


def dimension_names(schema: Schema) -> list[tuple[str, str]]:
    """Return the vector and the name of each dimension, state first, such as ("action", "dx")."""
    state = [("state", name) for name in names_of(schema.state)]
    action = [("action", name) for name in names_of(schema.action)]
    return state + action


def true_and_predicted(schema: Schema, episodes: Sequence[Episode], labels: Sequence[Labels]) -> tuple[Floats, Floats]:
    """Return both as [frames, dimensions], state first, with rotations written so that they can be subtracted."""
    dimensions = schema.state + schema.action
    true = centred(np.concatenate([state_and_action(episode) for episode in episodes]), dimensions)
    predicted = np.concatenate([state_and_action(episode_labels) for episode_labels in labels])
    return true, nearest(predicted, true, dimensions)


def score(idm: InverseDynamicsModel, episodes: Sequence[Episode], labels: Sequence[Labels]) -> Scores:
    """Compare the labels that an IDM gave these episodes with their true state and action."""
    dimensions = idm.schema.state + idm.schema.action
    varying = of_kind(continuous_dimensions(dimensions), "continuous", "binary")
    names = dimension_names(idm.schema)
    true_by_episode = [snap_binary(state_and_action(episode), dimensions) for episode in episodes]
    predicted_by_episode = [state_and_action(episode_labels) for episode_labels in labels]
    true, predicted = true_and_predicted(idm.schema, episodes, labels)
    statistics = _statistics(idm, episodes, varying)

    # A robot that holds its start state repeats its first absolute action, and its delta actions are zero.
    is_held = np.array([True] * len(continuous_dimensions(idm.schema.state)) + list(statistics.is_absolute_action))
    first_rows = to_continuous(np.stack([rows[0] for rows in true_by_episode]), dimensions)
    held_rows = from_continuous(np.where(is_held, first_rows, 0), dimensions)
    holding = nearest(np.repeat(held_rows, [len(episode) for episode in episodes], axis=0), true, dimensions)
    mean_row = from_continuous(np.array([statistics.means]), dimensions)
    mean = nearest(np.broadcast_to(mean_row, true.shape), true, dimensions)

    continuous = [
        _score_continuous(*names[dim], true[:, dim], predicted[:, dim], mean[:, dim], holding[:, dim])
        for dim in of_kind(dimensions, "continuous")
    ]
    binary = []
    for dim in of_kind(dimensions, "binary"):
        true_columns = [rows[:, dim] for rows in true_by_episode]
        predicted_columns = [rows[:, dim] for rows in predicted_by_episode]
        binary.append(_score_binary(*names[dim], true_columns, predicted_columns))
    errors = to_continuous(predicted, dimensions) - to_continuous(true, dimensions)
    frame_errors = (np.abs(errors)[:, varying] / statistics.stds).mean(axis=1)
    return Scores(
        episodes=len(episodes),
        frames=len(true),
        seen=len([episode for episode in episodes if fingerprint(episode) in statistics.seen]),
        continuous=continuous,
        binary=binary,
        uncertainty_rank=_uncertainty_rank(labels, frame_errors),
    )


def _statistics(idm: InverseDynamicsModel, episodes: Sequence[Episode], varying: list[int]) -> _Statistics:
    """A trained IDM holds those of its training set. For a user's model, they come from the scored episodes."""
    if isinstance(idm, Idm):
        return _Statistics(idm.card.means, idm.std.cpu().numpy(), idm.card.absolute, set(idm.card.seen))
    true = np.concatenate([continuous_labels(episode, idm.schema) for episode in episodes])
    stds = true[:, varying].std(axis=0)
    is_absolute_action = ActionStateRegression(episodes, idm.schema).absolute.tolist()
    return _Statistics(true.mean(axis=0).tolist(), np.where(stds > 0, stds, 1), is_absolute_action, seen=())


def _score_continuous(vector: str, name: str, true: Floats, predicted: Floats, mean: Floats, holding: Floats) -> Score:
    error = predicted - true
    true_std = float(true.std())
    return Score(
        vector,
        name,
        mae=float(np.abs(error).mean()),
        r2=1 - float(np.square(error).mean()) / true_std**2 if true_std else None,
        spread=float(predicted.std()) / true_std if true_std else None,
        mae_of_mean=float(np.abs(true - mean).mean()),
        mae_of_holding=float(np.abs(true - holding).mean()),
    )


def _score_binary(vector: str, name: str, true: list[Floats], predicted: list[Floats]) -> SwitchScore:
    """`true` and `predicted` hold one array [T] for each episode."""
    true_changes = [np.diff(values) for values in true]
    predicted_changes = [np.diff(values) for values in predicted]
    gaps = [gap for pair in zip(true_changes, predicted_changes, strict=True) for gap in _switch_gaps(*pair)]
    return SwitchScore(
        vector,
        name,
        accuracy=float((np.concatenate(predicted) == np.concatenate(true)).mean()),
        switches=int(np.count_nonzero(np.concatenate(true_changes))),
        predicted_switches=int(np.count_nonzero(np.concatenate(predicted_changes))),
        frames_off=float(np.mean(gaps)) if gaps else None,
    )


def _switch_gaps(true_changes: Floats, predicted_changes: Floats) -> list[int]:
    """Return the frames from each true switch to the nearest predicted one in its direction, where there is one."""
    gaps = []
    for frame in np.flatnonzero(true_changes):
        same_direction = np.flatnonzero(predicted_changes * true_changes[frame] > 0)
        if len(same_direction):
            gaps.append(int(np.abs(same_direction - frame).min()))
    return gaps


def _uncertainty_rank(labels: Sequence[Labels], frame_errors: Floats) -> float | None:
    uncertainties = [each.uncertainty for each in labels if each.uncertainty is not None]
    if not uncertainties or len(frame_errors) < MIN_FRAMES_TO_RANK:
        return None
    correlation = spearmanr(np.concatenate(uncertainties), frame_errors).statistic
    return float(correlation) if np.isfinite(correlation) else None
