"""The one training loop. It resumes from its last checkpoint, and spans every process of a torch.distributed group."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from reelkit.errors import InputError, WorkError
from reelkit.hashing import seed_from
from reelkit.progress import log, progress
from reelkit.storage.store import Store
from reelkit.training.batch_norm import measure_batch_norms
from reelkit.training.checkpoint import Checkpoint, Curves, checkpoint_key, read_checkpoint, write_checkpoint
from reelkit.training.distributed import average_gradients, broadcast, rank
from reelkit.training.events import EventLog

CHECKPOINT_SECONDS = 60.0  # between two checkpoints
WARMUP_SHARE = 0.03  # of the steps that are left when the warm-up starts
MAX_GRADIENT_NORM = 1.0
ADAM_BETAS = 0.9, 0.99
MIN_MUON_SIDE = 32  # rows and columns; a smaller matrix is trained with AdamW
SHOWN_LOSS_STEPS = 50  # the progress bar shows the mean loss of this many steps
SCORINGS_PER_STAGE = 20
MIN_STEPS_BETWEEN_SCORINGS = 50
MAX_EVENT_FILES = 200  # for a stage; TensorBoard keeps each of them open
BATCH_NORM_BATCHES = 32  # on which the statistics of the final weights are measured
SCORING_BATCH_NORM_BATCHES = 4  # the same, before a scoring on the way

Loss = Callable[[int, np.random.Generator], Tensor]  # from a step's number and its source of randomness
Score = Callable[[], Mapping[str, float]]  # the network's scores on held-out data, by name


@dataclass(frozen=True)
class Stage:
    """The training of one network."""

    name: str  # names its checkpoint and its events, and goes into the seed of each step
    steps: int  # optimiser steps
    lr: float  # the peak learning rate
    seed: int
    pretrained: nn.Module | None = None  # a part of the network that has learned already, and is tuned with AdamW
    pretrained_lr: float = 1e-4  # the peak learning rate of that part
    # The later stages that learn from this network's output. If it changes, they are trained from their beginning.
    feeds: tuple[str, ...] = ()


@torch.enable_grad()
def fit(module: nn.Module, loss: Loss, stage: Stage, out: Store, score: Score | None = None) -> list[float]:
    """Train `module` in place, with checkpoints and TensorBoard events in `out`, and return every step's loss.

    A step's randomness depends only on its number, so resumed training reaches the same weights. With more steps than
    before, a stage goes on from its checkpoint, even if it had ended.

    Process 0 calls `score` at intervals and after the last step: in eval mode, with no gradients, and with torch's
    random numbers the same each time.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimisers = _Optimisers(parameters, stage)
    history = _resume(module, optimisers, stage, out)
    losses = history.losses
    broadcast(parameters)
    if rank() == 0 and len(losses) < stage.steps:
        _discard_later_stages(stage, out)

    module.train()
    scoring_interval = max(MIN_STEPS_BETWEEN_SCORINGS, stage.steps // SCORINGS_PER_STAGE)
    saved_at = time.monotonic()
    with progress(stage.name, stage.steps, len(losses)) as update:
        for step in range(len(losses), stage.steps):
            step_loss = loss(step, _seeded(stage.seed, stage.name, step, rank()))
            module.zero_grad()
            torch.autograd.backward(step_loss)
            average_gradients(parameters)
            gradient_norm = torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
            if not gradient_norm.isfinite():
                raise WorkError(
                    f"training the {stage.name} diverged at step {step}; its last checkpoint is intact\n"
                    "  the same command with a lower `rate` goes on from there"
                )
            lr_factor = _lr_factor(step, stage.steps, history.warmup_start)
            optimisers.step(lr_factor)
            losses.append(step_loss.item())
            history.note({"learning_rate": stage.lr * lr_factor})
            update(step + 1, f"loss {np.mean(losses[-SHOWN_LOSS_STEPS:]):.4f}")

            if rank() != 0:
                continue
            is_last = step + 1 == stage.steps
            if is_last or (score and (step + 1) % scoring_interval == 0):
                history.note(_evaluate(module, loss, score, stage, step))
            if is_last or time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                history.save(module, [] if is_last else optimisers.all)
                saved_at = time.monotonic()
    if rank() == 0:
        history.write_events()
    broadcast(module.buffers())
    module.eval()
    return losses


class _History:
    """What a stage has done so far, and the files that keep it."""

    def __init__(self, stage: Stage, out: Store, losses: list[float], curves: Curves, warmup_start: int) -> None:
        self.stage = stage
        self.out = out
        self.losses = losses
        self.curves = curves
        self.warmup_start = warmup_start
        self.events = EventLog(out, stage.name)

    def note(self, values: Mapping[str, float]) -> None:
        """Add these values, by name, to the curves at the latest step."""
        for name, value in values.items():
            self.curves.setdefault(name, {})[len(self.losses)] = value

    def save(self, module: nn.Module, optimisers: list[torch.optim.Optimizer]) -> None:
        """Write a checkpoint. Events come after it, so they never hold a step that a resumed stage takes again."""
        checkpoint = Checkpoint(
            module=_unfrozen_state(module),
            optimisers=[optimiser.state_dict() for optimiser in optimisers],
            losses=self.losses,
            curves=self.curves,
            planned_steps=self.stage.steps,
            warmup_start=self.warmup_start,
        )
        write_checkpoint(self.out, self.stage.name, checkpoint)
        if len(self.losses) - self.events.last_step >= self.stage.steps / MAX_EVENT_FILES:
            self.write_events()

    def write_events(self) -> None:
        """Bring the TensorBoard events up to the latest step."""
        self.events.extend({"loss": dict(enumerate(self.losses, start=1)), **self.curves}, len(self.losses))


def _resume(module: nn.Module, optimisers: "_Optimisers", stage: Stage, out: Store) -> _History:
    """Load the stage's checkpoint, if it has one, and return what it has done so far."""
    checkpoint = read_checkpoint(out, stage.name)
    if checkpoint is None:
        history = _History(stage, out, losses=[], curves={}, warmup_start=0)
        if rank() == 0:
            history.events.clear()
        return history

    done = len(checkpoint.losses)
    if done > stage.steps:
        raise InputError(
            f"the {stage.name} in {out.location} has been trained for {done} steps, and cannot go back to "
            f"{stage.steps}\n  ask for more steps, or choose a new out"
        )
    module.load_state_dict(module.state_dict() | checkpoint.module)
    for optimiser, state in zip(optimisers.all, checkpoint.optimisers, strict=False):
        optimiser.load_state_dict(state)

    had_ended = not checkpoint.optimisers
    is_longer = had_ended or stage.steps > (checkpoint.planned_steps or stage.steps)
    if done < stage.steps:
        log.info(f"the {stage.name} goes on from step {done} to step {stage.steps}")
    return _History(stage, out, checkpoint.losses, checkpoint.curves, done if is_longer else checkpoint.warmup_start)


def _discard_later_stages(stage: Stage, out: Store) -> None:
    for name in stage.feeds:
        if out.exists(checkpoint_key(name)):
            log.info(f"the {name} learns from the {stage.name}, which changes now, so it will be trained from step 0")
            out.delete(checkpoint_key(name))


def _lr_factor(step: int, num_steps: int, warmup_start: int) -> float:
    """Return the share of the peak learning rate at this step: a linear warm-up, and then a linear decay to 0.

    A stage that is given more steps warms up again, until it meets the decay that it would have had from the start.
    """
    warmup = (step + 1 - warmup_start) / (WARMUP_SHARE * (num_steps - warmup_start))
    decay = 1 - step / num_steps
    return min(warmup, decay)


def _seeded(*parts: object) -> np.random.Generator:
    """Seed torch from these values, and return a NumPy generator with the same seed."""
    seed = seed_from(*parts)
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


@torch.no_grad()
def _evaluate(module: nn.Module, loss: Loss, score: Score | None, stage: Stage, step: int) -> dict[str, float]:
    """Make the module fit for use after this step, and return its held-out scores by the names of their curves."""
    rng = _seeded(stage.seed, stage.name, "batch norm")
    num_batches = BATCH_NORM_BATCHES if step + 1 == stage.steps else SCORING_BATCH_NORM_BATCHES
    measure_batch_norms(module, lambda: loss(step, rng), num_batches)
    if score is None:
        return {}

    module.eval()
    torch.manual_seed(stage.seed)
    scores = {name: float(value) for name, value in score().items()}
    module.train()
    listed = ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
    log.info(f"{stage.name}, step {step + 1}/{stage.steps}, held out: {listed}")
    return {f"held_out/{name}": value for name, value in scores.items()}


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
