"""What a family of world models says about itself: how it is checked, loaded, priced, credited and tuned."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gen.card import Card
from gen.files import Files
from gen.sources import ADAPTER_CONFIG, ADAPTER_WEIGHTS, tuned_files
from gen.world_model import Reconstruct, WorldModel
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.schema import Schema
from reelkit.storage.store import Store

if TYPE_CHECKING:
    import torch

Check = Callable[[], object]  # runs on a working machine, and raises InputError if that machine lacks something
Losses = dict[str, list[float]]  # for each stage of training, the loss of each step
SAMPLES_PICTURE = "samples.png"
SAMPLES_SCORES = "samples.json"
PILOT_ADVICE = "pilot=RUN measures it"


@dataclass(frozen=True, kw_only=True)
class TuningSettings:
    """The settings of `dreamreel finetune`. Each family uses those that apply to it."""

    steps: int
    autoencoder_steps: int
    batch: int | None  # clips in a step; None is the family's default
    lora_rank: int
    lr: float  # the peak learning rate
    seed: int
    holds_out: bool  # False goes on with a miniature that has been trained on every episode


class Family(ABC):
    """A kind of world model. A subclass sets `name` and writes the abstract methods; the rest have defaults."""

    name: str  # the value of `family` in a card
    needs_gpu = False  # if so, it runs on a CPU only with device=cpu
    has_guardrail = False  # whether its prompts and frames must pass NVIDIA's guardrail
    credit: str | None = None  # the sentence that its licence requires on a published dataset
    packages: tuple[str, ...] = ()  # the modules that it imports, besides dreamreel's own dependencies
    extra: str | None = None  # the extra of dreamreel that installs those

    temporal_compression = 1  # a chunk has 1 + k * temporal_compression frames
    side_multiple = 2  # pixels; a chunk's height and width divide by this
    schedules: tuple[str, ...] = ("karras",)  # the values that a card's `schedule` may have
    solvers: tuple[str, ...] = ()  # the values that a card's `solver` may have
    takes_current_context_time = False  # whether a card's `context_time` may be `current`

    trains_from_scratch = False  # whether `finetune` takes this family's name as its base
    tunes_cards = False  # whether `finetune` takes a card of this family as its base
    default_lr = 1e-4  # the peak learning rate of `finetune`
    # The keys that `tune` writes beside the card.
    tuned_keys: tuple[str, ...] = (
        f"adapter/{ADAPTER_WEIGHTS}",
        f"adapter/{ADAPTER_CONFIG}",
        SAMPLES_PICTURE,
        SAMPLES_SCORES,
    )

    # Checking

    def check_card(self, card: Card) -> None:
        """Raise InputError if the card states something that this family cannot do."""
        if card.context_time == "current" and not self.takes_current_context_time:
            raise InputError(f"context_time: current is not for the family {self.name}, which takes only a number")
        if card.schedule and card.schedule not in self.schedules:
            known = ", ".join(self.schedules)
            raise InputError(f"schedule: {card.schedule} is not for the family {self.name}, which has only {known}")

    def check_sampler(self, sampler: str) -> None:
        """Raise InputError unless this family has the sampler: `exact`, `fast` or `stock`."""
        if sampler != "exact":
            raise InputError(f"the family {self.name} has no sampler={sampler}: use exact")

    def weight_checks(self, card: Card) -> list[Check]:
        """Return the checks that a machine can read all of the model's weights."""
        return [files.require_access for files in (self.base_files(card), *tuned_files(card))]

    def autoencoder_checks(self, card: Card) -> list[Check]:
        """Return the checks that a machine can read the weights that `load_autoencoder` needs."""
        return [self.base_files(card).require_access]

    # Loading

    @abstractmethod
    def base_files(self, card: Card) -> Files:
        """Return the files that the card's `weights` stands for."""

    def weight_hashes(self, card: Card) -> list[str]:
        """Return hashes that change with every byte of the weights, but not when the files move."""
        return [files.identity() for files in (self.base_files(card), *tuned_files(card))]

    @abstractmethod
    def load_model(self, card: Card, sampler: str, prompts: Sequence[str], device: str) -> WorldModel:
        """Load the model onto the device. `prompts` holds every prompt that it will be given."""

    @abstractmethod
    def load_autoencoder(self, card: Card, device: str) -> Reconstruct:
        """Load only as much of the model as its `reconstruct` needs, and return that function."""

    # Pricing

    @abstractmethod
    def estimate(self, card: Card) -> tuple[float, str]:
        """Return the seconds that one chunk takes, and a sentence that says where that figure comes from."""

    def memory_bytes(self, card: Card, device: str, sampler: str) -> int:
        """Return the least memory that generating needs on the device, `cpu` or `cuda`. 0 is little, or unknown."""
        return 0

    # Tuning. `base` is the card that training starts from, and None for training from scratch.

    def tuning_memory_bytes(self, base: Card | None, device: str, batch: int | None) -> int:
        """Return the least memory that a training step needs on the device. 0 is little, or unknown."""
        return 0

    def tune(
        self,
        base: Card | None,
        episodes: Sequence[Episode],
        schema: Schema,
        out: Store,
        settings: TuningSettings,
        device: "torch.device",
    ) -> Losses:
        """Train on the episodes, and write the weights and their card to `out`. The same call resumes."""
        raise NotImplementedError(f"the family {self.name} cannot be tuned")
