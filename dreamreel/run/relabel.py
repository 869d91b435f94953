"""`dreamreel idm label`: new state and action for a dataset or clips. Video that needs no change is not re-encoded."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from dreamreel.cluster.connect import connected
from dreamreel.cluster.incidents import Incidents
from dreamreel.cluster.pool import Pool
from dreamreel.cluster.preflight import Needs, check_machines, use_gpus
from dreamreel.curate import carry
from dreamreel.curate.audit import audit_episodes
from dreamreel.curate.footage.camera_matching import Tiles
from dreamreel.curate.footage.matching import Matched, match_footage
from dreamreel.curate.footage.source import Footage, open_footage, true_rows
from dreamreel.curate.instructions import InstructionColumns
from dreamreel.curate.verdict import require_checks
from dreamreel.locations import find_dataset, find_idm, open_out
from dreamreel.run.export import labelled_episode
from dreamreel.run.identity import video_id
from dreamreel.run.inputs import Inputs
from dreamreel.run.jobs import Relabel
from dreamreel.run.media import MEDIA, dump_episode_videos, dump_videos, get_media, load_videos
from dreamreel.run.record_index import RecordIndex
from dreamreel.run.records import RelabelRecord
from dreamreel.run.relabel_checks import anchor, label_schema, may_be_another_robot, relabelled_template, time_base
from dreamreel.run.resources import relabeller_spec
from dreamreel.run.runner import JobRunner
from dreamreel.run.workers.labeller import LabelSettings, Relabeller
from reelkit.episode import Episode, Video
from reelkit.errors import InputError, WorkError
from reelkit.hardware import Device
from reelkit.hashing import digest
from reelkit.lerobot.layout import UNFINISHED, DatasetSpec
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.splits import renumber_splits
from reelkit.lerobot.writer import begin, require_free, write_dataset
from reelkit.parallel import prefetch_map
from reelkit.progress import log, track
from reelkit.schema import Schema
from reelkit.storage.file_hashes import file_hashes
from reelkit.storage.store import Store
from reelkit.video.clips import Clip

WORK = "labelling"  # a folder inside `out`, until the dataset is whole


def label_dataset(
    idm: str | Path,
    dataset: str | Path,
    out: str | Path,
    steps_per_frame: float | None = None,
    real: str | Path | None = None,
    batch: str | Path | None = None,
    device: Device = "auto",
    waive: Sequence[str] = (),
    cameras: Sequence[str] = (),
    tiles: Tiles | None = None,
) -> str:
    """Write a dataset or a folder of mp4 files to `out` with new labels, and return `out`. The same call resumes.

    With `real`, each episode is anchored to its start state and the result is audited. If that audit fails, the dataset
    is written and WorkError is raised. In a mix, real episodes keep their true labels. `cameras` (each OLD=NEW) and
    `tiles` say where the cameras are, if first frames do not show it.
    """
    require_checks(waive)
    if batch and not real:
        raise InputError("--batch needs --real, the dataset whose episodes it names")
    footage = open_footage(dataset)
    reference = find_dataset(real) if real else None
    store = open_out(out, *filter(None, [footage.dataset, reference]))
    if store.lies_in(footage.store):
        raise InputError(f"{out} lies inside {footage.location}, which is never changed\n  choose another location")
    require_free(store)

    source = find_idm(idm)
    schema = label_schema(source, footage, reference, has_renames=bool(cameras or tiles))
    steps_per_frame = time_base(footage, schema.fps, steps_per_frame)
    trust_names = not may_be_another_robot(footage, reference)
    matched = match_footage(footage, schema.cameras, reference, batch, cameras, tiles, trust_names)
    footage = matched.footage
    template, instructions = _template(footage, reference, schema, steps_per_frame)
    settings = LabelSettings(
        idm=source, idm_id=source.fingerprint(), schema=schema, template=template, steps_per_frame=steps_per_frame
    )
    folder, jobs = _jobs(matched, reference, settings)
    if reference:
        carry.log_not_generated(reference, template)
    if footage.dataset:
        carry.log_left_out(footage.dataset, template, renamed=[cut.video for cut in matched.cuts])

    with connected():
        on_gpus = use_gpus(device, needs_gpu=False)
        findings = check_machines(Needs(on_gpus, [settings.idm.require_readable]), store)
        with begin(store) as claim:
            incidents = Incidents(store.child(WORK))
            incidents.begin_with(findings.problems)
            makers = {job.videos: partial(_dump_clip, matched, index) for index, job in jobs.items()}
            with Pool(incidents, unusable=findings.problems.keys()) as pool:
                factory = partial(Relabeller, settings=settings)
                pool.add([relabeller_spec(factory, store.location, UNFINISHED, on_gpus, len(jobs))])
                runner = JobRunner(pool, RecordIndex(store, folder), Inputs(store, folder, makers))
                labelled = runner.with_repairs(lambda: _label(matched, jobs, settings, runner))

            if instructions:
                labelled = [(instructions.fill(episode), videos) for episode, videos in labelled]
            relabelled = [episode for episode, _ in labelled]
            audit = audit_episodes(relabelled, reference.schema, reference, waive) if reference else None
            whole = track(prefetch_map(lambda pair: _with_videos(store, *pair), labelled), "writing", len(labelled))
            verdict = asdict(audit) if audit else None
            splits = renumber_splits(footage.dataset.splits, footage.dataset.numbers) if footage.dataset else None
            write_dataset(store, template, whole, audit=verdict, splits=splits, claim=claim)
    for key in (*store.sizes(WORK), *store.sizes(MEDIA)):
        store.delete(key)
    if audit and not audit.passed:
        raise WorkError(f"the labels are written to {store.location}, but they fail the audit:{audit.failures()}")
    if audit:
        log.info("the labels pass the audit")
    return store.location


def _template(
    footage: Footage, real: Dataset | None, schema: Schema, steps_per_frame: float
) -> tuple[DatasetSpec, InstructionColumns | None]:
    """Return the template of the result, and what writes its instruction columns unless the old rows keep theirs."""
    if real:
        instructions = InstructionColumns(real)
        return instructions.template, instructions
    assert footage.dataset
    if steps_per_frame == 1 and all(clip.extras for clip in footage.clips):
        return relabelled_template(footage.dataset.template, schema), None
    # Other columns and depth cannot be retimed or extended.
    instructions = InstructionColumns(footage.dataset)
    return relabelled_template(instructions.template, schema), instructions


def _jobs(matched: Matched, real: Dataset | None, settings: LabelSettings) -> tuple[str, dict[int, Relabel]]:
    """Return the folder of the work, and a job for each clip that is not wholly real, by its index."""
    footage = matched.footage
    real_rows = true_rows(footage.clips)
    steps_per_frame = settings.steps_per_frame
    if any(real_rows) and steps_per_frame != 1:
        raise InputError(
            f"{footage.location} holds real frames, which --steps-per-frame {steps_per_frame:g} would retime along "
            "with the others\n  label the synthetic episodes alone, and stitch or mix afterwards"
        )
    keeps_video = steps_per_frame == 1 and matched.is_uncut
    if any(real_rows) and not (keeps_video and _has_label_widths(footage.clips[0], settings.schema)):
        raise InputError(
            f"{footage.location} holds real frames with their true labels, but has other image sizes or dimensions "
            "than the IDM\n  label the synthetic episodes alone, and stitch or mix afterwards"
        )
    anchors = [
        anchor(clip, real) or footage.start_states.get(name)
        for name, clip in zip(footage.names, footage.clips, strict=True)
    ]
    method = settings.idm_id, settings.schema, settings.template.features, steps_per_frame, matched.cuts
    folder = f"{WORK}/{digest(*method)}"
    ids = [f"{folder}/{digest(*job)}" for job in zip(footage.names, _video_ids(footage), anchors, strict=True)]
    return folder, {
        index: Relabel(ids[index], f"{ids[index]}.npz", anchors[index], matched.cuts, keeps_video)
        for index, clip in enumerate(footage.clips)
        if real_rows[index] < len(clip)
    }


def _has_label_widths(episode: Episode, schema: Schema) -> bool:
    return (episode.state.shape[1], episode.action.shape[1]) == (len(schema.state), len(schema.action))


def _video_ids(footage: Footage) -> list[str]:
    """Return a hash of each clip's video. In a folder each has its own, so a change costs only that clip's labels."""
    if footage.dataset:
        return [digest(footage.dataset.fingerprint, video_id(footage.dataset))] * len(footage.clips)
    hashes = file_hashes(footage.store, [key for name in footage.names for key in footage.files[name]])
    return [digest([hashes[key] for key in footage.files[name]]) for name in footage.names]


def _dump_clip(matched: Matched, index: int) -> bytes:
    """Return the videos that a worker cuts a clip's cameras from. A whole file goes as it is, in any codec."""
    footage = matched.footage
    clip = footage.clips[index]
    videos = {cut.video: clip.videos[cut.video] for cut in matched.cuts}
    files = {key: _whole_file(video) for key, video in videos.items()}
    if all(files.values()):
        return dump_videos(files)
    assert footage.dataset
    return dump_episode_videos(replace(clip, videos=videos), footage.dataset.template)


