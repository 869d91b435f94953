"""What `idm label` needs to know of a dataset before it labels it: its time base, its schema, and its anchors."""

from collections.abc import Sequence
from dataclasses import replace

from dreamreel.curate.batch import source_of
from gen.card import MAX_STEPS_PER_FRAME, MIN_STEPS_PER_FRAME
from idm.source import IdmSource
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.layout import ACTION, STATE, DatasetSpec, dimension_names
from reelkit.lerobot.reader import Dataset
from reelkit.schema import Schema, of_kind


def label_schema(idm: IdmSource, dataset: Dataset, real: Dataset | None) -> Schema:
    """Return the schema of the new labels. Raises InputError if the IDM does not fit the datasets."""
    schema = idm.schema or (real or dataset).schema
    if real:
        idm.require_fits(real.schema, real.location)
    labelled = replace(dataset.schema, fps=schema.fps)
    if not of_kind(labelled.state, "continuous"):
        # Placeholder labels, as GR00T-Dreams writes them, say nothing about whose robot this is.
        labelled = replace(labelled, state=schema.state, action=schema.action)
    idm.require_fits(labelled, dataset.location)
    if real and not idm.schema:
        schema.require(labelled, real.location, dataset.location, "give the real dataset of the same robot and cameras")
    return schema


def time_base(dataset: Dataset, label_fps: float, steps_per_frame: float | None) -> float:
    """Return the control steps for each of the dataset's frames. It must be stated if the two rates differ."""
    video_fps = dataset.schema.fps
    if steps_per_frame is None and video_fps != label_fps:
        raise InputError(
            f"{dataset.location} is at {video_fps:g} fps and the IDM at {label_fps:g} fps, and nothing says which is "
            f"meant\n  --steps-per-frame 1 keeps every frame and restamps it at {label_fps:g} fps: for a world model "
            "that was tuned on consecutive frames\n"
            f"  --steps-per-frame {label_fps / video_fps:g} interpolates to {label_fps:g} fps and keeps the duration: "
            f"for one that was tuned on clips resampled to {video_fps:g} fps"
        )
    if steps_per_frame is not None and not MIN_STEPS_PER_FRAME <= steps_per_frame <= MAX_STEPS_PER_FRAME:
        raise InputError(
            f"--steps-per-frame {steps_per_frame:g} must be from {MIN_STEPS_PER_FRAME:g} to {MAX_STEPS_PER_FRAME:g}"
        )
    return steps_per_frame or 1


def true_rows(episodes: Sequence[Episode]) -> list[int]:
    """Return how many of each episode's first rows are real. If no episode is marked as synthetic, none is."""
    if not any(episode.origin.synthetic for episode in episodes):
        return [0] * len(episodes)
    return [e.origin.real_frames if e.origin.synthetic or e.origin.idm else len(e) for e in episodes]


def anchor(episode: Episode, real: Dataset | None) -> tuple[float, ...] | None:
    """Return the true state at the episode's first frame, if its origin names a frame of the real dataset."""
    source = source_of(episode, real) if real else None
    if source is None:
        return None
    return tuple(source.state[episode.origin.start_frame - episode.origin.real_frames].tolist())


def relabelled_template(template: DatasetSpec, schema: Schema, steps_per_frame: float) -> DatasetSpec:
    """Return the dataset's own cameras, with the rate, the state and the action of the new labels."""
    fps = int(schema.fps) if schema.fps == int(schema.fps) else schema.fps
    extras = template.extras if steps_per_frame == 1 else ()  # other columns cannot be retimed
    features = dict(template.keeping(extras).features)
    modality = template.modality
    for key, vector in (STATE, schema.state), (ACTION, schema.action):
        names = [dimension.name for dimension in vector]
        if not vector:
            continue
        if features.get(key, {}).get("shape") != [len(vector)]:
            features[key] = {"dtype": "float32", "shape": [len(vector)], "names": None}
            modality = None
        if all(names) and dimension_names(features[key], len(vector)) != names:
            features[key] = features[key] | {"names": names}
    for key, feature in features.items():
        features[key] = feature | ({"fps": fps} if "fps" in feature else {})
        if feature["dtype"] == "video":
            features[key]["info"] = feature["info"] | {"video.fps": fps}
    return replace(template, fps=fps, features=features, modality=modality)
