"""Giving a LeRobot dataset another state or action, made from parts of its columns."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from reelkit.columns import Part, join, joined_names, numbered_names, parse_parts, short_name, sources, spans_of, unused
from reelkit.dimension_inference import Declaration
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.declarations import read_declarations, with_declarations
from reelkit.lerobot.layout import ACTION, STATE, DatasetSpec, Feature, dimension_names
from reelkit.lerobot.modality import original_key, true_part
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.tables import to_numpy
from reelkit.lerobot.vectors import number_columns
from reelkit.progress import log
from reelkit.serialization import to_json

KEYS = {"state": STATE, "action": ACTION}  # by their group in modality.json

Choice = Mapping[str, Sequence[Part]]  # the parts of "state", of "action", or of both


def choose_columns(template: DatasetSpec, state: str | None, action: str | None) -> Choice:
    """Return the parts that `--state` and `--action` name."""
    texts = {"state": state, "action": action}
    widths = number_columns(template.features)
    return {vector: parse_parts(f"--{vector}", text, widths) for vector, text in texts.items() if text is not None}


def moved_columns(template: DatasetSpec, choice: Choice) -> list[str]:
    """Return the columns of which every dimension goes into the new state or action, and which are no longer needed."""
    parts = [part for vector_parts in choice.values() for part in vector_parts]
    old_keys = {"state": template.state_key, "action": template.action_key}
    unchanged = {key for vector, key in old_keys.items() if vector not in choice}
    widths = number_columns(template.features)
    return [key for key, width in widths.items() if key not in unchanged and not unused(parts, key, width)]


def change_columns(dataset: Dataset, choice: Choice) -> Dataset:
    """Return the dataset with the chosen state and action under LeRobot's usual keys. Other columns stay."""
    if not choice:
        return dataset
    old = dataset.template
    moved = moved_columns(old, choice)
    features = {key: feature for key, feature in old.features.items() if key not in moved}
    features |= {KEYS[vector]: _joined_feature(old, parts) for vector, parts in choice.items()}
    template = replace(
        old,
        features=features,
        state_key=STATE if "state" in choice else old.state_key,
        action_key=ACTION if "action" in choice else old.action_key,
        modality=old.modality and _changed_modality(old, choice),
    )

    episodes = dict(dataset.numbered)
    unreadable = dict(dataset.unreadable)
    for number in episodes.keys() - unreadable.keys():
        try:
            episodes[number] = _changed_episode(episodes[number], choice, features)
        except InputError as error:
            unreadable[number] = str(error)
    _log_overwritten(old, choice)
    return replace(dataset, template=template, episodes=list(episodes.values()), unreadable=unreadable)


def _changed_episode(episode: Episode, choice: Choice, features: Mapping[str, Feature]) -> Episode:
    def read(column: str) -> NDArray[Any]:
        try:
            return to_numpy(episode.extras[column])
        except ValueError:
            raise InputError(f"some rows of {column} are empty or of another length") from None

    vectors: dict[str, Any] = {
        vector: join(parts, read, len(episode), features[KEYS[vector]]["dtype"]) for vector, parts in choice.items()
    }
    return replace(episode, **vectors)


def _joined_feature(template: DatasetSpec, parts: Sequence[Part]) -> Feature:
    """Return the declaration of the joined column. Each dimension keeps its name, and what was declared of it."""
    widths = number_columns(template.features)
    used = {part.column: template.features[part.column] for part in parts if part.column}
    names = {key: dimension_names(used[key], widths[key]) or numbered_names(key, widths[key]) for key in used}
    declared = {key: read_declarations(feature, key) for key, feature in used.items()}
    declarations = [declared[key][index] if key and declared[key] else Declaration() for key, index in sources(parts)]
    is_double = any(feature["dtype"] == "float64" for feature in used.values())
    feature: Feature = {
        "dtype": "float64" if is_double else "float32",
        "shape": [len(declarations)],
        "names": joined_names(parts, names),
    }
    if any("fps" in feature for feature in used.values()):  # lerobot's own conversion gives it to every column
        feature["fps"] = template.fps
    return with_declarations(feature, declarations)


def _changed_modality(template: DatasetSpec, choice: Choice) -> str:
    """Return modality.json with each entry pointing to where its dimensions now are, and one for each new part."""
    assert template.modality
    modality = json.loads(true_part(template.modality, template.features))
    widths = number_columns(template.features)
    gone = {*moved_columns(template, choice), *(KEYS[vector] for vector in choice)}
    lost = []
    for group in KEYS:
        entries = {}
        for name, entry in (modality.get(group) or {}).items():
            column = original_key(group, name, entry)
            indices = range(entry.get("start", 0), entry.get("end", widths.get(column, 0)))
            dimensions = [(column, index) for index in indices]
            if place := _find(dimensions, choice, group):
                entries[name] = _moved_entry(entry, group, *place)
            elif column in gone:
                lost.append(f"{group}.{name}")
            else:
                entries[name] = entry
        modality[group] = entries | _new_entries(choice.get(group, ()), group, entries)
    if lost:
        log.info(f"left out of modality.json, since the copy has only part or none of them: {', '.join(lost)}")
    return to_json(modality, indent=2).decode()


def _find(dimensions: Sequence[tuple[str, int]], choice: Choice, group: str) -> tuple[str, range] | None:
    """Return the new column that has these dimensions in a row, and where. The group's own column is tried first."""
    for vector in sorted(choice, key=lambda vector: vector != group):
        origins = sources(choice[vector])
        for start in range(len(origins)):
            if dimensions and origins[start : start + len(dimensions)] == dimensions:
                return KEYS[vector], range(start, start + len(dimensions))
    return None


def _moved_entry(entry: dict[str, Any], group: str, key: str, dimensions: range) -> dict[str, Any]:
    is_key_needed = "original_key" in entry or key != KEYS[group]
    return (
        entry | {"start": dimensions.start, "end": dimensions.stop} | ({"original_key": key} if is_key_needed else {})
    )


def _new_entries(parts: Sequence[Part], group: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    """Return an entry for each run of dimensions that none describes yet, so that GR00T can use them."""
    own = [entry for name, entry in entries.items() if original_key(group, name, entry) == KEYS[group]]
    described = {index for entry in own for index in range(entry.get("start", 0), entry.get("end", 0))}
    labels = [
        short_name(column) if column and position not in described else None
        for position, (column, _) in enumerate(sources(parts))
    ]
    return spans_of(labels, taken=entries)


def _log_overwritten(template: DatasetSpec, choice: Choice) -> None:
    """Say which dimensions are lost because the new state or action takes the key of the column that held them."""
    parts = [part for vector_parts in choice.values() for part in vector_parts]
    widths = number_columns(template.features)
    keys = [KEYS[vector] for vector in choice if KEYS[vector] in widths]
    if lost := [name for key in keys for name in unused(parts, key, widths[key])]:
        log.info(f"left out of the original's rows: {', '.join(lost)}")