def _whole_file(video: Video) -> bytes:
    """Return the file of a video that has one to itself, and else no bytes."""
    if not isinstance(video, Clip) or list(video.in_file) != list(range(video.file.num_frames)):
        return b""
    source = video.file.source
    return source if isinstance(source, bytes) else source().read_bytes()


def _label(
    matched: Matched, jobs: Mapping[int, Relabel], settings: LabelSettings, runner: JobRunner
) -> list[tuple[Episode, str | None]]:
    """Return each clip with its new rows, and the key of its video if that was encoded again."""
    footage = matched.footage

    def record_of(index: int) -> RelabelRecord:
        return runner.records.require(jobs[index])

    def with_new_rows(index: int) -> tuple[Episode, str | None]:
        clip = footage.clips[index]
        clip = replace(clip, videos={cut.camera.key: clip.videos[cut.video] for cut in matched.cuts})
        if index not in jobs:
            return clip, None
        media = record_of(index).media
        store = runner.inputs.store
        origin = replace(clip.origin, idm=settings.idm_id, verified=False)
        new = labelled_episode(store, media.rows, clip.task, origin)
        if real_rows := clip.origin.real_frames:
            new.state[:real_rows] = clip.state[:real_rows]
            new.action[:real_rows] = clip.action[:real_rows]
        if settings.steps_per_frame == 1:  # its other columns still belong to its rows
            new = replace(clip, state=new.state, action=new.action, origin=new.origin)
        else:
            frame_tasks = _retimed_tasks(clip, len(new), settings)
            new = replace(new, frame_tasks=frame_tasks, attributes=clip.attributes, side_files=clip.side_files)
        if not media.videos:
            return new, None
        get_media(store, media.videos)  # damage is found now, while it can be repaired
        return replace(new, videos={}), media.videos

    runner.run_all(list(jobs), record_of, "labelling", lambda index: f"labelling {footage.names[index]}")
    return list(prefetch_map(with_new_rows, range(len(footage.clips))))


def _retimed_tasks(clip: Episode, steps: int, settings: LabelSettings) -> list[str] | None:
    if not clip.frame_tasks:
        return None
    return [clip.frame_tasks[min(int(step / settings.steps_per_frame), len(clip) - 1)] for step in range(steps)]


def _with_videos(store: Store, episode: Episode, videos: str | None) -> Episode:
    return replace(episode, videos=load_videos(store, videos)) if videos else episode
