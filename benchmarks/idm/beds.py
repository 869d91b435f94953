"""What the designs are trained on, and what is measured on each of these test beds."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import mannwhitneyu

from benchmarks import PUBLIC_DATA, robosuite
from benchmarks.idm.generated import generated
from dreamreel import sandbox
from dreamreel.sandbox.replay import succeeds
from idm.evaluate import label_all, score
from idm.gates import UNCERTAINTY_QUANTILE
from reelkit.episode import in_parts
from reelkit.lerobot.reader import Dataset, open_dataset
from reelkit.progress import track
from reelkit.video.clips import Clip
from reelkit.video.encoding import Encoding, encode
from reelkit.video.images import resize

SCENES = {"tuning": (60, sandbox.TUNING_LAYOUTS), "test": (100, sandbox.TEST_LAYOUTS)}  # how many, and the first
JOINTS = slice(0, 7)  # of the sandbox's state
TRANSLATIONS = slice(0, 3)  # of its action
VARIED_EPISODES = 160
CURVE_EPISODES = 10, 20, 40, 80
FEW_EPISODES = 8
SANDBOX_CHUNKS = 5
G1 = PUBLIC_DATA / "g1-real-v21-small"
G1_FOLDS = 3
G1_RESTING_ARM = slice(0, 7)  # the left one, in the state
TIMED_EPISODES = 4
TIMED_SIDE = 256  # pixels


@dataclass(frozen=True)
class Training:
    """One IDM to train, and how to measure it."""

    dataset: Dataset
    settings: dict  # of `idm train`
    measure: Callable  # from the loaded IDM to its figures, by name


def varied(part, episodes=VARIED_EPISODES):
    """Real video of scenes whose look and cameras are new."""

    def measure(idm):
        unseen = open_dataset(sandbox.recorded(*SCENES[part], "varied")).episodes
        labels = label_all(idm, unseen)
        return {
            **_replay_figures(labels, _sandbox_outcomes(labels, unseen)),
            "translation MAE": _mae(labels, unseen, "action", TRANSLATIONS),
            "joint MAE, anchored": _mae(labels, unseen, "state", JOINTS),
            "rank correlation of uncertainty": score(idm, unseen, labels).uncertainty_rank,
            f"frames a CPU second at {TIMED_SIDE} px": _labelling_speed(idm, unseen[:TIMED_EPISODES]),
        }

    dataset = open_dataset(sandbox.recorded(VARIED_EPISODES, sandbox.TRAINING_LAYOUTS, "varied"))
    chosen = {} if episodes == VARIED_EPISODES else {"episodes": f"0-{episodes - 1}"}
    return [Training(dataset, {"steps": 2500, **chosen}, measure)]


def few(part):
    """The shipped miniature's video of new scenes, after a few demonstrations."""

    def measure(idm):
        real = open_dataset(sandbox.recorded(*SCENES[part]))
        rollouts = generated(real, "sandbox", SANDBOX_CHUNKS).episodes
        labels = label_all(idm, rollouts)
        real_labels = label_all(idm, real.episodes)
        return {
            **_replay_figures(labels, _sandbox_outcomes(labels, rollouts)),
            "joint MAE on real video, anchored": _mae(real_labels, real.episodes, "state", JOINTS),
        }

    dataset = open_dataset(sandbox.recorded(FEW_EPISODES, sandbox.TRAINING_LAYOUTS))
    return [Training(dataset, {"steps": 1500, "model": "sandbox"}, measure)]


def in_robosuite(part):
    """The video of a miniature that was trained on the same episodes."""

    def measure(idm):
        pairs = zip(robosuite.generated(part), robosuite.dataset(part).episodes, strict=True)
        labels = [idm.label([views], episode.state[0]) for views, episode in pairs]
        return _replay_figures(labels, robosuite.replayed(part, [each.action for each in labels]))

    return [Training(robosuite.dataset("training"), {"steps": 2500, "model": robosuite.miniature()}, measure)]


def g1(part):
    """Real footage. Every episode is held out in turn, so there are no tuning episodes: `tuning` is the first fold."""
    dataset = open_dataset(G1)

    def fold(number):
        unseen = dataset.episodes[number::G1_FOLDS]

        def measure(idm):
            labels = label_all(idm, unseen)
            resting = [replace(episode, state=episode.state[[0] * len(episode)]) for episode in unseen]
            resting_mae = _mae(labels, unseen, "state", G1_RESTING_ARM)
            return {
                "state MAE": _mae(labels, unseen, "state"),
                "action MAE": _mae(labels, unseen, "action"),
                "resting arm, MAE over holding still": resting_mae / _mae(resting, unseen, "state", G1_RESTING_ARM),
                "rank correlation of uncertainty": score(idm, unseen, labels).uncertainty_rank,
            }

        others = ",".join(str(each) for each in dataset.numbers if each % G1_FOLDS != number)
        return Training(dataset, {"steps": 1500, "episodes": others}, measure)

    return [fold(number) for number in range(G1_FOLDS if part == "test" else 1)]


def reference_rows(bed, part):
    """Return the outcomes of replaying the true actions, and those of another scene with the same task."""
    if bed is in_robosuite:
        return robosuite.reference_rows(part)
    episodes = open_dataset(sandbox.recorded(*SCENES[part])).episodes
    others = episodes[2:] + episodes[:2]  # the two tasks alternate
    return {
        "true actions": _sandbox_outcomes(episodes, episodes),
        "another scene's actions": _sandbox_outcomes(others, episodes),
    }


def _sandbox_outcomes(labels, episodes):
    pairs = list(zip(labels, episodes, strict=True))
    return [succeeds(each.action, episode.origin) for each, episode in track(pairs, "replaying")]


def _replay_figures(labels, outcomes):
    """Return the share that replays, and the chance that a failure is more uncertain than a success (AUC)."""
    solved = np.array(outcomes)
    figures = {"replay, %": 100 * solved.mean()}
    if solved.any() and not solved.all():
        uncertainty = np.array([np.quantile(each.uncertainty, UNCERTAINTY_QUANTILE) for each in labels])
        wins = mannwhitneyu(uncertainty[~solved], uncertainty[solved]).statistic
        figures["uncertainty finds failures, AUC"] = wins / (solved.sum() * (~solved).sum())
    return figures


def _mae(labels, episodes, vector, dims=slice(None)):
    predicted, true = (np.concatenate([getattr(each, vector) for each in rows]) for rows in (labels, episodes))
    return float(np.abs(predicted - true)[:, dims].mean())


def _labelling_speed(idm, episodes):
    """Return the frames that are decoded and labelled in a CPU second, from these episodes' enlarged video."""
    enlarged = []
    for episode in episodes:
        views = {key: resize(frames, TIMED_SIDE, TIMED_SIDE) for key, frames in episode.views().items()}
        mp4s = {key: encode(frames, idm.schema.fps, Encoding()) for key, frames in views.items()}
        enlarged.append({key: Clip.of(mp4, len(episode)) for key, mp4 in mp4s.items()})
    started = time.process_time()
    for videos in enlarged:
        idm.label(in_parts(videos))
    return sum(map(len, episodes)) / (time.process_time() - started)
