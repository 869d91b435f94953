"""The one training loop. It resumes from its last checkpoint, and spans every process of a torch.distributed group."""

import io
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor, nn

from reelkit.errors import WorkError
from reelkit.hashing import seed_from
from reelkit.progress import log, progress
from reelkit.serialization import require_format
from reelkit.storage.store import Store

CHECKPOINT_FORMAT = 1
CHECKPOINT_SECONDS = 60.0

Loss = Callable[[int, np.random.Generator], Tensor]  # of a step's number and its source of randomness


@dataclass(frozen=True)
class Stage:
    name: str
    steps: int
    rate: float
    seed: int
    pretrained: nn.Module | None = None  # a part that has learned already, and is tuned with AdamW
    pretrained_rate: float = 1e-4


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def barrier() -> None:
    if distributed.is_initialized():
        distributed.barrier()


def _read_checkpoint(out: Store, key: str) -> dict[str, Any] | None:
    """None if there is none, or it is damaged."""
    stored = out.get(key)
    if stored is None:
        return None
    try:
        if zipfile.ZipFile(io.BytesIO(stored)).testzip() is None:  # torch itself does not look at the checksums
            checkpoint: dict[str, Any] = torch.load(io.BytesIO(stored), map_location="cpu", weights_only=True)
            require_format(checkpoint["format"], CHECKPOINT_FORMAT, out.where(key))
            return checkpoint
    except (zipfile.BadZipFile, EOFError, RuntimeError):
        pass
    log.warning(f"{out.where(key)} is damaged, so that stage is trained again from its beginning")
    return None


@torch.enable_grad()
def fit(module: nn.Module, loss: Loss, stage: Stage, out: Store) -> list[float]:
    """Train in place, and return every step's loss. A step's randomness depends on its number alone."""
    learned = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimisers = _Optimisers(learned, stage)
    frozen = {name for name, parameter in module.named_parameters() if not parameter.requires_grad}
    key, losses = f"checkpoints/{stage.name}.pt", []
    if checkpoint := _read_checkpoint(out, key):
        module.load_state_dict(module.state_dict() | checkpoint["module"])
        for optimiser, state in zip(optimisers.all, checkpoint["optimisers"], strict=False):
            optimiser.load_state_dict(state)
        losses = checkpoint["losses"]

    def save() -> None:
        file = io.BytesIO()
        state = {name: value for name, value in module.state_dict().items() if name not in frozen}
        moments = [optimiser.state_dict() for optimiser in optimisers.all if len(losses) < stage.steps]
        torch.save({"format": CHECKPOINT_FORMAT, "module": state, "optimisers": moments, "losses": losses}, file)
        out.write(key, file.getvalue())

    _share(learned)
    module.train()
    saved = time.monotonic()
    with progress(stage.name, stage.steps, len(losses)) as update:
        for step in range(len(losses), stage.steps):
            seed = seed_from(stage.seed, stage.name, step, rank())
            torch.manual_seed(seed)
            value = loss(step, np.random.default_rng(seed))
            module.zero_grad()
            torch.autograd.backward(value)
            _average_gradients(learned)
            if not torch.nn.utils.clip_grad_norm_(learned, 1.0).isfinite():
                raise WorkError(
                    f"training the {stage.name} diverged at step {step}; its last checkpoint is intact\n"
                    "  a LoRA goes on from there with a lower `rate`"
                )
            optimisers.step(min((step + 1) / (0.03 * stage.steps), 1 - step / stage.steps))
            losses.append(value.item())
            update(step + 1, f"loss {np.mean(losses[-50:]):.4f}")
            if rank() == 0 and (len(losses) == stage.steps or time.monotonic() - saved >= CHECKPOINT_SECONDS):
                save()
                saved = time.monotonic()
    _share(list(module.buffers()))
    module.eval()
    return losses


class _Optimisers:
    """Muon for matrices that start from nothing, and AdamW for the rest."""

    def __init__(self, learned: list[nn.Parameter], stage: Stage) -> None:
        old = set(stage.pretrained.parameters()) if stage.pretrained else set()
        matrices = [p for p in learned if p not in old and p.ndim > 1 and min(len(p), p[0].numel()) >= 32]
        self.flat = {parameter: _as_matrix(parameter.detach()) for parameter in matrices}
        groups = [
            {"params": [p for p in learned if p not in old and p not in self.flat], "lr": stage.rate},
            {"params": [p for p in learned if p in old], "lr": stage.pretrained_rate},
        ]
        self.all: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True)
        ]
        if matrices:
            self.all.append(torch.optim.Muon(self.flat.values(), stage.rate, adjust_lr_fn="match_rms_adamw"))
        self.rates = [[group["lr"] for group in optimiser.param_groups] for optimiser in self.all]

    def step(self, share_of_rate: float) -> None:
        for parameter, matrix in self.flat.items():
            matrix.grad = None if parameter.grad is None else _as_matrix(parameter.grad)
        for optimiser, rates in zip(self.all, self.rates, strict=True):
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * share_of_rate
            optimiser.step()


def _as_matrix(weight: Tensor) -> Tensor:
    """A convolution's memory as [outputs, inputs], which is all that Muon takes. Channels may be first or last."""
    inputs = weight[0].numel()
    return weight.as_strided((len(weight), inputs), (inputs, 1))


def _share(tensors: list[nn.Parameter] | list[Tensor]) -> None:
    if distributed.is_initialized():
        for tensor in tensors:
            shared = tensor.detach().contiguous()
            distributed.broadcast(shared, src=0)
            tensor.detach().copy_(shared)


def _average_gradients(learned: list[nn.Parameter]) -> None:
    if distributed.is_initialized():
        gradients = [parameter.grad for parameter in learned if parameter.grad is not None]
        joined = torch.cat([gradient.reshape(-1) for gradient in gradients]) / distributed.get_world_size()
        distributed.all_reduce(joined)
        for gradient, part in zip(gradients, joined.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(part.view(gradient.shape))
