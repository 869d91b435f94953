"""The one training loop. It resumes from its last checkpoint, and spans every process of a torch.distributed group."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from reelkit.errors import WorkError
from reelkit.hashing import seed_from
from reelkit.progress import progress
from reelkit.storage.store import Store
from reelkit.training.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from reelkit.training.distributed import average_gradients, broadcast, rank

CHECKPOINT_SECONDS = 60.0  # between two checkpoints
WARMUP_SHARE = 0.03  # of a stage's steps
MAX_GRADIENT_NORM = 1.0
ADAM_BETAS = 0.9, 0.99
MIN_MUON_SIDE = 32  # rows and columns; a smaller matrix is trained with AdamW
SHOWN_LOSS_STEPS = 50  # the progress bar shows the mean loss of this many steps

Loss = Callable[[int, np.random.Generator], Tensor]  # from a step's number and its source of randomness


@dataclass(frozen=True)
class Stage:
    """The training of one network."""

    name: str  # names its checkpoint, and goes into the seed of each step
    steps: int  # optimiser steps
    lr: float  # the peak learning rate
    seed: int
    pretrained: nn.Module | None = None  # a part of the network that has learned already, and is tuned with AdamW
    pretrained_lr: float = 1e-4  # the peak learning rate of that part


@torch.enable_grad()
def fit(module: nn.Module, loss: Loss, stage: Stage, out: Store) -> list[float]:
    """Train `module` in place, with checkpoints in `out`, and return every step's loss.

    A step's randomness depends only on its number, so resumed training reaches the same weights.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimisers = _Optimisers(parameters, stage)
    key = f"checkpoints/{stage.name}.pt"
    losses = []
    if checkpoint := read_checkpoint(out, key):
        module.load_state_dict(module.state_dict() | checkpoint.module)
        for optimiser, state in zip(optimisers.all, checkpoint.optimisers, strict=False):
            optimiser.load_state_dict(state)
        losses = checkpoint.losses

    broadcast(parameters)
    module.train()
    saved_at = time.monotonic()
    with progress(stage.name, stage.steps, len(losses)) as update:
        for step in range(len(losses), stage.steps):
            seed = seed_from(stage.seed, stage.name, step, rank())
            torch.manual_seed(seed)
            step_loss = loss(step, np.random.default_rng(seed))
            module.zero_grad()
            torch.autograd.backward(step_loss)
            average_gradients(parameters)
            gradient_norm = torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
            if not gradient_norm.isfinite():
                raise WorkError(
                    f"training the {stage.name} diverged at step {step}; its last checkpoint is intact\n"
                    "  a LoRA goes on from there with a lower `rate`"
                )
            optimisers.step(_lr_factor(step, stage.steps))
            losses.append(step_loss.item())
            update(step + 1, f"loss {np.mean(losses[-SHOWN_LOSS_STEPS:]):.4f}")

            is_last = step + 1 == stage.steps
            if rank() == 0 and (is_last or time.monotonic() - saved_at >= CHECKPOINT_SECONDS):
                optimiser_states = [] if is_last else [optimiser.state_dict() for optimiser in optimisers.all]
                write_checkpoint(out, key, Checkpoint(_unfrozen_state(module), optimiser_states, losses))
                saved_at = time.monotonic()
    broadcast(module.buffers())
    module.eval()
    return losses


def _lr_factor(step: int, num_steps: int) -> float:
    """Return the share of the peak learning rate at this step: a linear warm-up, and then a linear decay to 0."""
    warmup = (step + 1) / (WARMUP_SHARE * num_steps)
    decay = 1 - step / num_steps
    return min(warmup, decay)


def _unfrozen_state(module: nn.Module) -> dict[str, Tensor]:
    frozen = {name for name, parameter in module.named_parameters() if not parameter.requires_grad}
    return {name: value for name, value in module.state_dict().items() if name not in frozen}


class _Optimisers:
    """Muon for the large matrices that are trained from scratch, and AdamW for all other parameters."""

    def __init__(self, parameters: list[nn.Parameter], stage: Stage) -> None:
        pretrained = set(stage.pretrained.parameters()) if stage.pretrained else set()
        new = [parameter for parameter in parameters if parameter not in pretrained]
        self.matrices = {parameter: _as_matrix(parameter.detach()) for parameter in new if _suits_muon(parameter)}
        groups = [
            {"params": [parameter for parameter in new if parameter not in self.matrices], "lr": stage.lr},
            {"params": [parameter for parameter in parameters if parameter in pretrained], "lr": stage.pretrained_lr},
        ]
        self.all: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, betas=ADAM_BETAS, weight_decay=0, fused=True)
        ]
        if self.matrices:
            self.all.append(torch.optim.Muon(self.matrices.values(), stage.lr, adjust_lr_fn="match_rms_adamw"))
        self.peak_lrs = [[group["lr"] for group in optimiser.param_groups] for optimiser in self.all]

    def step(self, lr_factor: float) -> None:
        """Update every parameter, at this share of its peak learning rate."""
        for parameter, matrix in self.matrices.items():
            matrix.grad = None if parameter.grad is None else _as_matrix(parameter.grad)
        for optimiser, peak_lrs in zip(self.all, self.peak_lrs, strict=True):
            for group, peak_lr in zip(optimiser.param_groups, peak_lrs, strict=True):
                group["lr"] = peak_lr * lr_factor
            optimiser.step()


def _suits_muon(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(len(weight), weight[0].numel()) >= MIN_MUON_SIDE


def _as_matrix(weight: Tensor) -> Tensor:
    """Return a view of a weight as [outputs, inputs], since Muon takes only matrices. Channels may be first or last."""
    inputs = weight[0].numel()
    return weight.as_strided((len(weight), inputs), (inputs, 1))
