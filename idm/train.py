"""Training an IDM from a dataset's video, state and action, and saving it."""

from collections.abc import Iterable
from typing import Any

import torch

from idm.fit import TrainConfig, episodes_to_reconstruct, fit_idm, untrained_idm
from idm.model import backbone
from idm.protocol import LabelledFrame
from idm.reconstructed import ReconstructEpisode, reconstructed_episodes, remove_reconstructed
from idm.split import Split
from idm.stored_flow import remove_flow
from idm.training_schema import training_schema
from reelkit.episode import Episode
from reelkit.lerobot.reader import fingerprint
from reelkit.schema import Schema
from reelkit.storage.hub import download
from reelkit.storage.store import Store
from reelkit.training.distributed import barrier, rank


def train_idm(
    split: Split,
    schema: Schema,
    train_config: TrainConfig,
    out: Store,
    device: torch.device,
    reconstruct: ReconstructEpisode | None = None,
    start_images: Iterable[LabelledFrame] = (),
) -> dict[str, list[float]]:
    """Train and calibrate an IDM, save it in `out`, and return each stage's losses. The same call resumes.

    With `reconstruct`, it also learns from video that has passed through a world model's autoencoder. The frame
    encoder also learns from `start_images`.
    """
    seen = tuple(sorted({fingerprint(episode) for episode in (*split.training, *split.calibration)}))
    schema = training_schema(schema, out)
    idm = untrained_idm(split.training, schema, train_config, _pretrained_backbone(train_config.backbone), seen, device)

    reconstructed: dict[int, Episode] = {}
    if reconstruct:
        wanted = episodes_to_reconstruct(split.training, split.calibration)
        reconstructed = reconstructed_episodes(wanted, reconstruct, train_config.size, out)
    losses = fit_idm(idm, split.training, split.calibration, reconstructed, train_config, out, start_images)
    barrier()
    if rank() == 0:
        idm.save(out)
        remove_reconstructed(out)
        remove_flow(out)
    return losses


def _pretrained_backbone(location: str) -> Any:
    """Return the DINOv2 at this location, or None for "small"."""
    if location == "small":
        return None
    if location.startswith("hf://"):
        location = str(download(location.removeprefix("hf://"), "model", only=["config.json", "*.safetensors"]))
    return backbone(location)
