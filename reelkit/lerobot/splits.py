"""The `splits` of `meta/info.json`: named ranges of episodes, such as `{"train": "0:6", "test": "6:8"}`."""

import re
from collections.abc import Mapping, Sequence

from reelkit.lerobot.layout import INFO

TRAIN = "train"
DISCARDED = "discarded"  # the episodes that GR00T skips. They need not be consecutive, and have a key of their own.
Splits = Mapping[str, Sequence[int]]  # the episode numbers in each split, rising

_RANGE = re.compile(r"\s*(\d*)\s*:\s*(\d*)\s*")


def read_splits(
    stated: Mapping[str, object] | None, discarded: Sequence[int], numbers: Sequence[int], faults: list[str]
) -> Splits:
    """Return the episodes that exist in each stated split. With no split stated, all of them are for training."""
    splits: dict[str, Sequence[int]] = {}
    stated = stated or {TRAIN: ":"}
    for name, text in stated.items():
        match = _RANGE.fullmatch(str(text))
        if not match:
            faults.append(f'the split "{name}" in {INFO} is "{text}", not a range such as "0:6", so it is empty')
            splits[name] = []
            continue
        span = range(int(match[1] or 0), int(match[2] or numbers[-1] + 1))
        # Tools write "0:<count>" for everything, also where the episode numbers have gaps.
        is_everything = len(stated) == 1 and span == range(len(numbers))
        splits[name] = [number for number in numbers if is_everything or number in span]
    if unwanted := set(numbers).intersection([*discarded, *splits.get(DISCARDED, ())]):
        splits[DISCARDED] = sorted(unwanted)
    return splits


def renumber_splits(splits: Splits, kept: Sequence[int]) -> Splits:
    """Return the splits of a copy that holds only the episodes `kept`, numbered from 0 in the same order."""
    position = {number: index for index, number in enumerate(kept)}
    return {name: [position[number] for number in members if number in position] for name, members in splits.items()}


def state_splits(splits: Splits) -> dict[str, object]:
    """Return the keys of `meta/info.json` that state the splits. Each must be one run of consecutive episodes."""
    ranges = {name: members for name, members in splits.items() if members and name != DISCARDED}
    assert all(members[-1] - members[0] + 1 == len(members) for members in ranges.values())
    stated = {name: f"{members[0]}:{members[-1] + 1}" for name, members in ranges.items()}
    keys: dict[str, object] = {"splits": stated or {TRAIN: "0:0"}}  # to state nothing would train on every episode
    if splits.get(DISCARDED):
        keys["discarded_episode_indices"] = list(splits[DISCARDED])
    return keys


def held_out(splits: Splits, numbers: Sequence[int]) -> dict[int, str]:
    """Return why each episode that is not for training is held out, even if `train` lists it as well."""
    training = set(splits.get(TRAIN, ()))
    reasons = {number: "in no split" for number in numbers if number not in training}
    for name, members in splits.items():
        if name != TRAIN:
            reasons |= dict.fromkeys(members, f'in the "{name}" split')
    return reasons
