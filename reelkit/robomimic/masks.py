"""From robomimic's masks, which are lists of demos that may overlap, to splits, which are ranges of episodes."""

from collections.abc import Sequence

from reelkit.lerobot.splits import TRAIN
from reelkit.robomimic.demos import Demo

HELD_OUT_MASKS = "valid", "val", "validation", "test", "eval", "heldout", "held_out", "holdout"
SPLITS = TRAIN, *HELD_OUT_MASKS


def split_of(demo: Demo) -> str | None:
    """Return a demo's split, or None if its file has a `train` mask and puts it in no split.

    A demo that any split holds out is held out. Masks such as `20_percent_valid` divide a subset, and count only in a
    file that is not divided as a whole.
    """
    is_divided = any(mask.lower() in SPLITS for mask in demo.recording.masks)
    names = {(mask if is_divided else mask.rpartition("_")[2]).lower() for mask in demo.masks}
    for split in HELD_OUT_MASKS:
        if split in names:
            return split
    has_train_mask = any(mask.lower() == TRAIN for mask in demo.recording.masks)
    return TRAIN if TRAIN in names or not has_train_mask else None


def in_split_order(demos: Sequence[Demo]) -> list[Demo]:
    """Return the demos of `train`, then those of each other split, and last those of none. Each keeps its order."""
    order = *SPLITS, None
    return sorted(demos, key=lambda demo: order.index(split_of(demo)))


def splits_of(demos: Sequence[Demo]) -> dict[str, list[int]]:
    """Return the positions of the demos in each split."""
    splits: dict[str, list[int]] = {TRAIN: []}
    for position, demo in enumerate(demos):
        if split := split_of(demo):
            splits.setdefault(split, []).append(position)
    return splits


def subsets_of(demos: Sequence[Demo]) -> dict[str, list[int]]:
    """Return the positions of the demos in each mask that is not a split, such as `30_demos`."""
    subsets: dict[str, list[int]] = {}
    for position, demo in enumerate(demos):
        for mask in demo.masks:
            if mask not in SPLITS:
                subsets.setdefault(mask, []).append(position)
    return subsets
