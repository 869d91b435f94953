"""With each kind of backbone, a few steps of `dreamreel idm train` must move its weights and give finite labels."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from benchmarks.gpu import Figures, require
from benchmarks.gpu.episodes import random_episodes
from benchmarks.gpu.instruments import step_seconds
from idm.fit import TrainConfig, fit_idm, untrained_idm
from idm.model import backbone
from reelkit.episode import in_parts
from reelkit.storage.folder import Folder

STEPS = 6  # of the motion network; the frame encoder takes half as many
EPISODES = 3  # the last one calibrates, and is then labelled
EPISODE_FRAMES = 32


@dataclass(frozen=True)
class Sizes:
    batch: int  # frames
    small_side: int  # pixels
    dino_side: int
    dino: dict[str, int]  # its configuration


DINOV2_SMALL = {"hidden_size": 384, "num_hidden_layers": 12, "num_attention_heads": 6, "image_size": 518}
DINOV2_TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 42}
REAL = Sizes(batch=64, small_side=96, dino_side=224, dino=DINOV2_SMALL)
TINY = Sizes(batch=4, small_side=32, dino_side=28, dino=DINOV2_TINY)


def check(device: torch.device) -> Iterator[Figures]:
    sizes = REAL if device.type == "cuda" else TINY
    small = TrainConfig(backbone="small", size=sizes.small_side, steps=STEPS, batch=sizes.batch, seed=0)
    yield from _train(small, None, device)
    dino = TrainConfig(backbone="dinov2", size=sizes.dino_side, steps=STEPS, batch=sizes.batch, seed=0)
    with device:
        pretrained = backbone(sizes.dino | {"use_mask_token": False})  # that token is never used, so it never moves
    yield from _train(dino, pretrained, device)


def _train(train_config: TrainConfig, pretrained: Any, device: torch.device) -> Iterator[Figures]:
    (*training, held_out), schema = random_episodes(EPISODES, EPISODE_FRAMES, train_config.size)
    idm = untrained_idm(training, schema, train_config, pretrained, seen=(), device=device)
    before = {name: weight.detach().clone() for name, weight in idm.named_parameters()}
    with tempfile.TemporaryDirectory() as folder, step_seconds(device) as seconds:
        losses = fit_idm(idm, training, [held_out], {}, train_config, Folder(folder))
    labels = idm.label(in_parts(held_out.videos), held_out.state[0])

    figures = {"side": train_config.size, "batch": train_config.batch, "losses": losses}
    yield {train_config.backbone: figures | {"step_seconds": dict(zip(losses, seconds, strict=True))}}
    # The bias of an attention key has no effect, so only matrices and kernels must move.
    unmoved = [name for name, weight in idm.named_parameters() if weight.ndim > 1 and weight.equal(before[name])]
    require(not unmoved, f"training did not move {', '.join(unmoved)}")
    is_finite = all(np.isfinite(values).all() for values in (labels.state, labels.action, labels.uncertainty))
    require(is_finite, f"the IDM with the backbone {train_config.backbone} gave labels that are not finite")
