"""A user's own world model, `model=my_model.py`. docs/extending.md says what the file must define."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gen.card import Card
from gen.family import PILOT_ADVICE, Check, Family
from gen.files import Files
from gen.world_model import Reconstruct, WorldModel
from reelkit.episode import Frames
from reelkit.errors import InputError, choices
from reelkit.serialization import parse_as
from reelkit.user_code import UserCode

CARD_KEYS = "width", "height", "frames", "tiles", "steps_per_frame", "fps", "prompt_template"  # of the file's CARD
CARD_EXAMPLE = 'CARD = {"width": 192, "height": 64, "frames": 33, "steps_per_frame": 1}'
LOAD_EXAMPLE = "def load(device): return MyModel(device)"
ASSUMED_SECONDS_PER_CHUNK = 1.0


@dataclass(frozen=True, kw_only=True)
class UserCard(Card):
    """A card that carries the text of its Python file to the workers. No `model.yaml` can state one."""

    code: UserCode


def card_of_file(location: str | Path) -> Card:
    """Run the user's Python file, and return the card that its CARD states. The model is not loaded."""
    code = UserCode.read(location)
    stated = code.require("CARD", CARD_EXAMPLE)
    where = f"CARD in {code.location}"
    if not isinstance(stated, dict):
        raise InputError(f"{where} must be a dict, such as: {CARD_EXAMPLE}")
    if unknown := [str(key) for key in stated if key not in CARD_KEYS]:
        raise InputError(f"{where} has the unknown key {unknown[0]}: {choices(unknown[0], CARD_KEYS)}")
    if not callable(code.require("load", LOAD_EXAMPLE)):
        raise InputError(f"load in {code.location} must be a function, such as: {LOAD_EXAMPLE}")
    return parse_as(UserCard, stated | {"family": FAMILY.name, "weights": code.location, "code": code}, where)


class UserModel:
    """The model that a user's `load` returns, with checks of all that it gives back.

    Frames are copied both ways, because the model may change its input or reuse its output's memory.
    """

    def __init__(self, card: Card, device: str) -> None:
        self.card = card
        self.model = _code_of(card).get("load")(device)
        if not callable(getattr(self.model, "generate", None)):
            raise InputError(
                f"load in {card.weights} returned {type(self.model).__name__}\n"
                "  it must return an object with the method generate(context, prompt, seed)"
            )

    def generate(self, context: Frames, prompt: str, seed: int) -> Frames:
        chunk = self.model.generate(context.copy(), prompt, seed)
        return self._checked("generate", chunk, self.card.frames)

    def reconstruct(self, frames: Frames) -> Frames:
        """Return the frames as they are if the user's model has no `reconstruct`."""
        if not hasattr(self.model, "reconstruct"):
            return frames
        return self._checked("reconstruct", self.model.reconstruct(frames.copy()), len(frames))

    def _checked(self, method: str, returned: Any, num_frames: int) -> Frames:
        shape = num_frames, self.card.height, self.card.width, 3
        if not isinstance(returned, np.ndarray):
            described = type(returned).__name__
        elif returned.dtype != np.uint8 or returned.shape != shape:
            described = f"{returned.dtype} {list(returned.shape)}"
        else:
            return returned.copy()
        raise InputError(
            f"{method} in {self.card.weights} returned {described}\n"
            f"  it must return a numpy array of uint8 {list(shape)}: frames, height, width, and RGB from 0 to 255"
        )


class UserFamily(Family):
    name = "user"

    def check_card(self, card: Card) -> None:
        if not isinstance(card, UserCard):
            raise InputError("a card cannot name code to run: give the Python file itself, as in model=my_model.py")

    def check_sampler(self, sampler: str) -> None:
        if sampler != "exact":
            raise InputError(f"a model from a Python file does its own sampling: leave out sampler={sampler}")

    def weight_checks(self, card: Card) -> list[Check]:
        return [_code_of(card).fingerprint]  # this runs the file's imports, and reads each of its WEIGHTS

    def autoencoder_checks(self, card: Card) -> list[Check]:
        return self.weight_checks(card)

    def base_files(self, card: Card) -> Files:
        return Files.one(card.weights)

    def weight_hashes(self, card: Card) -> list[str]:
        return [_code_of(card).fingerprint()]

    def load_model(self, card: Card, sampler: str, prompts: Sequence[str], device: str) -> WorldModel:
        return UserModel(card, device)

    def load_autoencoder(self, card: Card, device: str) -> Reconstruct:
        return UserModel(card, device).reconstruct

    def estimate(self, card: Card) -> tuple[float, str]:
        return ASSUMED_SECONDS_PER_CHUNK, f"a placeholder, because this model's speed is unknown; {PILOT_ADVICE}"


def _code_of(card: Card) -> UserCode:
    assert isinstance(card, UserCard)
    return card.code


FAMILY = UserFamily()
