"""Training an IDM from a dataset's pictures, state and action, and nothing else."""

import torch

from idm.fit import Recipe, episodes_to_reconstruct, fit_idm, untrained_idm
from idm.model import backbone
from idm.redrawn import Redraw, reconstructed_episodes, remove_reconstructed
from idm.split import Split
from reelkit.episode import Episode
from reelkit.lerobot.reader import fingerprint
from reelkit.schema import Schema
from reelkit.storage.hub import download
from reelkit.storage.store import Store
from reelkit.training.loop import barrier, rank

__all__ = ["Recipe", "train_idm"]


def train_idm(
    split: Split, schema: Schema, recipe: Recipe, out: Store, device: torch.device, redraw: Redraw | None = None
) -> dict[str, list[float]]:
    """Saves the IDM in `out`, and returns each stage's losses."""
    pretrained = None
    if recipe.backbone != "small":
        name = recipe.backbone.removeprefix("hf://")
        on_hub = name != recipe.backbone
        pretrained = backbone(str(download(name, "model", only=["config.json", "*.safetensors"])) if on_hub else name)
    seen = tuple(sorted({fingerprint(episode) for episode in (*split.training, *split.calibration)}))
    idm = untrained_idm(split.training, schema, recipe, pretrained, seen, device)

    redrawn: dict[int, Episode] = {}
    if redraw:
        redrawn = reconstructed_episodes(
            episodes_to_reconstruct(split.training, split.calibration), redraw, recipe.size, out
        )
    losses = fit_idm(idm, split.training, split.calibration, redrawn, recipe, out)
    barrier()
    if rank() == 0:
        idm.save(out)
        remove_reconstructed(out)
    return losses
