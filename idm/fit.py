"""Fitting an IDM's networks to episodes. It needs no library for datasets or video files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from idm.augment import photometric_jitter, random_affine, resample
from idm.calibrate import calibrate
from idm.card import IdmCard
from idm.model import DEBOUNCE_FRAMES, INFERENCE_BATCH, Idm
from reelkit.episode import Episode, Frames, in_parts
from reelkit.motion import ActionStateRegression
from reelkit.parallel import prefetch_map
from reelkit.progress import track
from reelkit.schema import Schema, of_kind
from reelkit.storage.store import Store
from reelkit.training.frame_sampler import FrameSampler
from reelkit.training.loop import Stage, fit, rank
from reelkit.training.weights import mixed_precision

CLIP = 48  # frames in each of the timeline's examples
AUGMENT_BELOW_EPISODES = 100  # episodes
ONE_LOOK_EACH = 300  # episodes; from so many on, the timeline sees each one as filmed, degraded or redrawn, not as all
LOOKS = "filmed", "degraded", "redrawn"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    backbone: str  # "small", or a DINOv2 on the Hub or in a folder
    size: int
    steps: int  # for the frame reader; the timeline takes half as many
    batch: int
    seed: int


def untrained_idm(
    training: Sequence[Episode],
    schema: Schema,
    recipe: Recipe,
    pretrained: Any,
    seen: tuple[str, ...],
    device: torch.device,
) -> Idm:
    """Return a new IDM with the statistics of these episodes. `pretrained` is a DINOv2, or None for the small net."""
    motion = ActionStateRegression(training, schema)
    card = IdmCard(
        schema=schema,
        size=recipe.size,
        backbone=pretrained.config.to_diff_dict() if pretrained else None,
        absolute=tuple(motion.absolute.tolist()),
        means=tuple(np.concatenate([np.hstack([e.state, e.action]) for e in training]).mean(axis=0).tolist()),
        seen=seen,
        steady=find_debounced_dims(training, schema),
    )
    torch.manual_seed(recipe.seed)
    idm = Idm(card, pretrained).to(device)
    _standardise(idm, training)
    idm.follows[motion.live] = torch.from_numpy(motion.follows).to(idm.follows)
    return idm


def episodes_to_reconstruct(training: Sequence[Episode], calibration: Sequence[Episode]) -> dict[int, Episode]:
    """Return those that `fit_idm` wants redrawn. Their numbers count through `training` and then `calibration`."""
    count = len(training)
    wanted = {n: episode for n, episode in enumerate(training) if "redrawn" in _looks(n, count, LOOKS)}
    return wanted | dict(enumerate(calibration, count))


def fit_idm(
    idm: Idm,
    training: Sequence[Episode],
    calibration: Sequence[Episode],
    redrawn: Mapping[int, Episode],
    recipe: Recipe,
    out: Store,
) -> dict[str, list[float]]:
    """Train both networks and calibrate, in place, with checkpoints in `out`. Return each stage's losses.

    `redrawn` is empty, or holds each of `episodes_to_redraw` as a world model draws it.
    """
    held_out = {n - len(training): episode for n, episode in redrawn.items() if n >= len(training)}
    stage = Stage("frames", recipe.steps, 3e-3, recipe.seed, idm.reader.pretrained, pretrained_rate=3e-5)
    losses = {"frames": _train_reader(idm, training, stage, recipe.batch, out, redrawn)}
    stage = Stage("timeline", -(-recipe.steps // 2), 3e-3, recipe.seed)
    losses["timeline"] = _train_timeline(idm, _readings(idm, training, redrawn, recipe.seed), stage, out)
    calibrate(idm.eval(), _readings(idm, calibration, held_out, recipe.seed))
    return losses


def _looks(number: int, episodes: int, looks: Sequence[str]) -> Sequence[str]:
    return looks if episodes < ONE_LOOK_EACH else [looks[number % len(looks)]]


def find_debounced_dims(episodes: Sequence[Episode], schema: Schema) -> tuple[int, ...]:
    """The binary ones that hardly ever switch for just a moment."""
    labels = [np.hstack([episode.state, episode.action]) for episode in episodes]

    def holds(dimension: int) -> list[int]:
        switches = ((np.flatnonzero(np.diff(one[:, dimension])) + 1, len(one)) for one in labels)
        return [frames for at, end in switches for frames in np.diff([0, *at, end])]

    return tuple(
        d for d in of_kind(schema.state + schema.action, "binary") if np.quantile(holds(d), 0.02) > DEBOUNCE_FRAMES
    )


def _standardise(idm: Idm, episodes: Sequence[Episode]) -> None:
    values = torch.cat([idm.targets(episode) for episode in episodes])
    low, high = (values.new_tensor([getattr(idm.dimensions[d], end) for d in idm.live]) for end in ("low", "high"))
    idm.centre, idm.scale = values.mean(dim=0), values.std(dim=0, correction=0).maximum((high - low) / 100)
    idm.centre[idm.delta_dims] = 0  # no step stays no step at any gain or pace
    idm.centre[idm.binary], idm.scale[idm.binary] = ((low + high) / 2)[idm.binary], ((high - low) / 2)[idm.binary]


def _regression_loss(idm: Idm, values: Tensor, targets: Tensor) -> Tensor:
    """For each value: nearly its absolute error, or for a binary one its cross-entropy."""
    misfit = functional.smooth_l1_loss(values, targets, reduction="none", beta=0.03)
    misfit[..., idm.binary] = 0.5 * functional.softplus(-3 * values * targets)[..., idm.binary]
    return misfit


def _laplace_nll(log_expected: Tensor, error: Tensor) -> Tensor:
    """Least when the expected error is the mean of the real one."""
    return 0.02 * (error.detach() * (-log_expected).exp() + log_expected + 4)


def _train_reader(
    idm: Idm, episodes: Sequence[Episode], stage: Stage, batch: int, out: Store, redrawn: Mapping[int, Episode]
) -> list[float]:
    # A few episodes can be told apart by where things stand, and would be learned by heart. Those get every look.
    augment_strength = max(0.0, 1 - len(episodes) / AUGMENT_BELOW_EPISODES) ** 2
    if redrawn and augment_strength:
        episodes = [one for n, episode in enumerate(episodes) for one in (episode, episode, redrawn[n])]
    elif redrawn:
        episodes = [redrawn[n] if LOOKS[n % len(LOOKS)] == "redrawn" else one for n, one in enumerate(episodes)]
    sampler = FrameSampler(episodes, idm.pictures, stage.steps, batch, stage.seed + rank())
    targets = torch.cat([idm.targets(episode) for episode in episodes])
    # One frame cannot show a step, but two frames show the sum of the steps between them. Learning a position
    # with those differences makes errors cancel along a video, where errors in single steps would add up.
    steps = targets[:, idm.delta_dims].double()
    travelled = (steps.cumsum(dim=0) - steps) / idm.card.schema.fps
    weights = torch.ones_like(targets[0])
    weights[idm.delta_dims] = 0.2

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        pool = sampler.pool(step)
        first = rng.integers(len(pool.rows), size=batch // 2)
        episode = np.searchsorted(sampler.starts, pool.rows[first], side="right")
        second = rng.integers(*np.searchsorted(pool.rows, sampler.starts[[episode - 1, episode]]))
        chosen = np.concatenate([first, second])
        rows, pixels = torch.from_numpy(pool.rows[chosen]), idm.pixels(pool.pictures[chosen])
        pixels = random_affine(pixels, augment_strength) if augment_strength else pixels
        pixels[::3] = photometric_jitter(pixels[::3])
        with mixed_precision(pixels.device):
            readings = idm.reader(pixels)
        values, position, log_error = readings.split([len(idm.live), len(idm.delta_dims), 1], dim=1)
        misfit = _regression_loss(idm, values, targets[rows])
        apart = functional.smooth_l1_loss(
            torch.sub(*position.chunk(2)), torch.sub(*travelled[rows].chunk(2)).float(), reduction="none", beta=0.03
        )
        fitted = ((misfit * weights).sum(dim=1).mean() + apart.sum(dim=1).mean()) / len(idm.live)
        return fitted + _laplace_nll(log_error[:, 0], misfit[:, idm.absolute_dims].mean(dim=1)).mean()

    return fit(idm.reader, loss, stage, out)


def _readings(
    idm: Idm, episodes: Sequence[Episode], redrawn: Mapping[int, Episode], seed: int
) -> list[tuple[Tensor, Tensor]]:
    """Readings and targets of whole episodes: as filmed, degraded, and redrawn. Many episodes get one look each."""
    looks = LOOKS if redrawn else LOOKS[:2]

    def decode(number: int) -> dict[str, Frames]:
        shown = {
            look: redrawn[number] if look == "redrawn" else episodes[number]
            for look in _looks(number, len(episodes), looks)
        }
        decoded = {
            one: np.concatenate([idm.pictures(part) for part in in_parts(one.videos)]) for one in set(shown.values())
        }
        return {look: decoded[episode] for look, episode in shown.items()}

    found: list[tuple[Tensor, Tensor]] = []
    for episode, seen in zip(
        track(episodes, "reading episodes"), prefetch_map(decode, range(len(episodes))), strict=True
    ):
        for look, pictures in seen.items():
            readings = []
            for start in range(0, len(pictures), INFERENCE_BATCH):
                torch.manual_seed(seed + len(found))
                pixels = idm.pixels(pictures[start : start + INFERENCE_BATCH])
                with torch.no_grad():
                    readings.append(
                        idm.reader(photometric_jitter(pixels, whole=True) if look == "degraded" else pixels)
                    )
            found.append((torch.cat(readings), idm.targets(episode)))
    return found


def _train_timeline(idm: Idm, examples: list[tuple[Tensor, Tensor]], stage: Stage, out: Store) -> list[float]:
    readings, targets = (torch.cat(parts) for parts in zip(*examples, strict=True))
    lengths = np.array([len(one) for one, _ in examples])
    firsts, batch = np.cumsum(lengths) - lengths, 64
    idm.timeline.change_scale = torch.cat([one.diff(dim=0) for one, _ in examples]).std(dim=0) + 1e-4
    steps = targets[:, idm.delta_dims].double()
    travelled = functional.pad(steps.cumsum(dim=0), (0, 0, 1, 0))

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        # At other paces too, or the net would learn how fast robots usually move instead of looking.
        pace = np.where(rng.random(batch) < 0.5, 1, np.exp(rng.uniform(-0.5, 0.4, batch)))[:, None]
        chosen = rng.choice(len(lengths), batch, p=lengths / lengths.sum())[:, None]
        start = np.maximum(rng.integers(-CLIP // 4, lengths[chosen]), 0)
        frames = start + pace * np.arange(CLIP + 1)
        present: Tensor = readings.new_tensor(frames[:, :-1, None] <= lengths[chosen, None] - 1)
        at, upto = (
            torch.from_numpy(firsts[chosen] + np.minimum(frames, lengths[chosen] - last)).to(readings.device)
            for last in (1, 0)
        )
        wanted = resample(targets, at[:, :-1])
        wanted[..., idm.binary] = targets[at[:, :-1].round().long()][..., idm.binary]
        wanted[..., idm.delta_dims] = resample(travelled, upto).diff(dim=1).float()

        values, log_error = idm(resample(readings, at[:, :-1]), present)
        misfit: Tensor = _regression_loss(idm, values, wanted) * present
        drift: Tensor = ((values - wanted)[..., idm.delta_dims] * present).cumsum(
            dim=1
        ).abs() * present  # what replay feels
        surprise = _laplace_nll(log_error, misfit.mean(dim=2)) * present[..., 0]
        return (misfit.sum() + 0.3 * drift.sum()) / (present.sum() * len(idm.live)) + surprise.mean()

    return fit(idm.timeline, loss, stage, out)
