"""What `dreamreel finetune` starts from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from gen.card import Card
from gen.families import all_families, family_of
from gen.family import Family
from gen.tiling import arrange
from reelkit.errors import InputError
from reelkit.schema import Camera, Schema


def tuning_base(
    name: str, find_card: Callable[[str], Card], schema: Schema, tight_tiles: bool
) -> tuple[Family, Card | None]:
    """Return the family that the setting `base=name` trains, and the card to start from, fitted to the dataset.

    There is no card if `name` is a family that trains from scratch. With `tight_tiles`, the cameras stand in one row at
    their own size, in place of the card's size and tiling.
    """
    families = all_families()
    from_scratch = [family.name for family in families.values() if family.trains_from_scratch]
    if name in from_scratch:
        return families[name], None

    card = find_card(name).at_tuning_size()
    if not family_of(card).tunes_cards or card.adapter:
        tunable = [family.name for family in families.values() if family.tunes_cards]
        raise InputError(
            f"base={name} must be {' or '.join(from_scratch)}, or a {' or '.join(tunable)} card with no adapter"
        )
    if card.solver:
        raise InputError(
            f"base={name} is a few-step student, and tuning it would undo its distillation\n"
            "  tune the model that it was distilled from, and put that LoRA on it: see docs/generation.md"
        )
    if tight_tiles:
        card = _in_one_row(card, schema.cameras)
    # The clips are consecutive frames, so one generated frame is one control step.
    return family_of(card), replace(card.fitted(schema), steps_per_frame=1, fps=None, schema=schema)


def _in_one_row(card: Card, cameras: Sequence[Camera]) -> Card:
    multiple = family_of(card).side_multiple
    tile_height = multiple * math.ceil(max(camera.height for camera in cameras) / multiple)
    tile_width = multiple * math.ceil(max(camera.width for camera in cameras) / multiple)
    return replace(card, tiles=arrange(cameras, "row"), height=tile_height, width=tile_width * len(cameras))
