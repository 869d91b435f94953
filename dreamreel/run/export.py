"""From labelled rollouts to a LeRobot dataset. Workers write its video, shard by shard, and the driver its rows."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from dreamreel.cluster.scheduler import Executor, dispatch
from dreamreel.curate.audit import Audit, audit_episodes
from dreamreel.curate.batch import origin_in
from dreamreel.exports import Export, StoredFile, damaged_files, read_export, write_export
from dreamreel.run.jobs import JoinVideos
from dreamreel.run.manifest import RunManifest
from dreamreel.run.npz import load_npz
from dreamreel.run.plan import Plan
from dreamreel.run.records import READERS, DamagedError, Record, RecordIndex
from dreamreel.run.rollout import RolloutState
from reelkit.episode import Episode, Origin
from reelkit.errors import WorkError
from reelkit.hashing import digest
from reelkit.lerobot.layout import INFO
from reelkit.lerobot.reader import Dataset
from reelkit.lerobot.table_writer import TableWriter
from reelkit.lerobot.video_writer import VIDEO_FILE_SECONDS
from reelkit.parallel import prefetch_map
from reelkit.progress import log, track
from reelkit.storage.file_hashes import file_hashes
from reelkit.storage.store import Store


def labelled(store: Store, labels: Record, task: str, origin: Origin) -> Episode:
    """Its rows, without its video."""
    rows = load_npz(store, labels.media["rows"])
    return Episode(task, rows["state"], rows["action"], {}, origin)


def origin_of(real: Dataset, request: RunManifest, number: int, story: RolloutState) -> Origin:
    entry = story.entry
    return replace(
        origin_in(real, entry.episode, entry.start_frame, entry.seed),
        entry=number,
        picture=entry.input_video,
        batch=entry.user_keys,
        model=request.model,
        idm=request.idm,
        finished=story.finished,
    )


def gather(plan: Plan, stories: Sequence[RolloutState]) -> tuple[list[Episode], Audit]:
    """The rows of each story that is done, and their audit. `stories` has one for each entry."""

    def episode(number: int) -> Episode:
        story = stories[number]
        assert story.labels
        origin = origin_of(plan.dataset, plan.request, number, story)
        return labelled(plan.store, story.labels, story.entry.exported_task, origin)

    done = [number for number, story in enumerate(stories) if story.outcome == "done"]
    episodes = list(prefetch_map(episode, done, READERS))
    return episodes, audit_episodes(episodes, plan.dataset.schema, plan.dataset, plan.config.waive)


def export(
    plan: Plan,
    stories: Sequence[RolloutState],
    episodes: Sequence[Episode],
    audit: Audit,
    pool: Executor,
    ledger: RecordIndex,
) -> str:
    """Returns the dataset's folder, which is named by its contents, so no export ever replaces another."""
    verdict = audit.enforce("the generated data", plan.config.force, "force=true", 'waive="{}"')
    store = plan.store
    labels = [story.labels for story in stories if story.labels]
    template = plan.dataset.template.keeping(extras=())
    described = [(episode.task, replace(episode.origin, source=None)) for episode in episodes]
    name = digest(plan.request.labels, described, [record.media for record in labels], template, audit.waived)
    folder = f"datasets/{name}"

    earlier = read_export(store, folder)
    if earlier and (damaged := damaged_files(store, earlier)):
        log.warning(f"{store.where(folder)}/{damaged[0]} is damaged, and is being made again")
        for key in {INFO, *damaged}:
            store.delete(f"{folder}/{key}")
        earlier = None
    if earlier:
        files = earlier.files
    else:
        jobs = [
            JoinVideos(f"{plan.request.labels}/export-{name}-{n}", folder, n, first, videos)
            for n, (first, videos) in enumerate(_shards(labels, VIDEO_FILE_SECONDS * plan.request.fps))
        ]
        shards = _joined(jobs, store, pool, ledger)
        contents = TableWriter(store.child(folder), template, "v3.0")
        for job, record in zip(jobs, shards, strict=True):
            columns = load_npz(store, record.media["pointers"])
            for n, episode in enumerate(episodes[job.first : job.first + len(job.videos)]):
                contents.add(episode, {key: values[n].item() for key, values in columns.items()}, {})
            contents.count(load_npz(store, record.media["colours"]))
        contents.finish(verdict)
        files = _stored_files(store.child(folder), shards)

    failed = sum(story.outcome == "failed" for story in stories)
    settings = asdict(plan.config)
    write_export(
        store,
        Export(
            folder=folder,
            request=plan.request.key,
            episodes=len(episodes),
            failed_entries=failed,
            finished=time.time(),
            settings=settings,
            files=files,
        ),
    )
    return folder


def _stored_files(dataset: Store, shards: Sequence[Record]) -> dict[str, StoredFile]:
    """The exporters have hashed the video, so the driver reads only the rows and the metadata."""
    keys = list(dataset.sizes())
    hashes = {key: sha256 for shard in shards for key, sha256 in shard.sha256.items()}
    hashes |= file_hashes(dataset, [key for key in keys if key not in hashes])
    stamps = dataset.stamps(keys)
    return {key: StoredFile(hashes[key], stamps[key]) for key in keys}


def _shards(labels: Sequence[Record], most_frames: float) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Runs of episodes that fill one video file: the number of the first, and each one's videos."""
    first = frames = 0
    for end, record in enumerate(labels, 1):
        frames += record.frames
        if end == len(labels) or frames + labels[end].frames > most_frames:
            yield first, tuple(one.media["videos"] for one in labels[first:end])
            first, frames = end, 0


def _joined(jobs: list[JoinVideos], store: Store, pool: Executor, ledger: RecordIndex) -> list[Record]:
    """Does the jobs whose files are not all there, and returns every job's record."""
    dataset = store.child(jobs[0].dataset)
    present = dataset.sizes()
    for job in jobs:
        record = ledger.get(job.slot)
        if record and file_hashes(dataset, [key for key in record.sha256 if key in present]) != record.sha256:
            ledger.reopen(job.slot)
    damaged: dict[JoinVideos, str] = {}

    def next_job(job: JoinVideos) -> JoinVideos | None:
        return None if ledger.get(job.slot) or job in damaged else job

    ended = filter(None, dispatch(jobs, next_job, damaged.__setitem__, pool, ledger))
    for one in track(ended, "exporting", len(jobs)):
        if one.error:
            raise WorkError(f"the export failed: {one.error}\n  the same command goes on with it")
    for key in damaged.values():  # only now, with nothing in flight, can the labelling be done again
        raise DamagedError(key)
    return [record for job in jobs if (record := ledger.get(job.slot))]
