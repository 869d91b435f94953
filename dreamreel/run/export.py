"""From labelled rollouts to a LeRobot dataset. Workers write its video, shard by shard, and the driver its rows."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

from dreamreel.curate.audit import Audit, audit_episodes
from dreamreel.curate.batch import first_image, origin_in
from dreamreel.exports import Export, StoredFile, damaged_files, read_export, write_export
from dreamreel.run.entries import new_scene_of
from dreamreel.run.jobs import JoinVideos
from dreamreel.run.manifest import RunManifest
from dreamreel.run.media import load_npz
from dreamreel.run.plan import Plan
from dreamreel.run.record_index import READ_THREADS
from dreamreel.run.records import LabelRecord, ShardRecord
from dreamreel.run.rollout_state import RolloutState
from dreamreel.run.runner import JobRunner
from dreamreel.simulators.scene import as_side_files
from reelkit.episode import Episode, Origin, Video
from reelkit.hashing import digest
from reelkit.lerobot.layout import INFO
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.table_writer import TableWriter
from reelkit.lerobot.video_writer import VIDEO_FILE_SECONDS
from reelkit.parallel import prefetch_map
from reelkit.progress import log
from reelkit.storage.file_hashes import file_hashes
from reelkit.storage.store import Store


def labelled_episode(
    store: Store, rows: str, task: str, origin: Origin, videos: Mapping[str, Video] | None = None
) -> Episode:
    """Return an episode with the state and action that are stored under the key `rows`."""
    arrays = load_npz(store, rows)
    return Episode(task, arrays["state"], arrays["action"], videos or {}, origin)


def origin_of(real: Dataset, manifest: RunManifest, number: int | None, state: RolloutState) -> Origin:
    """Return the origin of the rollout of the entry with this number."""
    entry = state.entry
    return replace(
        origin_in(real, entry.episode, entry.start_frame, entry.seed),
        entry=number,
        start_image=first_image(entry.input_video),
        batch=entry.user_keys,
        model=manifest.model,
        idm=manifest.idm,
        finished=state.finished,
        verified=state.verified,
    )


def done_episodes(store: Store, real: Dataset, manifest: RunManifest, states: Sequence[RolloutState]) -> list[Episode]:
    """Return the episode of each rollout that is done, without its video. `states` has one for each entry."""

    def episode(number: int) -> Episode:
        state = states[number]
        assert state.labels
        origin = origin_of(real, manifest, number, state)
        return labelled_episode(store, state.labels.media.rows, state.entry.exported_task, origin)

    done = [number for number, state in enumerate(states) if state.outcome == "done"]
    return list(prefetch_map(episode, done, READ_THREADS))


def gather(plan: Plan, states: Sequence[RolloutState]) -> tuple[list[Episode], Audit]:
    """Return the episodes that are to be exported, and their audit."""
    episodes = done_episodes(plan.store, plan.dataset, plan.manifest, states)
    return episodes, audit_episodes(episodes, plan.dataset.schema, plan.dataset, plan.config.waive)


def export(
    plan: Plan, states: Sequence[RolloutState], episodes: Sequence[Episode], audit: Audit, runner: JobRunner
) -> str:
    """Write the dataset, and return its folder. That is named by its contents, so no export ever replaces another."""
    verdict = audit.enforce("the generated data", plan.config.force, "force=true", 'waive="{}"')
    store = plan.store
    labels = [state.labels for state in states if state.labels]
    instructions = plan.instructions
    template = instructions.template
    described = [(episode.task, replace(episode.origin, source=None)) for episode in episodes]
    media = [record.media for record in labels]
    entries = [state.entry for state in states if state.labels]
    new_scenes = [entry.scene_id for entry in entries if entry.scene]
    name = digest(plan.manifest.labels, described, media, new_scenes, instructions.fingerprint, audit.waived)
    folder = f"datasets/{name}"

    files = _files_if_whole(store, folder)
    if files is None:
        dataset = store.child(folder)
        max_frames = VIDEO_FILE_SECONDS * plan.manifest.fps
        jobs = [
            JoinVideos(f"{plan.manifest.labels}/export-{name}-{shard}", folder, shard, first_episode, videos)
            for shard, (first_episode, videos) in enumerate(_shards(labels, max_frames))
        ]
        shards = _write_videos(jobs, dataset, runner)
        tables = TableWriter(dataset, template, "v3.0")
        for job, shard in zip(jobs, shards, strict=True):
            pointers = load_npz(store, shard.media.pointers)
            for row in range(len(job.videos)):
                number = job.first_episode + row
                episode = replace(episodes[number], side_files=as_side_files(new_scene_of(entries[number])))
                place = {column: values[row].item() for column, values in pointers.items()}
                tables.add(instructions.fill(episode), place, colours={})
            tables.count(load_npz(store, shard.media.colours))
        tables.finish(verdict)
        files = _stored_files(dataset, shards)

    record = Export(
        folder=folder,
        manifest=plan.manifest.key,
        episodes=len(episodes),
        failed_entries=sum(state.outcome == "failed" for state in states),
        finished=time.time(),
        settings=asdict(plan.config),
        files=files,
    )
    write_export(store, record)
    return folder


def _files_if_whole(store: Store, folder: str) -> dict[str, StoredFile] | None:
    """Return the files of this export if it was finished before and is undamaged. Damaged files are deleted."""
    earlier = read_export(store, folder)
    if earlier is None:
        return None
    damaged = damaged_files(store, earlier)
    if not damaged:
        return earlier.files
    log.warning(f"{store.where(folder)}/{damaged[0]} is damaged, and is being made again")
    for key in {INFO, *damaged}:
        store.delete(f"{folder}/{key}")
    return None


def _shards(labels: Sequence[LabelRecord], max_frames: float) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Consecutive episodes that fill one video file: the number of the first, and each one's videos."""
    first = 0
    frames = 0
    for end, record in enumerate(labels, 1):
        frames += record.frames
        if end == len(labels) or frames + labels[end].frames > max_frames:
            yield first, tuple(episode.media.videos for episode in labels[first:end])
            first = end
            frames = 0


def _write_videos(jobs: list[JoinVideos], dataset: Store, runner: JobRunner) -> list[ShardRecord]:
    """Have those shards written whose files are not all there, and return every shard's record."""
    records = runner.records
    present = dataset.sizes()
    for job in jobs:
        shard = records.get(job)
        if shard and file_hashes(dataset, [key for key in shard.sha256 if key in present]) != shard.sha256:
            records.invalidate(job)
    runner.run_all(jobs, records.require, "exporting", lambda _: "the export")
    return [records.require(job) for job in jobs]


def _stored_files(dataset: Store, shards: Sequence[ShardRecord]) -> dict[str, StoredFile]:
    """The exporters have hashed the video, so the driver reads only the rows and the metadata."""
    keys = list(dataset.sizes())
    hashes = {key: sha256 for shard in shards for key, sha256 in shard.sha256.items()}
    hashes |= file_hashes(dataset, [key for key in keys if key not in hashes])
    stamps = dataset.stamps(keys)
    return {key: StoredFile(hashes[key], stamps[key]) for key in keys}
