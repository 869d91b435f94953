"""What `idm label` needs to know before it labels: the labels' schema, the time base, and each clip's anchor."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from dreamreel.curate.batch import source_of
from dreamreel.curate.footage.source import Footage
from dreamreel.curate.selection import not_real
from gen.card import MAX_STEPS_PER_FRAME, MIN_STEPS_PER_FRAME
from idm.source import IdmSource
from reelkit.episode import Episode
from reelkit.errors import InputError
from reelkit.lerobot.declarations import declarations_of, with_declarations
from reelkit.lerobot.layout import DatasetSpec, Feature, camera_feature, dimension_names
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.vectors import candidates
from reelkit.schema import Camera, Schema, of_kind
from reelkit.video.encoding import Encoding


def label_schema(idm: IdmSource, footage: Footage, real: Dataset | None, has_renames: bool) -> Schema:
    """Return the schema of the new labels. Raises InputError if the IDM does not fit the data.

    An IDM's own error advises training on the data that it does not fit, which works only if that has true labels.
    """
    if real:
        idm.require_fits(real.schema, real.location)
        return idm.schema or real.schema
    advice = f"give the real dataset of its robot: dreamreel idm label IDM {shlex.quote(footage.location)} --real REAL"
    dataset = footage.dataset
    if dataset is None:
        raise InputError(f"{footage.location} holds only video, which says nothing of its robot\n  {advice} --out NEW")

    schema = idm.schema or dataset.schema
    labelled = replace(dataset.schema, fps=schema.fps)
    is_recorded = _has_recorded_labels(dataset)
    if has_renames or not is_recorded:
        labelled = replace(labelled, cameras=schema.cameras)
    if _has_placeholders(dataset):
        labelled = replace(labelled, state=schema.state, action=schema.action)
    try:
        idm.require_fits(labelled, dataset.location)
    except InputError as error:
        if is_recorded:
            raise
        *cause, _ = str(error).split("\n")
        raise InputError("\n".join([*cause, f"  {advice} --out NEW"])) from None
    return schema


def may_be_another_robot(footage: Footage, real: Dataset | None) -> bool:
    """Tell whether the footage has true labels of another kind than the real data's, so names prove nothing."""
    if not (real and footage.dataset and _has_recorded_labels(footage.dataset)):
        return False
    labelled = replace(footage.dataset.schema, fps=real.schema.fps, cameras=real.schema.cameras)
    return bool(real.schema.differences(labelled, real.location, footage.location))


def _has_placeholders(dataset: Dataset) -> bool:
    """GR00T-Dreams writes zeros for the state, which say nothing about whose robot this is."""
    schema = dataset.schema
    return not of_kind(schema.state or schema.action, "continuous", "binary")


def _has_recorded_labels(dataset: Dataset) -> bool:
    """Tell whether an IDM could be trained on the dataset."""
    actions_vary = bool(of_kind(dataset.schema.action, "continuous", "binary"))
    return actions_vary and not _has_placeholders(dataset) and len(not_real(dataset)) < len(dataset.episodes)


def time_base(footage: Footage, label_fps: float, steps_per_frame: float | None) -> float:
    """Return the control steps for each frame of the video. It must be stated if the two rates differ."""
    video_fps = footage.fps
    if steps_per_frame is None and round(video_fps, 2) != round(label_fps, 2):
        raise InputError(
            f"{footage.location} is at {video_fps:g} fps and the IDM at {label_fps:g} fps, and nothing says which is "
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


def anchor(episode: Episode, real: Dataset | None) -> tuple[float, ...] | None:
    """Return the true state at the episode's first frame, if its origin names a frame of the real dataset."""
    source = source_of(episode, real) if real else None
    if source is None:
        return None
    return tuple(source.state[episode.origin.start_frame - episode.origin.real_frames].tolist())


def relabelled_template(template: DatasetSpec, schema: Schema) -> DatasetSpec:
    """Return the dataset's own template, with the rate, the cameras, the state and the action of the new labels.

    Other columns that hold parts of the old state or action are left out, since they would contradict the new ones.
    """
    fps = int(schema.fps) if schema.fps == int(schema.fps) else schema.fps
    old_labels = {*candidates(template.features, "state"), *candidates(template.features, "action")}
    template = template.keeping({*template.extras, *template.depth} - old_labels)
    features = _with_cameras(template, schema.cameras)
    modality = template.modality
    for key, vector in (template.state_key, schema.state), (template.action_key, schema.action):
        names = [dimension.name for dimension in vector]
        if not vector:
            continue
        if features.get(key, {}).get("shape") != [len(vector)]:
            features[key] = {"dtype": "float32", "shape": [len(vector)], "names": None}
            modality = None
        if all(names) and dimension_names(features[key], len(vector)) != names:
            features[key] = features[key] | {"names": names}
        if any(dimension.mode or dimension.is_declared for dimension in vector):
            features[key] = with_declarations(features[key], declarations_of(vector))
    for key, feature in features.items():
        features[key] = feature | ({"fps": fps} if "fps" in feature else {})
        if feature["dtype"] == "video":
            features[key]["info"] = feature["info"] | {"video.fps": fps}
    return replace(template, fps=fps, features=features, modality=modality)


def _with_cameras(template: DatasetSpec, cameras: Sequence[Camera]) -> dict[str, Feature]:
    """Return the template's features with exactly these cameras. Those that it has already keep their encoding."""
    replaced = {camera.key for camera in template.cameras if camera not in cameras}
    features = {key: feature for key, feature in template.features.items() if key not in replaced}
    added = [camera for camera in cameras if camera not in template.cameras]
    return features | {camera.key: camera_feature(camera, template.fps, Encoding()) for camera in added}
